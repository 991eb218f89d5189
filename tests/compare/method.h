/* The method of `rerail bench` (harness/src/command/bench/speed.rs), for any transport.
 *
 * A program defines the three functions that are only declared here, and calls take_figures at
 * both ends. A figure is MEASURE:BYTES, where MEASURE is latency, rate, bandwidth or rewritten. The leader
 * prints the median batch of each as JSON, in the form that `rerail bench --json` has. */

#include <stdbool.h>

#include "support.h"

enum { LEADER, FOLLOWER };
enum tag { ORDERS, DATA, ACKNOWLEDGEMENT };
enum { LARGEST_WINDOW = 64, FEWEST_BATCHES = 5 };

static const double BATCH_SECONDS = 0.01;

struct work {
    char measure[16];
    int size;
    /* Every send reads the one, and every receive fills the other. */
    char *outgoing, *incoming;
};

/* Which end this process is. */
static int role;

static void send_message(enum tag tag, const void *bytes, int size);
static void receive_message(enum tag tag, void *bytes, int size);
/* The leader sends `count` messages of DATA, and the follower receives them. */
static void move_window(const struct work *work, int count);

static bool is(const struct work *work, const char *measure) {
    return strcmp(work->measure, measure) == 0;
}

static int window(const struct work *work) {
    return work->size < 16 << 20 ? LARGEST_WINDOW : 8;
}

static void ping_pong(const struct work *work) {
    if (role == LEADER) send_message(DATA, work->outgoing, work->size);
    receive_message(DATA, work->incoming, work->size);
    if (role == FOLLOWER) send_message(DATA, work->outgoing, work->size);
}

static void one_window(const struct work *work) {
    if (role == LEADER && is(work, "rewritten")) {
        for (int i = 0; i < window(work); i++) {
            memset(work->outgoing, i, work->size);
            send_message(DATA, work->outgoing, work->size);
        }
    } else {
        move_window(work, window(work));
    }
    if (role == LEADER)
        receive_message(ACKNOWLEDGEMENT, NULL, 0);
    else
        send_message(ACKNOWLEDGEMENT, NULL, 0);
}

/* Returns the seconds that the rounds took. */
static double run_rounds(const struct work *work, int rounds) {
    void (*round)(const struct work *) = is(work, "latency") ? ping_pong : one_window;
    double start = now();
    for (int i = 0; i < rounds; i++) round(work);
    return now() - start;
}

/* A batch of no rounds ends the follower's work on this figure. */
static double lead_batch(const struct work *work, int rounds) {
    send_message(ORDERS, &rounds, sizeof rounds);
    receive_message(ORDERS, NULL, 0);
    return run_rounds(work, rounds);
}

static void follow(const struct work *work) {
    int rounds;
    do {
        receive_message(ORDERS, &rounds, sizeof rounds);
        send_message(ORDERS, NULL, 0);
        run_rounds(work, rounds);
    } while (rounds > 0);
}

/* In microseconds, millions of messages a second, or GB/s. */
static double figure(const struct work *work, double round_seconds) {
    double rate = window(work) / round_seconds;
    if (is(work, "latency")) return round_seconds / 2 * 1e6;
    return is(work, "rate") ? rate / 1e6 : rate * work->size / 1e9;
}

/* Returns the median batch's figure. */
static double lead(const struct work *work, double seconds) {
    static double samples[MOST_BATCHES];
    int rounds = 1, batches = 0;
    while (lead_batch(work, rounds) < BATCH_SECONDS || lead_batch(work, rounds) < BATCH_SECONDS)
        rounds *= 2;
    double end = now() + seconds;
    while (batches < FEWEST_BATCHES || (now() < end && batches < MOST_BATCHES))
        samples[batches++] = figure(work, lead_batch(work, rounds) / rounds);
    lead_batch(work, 0);
    return median(samples, batches);
}

/* Spends about `seconds` on each of the figures, whose list ends with NULL. */
static void take_figures(double seconds, char **figures) {
    if (role == LEADER) printf("{\"figures\":[");
    for (int i = 0; figures[i]; i++) {
        struct work work;
        if (sscanf(figures[i], "%15[a-z]:%d", work.measure, &work.size) != 2 || work.size < 0 ||
            !(is(&work, "latency") || is(&work, "rate") || is(&work, "bandwidth") || is(&work, "rewritten")))
            fail("a figure is latency:BYTES, rate:BYTES, bandwidth:BYTES or rewritten:BYTES");
        work.outgoing = filled(work.size, 'a');
        work.incoming = filled(work.size, 'b');
        if (role == LEADER)
            printf("%s{\"measure\":\"%s\",\"size\":%d,\"median\":%g}", i > 0 ? "," : "",
                   work.measure, work.size, lead(&work, seconds));
        else
            follow(&work);
        free(work.outgoing);
        free(work.incoming);
    }
    if (role == LEADER) printf("]}\n");
}
