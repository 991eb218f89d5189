/* Sends one message from rank 0 to rank 1, which checks it.
 *
 *   mpirun -np 2 mpi_message BYTES
 *
 * After a warm-up it prints a line, and it sends the message once it has read one. */

#include <mpi.h>
#include <stdint.h>

#include "support.h"

/* Enough for every link to connect and to find its pace. */
enum { WARM_UP_MESSAGES = 16, WARM_UP_WORDS = 1 << 20 };

static void move(int rank, uint64_t *words, int count) {
    if (rank == 0)
        MPI_Send(words, count, MPI_UINT64_T, 1, 0, MPI_COMM_WORLD);
    else
        MPI_Recv(words, count, MPI_UINT64_T, 0, 0, MPI_COMM_WORLD, MPI_STATUS_IGNORE);
}

int main(int argc, char **argv) {
    int rank;
    MPI_Init(&argc, &argv);
    MPI_Comm_rank(MPI_COMM_WORLD, &rank);
    long long count = argc == 2 ? atoll(argv[1]) / 8 : 0;
    if (count < 1 || count > INT32_MAX) fail("usage: mpirun -np 2 mpi_message BYTES");
    uint64_t *words = (uint64_t *)filled(count * 8, 0);
    uint64_t *warm_up = (uint64_t *)filled(WARM_UP_WORDS * 8, 'a');
    for (int i = 0; i < count; i++) words[i] = rank == 0 ? (uint64_t)i : UINT64_MAX;

    MPI_Barrier(MPI_COMM_WORLD);
    for (int i = 0; i < WARM_UP_MESSAGES; i++) move(rank, warm_up, WARM_UP_WORDS);
    MPI_Barrier(MPI_COMM_WORLD);
    if (rank == 0) {
        puts("ready");
        fflush(stdout);
        if (getchar() == EOF) fail("no word came to send the message");
    }
    move(rank, words, count);
    for (int i = 0; rank == 1 && i < count; i++)
        if (words[i] != (uint64_t)i) fail("the message did not arrive intact");
    return MPI_Finalize();
}
