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

int main(int argc, char **argv) {
    struct named cases[] = {CASE(all_to_all), CASE(one_is_killed), CASE(the_sender_computes), CASE(stream)};
    return run_case(argc, argv, cases, COUNT(cases));
}
