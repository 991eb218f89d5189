/* Threads, blocking reads, and what the hot path costs. */

#include "support.h"

enum { THREADS = 4, ROUNDS = 2000 };
static struct end a, b;
static int received[THREADS][ROUNDS];

static void *exchange(void *argument) {
    uint64_t thread = (uintptr_t)argument;
    for (int round = 0; round < ROUNDS; round++) {
        int *place = &received[thread][round];
        struct fi_cq_tagged_entry entry;
        OK(fi_trecv(b.ep, place, sizeof *place, NULL, b.peer, thread, 0, place));
        OK(fi_tinject(a.ep, &round, sizeof round, a.peer, thread));
        /* It may be any thread's. Each is marked, so one that came twice would show. */
        EQUAL(fi_cq_sread(b.cq, &entry, 1, NULL, -1), 1);
        *(int *)entry.op_context += ROUNDS;
    }
    return NULL;
}

CASE(threads_send_receive_and_read_one_queue_at_once) {
    pthread_t threads[THREADS];
    open_pair(&a, &b, (struct options){.threading = FI_THREAD_SAFE});
    for (uintptr_t thread = 0; thread < THREADS; thread++)
        OK(pthread_create(&threads[thread], NULL, exchange, (void *)thread));
    for (int thread = 0; thread < THREADS; thread++) OK(pthread_join(threads[thread], NULL));
    for (int thread = 0; thread < THREADS; thread++)
        for (int round = 0; round < ROUNDS; round++) EQUAL(received[thread][round], round + ROUNDS);
    close_end(&a), close_end(&b);
}

static void *read_for_ever(void *unused) {
    struct fi_cq_tagged_entry entry;
    EQUAL(fi_cq_sread(a.cq, &entry, 1, NULL, -1), -FI_EAGAIN);
    return unused;
}

CASE(a_signal_to_the_queue_ends_every_blocking_read) {
    pthread_t threads[2];
    a = open_end((struct options){0});
    for (int thread = 0; thread < 2; thread++) OK(pthread_create(&threads[thread], NULL, read_for_ever, NULL));
    usleep(500000);
    OK(fi_cq_signal(a.cq));
    for (int thread = 0; thread < 2; thread++) OK(pthread_join(threads[thread], NULL));
    close_end(&a);
}

CASE(the_progress_thread_takes_none_of_the_programs_signals) {
    sigset_t set;
    int got;
    a = open_end((struct options){0});
    sigemptyset(&set), sigaddset(&set, SIGUSR1);
    OK(pthread_sigmask(SIG_BLOCK, &set, NULL));
    usleep(50000);
    OK(kill(getpid(), SIGUSR1));
    OK(sigwait(&set, &got));
    close_end(&a);
}

CASE(messages_move_while_the_program_makes_no_call) {
    char *sent = pattern(LARGE, 1), *got = calloc(LARGE, 1);
    volatile char last = 0;
    struct fi_cq_tagged_entry entry;
    open_pair(&a, &b, (struct options){0});
    EQUAL(fi_cq_read(a.cq, &entry, 1), -FI_EAGAIN);
    OK(fi_trecv(b.ep, got, LARGE, NULL, b.peer, 1, 0, got));
    OK(fi_trecv(b.ep, (char *)&last, 1, NULL, b.peer, 2, 0, NULL));
    for (int send = 0; send < 100; send++) OK(fi_tinject(a.ep, NULL, 0, a.peer, 0));
    OK(fi_tsend(a.ep, sent, LARGE, NULL, a.peer, 1, sent));
    OK(fi_tinject(a.ep, "x", 1, a.peer, 2));
    while (last != 'x' || memcmp(got, sent, LARGE) != 0) usleep(1000);
    close_end(&a), close_end(&b);
}

/* The provider's allocator is the C library's, so these count what the calling thread allocates. */
static __thread size_t allocations;
void *__libc_malloc(size_t), *__libc_calloc(size_t, size_t), *__libc_realloc(void *, size_t);
void *malloc(size_t len) { return allocations++, __libc_malloc(len); }
void *calloc(size_t count, size_t len) { return allocations++, __libc_calloc(count, len); }
void *realloc(void *old, size_t len) { return allocations++, __libc_realloc(old, len); }

static void spin_for(struct end *end) {
    struct fi_cq_tagged_entry entry;
    ssize_t read;
    while ((read = fi_cq_read(end->cq, &entry, 1)) == -FI_EAGAIN) sched_yield();
    EQUAL(read, 1);
}

/* Tables grow whenever a count comes later than ever before, so one whole batch with no allocation is the proof. */
CASE(a_steady_exchange_allocates_nothing) {
    char bytes[8] = {0};
    open_pair(&a, &b, (struct options){.threading = FI_THREAD_DOMAIN});
    CHECK(allocations > 0);
    for (int batch = 0; batch < 10 && allocations > 0; batch++) {
        allocations = 0;
        for (int round = 0; round < 500; round++) {
            OK(fi_trecv(b.ep, bytes, 8, NULL, b.peer, 1, 0, &b));
            OK(fi_tsenddata(a.ep, "12345678", 8, NULL, 1, a.peer, 1, &a));
            spin_for(&a), spin_for(&b);
            OK(fi_tinject(b.ep, "87654321", 8, b.peer, 1));
            OK(fi_trecv(a.ep, bytes, 8, NULL, a.peer, 1, 0, &a));
            spin_for(&a);
        }
    }
    EQUAL(allocations, 0);
    close_end(&a), close_end(&b);
}
