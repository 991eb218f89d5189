/* Every form of send and receive, and the entries that they give. */

#include "support.h"

enum form { PLAIN, VECTOR, MESSAGE, DATA, INJECT, INJECT_DATA, MESSAGE_INJECT, FORMS };
static const uint64_t TAG = 0xfedcba9876543210, REMOTE_DATA = 0x8877665544332211;

/* Uneven pieces, one of them empty. */
static void split(char *bytes, size_t len, size_t first, struct iovec pieces[3]) {
    pieces[0] = (struct iovec){bytes, first};
    pieces[1] = (struct iovec){NULL, 0};
    pieces[2] = (struct iovec){bytes + first, len - first};
}

static ssize_t send_as(enum form form, bool tagged, struct end *end, char *bytes, size_t len) {
    struct fid_ep *ep = end->ep;
    fi_addr_t to = end->peer;
    struct iovec pieces[3];
    split(bytes, len, len / 3, pieces);
    struct fi_msg message = {pieces, NULL, 3, to, end, REMOTE_DATA};
    struct fi_msg_tagged with_tag = {pieces, NULL, 3, to, TAG, 0, end, REMOTE_DATA};
    uint64_t flags = form == MESSAGE ? FI_REMOTE_CQ_DATA : FI_INJECT;
    switch (form) {
    case PLAIN:
        return tagged ? fi_tsend(ep, bytes, len, NULL, to, TAG, end)
                      : fi_send(ep, bytes, len, NULL, to, end);
    case VECTOR:
        return tagged ? fi_tsendv(ep, pieces, NULL, 3, to, TAG, end)
                      : fi_sendv(ep, pieces, NULL, 3, to, end);
    case DATA:
        return tagged ? fi_tsenddata(ep, bytes, len, NULL, REMOTE_DATA, to, TAG, end)
                      : fi_senddata(ep, bytes, len, NULL, REMOTE_DATA, to, end);
    case INJECT:
        return tagged ? fi_tinject(ep, bytes, len, to, TAG) : fi_inject(ep, bytes, len, to);
    case INJECT_DATA:
        return tagged ? fi_tinjectdata(ep, bytes, len, REMOTE_DATA, to, TAG)
                      : fi_injectdata(ep, bytes, len, REMOTE_DATA, to);
    default:
        return tagged ? fi_tsendmsg(ep, &with_tag, flags) : fi_sendmsg(ep, &message, flags);
    }
}

static ssize_t receive_as(enum form form, bool tagged, struct end *end, char *bytes, size_t len) {
    struct fid_ep *ep = end->ep;
    fi_addr_t from = end->peer;
    struct iovec pieces[3];
    split(bytes, len, len / 2, pieces);
    struct fi_msg message = {pieces, NULL, 3, from, end, 0};
    struct fi_msg_tagged with_tag = {pieces, NULL, 3, from, TAG ^ 6, 7, end, 0};
    switch (form) {
    case PLAIN:
        return tagged ? fi_trecv(ep, bytes, len, NULL, from, TAG, 0, end)
                      : fi_recv(ep, bytes, len, NULL, from, end);
    case VECTOR:
        return tagged ? fi_trecvv(ep, pieces, NULL, 3, from, 0, ~0ull, end)
                      : fi_recvv(ep, pieces, NULL, 3, from, end);
    default:
        return tagged ? fi_trecvmsg(ep, &with_tag, 0) : fi_recvmsg(ep, &message, 0);
    }
}

static void pass(struct end *a, struct end *b, enum form out, enum form in, bool tagged, size_t len) {
    bool injected = out >= INJECT, has_data = out == MESSAGE || out == DATA || out == INJECT_DATA;
    uint64_t kind = tagged ? FI_TAGGED : FI_MSG;
    char *sent = pattern(len, out), *wanted = pattern(len, out), *got = calloc(len + 1, 1);
    if (injected && len > a->info->tx_attr->inject_size) {
        EQUAL(send_as(out, tagged, a, sent, len), -FI_EMSGSIZE);
    } else {
        OK(send_as(out, tagged, a, sent, len));
        if (injected) memset(sent, 0, len);
        OK(receive_as(in, tagged, b, got, len + 1));
        struct fi_cq_tagged_entry entry = success(b, b);
        EQUAL(entry.flags, FI_RECV | kind | (has_data ? FI_REMOTE_CQ_DATA : 0));
        EQUAL(entry.len, len);
        if (tagged) EQUAL(entry.tag, TAG);
        if (has_data) EQUAL(entry.data, REMOTE_DATA);
        OK(memcmp(got, wanted, len));
        if (out != INJECT && out != INJECT_DATA) EQUAL(success(a, a).flags, FI_SEND | kind);
    }
    free(sent), free(wanted), free(got);
}

