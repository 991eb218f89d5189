/* Tests of the provider as a program sees it, through libfabric. `cases` lists them, and `cases NAME` runs one. */

#define _GNU_SOURCE
#include <pthread.h>
#include <rdma/fi_cm.h>
#include <rdma/fi_tagged.h>
#include <signal.h>
#include <stdbool.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/socket.h>
#include <sys/wait.h>
#include <unistd.h>

void add_case(const char *name, void (*run)(void));
void compare(long long got, long long wanted, const char *what, const char *file, int line);

#define CASE(name)                                                                      \
    static void name(void);                                                             \
    __attribute__((constructor)) static void add_##name(void) { add_case(#name, name); } \
    static void name(void)

#define EQUAL(got, wanted) compare((long long)(got), (long long)(wanted), #got, __FILE__, __LINE__)
#define CHECK(condition) EQUAL(!!(condition), true)
#define OK(call) EQUAL(call, 0)
#define COUNT(array) (sizeof(array) / sizeof *(array))

enum { ADDRESS_LEN = 64, LARGE = 3 << 20 };

struct end {
    struct fi_info *info;
    struct fid_fabric *fabric;
    struct fid_domain *domain;
    struct fid_av *av;
    struct fid_cq *cq;
    struct fid_ep *ep;
    char name[ADDRESS_LEN];
    /* Of the other end of a pair. */
    fi_addr_t peer;
};

/* Zero gives tagged and untagged directed messages, a table, and one queue of tagged entries. */
struct options {
    uint64_t caps, bind_flags, send_flags;
    enum fi_av_type av_type;
    enum fi_cq_format format;
    enum fi_threading threading;
};

struct fi_info *new_hints(void);
struct end open_end(struct options options);
void open_pair(struct end *a, struct end *b, struct options options);
fi_addr_t introduce(struct end *to, struct end *whom);
void close_end(struct end *end);

/* These wait for the next entry, which must be of that kind and for that context. */
struct fi_cq_tagged_entry success(struct end *end, void *context);
struct fi_cq_err_entry failure(struct end *end, void *context, int err);

/* No entry comes for a while. */
void silence(struct end *end);

/* Peeks until a message with this tag has arrived. */
void await_arrival(struct end *end, uint64_t tag);

char *pattern(size_t len, unsigned seed);
