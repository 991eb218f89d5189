/* What the MPI test programs share. Each takes the name of a case, and rank 0 prints its library and "passed". */

#include <mpi.h>
#include <stdbool.h>
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#define WORLD MPI_COMM_WORLD
#define COUNT(array) (sizeof(array) / sizeof *(array))
#define CHECK(condition) check(condition, #condition, __FILE__, __LINE__)
#define CASE(name) {#name, name}

struct named {
    const char *name;
    void (*run)(void);
};

static int rank, ranks;

static void check(bool holds, const char *what, const char *file, int line) {
    if (!holds) {
        fprintf(stderr, "rank %d: %s:%d: not %s\n", rank, file, line, what);
        MPI_Abort(WORLD, 1);
    }
}

static char byte_at(size_t offset, uint64_t seed) {
    return (char)((offset + seed * 7919) * 0x9e3779b97f4a7c15 >> 56);
}

static char *fill(char *bytes, size_t len, uint64_t seed) {
    for (size_t offset = 0; offset < len; offset++) bytes[offset] = byte_at(offset, seed);
    return bytes;
}

static bool holds(const char *bytes, size_t len, uint64_t seed) {
    for (size_t offset = 0; offset < len; offset++)
        if (bytes[offset] != byte_at(offset, seed)) return false;
    return true;
}

static int run_case(int argc, char **argv, const struct named *cases, size_t count) {
    if (argc == 1) {
        for (size_t index = 0; index < count; index++) puts(cases[index].name);
        return 0;
    }
    int wanted = strstr(argv[1], "threads") ? MPI_THREAD_MULTIPLE : MPI_THREAD_SINGLE, given, len;
    char library[MPI_MAX_LIBRARY_VERSION_STRING];
    MPI_Init_thread(&argc, &argv, wanted, &given);
    MPI_Comm_rank(WORLD, &rank);
    MPI_Comm_size(WORLD, &ranks);
    MPI_Get_library_version(library, &len);
    CHECK(given >= wanted);
    size_t index = 0;
    while (index < count && strcmp(cases[index].name, argv[1]) != 0) index++;
    CHECK(index < count);
    cases[index].run();
    MPI_Barrier(WORLD);
    MPI_Finalize();
    if (rank == 0) printf("%s\npassed\n", library);
    return 0;
}