CASE(every_form_of_send_meets_every_form_of_receive) {
    struct end a, b;
    open_pair(&a, &b, (struct options){0});
    size_t inject = a.info->tx_attr->inject_size;
    size_t lens[] = {0, 1, inject, inject + 1, 32 << 10, (32 << 10) + 1, (1 << 20) + 7};
    for (size_t index = 0; index < COUNT(lens); index++)
        for (enum form out = PLAIN; out < FORMS; out++)
            for (enum form in = PLAIN; in <= MESSAGE; in++)
                for (int tagged = 0; tagged < 2; tagged++) pass(&a, &b, out, in, tagged, lens[index]);
    silence(&a);
    close_end(&a), close_end(&b);
}

CASE(tagged_and_untagged_messages_never_match_each_other) {
    struct end a, b;
    char tagged, untagged;
    open_pair(&a, &b, (struct options){0});
    OK(fi_trecv(b.ep, &tagged, 1, NULL, FI_ADDR_UNSPEC, 0, ~0ull, &tagged));
    OK(fi_inject(a.ep, "u", 1, a.peer));
    OK(fi_tinject(a.ep, "t", 1, a.peer, 0));
    OK(fi_tinject(a.ep, "x", 1, a.peer, 0));
    success(&b, &tagged);
    OK(fi_recv(b.ep, &untagged, 1, NULL, FI_ADDR_UNSPEC, &untagged));
    success(&b, &untagged);
    CHECK(tagged == 't' && untagged == 'u');
    OK(fi_recv(b.ep, &untagged, 1, NULL, FI_ADDR_UNSPEC, &untagged));
    silence(&b);
    close_end(&a), close_end(&b);
}

CASE(a_short_buffer_gives_an_error_entry_with_the_rest_of_the_length) {
    struct end a, b;
    open_pair(&a, &b, (struct options){0});
    for (size_t len = 30; len <= LARGE; len *= 100) {
        for (enum form in = PLAIN; in <= VECTOR; in++) {
            char *sent = pattern(len, 1), *got = calloc(len, 1), *zeros = calloc(len, 1);
            OK(send_as(DATA, true, &a, sent, len));
            OK(receive_as(in, true, &b, got, len / 3));
            struct fi_cq_err_entry entry = failure(&b, &b, FI_ETRUNC);
            CHECK(entry.len == len / 3 && entry.olen == len - len / 3);
            CHECK(entry.tag == TAG && entry.data == REMOTE_DATA);
            EQUAL(entry.flags, FI_RECV | FI_TAGGED | FI_REMOTE_CQ_DATA);
            OK(memcmp(got, sent, entry.len));
            OK(memcmp(got + entry.len, zeros, entry.olen));
            success(&a, &a);
            pass(&a, &b, PLAIN, PLAIN, true, len);
        }
    }
    close_end(&a), close_end(&b);
}

