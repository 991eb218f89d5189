/* MPI's point-to-point rules, at full size, on two ranks. Rank 0 sends unless a case says otherwise. */

#include <pthread.h>
#include <unistd.h>

#include "support.h"

enum { EAGER = 32 << 10, LARGE = 3 << 20, SIGNAL = 32000 };

static int length_of(MPI_Status *status) {
    int len;
    MPI_Get_count(status, MPI_BYTE, &len);
    return len;
}

/* Returns when the other rank has come here too, and all that it sent before has arrived. */
static void meet(void) {
    MPI_Sendrecv(NULL, 0, MPI_BYTE, !rank, SIGNAL, NULL, 0, MPI_BYTE, !rank, SIGNAL, WORLD,
                 MPI_STATUS_IGNORE);
}

static void every_length_arrives_also_at_oneself(void) {
    int edges[] = {1, 256, 1024, 4096, EAGER, 1 << 20, LARGE};
    char *sent = malloc(LARGE + 1), *got = malloc(LARGE + 1);
    for (size_t edge = 0; edge < COUNT(edges); edge++)
        for (int len = edges[edge] - 1; len <= edges[edge] + 1; len++)
            for (int peer = rank, turn = 0; turn < 2; peer = !peer, turn++) {
                MPI_Status status;
                MPI_Sendrecv(fill(sent, len, len + rank), len, MPI_BYTE, peer, 1, got, LARGE + 1,
                             MPI_BYTE, peer, 1, WORLD, &status);
                CHECK(length_of(&status) == len && holds(got, len, len + peer));
            }
}

/* The wire has 16 bits for a message's place in the order, and for a frame's on its link. */
static void order_holds_past_every_wrap(void) {
    static char bytes[2 * EAGER];
    for (int number = 0; number < 200000; number++) {
        int len = number % 1000 == 0 ? 2 * EAGER : number % 50 == 0 ? 2000 : 8 + number % 9;
        MPI_Status status;
        if (rank == 0) {
            MPI_Send(fill(bytes, len, number), len, MPI_BYTE, 1, number % 7, WORLD);
        } else {
            int source = number % 3 ? 0 : MPI_ANY_SOURCE;
            MPI_Recv(bytes, sizeof bytes, MPI_BYTE, source, MPI_ANY_TAG, WORLD, &status);
            CHECK(status.MPI_SOURCE == 0 && status.MPI_TAG == number % 7);
            CHECK(length_of(&status) == len && holds(bytes, len, number));
        }
    }
}

static void a_short_buffer_truncates_and_the_next_message_is_whole(void) {
    char *bytes = malloc(LARGE);
    MPI_Comm_set_errhandler(WORLD, MPI_ERRORS_RETURN);
    for (int len = 30; len <= LARGE; len *= 10) {
        if (rank == 0) {
            MPI_Send(fill(bytes, len, 1), len, MPI_BYTE, 1, 1, WORLD);
            MPI_Send(fill(bytes, len, 2), len, MPI_BYTE, 1, 1, WORLD);
            continue;
        }
        int class, room = len / 3;
        fill(bytes + room, len - room, 3);
        MPI_Error_class(MPI_Recv(bytes, room, MPI_BYTE, 0, 1, WORLD, MPI_STATUS_IGNORE), &class);
        CHECK(class == MPI_ERR_TRUNCATE && holds(bytes, room, 1) && holds(bytes + room, len - room, 3));
        CHECK(MPI_Recv(bytes, len, MPI_BYTE, 0, 1, WORLD, MPI_STATUS_IGNORE) == MPI_SUCCESS);
        CHECK(holds(bytes, len, 2));
    }
}

static void a_matched_probe_keeps_its_message(void) {
    char *first = malloc(LARGE), *second = malloc(LARGE);
    for (int len = 3; len <= LARGE; len *= 100) {
        MPI_Request requests[2];
        MPI_Message message;
        MPI_Status status;
        int found;
        if (rank == 0) {
            MPI_Isend(fill(first, len, 1), len, MPI_BYTE, 1, 5, WORLD, &requests[0]);
            MPI_Isend(fill(second, len, 2), len - 1, MPI_BYTE, 1, 5, WORLD, &requests[1]);
            MPI_Waitall(2, requests, MPI_STATUSES_IGNORE);
            continue;
        }
        MPI_Probe(MPI_ANY_SOURCE, MPI_ANY_TAG, WORLD, &status);
        CHECK(status.MPI_SOURCE == 0 && status.MPI_TAG == 5 && length_of(&status) == len);
        MPI_Improbe(0, 6, WORLD, &found, &message, &status);
        CHECK(!found);
        MPI_Mprobe(0, MPI_ANY_TAG, WORLD, &message, &status);
        CHECK(length_of(&status) == len);
        MPI_Recv(second, LARGE, MPI_BYTE, 0, 5, WORLD, &status);
        CHECK(length_of(&status) == len - 1 && holds(second, len - 1, 2));
        MPI_Mrecv(first, len, MPI_BYTE, &message, &status);
        CHECK(length_of(&status) == len && holds(first, len, 1));
    }
}

/* In the first round the cancel surely wins, in the second it surely loses, and then they race. */
static void a_receive_is_either_cancelled_or_delivered(void) {
    for (int round = 0; round < 500; round++) {
        int got = -1, cancelled = false;
        MPI_Request request;
        MPI_Status status;
        if (rank == 0) {
            meet();
            if (round == 0) meet();
            MPI_Send(&round, 1, MPI_INT, 1, 1, WORLD);
            if (round == 1) meet();
            continue;
        }
        MPI_Irecv(&got, 1, MPI_INT, 0, 1, WORLD, &request);
        meet();
        if (round == 1) meet();
        MPI_Cancel(&request);
        MPI_Wait(&request, &status);
        MPI_Test_cancelled(&status, &cancelled);
        CHECK(got == (cancelled ? -1 : round) && (round > 1 || cancelled == (round == 0)));
        if (round == 0) meet();
        if (cancelled) MPI_Recv(&got, 1, MPI_INT, 0, 1, WORLD, MPI_STATUS_IGNORE);
        CHECK(got == round);
    }
}

