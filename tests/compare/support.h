/* What all the C programs here use. */

#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <time.h>

enum { MOST_BATCHES = 1 << 16 };

/* Under MPI, the launcher then ends the other rank. */
static inline _Noreturn void fail(const char *problem) {
    fprintf(stderr, "%s\n", problem);
    exit(2);
}

static inline double now(void) {
    struct timespec time;
    clock_gettime(CLOCK_MONOTONIC, &time);
    return time.tv_sec + time.tv_nsec / 1e9;
}

static inline int ascending(const void *left, const void *right) {
    double a = *(const double *)left, b = *(const double *)right;
    return (a > b) - (a < b);
}

static inline double median(double *samples, int count) {
    qsort(samples, count, sizeof *samples, ascending);
    return samples[count / 2];
}

static inline char *filled(size_t size, char byte) {
    char *bytes = malloc(size + 1);
    if (!bytes) fail("out of memory");
    return memset(bytes, byte, size);
}
