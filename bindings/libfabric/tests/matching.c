/* Sources, address vectors, peeks, claims and cancelling. */

#include "support.h"

static fi_addr_t source_of_next(struct end *end, void *context) {
    struct fi_cq_tagged_entry entry;
    fi_addr_t source;
    EQUAL(fi_cq_sreadfrom(end->cq, &entry, 1, &source, NULL, -1), 1);
    CHECK(entry.op_context == context);
    return source;
}

CASE(a_directed_receive_takes_only_its_source_and_entries_name_theirs) {
    for (enum fi_av_type type = FI_AV_MAP; type <= FI_AV_TABLE; type++) {
        struct end a, b, c = open_end((struct options){0});
        char first, second;
        open_pair(&a, &b, (struct options){.av_type = type});
        c.peer = introduce(&c, &b);
        OK(fi_trecv(b.ep, &first, 1, NULL, b.peer, 1, 0, &first));
        for (int turn = 0; turn < 2; turn++) {
            fi_addr_t of_c = turn ? introduce(&b, &c) : FI_ADDR_NOTAVAIL;
            OK(fi_tinject(c.ep, "c", 1, c.peer, 1));
            OK(fi_trecv(b.ep, &second, 1, NULL, FI_ADDR_UNSPEC, 1, 0, &second));
            EQUAL(source_of_next(&b, &second), of_c);
        }
        OK(fi_tinject(a.ep, "a", 1, a.peer, 1));
        EQUAL(source_of_next(&b, &first), b.peer);
        CHECK(first == 'a' && second == 'c');
        close_end(&a), close_end(&b), close_end(&c);
    }
}

CASE(without_directed_receives_the_address_is_ignored) {
    struct end a, b;
    open_pair(&a, &b, (struct options){.caps = FI_MSG});
    OK(fi_recv(b.ep, NULL, 0, NULL, 77, &b));
    OK(fi_inject(a.ep, NULL, 0, a.peer));
    success(&b, &b);
    close_end(&a), close_end(&b);
}

CASE(a_table_fills_its_lowest_rows_and_reports_each_bad_address) {
    struct end a = open_end((struct options){0}), b = open_end((struct options){0});
    char names[3][ADDRESS_LEN] = {0}, found[ADDRESS_LEN] = {0}, text[64];
    memcpy(names[0], b.name, ADDRESS_LEN), memcpy(names[2], a.name, ADDRESS_LEN);
    fi_addr_t rows[3];
    int errors[3];
    EQUAL(fi_av_insert(a.av, names, 3, rows, FI_SYNC_ERR, errors), 2);
    CHECK(rows[0] == 0 && rows[1] == FI_ADDR_NOTAVAIL && rows[2] == 1);
    CHECK(errors[0] == 0 && errors[1] == FI_EINVAL && errors[2] == 0);

    size_t len = 9;
    OK(fi_av_lookup(a.av, 0, found, &len));
    CHECK(len == ADDRESS_LEN && memcmp(found, b.name, 9) == 0 && found[9] == 0);
    len = 9;
    EQUAL(fi_getname(&a.ep->fid, found, &len), -FI_ETOOSMALL);
    EQUAL(len, ADDRESS_LEN);
    len = sizeof text;
    CHECK(strncmp(fi_av_straddr(a.av, b.name, text, &len), "rerail://", 9) == 0);
    EQUAL(len, strlen(text) + 1);

    for (int turn = 0; turn < 2; turn++) {
        OK(fi_inject(a.ep, NULL, 0, 0));
        OK(fi_av_remove(a.av, rows, 1, 0));
        EQUAL(fi_inject(a.ep, NULL, 0, 0), -FI_EADDRNOTAVAIL);
        EQUAL(fi_av_remove(a.av, rows, 1, 0), -FI_EINVAL);
        OK(fi_recv(b.ep, NULL, 0, NULL, FI_ADDR_UNSPEC, &b));
        success(&b, &b);
        EQUAL(introduce(&a, &b), 0);
    }
    EQUAL(fi_inject(a.ep, NULL, 0, FI_ADDR_UNSPEC), -FI_EADDRNOTAVAIL);
    close_end(&a), close_end(&b);
}

static ssize_t look(struct end *end, void *context, char *bytes, size_t len, uint64_t flags) {
    struct iovec pieces[] = {{bytes, len / 2}, {bytes + len / 2, len - len / 2}};
    struct iovec whole = {bytes, len};
    bool odd = len % 2;
    struct fi_msg_tagged message = {odd ? pieces : &whole, NULL, 1 + odd, end->peer, 0, 7, context, 0};
    return fi_trecvmsg(end->ep, &message, flags);
}

