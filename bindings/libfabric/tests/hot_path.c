/* Small messages between two endpoints on one thread, as Open MPI sends them. A profiler sets WINDOW and ROUNDS. */

#include "support.h"

enum { MOST = 64, TAG = 1, SOURCE = 5 };

static size_t setting(const char *name, size_t otherwise) {
    return getenv(name) ? strtoul(getenv(name), NULL, 10) : otherwise;
}

/* Sends one message for each of `count` buffers, and receives it there. */
static void pass(struct end *from, struct end *to, char (*buffers)[8], size_t count) {
    struct fi_cq_tagged_entry entries[MOST];
    ssize_t failed = 0;
    for (size_t at = 0; at < count; at++)
        failed |= fi_trecv(to->ep, buffers[at], 8, NULL, to->peer, TAG, 0, buffers[at]);
    for (size_t at = 0; at < count; at++)
        failed |= fi_tinjectdata(from->ep, "8 bytes.", 8, SOURCE, from->peer, TAG);
    if (failed) OK(failed);
    for (size_t done = 0; done < count;) {
        ssize_t read = fi_cq_read(to->cq, entries, MOST);
        if (read > 0) {
            done += read;
            if (entries[read - 1].op_context != buffers[done - 1]) CHECK(!"in order");
        } else {
            EQUAL(read, -FI_EAGAIN);
            EQUAL(fi_cq_read(from->cq, entries, MOST), -FI_EAGAIN);
        }
    }
}

CASE(windows_of_small_messages) {
    struct end near, far;
    char buffers[MOST][8] = {0};
    size_t window = setting("WINDOW", MOST), rounds = setting("ROUNDS", 100);
    CHECK(0 < window && window <= MOST);
    open_pair(&near, &far, (struct options){.threading = FI_THREAD_SAFE});
    for (size_t round = 0; round < rounds; round++) {
        pass(&near, &far, buffers, window);
        pass(&far, &near, buffers, 1);
    }
    for (size_t at = 0; at < window; at++) OK(memcmp(buffers[at], "8 bytes.", 8));
    close_end(&near);
    close_end(&far);
}
