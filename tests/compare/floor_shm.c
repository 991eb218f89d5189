/* The floor of shared memory: one cache line each way, polled without pause. The ways are `line`,
 * with the message in that line, and `read`, with its address there and one process_vm_readv. */

#include "floor.h"

#include <stdatomic.h>
#include <sys/mman.h>
#include <sys/uio.h>

/* Two lines apart, as processors fetch lines in pairs. */
struct line {
    _Alignas(128) atomic_ulong sent;
    char bytes[56];
};

/* By the role that writes it. The follower answers an order and then waits for data, and the leader
 * waits for each answer, so a line is always read before it is written again. */
static struct line *lines;
static unsigned long sent, received;
static bool by_address;

static void send_message(enum tag tag, const void *bytes, int size) {
    struct line *line = &lines[role];
    if (by_address && tag == DATA)
        memcpy(line->bytes, &bytes, sizeof bytes);
    else if (size > (int)sizeof line->bytes)
        fail("the message does not fit in a cache line");
    else if (size > 0)
        memcpy(line->bytes, bytes, size);
    atomic_store_explicit(&line->sent, ++sent, memory_order_release);
}

/* Copies out the message that the other end's line holds or names. */
static void copy_out(enum tag tag, void *bytes, int size) {
    const struct line *line = &lines[!role];
    if (by_address && tag == DATA) {
        struct iovec here = {bytes, size}, there = {NULL, size};
        memcpy(&there.iov_base, line->bytes, sizeof there.iov_base);
        require(process_vm_readv(other, &here, 1, &there, 1, 0) == size, "process_vm_readv");
    } else if (size > 0) {
        memcpy(bytes, line->bytes, size);
    }
}

static void receive_message(enum tag tag, void *bytes, int size) {
    while (atomic_load_explicit(&lines[!role].sent, memory_order_acquire) == received) {}
    received++;
    copy_out(tag, bytes, size);
}

/* All messages are in one buffer, so its address is sent once. */
static void move_window(const struct work *work, int count) {
    if (!by_address) fail("a cache line holds no window");
    if (role == LEADER) {
        send_message(DATA, work->outgoing, work->size);
    } else {
        receive_message(DATA, work->incoming, work->size);
        for (int i = 1; i < count; i++) copy_out(DATA, work->incoming, work->size);
    }
}

int main(int argc, char **argv) {
    by_address = is_second_way(argc, argv, "line", "read");
    lines = mmap(NULL, 2 * sizeof *lines, PROT_READ | PROT_WRITE, MAP_SHARED | MAP_ANONYMOUS, -1, 0);
    require(lines != MAP_FAILED, "mmap");
    return run_both_ends(argv);
}
