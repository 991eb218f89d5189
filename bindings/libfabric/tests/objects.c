/* What is offered, and the lives of the objects. */

#include "support.h"

#define REFUSED(change)                                                          \
    do {                                                                         \
        struct fi_info *hints = new_hints(), *info;                              \
        hints->change;                                                           \
        EQUAL(fi_getinfo(FI_VERSION(1, 9), NULL, NULL, 0, hints, &info), -FI_ENODATA); \
        fi_freeinfo(hints);                                                      \
    } while (0)

CASE(nothing_is_offered_that_is_not_done) {
    uint64_t lacking[] = {FI_RMA,  FI_ATOMIC,  FI_MULTI_RECV, FI_COLLECTIVE, FI_FENCE,
                          FI_HMEM, FI_TRIGGER, FI_SOURCE_ERR, FI_SHARED_AV,  FI_MULTICAST};
    for (size_t index = 0; index < COUNT(lacking); index++) REFUSED(caps = FI_MSG | lacking[index]);
    REFUSED(ep_attr->type = FI_EP_MSG);
    REFUSED(ep_attr->type = FI_EP_DGRAM);
    REFUSED(ep_attr->tx_ctx_cnt = 2);
    REFUSED(addr_format = FI_SOCKADDR_IN);
    REFUSED(tx_attr->inject_size = 1 << 20);
    REFUSED(tx_attr->op_flags = FI_COMMIT_COMPLETE);
    REFUSED(tx_attr->msg_order = FI_ORDER_SAS | FI_ORDER_RAW);
    REFUSED(rx_attr->comp_order = FI_ORDER_STRICT);
    REFUSED(domain_attr->cq_data_size = 9);
    REFUSED(domain_attr->cntr_cnt = 1);
    REFUSED(domain_attr->name = strdup("eth0"));

    struct fi_info *hints = new_hints(), *info;
    hints->caps = FI_TAGGED | FI_RECV;
    hints->mode = FI_CONTEXT | FI_MSG_PREFIX;
    OK(fi_getinfo(FI_VERSION(1, 9), NULL, NULL, 0, hints, &info));
    EQUAL(info->caps, FI_TAGGED | FI_RECV | FI_SOURCE | FI_LOCAL_COMM | FI_REMOTE_COMM);
    CHECK(info->mode == 0 && info->domain_attr->mr_mode == 0 && info->next == NULL);
    EQUAL(info->domain_attr->data_progress, FI_PROGRESS_AUTO);
    EQUAL(info->domain_attr->threading, FI_THREAD_SAFE);
}

CASE(calls_out_of_turn_are_refused) {
    struct end a = open_end((struct options){0}), other = open_end((struct options){0});
    struct fid_ep *ep;
    struct fid_cq *cq;
    struct fid_cntr *counter;
    struct fid_mr *region;
    fi_addr_t self = introduce(&a, &a);
    OK(fi_endpoint(a.domain, a.info, &ep, NULL));
    EQUAL(fi_inject(ep, NULL, 0, self), -FI_EOPBADSTATE);
    EQUAL(fi_recv(ep, NULL, 0, NULL, self, NULL), -FI_EOPBADSTATE);
    EQUAL(fi_enable(ep), -FI_ENOAV);
    EQUAL(fi_ep_bind(ep, &other.av->fid, 0), -FI_EDOMAIN);
    OK(fi_ep_bind(ep, &a.av->fid, 0));
    OK(fi_ep_bind(ep, &a.cq->fid, FI_RECV));
    EQUAL(fi_ep_bind(ep, &a.cq->fid, FI_RECV), -FI_EINVAL);
    EQUAL(fi_enable(ep), -FI_ENOCQ);
    OK(fi_close(&ep->fid));
    EQUAL(fi_ep_bind(a.ep, &a.av->fid, 0), -FI_EOPBADSTATE);

    struct fid *in_use[] = {&a.cq->fid, &a.av->fid, &a.domain->fid, &a.fabric->fid};
    for (size_t index = 0; index < COUNT(in_use); index++) EQUAL(fi_close(in_use[index]), -FI_EBUSY);
    EQUAL(fi_cntr_open(a.domain, &(struct fi_cntr_attr){0}, &counter, NULL), -FI_ENOSYS);
    EQUAL(fi_cq_open(a.domain, &(struct fi_cq_attr){.wait_obj = FI_WAIT_FD}, &cq, NULL), -FI_ENOSYS);
    EQUAL(fi_listen((struct fid_pep *)a.ep), -FI_ENOSYS);
    EQUAL(fi_mr_reg(a.domain, &a, 1, FI_REMOTE_WRITE, 0, 0, 0, &region, NULL), -FI_ENOSYS);
    OK(fi_mr_reg(a.domain, &a, 1, FI_SEND, 0, 0, 0, &region, NULL));
    OK(fi_close(&region->fid));

    setenv("RERAIL_RAILS", "tcp:nonesuch", 1);
    EQUAL(fi_endpoint(a.domain, a.info, &ep, NULL), -FI_EINVAL);
    close_end(&a), close_end(&other);
}