CASE(each_format_of_entry_fills_just_its_own_size) {
    size_t sizes[] = {[FI_CQ_FORMAT_CONTEXT] = sizeof(struct fi_cq_entry),
                      [FI_CQ_FORMAT_MSG] = sizeof(struct fi_cq_msg_entry),
                      [FI_CQ_FORMAT_DATA] = sizeof(struct fi_cq_data_entry),
                      [FI_CQ_FORMAT_TAGGED] = sizeof(struct fi_cq_tagged_entry)};
    for (size_t format = FI_CQ_FORMAT_CONTEXT; format < COUNT(sizes); format++) {
        struct end a = open_end((struct options){.format = format});
        char got[3], wanted[200], entries[200];
        memset(wanted, 0x55, sizeof wanted), memset(entries, 0x55, sizeof entries);
        fi_addr_t self = introduce(&a, &a);
        for (size_t index = 0; index < 3; index++) {
            uint64_t flags = FI_RECV | FI_TAGGED | FI_REMOTE_CQ_DATA;
            struct fi_cq_tagged_entry entry = {got + index, flags, 1, NULL, 9, index};
            if (index < 2) memcpy(wanted + index * sizes[format], &entry, sizes[format]);
            OK(fi_trecv(a.ep, got + index, 1, NULL, self, index, 0, got + index));
            OK(fi_tinjectdata(a.ep, "x", 1, 9, self, index));
        }
        EQUAL(fi_cq_read(a.cq, NULL, 0), 0);
        EQUAL(fi_cq_read(a.cq, entries, 2), 2);
        OK(memcmp(entries, wanted, sizeof wanted));
        close_end(&a);
    }
}

CASE(selective_completion_hides_only_successes) {
    struct end a, b;
    open_pair(&a, &b, (struct options){.bind_flags = FI_SELECTIVE_COMPLETION});
    char *sent = pattern(LARGE, 1), *got = malloc(LARGE), byte;
    struct iovec piece = {&byte, 1};
    struct fi_msg message = {&piece, NULL, 1, 0, &piece, 0};
    OK(fi_recv(b.ep, got, LARGE, NULL, b.peer, got));
    OK(fi_send(a.ep, sent, LARGE, NULL, a.peer, sent));
    OK(fi_recv(b.ep, &byte, 1, NULL, b.peer, &byte));
    OK(fi_send(a.ep, "long", 4, NULL, a.peer, &byte));
    failure(&b, &byte, FI_ETRUNC);
    OK(fi_sendmsg(a.ep, &message, FI_COMPLETION));
    success(&a, &piece);
    OK(fi_recvmsg(b.ep, &message, FI_COMPLETION));
    success(&b, &piece);
    silence(&a), silence(&b);
    close_end(&a), close_end(&b);
}

CASE(a_send_completes_at_the_level_that_it_asks_for) {
    struct end a, b;
    char byte = 'x', got;
    struct iovec piece = {&byte, 1};
    open_pair(&a, &b, (struct options){.send_flags = FI_MATCH_COMPLETE});
    struct fi_msg_tagged message = {&piece, NULL, 1, a.peer, 1, 0, &a, 0};
    struct fi_msg_tagged peek = {.addr = b.peer, .context = &b};
    for (uint64_t inject = 0; inject <= FI_INJECT; inject += FI_INJECT) {
        peek.tag = ++message.tag;
        OK(fi_tsendmsg(a.ep, &message, FI_TRANSMIT_COMPLETE | inject));
        success(&a, &a);
        OK(fi_trecvmsg(b.ep, &peek, FI_PEEK));
        success(&b, &b);
    }
    for (int turn = 0; turn < 2; turn++) {
        message.tag = 9;
        OK(turn ? fi_tsendmsg(a.ep, &message, FI_DELIVERY_COMPLETE)
                : fi_tsend(a.ep, &byte, 1, NULL, a.peer, 9, &a));
        await_arrival(&b, 9);
        silence(&a);
        OK(fi_trecv(b.ep, &got, 1, NULL, b.peer, 9, 0, &got));
        success(&a, &a), success(&b, &got);
    }
    /* Only a copy could complete with nobody there. */
    struct end gone = open_end((struct options){0});
    message.addr = introduce(&a, &gone);
    close_end(&gone);
    OK(fi_tsendmsg(a.ep, &message, FI_TRANSMIT_COMPLETE));
    silence(&a);
    OK(fi_cancel(&a.ep->fid, &a));
    failure(&a, &a, FI_ECANCELED);
    EQUAL(fi_tsendmsg(a.ep, &message, FI_COMMIT_COMPLETE), -FI_EBADFLAGS);
    EQUAL(fi_tsendmsg(a.ep, &message, FI_FENCE), -FI_EBADFLAGS);
    EQUAL(fi_trecvmsg(a.ep, &message, FI_MULTI_RECV), -FI_EBADFLAGS);
    close_end(&a), close_end(&b);
}
