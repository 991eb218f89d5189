#include "support.h"

static struct {
    const char *name;
    void (*run)(void);
} cases[64];
static size_t case_count;

void add_case(const char *name, void (*run)(void)) {
    CHECK(case_count < COUNT(cases));
    cases[case_count].name = name;
    cases[case_count++].run = run;
}

void compare(long long got, long long wanted, const char *what, const char *file, int line) {
    if (got != wanted) {
        fprintf(stderr, "%s:%d: %s is %lld, not %lld\n", file, line, what, got, wanted);
        _exit(1);
    }
}

struct fi_info *new_hints(void) {
    struct fi_info *hints = fi_allocinfo();
    hints->fabric_attr->prov_name = strdup("rerail");
    return hints;
}

struct end open_end(struct options options) {
    struct end end = {0};
    struct fi_info *hints = new_hints();
    hints->caps = options.caps ? options.caps : FI_MSG | FI_TAGGED | FI_DIRECTED_RECV | FI_SOURCE;
    hints->tx_attr->op_flags = options.send_flags;
    hints->domain_attr->threading = options.threading;
    OK(fi_getinfo(FI_VERSION(1, 9), NULL, NULL, 0, hints, &end.info));
    fi_freeinfo(hints);

    struct fi_av_attr av = {.type = options.av_type};
    struct fi_cq_attr cq = {.format = options.format ? options.format : FI_CQ_FORMAT_TAGGED,
                            .wait_obj = FI_WAIT_UNSPEC};
    OK(fi_fabric(end.info->fabric_attr, &end.fabric, NULL));
    OK(fi_domain(end.fabric, end.info, &end.domain, NULL));
    OK(fi_av_open(end.domain, &av, &end.av, NULL));
    OK(fi_cq_open(end.domain, &cq, &end.cq, NULL));
    OK(fi_endpoint(end.domain, end.info, &end.ep, NULL));
    OK(fi_ep_bind(end.ep, &end.av->fid, 0));
    OK(fi_ep_bind(end.ep, &end.cq->fid, FI_TRANSMIT | FI_RECV | options.bind_flags));
    OK(fi_enable(end.ep));
    size_t len = sizeof end.name;
    OK(fi_getname(&end.ep->fid, end.name, &len));
    return end;
}

fi_addr_t introduce(struct end *to, struct end *whom) {
    fi_addr_t address;
    EQUAL(fi_av_insert(to->av, whom->name, 1, &address, 0, NULL), 1);
    return address;
}

void open_pair(struct end *a, struct end *b, struct options options) {
    *a = open_end(options);
    *b = open_end(options);
    a->peer = introduce(a, b);
    b->peer = introduce(b, a);
}

void close_end(struct end *end) {
    OK(fi_close(&end->ep->fid));
    OK(fi_close(&end->cq->fid));
    OK(fi_close(&end->av->fid));
    OK(fi_close(&end->domain->fid));
    OK(fi_close(&end->fabric->fid));
    fi_freeinfo(end->info);
}

struct fi_cq_tagged_entry success(struct end *end, void *context) {
    struct fi_cq_tagged_entry entry;
    EQUAL(fi_cq_sread(end->cq, &entry, 1, NULL, -1), 1);
    CHECK(entry.op_context == context);
    return entry;
}

struct fi_cq_err_entry failure(struct end *end, void *context, int err) {
    struct fi_cq_tagged_entry unused;
    struct fi_cq_err_entry entry = {0};
    EQUAL(fi_cq_sread(end->cq, &unused, 1, NULL, -1), -FI_EAVAIL);
    EQUAL(fi_cq_readerr(end->cq, &entry, 0), 1);
    EQUAL(entry.err, err);
    CHECK(entry.op_context == context);
    return entry;
}

void silence(struct end *end) {
    struct fi_cq_tagged_entry unused;
    EQUAL(fi_cq_sread(end->cq, &unused, 1, NULL, 50), -FI_EAGAIN);
}

void await_arrival(struct end *end, uint64_t tag) {
    struct fi_msg_tagged peek = {.addr = FI_ADDR_UNSPEC, .tag = tag};
    struct fi_cq_tagged_entry entry;
    for (;; usleep(500)) {
        OK(fi_trecvmsg(end->ep, &peek, FI_PEEK | FI_COMPLETION));
        if (fi_cq_read(end->cq, &entry, 1) == 1) return;
        failure(end, NULL, FI_ENOMSG);
    }
}

char *pattern(size_t len, unsigned seed) {
    char *bytes = malloc(len + 1);
    for (size_t at = 0; at < len; at++) bytes[at] = (char)((at + seed) * 2654435761u >> 13);
    return bytes;
}

int main(int argc, char **argv) {
    for (size_t index = 0; index < case_count; index++) {
        if (argc == 1) {
            puts(cases[index].name);
        } else if (strcmp(argv[1], cases[index].name) == 0) {
            cases[index].run();
            return 0;
        }
    }
    return argc == 1 ? 0 : 2;
}
