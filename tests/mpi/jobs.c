/* Whole jobs. They signal to their test, and it to them, by making files in the current folder. */

#include <signal.h>
#include <unistd.h>

#include "support.h"

static void make_file(const char *name) {
    FILE *file = fopen(name, "w");
    CHECK(file != NULL && fclose(file) == 0);
}

/* With no call to MPI. */
static void await_file(const char *name) {
    while (access(name, F_OK) != 0) usleep(5000);
}

static void all_to_all(void) {
    for (int len = 8; len <= 80000; len *= 100) {
        char *sent = malloc(ranks * len), *got = malloc(ranks * len);
        for (int peer = 0; peer < ranks; peer++) fill(sent + peer * len, len, rank * ranks + peer);
        MPI_Alltoall(sent, len, MPI_BYTE, got, len, MPI_BYTE, WORLD);
        for (int peer = 0; peer < ranks; peer++) CHECK(holds(got + peer * len, len, peer * ranks + rank));
        free(sent), free(got);
    }
}

static void one_is_killed(void) {
    all_to_all();
    if (rank == 1) make_file("killed"), raise(SIGKILL);
    for (;;) all_to_all();
}

/* Rank 0 returns from its sends, and calls MPI no more until rank 1 has them all. */
static void the_sender_computes(void) {
    static char bytes[20000];
    all_to_all();
    if (rank == 0) make_file("ready"), await_file("go");
    for (int number = 0; number < 100; number++) {
        int len = number % 10 ? 8 : sizeof bytes;
        if (rank == 0) {
            MPI_Send(fill(bytes, len, number), len, MPI_BYTE, 1, 1, WORLD);
        } else {
            MPI_Recv(bytes, len, MPI_BYTE, 0, 1, WORLD, MPI_STATUS_IGNORE);
            CHECK(holds(bytes, len, number));
        }
    }
    if (rank == 0) make_file("sent"), await_file("received");
    if (rank == 1) make_file("received");
}

/* Large and small messages round a ring, each checked, until there is a file named stop. */
static void stream(void) {
    enum { LEN = 1 << 20 };
    char *sent = malloc(LEN), *got = malloc(LEN);
    int next = (rank + 1) % ranks, last = (rank + ranks - 1) % ranks, stop = false;
    for (int round = 0; !stop; round++) {
        int len = round % 2 ? LEN : round % 5000;
        MPI_Sendrecv(fill(sent, len, round + rank), len, MPI_BYTE, next, 1, got, len, MPI_BYTE, last,
                     1, WORLD, MPI_STATUS_IGNORE);
        CHECK(holds(got, len, round + last));
        stop = access("stop", F_OK) == 0;
        MPI_Bcast(&stop, 1, MPI_INT, 0, WORLD);
    }
}

/* Rank 0 waits for rank 2's first message, while rank 1 sends more than the default limit holds. */
static void a_flood_hides_no_sender(void) {
    enum { MESSAGES = 300000, LATE = 1, FLOOD };
    int number = -1;
    if (rank == 2) sleep(1), MPI_Send(&number, 1, MPI_INT, 0, LATE, WORLD);
    if (rank == 0) MPI_Recv(&number, 1, MPI_INT, MPI_ANY_SOURCE, LATE, WORLD, MPI_STATUS_IGNORE);
    for (int next = 0; next < MESSAGES && rank < 2; next++) {
        if (rank == 1) MPI_Send(&next, 1, MPI_INT, 0, FLOOD, WORLD);
        if (rank == 0) MPI_Recv(&number, 1, MPI_INT, 1, FLOOD, WORLD, MPI_STATUS_IGNORE), CHECK(number == next);
    }
}

/* No blocking send may wait for its match, as the receives begin only after the barrier. */
static void unmatched_100_mb(void) {
    enum { MESSAGES = 100000, LEN = 1025 };
    static char bytes[LEN];
    for (int number = 0; number < MESSAGES && rank == 1; number++)
        MPI_Send(fill(bytes, LEN, number), LEN, MPI_BYTE, 0, 1, WORLD);
    MPI_Barrier(WORLD);
    for (int number = 0; number < MESSAGES && rank == 0; number++) {
        MPI_Recv(bytes, LEN, MPI_BYTE, 1, 1, WORLD, MPI_STATUS_IGNORE);
        CHECK(holds(bytes, LEN, number));
    }
}

static void a_million_receives(void) {
    enum { RECEIVES = 1100000 };
    int *got = calloc(RECEIVES, sizeof *got);
    MPI_Request *requests = calloc(RECEIVES, sizeof *requests);
    for (int number = 0; number < RECEIVES && rank == 0; number++)
        MPI_Irecv(&got[number], 1, MPI_INT, 1, 1, WORLD, &requests[number]);
    MPI_Barrier(WORLD);
    for (int number = 0; number < RECEIVES && rank == 1; number++) MPI_Send(&number, 1, MPI_INT, 0, 1, WORLD);
    if (rank == 0) MPI_Waitall(RECEIVES, requests, MPI_STATUSES_IGNORE);
    for (int number = 0; number < RECEIVES && rank == 0; number++) CHECK(got[number] == number);
}

/* 4 KiB from each rank to each. With `gate`, all post their receives and then wait for that file. */
static void one_round(int round, const char *gate) {
    enum { LEN = 4096 };
    char *sent = malloc(ranks * LEN), *got = malloc(ranks * LEN);
    MPI_Request *requests = calloc(2 * ranks, sizeof *requests);
    for (int peer = 0; peer < ranks; peer++)
        MPI_Irecv(got + peer * LEN, LEN, MPI_BYTE, peer, 1, WORLD, &requests[peer]);
    if (gate) await_file(gate);
    for (int peer = 0; peer < ranks; peer++)
        MPI_Isend(fill(sent + peer * LEN, LEN, round + rank * ranks + peer), LEN, MPI_BYTE, peer, 1, WORLD,
                  &requests[ranks + peer]);
    MPI_Waitall(2 * ranks, requests, MPI_STATUSES_IGNORE);
    for (int peer = 0; peer < ranks; peer++) CHECK(holds(got + peer * LEN, LEN, round + peer * ranks + rank));
    free(sent), free(got), free(requests);
}

static void a_hundred_rounds(void) {
    for (int round = 0; round < 100; round++) one_round(round, NULL);
}

/* Until there is a file named stop. */
static void rounds(void) {
    for (int round = 0, stop = false; !stop; round++) {
        one_round(round, NULL);
        if (round == 0) MPI_Barrier(WORLD), make_file("ready");
        stop = access("stop", F_OK) == 0;
        MPI_Bcast(&stop, 1, MPI_INT, 0, WORLD);
    }
}

static void all_wait(void) {
    one_round(0, NULL);
    MPI_Barrier(WORLD), make_file("ready");
    one_round(1, "go");
}

int main(int argc, char **argv) {
    struct named cases[] = {
        CASE(all_to_all), CASE(one_is_killed), CASE(the_sender_computes), CASE(stream),
        CASE(a_flood_hides_no_sender), CASE(unmatched_100_mb), CASE(a_million_receives),
        CASE(a_hundred_rounds), CASE(rounds), CASE(all_wait),
    };
    return run_case(argc, argv, cases, COUNT(cases));
}
