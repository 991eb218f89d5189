/* The method of `rerail bench matching` (harness/src/command/bench/matching.rs) over MPI, at one
 * depth and without wildcards, as MPI has no masks.
 *
 *   mpirun -np 1 mpi_matching SECONDS DEPTH
 *
 * It prints the median batch of each queue as JSON, in the form that `rerail bench --json` has. */

#include <mpi.h>
#include <stdbool.h>
#include <stdint.h>

#include "support.h"

enum { FEWEST_BATCHES = 3 };

static int depth;
/* By tag. */
static uint64_t *buffers;
static MPI_Request *receives;

static void post(int tag) {
    MPI_Irecv(&buffers[tag], 1, MPI_UINT64_T, 0, tag, MPI_COMM_WORLD, &receives[tag]);
}

/* It relies on a short message being buffered, as in every stack that is measured. */
static void send_tag(int tag) {
    MPI_Send(&(uint64_t){tag}, 1, MPI_UINT64_T, 0, tag, MPI_COMM_WORLD);
}

/* Returns the nanoseconds to send, receive and collect one message. */
static double batch(bool posted) {
    memset(buffers, 0xff, depth * sizeof *buffers);
    double start = now();
    for (int tag = 0; tag < depth; tag++) (posted ? post : send_tag)(tag);
    for (int tag = depth - 1; tag >= 0; tag--) (posted ? send_tag : post)(tag);
    for (int place = 0; place < depth; place++) {
        int tag = posted ? place : depth - 1 - place;
        MPI_Wait(&receives[tag], MPI_STATUS_IGNORE);
        if (buffers[tag] != (uint64_t)tag) fail("a receive got the wrong message");
    }
    return (now() - start) * 1e9 / depth;
}

static void measure(bool posted, double seconds) {
    static double samples[MOST_BATCHES];
    int batches = 0;
    double end = now() + seconds;
    /* The first batch grows the tables. */
    batch(posted);
    while (batches < FEWEST_BATCHES || (now() < end && batches < MOST_BATCHES))
        samples[batches++] = batch(posted);
    printf("{\"queue\":\"%s\",\"wildcards\":false,\"depths\":[%d],\"nanos\":[{\"median\":%g}]}",
           posted ? "posted" : "unexpected", depth, median(samples, batches));
}

int main(int argc, char **argv) {
    MPI_Init(&argc, &argv);
    if (argc != 3 || (depth = atoi(argv[2])) < 1) fail("usage: mpirun -np 1 mpi_matching SECONDS DEPTH");
    buffers = (uint64_t *)filled(depth * sizeof *buffers, 0);
    receives = (MPI_Request *)filled(depth * sizeof *receives, 0);
    printf("{\"matching\":[");
    measure(true, atof(argv[1]));
    printf(",");
    measure(false, atof(argv[1]));
    printf("]}\n");
    return MPI_Finalize();
}