static void a_synchronous_send_waits_for_its_match(void) {
    char *bytes = malloc(LARGE);
    for (int len = 0; len <= LARGE; len = len ? len * 100 : 3) {
        MPI_Request request;
        int done;
        if (rank == 0) MPI_Issend(fill(bytes, len, 1), len, MPI_BYTE, 1, 1, WORLD, &request);
        for (int turn = 0; turn < 5; turn++, usleep(2000)) {
            meet();
            if (rank == 0) MPI_Test(&request, &done, MPI_STATUS_IGNORE), CHECK(!done);
        }
        meet();
        if (rank == 0) {
            MPI_Wait(&request, MPI_STATUS_IGNORE);
            MPI_Ssend(fill(bytes, len, 2), len, MPI_BYTE, 1, 1, WORLD);
        }
        for (int seed = 1; rank == 1 && seed <= 2; seed++) {
            MPI_Recv(bytes, len, MPI_BYTE, MPI_ANY_SOURCE, 1, WORLD, MPI_STATUS_IGNORE);
            CHECK(holds(bytes, len, seed));
        }
    }
}

/* Both ranks send them, and they hold more than either end buffers: 180 MB. The last is received first. */
static void tens_of_thousands_of_messages_wait_unmatched(void) {
    enum { MANY = 60000, LEN = 3000 };
    char *sent = fill(malloc(MANY + LEN), MANY + LEN, 1), got[LEN];
    MPI_Request *requests = malloc(MANY * sizeof *requests);
    for (int number = 0; number < MANY; number++)
        MPI_Isend(sent + number, LEN, MPI_BYTE, !rank, SIGNAL + 1 + number, WORLD, &requests[number]);
    MPI_Send(sent, 100, MPI_BYTE, !rank, 1, WORLD);
    MPI_Recv(got, 100, MPI_BYTE, !rank, 1, WORLD, MPI_STATUS_IGNORE);
    MPI_Request receives[100];
    char *batch = malloc(COUNT(receives) * LEN);
    for (int top = MANY; top > 0; top -= COUNT(receives)) {
        for (int index = 0; index < (int)COUNT(receives); index++)
            MPI_Irecv(batch + index * LEN, LEN, MPI_BYTE, !rank, SIGNAL + top - index, WORLD, &receives[index]);
        MPI_Waitall(COUNT(receives), receives, MPI_STATUSES_IGNORE);
        for (int index = 0; index < (int)COUNT(receives); index++)
            CHECK(memcmp(batch + index * LEN, sent + top - 1 - index, LEN) == 0);
    }
    MPI_Waitall(MANY, requests, MPI_STATUSES_IGNORE);
}

static void a_message_above_4_gib_arrives(void) {
    int count = (1 << 29) + 1001, arrived;
    uint64_t *words = calloc(count, sizeof *words);
    MPI_Status status;
    CHECK(words != NULL);
    if (rank == 0) {
        for (int index = 0; index < count; index++) words[index] = ~(uint64_t)index;
        MPI_Send(words, count, MPI_UINT64_T, 1, 1, WORLD);
        return;
    }
    MPI_Recv(words, count, MPI_UINT64_T, 0, 1, WORLD, &status);
    MPI_Get_count(&status, MPI_UINT64_T, &arrived);
    CHECK(arrived == count);
    for (int index = 0; index < count; index++) CHECK(words[index] == ~(uint64_t)index);
}

static void *exchange(void *argument) {
    int tag = (int)(intptr_t)argument;
    char *sent = malloc(4 * EAGER), *got = malloc(4 * EAGER);
    for (int round = 0; round < 200; round++) {
        int len = round % 10 ? 1 + round * 7 : 4 * EAGER;
        MPI_Request request;
        MPI_Message message;
        MPI_Isend(fill(sent, len, round + tag), len, MPI_BYTE, !rank, tag, WORLD, &request);
        if (round % 3) {
            MPI_Recv(got, len, MPI_BYTE, !rank, tag, WORLD, MPI_STATUS_IGNORE);
        } else {
            MPI_Mprobe(!rank, tag, WORLD, &message, MPI_STATUS_IGNORE);
            MPI_Mrecv(got, len, MPI_BYTE, &message, MPI_STATUS_IGNORE);
        }
        MPI_Wait(&request, MPI_STATUS_IGNORE);
        CHECK(holds(got, len, round + tag));
    }
    return NULL;
}

static void threads_send_and_receive_at_once(void) {
    pthread_t threads[4];
    for (size_t index = 0; index < COUNT(threads); index++)
        CHECK(pthread_create(&threads[index], NULL, exchange, (void *)index) == 0);
    for (size_t index = 0; index < COUNT(threads); index++) pthread_join(threads[index], NULL);
}

int main(int argc, char **argv) {
    struct named cases[] = {
        CASE(every_length_arrives_also_at_oneself),
        CASE(order_holds_past_every_wrap),
        CASE(a_short_buffer_truncates_and_the_next_message_is_whole),
        CASE(a_matched_probe_keeps_its_message),
        CASE(a_receive_is_either_cancelled_or_delivered),
        CASE(a_synchronous_send_waits_for_its_match),
        CASE(tens_of_thousands_of_messages_wait_unmatched),
        CASE(a_message_above_4_gib_arrives),
        CASE(threads_send_and_receive_at_once),
    };
    return run_case(argc, argv, cases, COUNT(cases));
}
