/* What the two floors share. A floor is the method of `rerail bench` with no protocol at all:
 * no envelope, no matching and no flow control.
 *
 *   floor_NAME WAY LEADER_CPU FOLLOWER_CPU SECONDS MEASURE:BYTES... */

#define _GNU_SOURCE
#include <sched.h>
#include <signal.h>
#include <sys/prctl.h>
#include <sys/wait.h>
#include <unistd.h>

#include "method.h"

/* The other end's process. */
static pid_t other;

static void require(bool holds, const char *call) {
    if (holds) return;
    perror(call);
    exit(2);
}

/* Checks the command line, and tells whether WAY is the second of the two. */
static bool is_second_way(int argc, char **argv, const char *first, const char *second) {
    if (argc >= 6 && strcmp(argv[1], first) == 0) return false;
    if (argc >= 6 && strcmp(argv[1], second) == 0) return true;
    fprintf(stderr, "usage: %s %s|%s CPU CPU SECONDS MEASURE:BYTES...\n", argv[0], first, second);
    exit(2);
}

static void end_if_follower_failed(int signal, siginfo_t *follower, void *context) {
    (void)signal, (void)context;
    if (follower->si_status != 0) _exit(2);
}

/* Forks the follower, and takes the figures. Neither end spins on once the other has failed. */
static int run_both_ends(char **argv) {
    struct sigaction action = {.sa_sigaction = end_if_follower_failed,
                               .sa_flags = SA_SIGINFO | SA_NOCLDSTOP | SA_RESTART};
    require(sigaction(SIGCHLD, &action, NULL) == 0, "sigaction");
    pid_t leader = getpid(), follower = fork();
    require(follower >= 0, "fork");
    role = follower ? LEADER : FOLLOWER;
    other = follower ? follower : leader;
    if (role == FOLLOWER) require(prctl(PR_SET_PDEATHSIG, SIGKILL) == 0 && getppid() == leader, "prctl");
    /* Lets the follower read this memory under Yama. Without Yama it fails, and is not needed. */
    if (role == LEADER) prctl(PR_SET_PTRACER, follower);

    cpu_set_t only;
    CPU_ZERO(&only);
    CPU_SET(atoi(argv[2 + role]), &only);
    require(sched_setaffinity(0, sizeof only, &only) == 0, "sched_setaffinity");
    take_figures(atof(argv[4]), argv + 5);
    if (role == LEADER) wait(NULL);
    return 0;
}
