/* The method of `rerail bench` (harness/src/command/bench/speed.rs) over MPI.
 *
 *   mpirun -np 2 mpi_bench SECONDS MEASURE:BYTES...
 *
 * MEASURE is latency, rate or bandwidth. Rank 0 leads, and prints the median batch of each as
 * JSON in the form that `rerail bench --json` has. */

#include <mpi.h>
#include <stdbool.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

enum { LEADER, FOLLOWER };
enum { ORDERS, DATA, ACKNOWLEDGEMENT };
enum { LARGEST_WINDOW = 64, FEWEST_BATCHES = 5, MOST_BATCHES = 1 << 16 };

static const double BATCH_SECONDS = 0.01;

struct work {
    char measure[16];
    int size;
    /* Every send reads the one, and every receive fills the other. */
    char *outgoing, *incoming;
};

static void fail(const char *problem) {
    fprintf(stderr, "mpi_bench: %s\n", problem);
    MPI_Abort(MPI_COMM_WORLD, 2);
}

static bool is(const struct work *work, const char *measure) {
    return strcmp(work->measure, measure) == 0;
}

static int window(const struct work *work) {
    return work->size < 16 << 20 ? LARGEST_WINDOW : 8;
}

static void send_to(int rank, int tag, const void *bytes, int size) {
    MPI_Send(bytes, size, MPI_BYTE, rank, tag, MPI_COMM_WORLD);
}

static void receive_from(int rank, int tag, void *bytes, int size) {
    MPI_Recv(bytes, size, MPI_BYTE, rank, tag, MPI_COMM_WORLD, MPI_STATUS_IGNORE);
}

static void ping_pong(const struct work *work, int rank) {
    if (rank == LEADER) send_to(FOLLOWER, DATA, work->outgoing, work->size);
    receive_from(!rank, DATA, work->incoming, work->size);
    if (rank == FOLLOWER) send_to(LEADER, DATA, work->outgoing, work->size);
}

static void one_window(const struct work *work, int rank) {
    MPI_Request requests[LARGEST_WINDOW];
    for (int i = 0; i < window(work); i++) {
        if (rank == LEADER)
            MPI_Isend(work->outgoing, work->size, MPI_BYTE, FOLLOWER, DATA, MPI_COMM_WORLD, &requests[i]);
        else
            MPI_Irecv(work->incoming, work->size, MPI_BYTE, LEADER, DATA, MPI_COMM_WORLD, &requests[i]);
    }
    MPI_Waitall(window(work), requests, MPI_STATUSES_IGNORE);
    if (rank == LEADER)
        receive_from(FOLLOWER, ACKNOWLEDGEMENT, NULL, 0);
    else
        send_to(LEADER, ACKNOWLEDGEMENT, NULL, 0);
}

/* Returns the seconds that the rounds took. */
static double run_rounds(const struct work *work, int rank, int rounds) {
    void (*round)(const struct work *, int) = is(work, "latency") ? ping_pong : one_window;
    double start = MPI_Wtime();
    for (int i = 0; i < rounds; i++) round(work, rank);
    return MPI_Wtime() - start;
}

/* A batch of no rounds ends the follower's work on this figure. */
static double lead_batch(const struct work *work, int rounds) {
    send_to(FOLLOWER, ORDERS, &rounds, sizeof rounds);
    receive_from(FOLLOWER, ORDERS, NULL, 0);
    return run_rounds(work, LEADER, rounds);
}

static void follow(const struct work *work) {
    int rounds;
    do {
        receive_from(LEADER, ORDERS, &rounds, sizeof rounds);
        send_to(LEADER, ORDERS, NULL, 0);
        run_rounds(work, FOLLOWER, rounds);
    } while (rounds > 0);
}

/* In microseconds, millions of messages a second, or GB/s. */
static double figure(const struct work *work, double round_seconds) {
    double rate = window(work) / round_seconds;
    if (is(work, "latency")) return round_seconds / 2 * 1e6;
    return is(work, "rate") ? rate / 1e6 : rate * work->size / 1e9;
}

static int ascending(const void *left, const void *right) {
    double a = *(const double *)left, b = *(const double *)right;
    return (a > b) - (a < b);
}

/* Returns the median batch's figure. */
static double lead(const struct work *work, double seconds) {
    static double samples[MOST_BATCHES];
    int rounds = 1, batches = 0;
    while (lead_batch(work, rounds) < BATCH_SECONDS || lead_batch(work, rounds) < BATCH_SECONDS)
        rounds *= 2;
    double end = MPI_Wtime() + seconds;
    while (batches < FEWEST_BATCHES || (MPI_Wtime() < end && batches < MOST_BATCHES))
        samples[batches++] = figure(work, lead_batch(work, rounds) / rounds);
    lead_batch(work, 0);
    qsort(samples, batches, sizeof *samples, ascending);
    return samples[batches / 2];
}

static char *filled(int size, char byte) {
    char *bytes = malloc(size + 1);
    if (!bytes) fail("out of memory");
    return memset(bytes, byte, size);
}

int main(int argc, char **argv) {
    int rank, ranks;
    MPI_Init(&argc, &argv);
    MPI_Comm_rank(MPI_COMM_WORLD, &rank);
    MPI_Comm_size(MPI_COMM_WORLD, &ranks);
    if (ranks != 2 || argc < 3) fail("usage: mpirun -np 2 mpi_bench SECONDS MEASURE:BYTES...");

    if (rank == LEADER) printf("{\"figures\":[");
    for (int i = 2; i < argc; i++) {
        struct work work;
        if (sscanf(argv[i], "%15[a-z]:%d", work.measure, &work.size) != 2 || work.size < 0 ||
            !(is(&work, "latency") || is(&work, "rate") || is(&work, "bandwidth")))
            fail("a figure is latency:BYTES, rate:BYTES or bandwidth:BYTES");
        work.outgoing = filled(work.size, 'a');
        work.incoming = filled(work.size, 'b');
        if (rank == LEADER)
            printf("%s{\"measure\":\"%s\",\"size\":%d,\"median\":%g}", i > 2 ? "," : "",
                   work.measure, work.size, lead(&work, atof(argv[1])));
        else
            follow(&work);
        free(work.outgoing);
        free(work.incoming);
    }
    if (rank == LEADER) printf("]}\n");
    return MPI_Finalize();
}
