/* The method of `rerail bench` over MPI. Rank 0 leads.
 *
 *   mpirun -np 2 mpi_bench SECONDS MEASURE:BYTES... */

#include <mpi.h>

#include "method.h"

static void send_message(enum tag tag, const void *bytes, int size) {
    MPI_Send(bytes, size, MPI_BYTE, !role, tag, MPI_COMM_WORLD);
}

static void receive_message(enum tag tag, void *bytes, int size) {
    MPI_Recv(bytes, size, MPI_BYTE, !role, tag, MPI_COMM_WORLD, MPI_STATUS_IGNORE);
}

static void move_window(const struct work *work, int count) {
    MPI_Request requests[LARGEST_WINDOW];
    /* Not the constant itself, which gcc takes for an empty array under MPICH. */
    MPI_Status *volatile no_statuses = MPI_STATUSES_IGNORE;
    for (int i = 0; i < count; i++) {
        if (role == LEADER)
            MPI_Isend(work->outgoing, work->size, MPI_BYTE, FOLLOWER, DATA, MPI_COMM_WORLD, &requests[i]);
        else
            MPI_Irecv(work->incoming, work->size, MPI_BYTE, LEADER, DATA, MPI_COMM_WORLD, &requests[i]);
    }
    MPI_Waitall(count, requests, no_statuses);
}

int main(int argc, char **argv) {
    int ranks;
    MPI_Init(&argc, &argv);
    MPI_Comm_rank(MPI_COMM_WORLD, &role);
    MPI_Comm_size(MPI_COMM_WORLD, &ranks);
    if (ranks != 2 || argc < 3) fail("usage: mpirun -np 2 mpi_bench SECONDS MEASURE:BYTES...");
    take_figures(atof(argv[1]), argv + 2);
    return MPI_Finalize();
}