CASE(a_message_can_be_peeked_at_claimed_and_discarded) {
    struct end a, b;
    open_pair(&a, &b, (struct options){0});
    size_t lens[] = {10, 11, LARGE, LARGE + 1};
    for (size_t *len = lens; len < lens + COUNT(lens); len++) {
        struct fi_context peek, kept, dropped, never = {0};
        char *sent = pattern(*len, 1), *got = calloc(*len, 1);
        OK(look(&b, &peek, got, 0, FI_PEEK));
        failure(&b, &peek, FI_ENOMSG);
        for (uint64_t tag = 1; tag <= 4; tag++)
            OK(fi_tsenddata(a.ep, sent, *len, NULL, 10 + tag, a.peer, tag, &a));
        await_arrival(&b, 4);

        struct { void *context; uint64_t flags, tag; } steps[] = {
            {&peek, FI_PEEK, 1},
            {&kept, FI_PEEK | FI_CLAIM, 1},
            {&dropped, FI_PEEK | FI_CLAIM, 2},
            {&peek, FI_PEEK | FI_DISCARD, 3},
            {&dropped, FI_CLAIM | FI_DISCARD, 2},
            {&peek, 0, 4},
            {&kept, FI_CLAIM, 1},
        };
        for (size_t step = 0; step < COUNT(steps); step++) {
            memset(got, 0, *len);
            OK(look(&b, steps[step].context, got, *len, steps[step].flags));
            struct fi_cq_tagged_entry entry = success(&b, steps[step].context);
            CHECK(entry.tag == steps[step].tag && entry.data == 10 + entry.tag && entry.len == *len);
            EQUAL(memcmp(got, sent, *len) == 0, !(steps[step].flags & (FI_PEEK | FI_DISCARD)));
        }
        for (int send = 0; send < 4; send++) success(&a, &a);
        EQUAL(look(&b, &kept, got, *len, FI_CLAIM), -FI_EINVAL);
        EQUAL(look(&b, &never, got, *len, FI_CLAIM), -FI_EINVAL);
        EQUAL(look(&b, NULL, got, *len, FI_PEEK | FI_CLAIM), -FI_EINVAL);
        EQUAL(look(&b, &never, got, *len, FI_DISCARD), -FI_EBADFLAGS);
    }
    close_end(&a), close_end(&b);
}

CASE(a_receive_is_cancelled_until_its_match) {
    enum { MANY = 30000 };
    static char bytes[MANY];
    struct end a, b;
    open_pair(&a, &b, (struct options){0});
    for (int index = 0; index < MANY; index++)
        OK(fi_trecv(b.ep, bytes + index, 1, NULL, b.peer, 1, 0, bytes + index));
    OK(fi_tinject(a.ep, "x", 1, a.peer, 1));
    success(&b, bytes);
    OK(fi_cancel(&b.ep->fid, bytes));
    silence(&b);
    for (int step = 2; step < MANY; step++) {
        char *byte = bytes + (step < MANY / 2 ? step : MANY - 1 - (step - MANY / 2));
        OK(fi_cancel(&b.ep->fid, byte));
        EQUAL(failure(&b, byte, FI_ECANCELED).flags, FI_RECV | FI_TAGGED);
    }
    OK(fi_tinject(a.ep, "y", 1, a.peer, 1));
    success(&b, bytes + 1);
    CHECK(strcmp(bytes, "xy") == 0);
    close_end(&a), close_end(&b);
}

CASE(an_inject_gets_past_copies_that_nobody_receives) {
    setenv("RERAIL_COPY_LIMIT", "64k", 1);
    setenv("RERAIL_UNMATCHED_BYTES", "64k", 1);
    struct end a, b;
    char *sent = pattern(1024, 1), got[100];
    open_pair(&a, &b, (struct options){.bind_flags = FI_SELECTIVE_COMPLETION});
    for (int send = 0; send < 500; send++) OK(fi_tsend(a.ep, sent, 1024, NULL, a.peer, 1, NULL));
    for (int send = 0; send < 50; send++) OK(fi_tinject(a.ep, sent + send, 100, a.peer, 2));
    struct iovec piece = {got, sizeof got};
    struct fi_msg_tagged message = {&piece, NULL, 1, b.peer, 2, 0, got, 0};
    for (int send = 0; send < 50; send++) {
        OK(fi_trecvmsg(b.ep, &message, FI_COMPLETION));
        success(&b, got);
        OK(memcmp(got, sent + send, sizeof got));
    }
    close_end(&b), close_end(&a);
}
