/* What many ranks cost. Even and odd ranks must be on different hosts. Rank 0 prints a figure on each line.
 *
 *   mpi_ranks all-to-all ROUNDS   4 KiB from each rank to each, once to connect and then ROUNDS times
 *   mpi_ranks sleep SECONDS       after such a round, each sleeps with a receive posted for every rank
 *   mpi_ranks backlog MESSAGES    so many messages of 1 KiB wait unmatched at rank 0, which then takes them
 */

#include <dirent.h>
#include <mpi.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/resource.h>
#include <unistd.h>

#define WORLD MPI_COMM_WORLD

enum { LEN = 4096 };

static int rank, ranks;
static char *sent, *got;
static MPI_Request *requests;

static void insist(int holds, const char *problem) {
    if (!holds) {
        fprintf(stderr, "rank %d: %s\n", rank, problem);
        MPI_Abort(WORLD, 1);
    }
}

static void print(const char *name, double figure, MPI_Op op) {
    double all;
    MPI_Reduce(&figure, &all, 1, MPI_DOUBLE, op, 0, WORLD);
    if (rank == 0) printf("%s %f\n", name, all);
}

/* Those that this host has sent on its rails and its loopback. Only one rank of each host counts them. */
static double packets(void) {
    if (rank > 1) return 0;
    FILE *table = fopen("/proc/net/dev", "r");
    insist(table != NULL, "cannot read /proc/net/dev");
    char line[512], device[32];
    double sum = 0, count;
    while (fgets(line, sizeof line, table))
        if (sscanf(line, " %31[^:]: %*f %*f %*f %*f %*f %*f %*f %*f %*f %lf", device, &count) == 2 &&
            strcmp(device, "control") != 0)
            sum += count;
    fclose(table);
    return sum;
}

static double descriptors(void) {
    DIR *folder = opendir("/proc/self/fd");
    insist(folder != NULL, "cannot list the descriptors");
    /* The list also has its own descriptor, and two dots. */
    int count = -3;
    while (readdir(folder)) count++;
    closedir(folder);
    return count;
}

static double mebibytes(void) {
    struct rusage usage;
    getrusage(RUSAGE_SELF, &usage);
    return usage.ru_maxrss / 1024.0;
}

static double processor_seconds(void) {
    struct rusage usage;
    getrusage(RUSAGE_SELF, &usage);
    return usage.ru_utime.tv_sec + usage.ru_stime.tv_sec +
           (usage.ru_utime.tv_usec + usage.ru_stime.tv_usec) / 1e6;
}

static void post_receives(void) {
    for (int peer = 0; peer < ranks; peer++)
        MPI_Irecv(got + peer * LEN, LEN, MPI_BYTE, peer, 1, WORLD, &requests[peer]);
}

static void send_and_wait(int round) {
    for (int step = 0; step < ranks; step++) {
        int peer = (rank + step) % ranks;
        memset(sent + peer * LEN, 3 * rank + peer + round, LEN);
        MPI_Isend(sent + peer * LEN, LEN, MPI_BYTE, peer, 1, WORLD, &requests[ranks + peer]);
    }
    MPI_Waitall(2 * ranks, requests, MPI_STATUSES_IGNORE);
    for (int peer = 0; peer < ranks; peer++)
        insist(got[(peer + 1) * LEN - 1] == (char)(3 * peer + rank + round), "a message is wrong");
}

/* Returns the seconds that each of these rounds has taken. */
static double time_rounds(int first, int count) {
    double began = MPI_Wtime();
    for (int round = first; round < first + count; round++) post_receives(), send_and_wait(round);
    MPI_Barrier(WORLD);
    return (MPI_Wtime() - began) / count;
}

static void all_to_all(int rounds) {
    double at_start = packets(), first = time_rounds(0, 1);
    double connected = packets(), each = time_rounds(1, rounds), at_end = packets();
    print("first", rank == 0 ? first : 0, MPI_SUM);
    print("each", rank == 0 ? each : 0, MPI_SUM);
    print("packets", at_end - at_start, MPI_SUM);
    print("packets_of_a_round", (at_end - connected) / rounds, MPI_SUM);
    print("descriptors", descriptors(), MPI_MAX);
    print("memory", mebibytes(), MPI_MAX);
}

/* The figures are for the whole sleep, and for its second half. */
static void sleep_waiting(int seconds) {
    time_rounds(0, 1);
    post_receives();
    double at_start = packets();
    usleep(seconds * 500000);
    double halfway = packets(), used = processor_seconds();
    usleep(seconds * 400000);
    double at_end = packets();
    used = processor_seconds() - used;
    usleep(seconds * 100000);
    send_and_wait(1);
    print("packets", (at_end - at_start) / (0.9 * seconds), MPI_SUM);
    print("later_packets", (at_end - halfway) / (0.4 * seconds), MPI_SUM);
    print("processor", used / (0.4 * seconds), MPI_SUM);
}

static void backlog(int messages) {
    enum { SHORT = 1024 };
    MPI_Request *sends = malloc(messages * sizeof *sends);
    for (int number = 0; number < messages && rank == 1; number++)
        MPI_Isend(sent, SHORT, MPI_BYTE, 0, 1, WORLD, &sends[number]);
    MPI_Barrier(WORLD);
    double began = MPI_Wtime();
    for (int number = 0; number < messages && rank == 0; number++)
        MPI_Recv(got, SHORT, MPI_BYTE, 1, 1, WORLD, MPI_STATUS_IGNORE);
    double took = MPI_Wtime() - began;
    if (rank == 1) MPI_Waitall(messages, sends, MPI_STATUSES_IGNORE);
    print("drain", rank == 0 ? took : 0, MPI_SUM);
    free(sends);
}

int main(int argc, char **argv) {
    MPI_Init(&argc, &argv);
    MPI_Comm_rank(WORLD, &rank);
    MPI_Comm_size(WORLD, &ranks);
    insist(argc == 3 && atoi(argv[2]) > 0, "usage: mpi_ranks all-to-all|sleep|backlog NUMBER");
    sent = calloc(ranks, LEN), got = calloc(ranks, LEN), requests = calloc(2 * ranks, sizeof *requests);
    if (strcmp(argv[1], "all-to-all") == 0) all_to_all(atoi(argv[2]));
    else if (strcmp(argv[1], "sleep") == 0) sleep_waiting(atoi(argv[2]));
    else if (strcmp(argv[1], "backlog") == 0) backlog(atoi(argv[2]));
    else insist(0, "no such case");
    MPI_Finalize();
    return 0;
}