CASE(endpoints_share_a_vector_and_a_queue_and_one_can_have_two_queues) {
    struct end a = open_end((struct options){.threading = FI_THREAD_DOMAIN}), b = a, sends = a;
    fi_addr_t of_a = introduce(&a, &a);
    struct fi_cq_attr attr = {.format = FI_CQ_FORMAT_TAGGED, .wait_obj = FI_WAIT_UNSPEC};
    size_t len = sizeof b.name;
    OK(fi_cq_open(a.domain, &attr, &sends.cq, NULL));
    OK(fi_endpoint(a.domain, a.info, &b.ep, NULL));
    OK(fi_ep_bind(b.ep, &a.av->fid, 0));
    OK(fi_ep_bind(b.ep, &a.cq->fid, FI_RECV));
    OK(fi_ep_bind(b.ep, &sends.cq->fid, FI_TRANSMIT));
    OK(fi_enable(b.ep));
    OK(fi_getname(&b.ep->fid, b.name, &len));
    fi_addr_t of_b = introduce(&a, &b);

    OK(fi_recv(a.ep, NULL, 0, NULL, of_b, &a));
    OK(fi_recv(b.ep, NULL, 0, NULL, of_a, &b));
    OK(fi_send(b.ep, NULL, 0, NULL, of_a, &sends));
    success(&a, &a), success(&sends, &sends);
    OK(fi_inject(a.ep, "long", 4, of_b));
    failure(&a, &b, FI_ETRUNC);
    OK(fi_close(&b.ep->fid));
    OK(fi_close(&sends.cq->fid));
    silence(&a);
    close_end(&a);
}

CASE(a_close_delivers_completed_sends_and_ends_the_peers_operations) {
    struct end a, b;
    char *sent = pattern(LARGE, 1), got[100], room[100];
    open_pair(&a, &b, (struct options){0});
    OK(fi_trecv(b.ep, got, 1, NULL, b.peer, 2, 0, got));
    OK(fi_trecv(a.ep, room, 1, NULL, a.peer, 2, 0, room));
    OK(fi_tsend(a.ep, sent, LARGE, NULL, a.peer, 3, sent));
    await_arrival(&b, 3);
    for (int send = 0; send < 300; send++) OK(fi_tinject(a.ep, sent + send, 100, a.peer, 1));
    close_end(&a);

    struct fi_cq_err_entry entry = failure(&b, got, FI_ESHUTDOWN);
    OK(strcmp(fi_cq_strerror(b.cq, entry.prov_errno, entry.err_data, NULL, 0), "the peer closed"));
    OK(strcmp(fi_cq_strerror(b.cq, entry.prov_errno, entry.err_data, room, 9), "the peer"));
    for (int send = 0; send < 300; send++) {
        OK(fi_trecv(b.ep, got, 100, NULL, b.peer, 1, 0, got));
        success(&b, got);
        OK(memcmp(got, sent + send, 100));
    }
    OK(fi_trecv(b.ep, sent, LARGE, NULL, b.peer, 3, 0, sent));
    entry = (struct fi_cq_err_entry){.err_data = room, .err_data_size = sizeof room};
    EQUAL(fi_cq_sread(b.cq, got, 1, NULL, -1), -FI_EAVAIL);
    EQUAL(fi_cq_readerr(b.cq, &entry, 0), 1);
    CHECK(entry.err_data == room && entry.err_data_size == 16 && !strcmp(room, "the peer closed"));
    EQUAL(fi_inject(b.ep, NULL, 0, b.peer), -FI_ESHUTDOWN);
    close_end(&b);
}

/* An endpoint panics if the child of a fork polls it. */
CASE(a_panic_becomes_an_error) {
    struct end a = open_end((struct options){0});
    struct fi_cq_tagged_entry entry;
    int status;
    /* The child must not inherit the lock from a progress thread that is still starting. */
    sleep(1);
    pid_t child = fork();
    if (child == 0) _exit(fi_cq_read(a.cq, &entry, 1) == -FI_EOTHER ? 42 : 1);
    EQUAL(waitpid(child, &status, 0), child);
    CHECK(WIFEXITED(status) && WEXITSTATUS(status) == 42);
    close_end(&a);
}

CASE(a_program_can_exit_without_closing_anything) {
    struct end a, b;
    open_pair(&a, &b, (struct options){0});
    OK(fi_send(a.ep, pattern(LARGE, 1), LARGE, NULL, a.peer, NULL));
    OK(fi_recv(b.ep, malloc(LARGE), LARGE, NULL, b.peer, NULL));
}

/* The receiver is stopped until the sender is about to exit, so not even a link is up by then. */
CASE(sends_that_were_complete_at_an_exit_arrive) {
    enum { SENDS = 200 };
    int sockets[2], number, status;
    OK(socketpair(AF_UNIX, SOCK_SEQPACKET, 0, sockets));
    pid_t child = fork();
    struct end ours = open_end((struct options){0}), theirs;
    EQUAL(write(sockets[child == 0], ours.name, ADDRESS_LEN), ADDRESS_LEN);
    EQUAL(read(sockets[child == 0], theirs.name, ADDRESS_LEN), ADDRESS_LEN);
    ours.peer = introduce(&ours, &theirs);
    if (child == 0) {
        OK(kill(getppid(), SIGSTOP));
        for (number = 0; number < SENDS; number++) OK(fi_inject(ours.ep, &number, sizeof number, ours.peer));
        OK(kill(getppid(), SIGCONT));
        exit(0);
    }
    EQUAL(waitpid(child, &status, 0), child);
    EQUAL(status, 0);
    for (int next = 0; next < SENDS; next++) {
        OK(fi_recv(ours.ep, &number, sizeof number, NULL, FI_ADDR_UNSPEC, &number));
        success(&ours, &number);
        EQUAL(number, next);
    }
    close_end(&ours);
}
