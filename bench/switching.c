/* SPDX-License-Identifier: GPL-2.0-or-later */
/* Workloads that switch between tasks, or make new ones. */
#include <err.h>
#include <pthread.h>
#include <semaphore.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/resource.h>
#include <sys/wait.h>
#include <unistd.h>

#include "events.h"
#include "workloads.h"

#define WARM_UP_OPERATIONS 20
#define THREADS_MAX 1000
#define THREAD_STACK_BYTES (256L * 1024)
/* Long enough that the row measures switches, not samples. */
#define THREAD_PERIOD 10000000

static long switches_so_far(void)
{
    struct rusage usage;

    getrusage(RUSAGE_SELF, &usage);
    return usage.ru_nvcsw + usage.ru_nivcsw;
}

static void ping_pong(int out, int in, long rounds)
{
    char byte = 0;

    for (long i = 0; i < rounds; i++) {
        if (write(out, &byte, 1) != 1 || read(in, &byte, 1) != 1) {
            err(EXIT_FAILURE, "pipe");
        }
    }
}

/* One operation: the counted task switches out to an uncounted one and in. */
long run_switch(const Job *job)
{
    const Event *events[EVENTS_MAX];
    int fds[EVENTS_MAX], ping[2], pong[2];
    long switches;

    if (pipe(ping) || pipe(pong)) {
        err(EXIT_FAILURE, "pipe");
    }
    if (fork() == 0) {
        char byte;

        close(ping[1]);
        while (read(ping[0], &byte, 1) == 1 && write(pong[1], &byte, 1) == 1) {
            continue;
        }
        _exit(0);
    }
    events_choose(events, job->events);
    for (int i = 0; i < job->events; i++) {
        struct perf_event_attr attr = event_attr(events[i]);

        fds[i] = event_open(&attr, -1);
    }

    ping_pong(ping[1], pong[0], WARM_UP_OPERATIONS);
    stopwatch_start();
    switches = switches_so_far();
    ping_pong(ping[1], pong[0], job->size);
    switches = switches_so_far() - switches;
    stopwatch_stop();

    for (int i = 0; i < job->events; i++) {
        event_verify(events[i], fds[i], false);
    }
    return switches;
}

typedef struct Runner {
    pthread_t thread;
    sem_t turn;
    struct Runner *next;
    const Job *job;
    int fd;
} Runner;

static void take_part(Runner *runner)
{
    if (runner->job->events) {
        struct perf_event_attr attr = event_attr(user_instructions);

        attr.sample_period = THREAD_PERIOD;
        attr.sample_type = PERF_SAMPLE_IP;
        runner->fd = event_open(&attr, -1);
    }
}

static void *pass_the_baton(void *argument)
{
    Runner *runner = argument;

    /* In turn: a crowd of opens at once is not what this row is about. */
    sem_wait(&runner->turn);
    take_part(runner);
    do {
        sem_post(&runner->next->turn);
    } while (!sem_wait(&runner->turn));
    return NULL;
}

static void run_laps(Runner *first, long laps)
{
    for (long lap = 0; lap < laps; lap++) {
        sem_post(&first->next->turn);
        sem_wait(&first->turn);
    }
}

/* One operation: a switch between two threads that each sample themselves. */
long run_switch_threads(const Job *job)
{
    static Runner runners[THREADS_MAX];
    int threads = job->command[0] ? atoi(job->command[0]) : 0;
    pthread_attr_t attributes;
    long switches;

    if (threads < 2 || threads > THREADS_MAX) {
        errx(EXIT_FAILURE, "give a number of threads, 2 to %d", THREADS_MAX);
    }
    pthread_attr_init(&attributes);
    pthread_attr_setstacksize(&attributes, THREAD_STACK_BYTES);
    for (int i = 0; i < threads; i++) {
        runners[i].job = job;
        runners[i].next = &runners[(i + 1) % threads];
        sem_init(&runners[i].turn, 0, 0);
        if (i && pthread_create(&runners[i].thread, &attributes,
                                pass_the_baton, &runners[i])) {
            errx(EXIT_FAILURE, "cannot start thread %d", i);
        }
    }
    take_part(&runners[0]);

    run_laps(&runners[0], 2);
    stopwatch_start();
    switches = switches_so_far();
    run_laps(&runners[0], (job->size + threads - 1) / threads);
    switches = switches_so_far() - switches;
    stopwatch_stop();

    for (int i = 0; job->events && i < threads; i++) {
        event_verify(user_instructions, runners[i].fd, false);
    }
    return switches;
}

static void fork_and_wait(char **command)
{
    pid_t child = fork();
    int status;

    if (child == 0 && command) {
        if (freopen("/dev/null", "w", stdout)) {
            execvp(command[0], command);
        }
        err(EXIT_FAILURE, "%s", command[0]);
    }
    if (child == 0) {
        _exit(0);
    }
    if (child < 0 || waitpid(child, &status, 0) < 0 || status) {
        errx(EXIT_FAILURE, "a child failed");
    }
}

/* The events of these two are those of the perf command that runs them. */

long run_fork(const Job *job)
{
    for (int i = 0; i < WARM_UP_OPERATIONS; i++) {
        fork_and_wait(NULL);
    }
    stopwatch_start();
    for (long i = 0; i < job->size; i++) {
        fork_and_wait(NULL);
    }
    stopwatch_stop();
    return job->size;
}

long run_command(const Job *job)
{
    if (!job->command[0]) {
        errx(EXIT_FAILURE, "no command");
    }
    stopwatch_start();
    for (long i = 0; i < job->size; i++) {
        fork_and_wait(job->command);
    }
    stopwatch_stop();
    return job->size;
}
