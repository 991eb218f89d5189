/* The floor of TCP: one loopback connection, polled without pause. The ways are `each`, with a write
 * and a read for each message, and `window`, with a whole window in one. */

#include "floor.h"

#include <arpa/inet.h>
#include <errno.h>
#include <netinet/tcp.h>
#include <sys/socket.h>

/* By role. */
static int ends[2];
static bool whole_windows;

static void move_bytes(bool sending, char *bytes, size_t size) {
    /* A stream cannot carry an empty message. */
    char token = 0;
    if (size == 0) bytes = &token, size = 1;
    while (size > 0) {
        ssize_t moved = sending ? send(ends[role], bytes, size, MSG_DONTWAIT)
                                : recv(ends[role], bytes, size, MSG_DONTWAIT);
        if (moved < 0 && errno == EAGAIN) continue;
        require(moved > 0, sending ? "send" : "recv");
        bytes += moved;
        size -= moved;
    }
}

static void send_message(enum tag tag, const void *bytes, int size) {
    (void)tag;
    move_bytes(true, (char *)bytes, size);
}

static void receive_message(enum tag tag, void *bytes, int size) {
    (void)tag;
    move_bytes(false, bytes, size);
}

static void move_window(const struct work *work, int count) {
    static char packed[1 << 20];
    size_t size = work->size;
    if (!whole_windows) {
        char *bytes = role == LEADER ? work->outgoing : work->incoming;
        for (int i = 0; i < count; i++) move_bytes(role == LEADER, bytes, size);
    } else if (count * size > sizeof packed) {
        fail("a window in one write is at most 1 MiB");
    } else if (role == LEADER) {
        for (int i = 0; i < count; i++) memcpy(packed + i * size, work->outgoing, size);
        move_bytes(true, packed, count * size);
    } else {
        move_bytes(false, packed, count * size);
        for (int i = 0; i < count; i++) memcpy(work->incoming, packed + i * size, size);
    }
}

static void connect_ends(void) {
    struct sockaddr_in place = {.sin_family = AF_INET, .sin_addr.s_addr = htonl(INADDR_LOOPBACK)};
    struct sockaddr *address = (struct sockaddr *)&place;
    socklen_t length = sizeof place;
    int listener = socket(AF_INET, SOCK_STREAM, 0), on = 1;
    /* As rerail's sockets on loopback. Accepted ones inherit it. */
    ends[LEADER] = socket(AF_INET, SOCK_STREAM, 0);
    for (int i = 0; i < 2; i++) setsockopt(i ? listener : ends[LEADER], IPPROTO_TCP, TCP_CONGESTION, "reno", 4);
    require(bind(listener, address, length) == 0 && listen(listener, 1) == 0, "listen");
    require(getsockname(listener, address, &length) == 0, "getsockname");
    require(connect(ends[LEADER], address, length) == 0, "connect");
    require((ends[FOLLOWER] = accept(listener, NULL, NULL)) >= 0, "accept");
    close(listener);
    for (int i = 0; i < 2; i++)
        require(setsockopt(ends[i], IPPROTO_TCP, TCP_NODELAY, &on, sizeof on) == 0, "setsockopt");
}

int main(int argc, char **argv) {
    whole_windows = is_second_way(argc, argv, "each", "window");
    connect_ends();
    return run_both_ends(argv);
}
