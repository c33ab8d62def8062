/* SPDX-License-Identifier: GPL-2.0-or-later */
/*
 * Looks like a QEMU from outside, at no cost of a guest. It ignores options
 * that it does not know, such as -name, and prints "ready" once it is.
 *
 * -smp N         vCPU threads
 * -accel NAME    what they are called after: KVM or TCG
 * -vcpu-load US  each of them runs for this long in every period
 * -io-load US    and so does an I/O thread
 * -period US
 * -vhost N       a real vhost worker is woken N times in every period
 * -calls FIFO    vCPU 0 reads a number for make_calls() there, then opens and
 *                closes it for writing
 */
#include <err.h>
#include <fcntl.h>
#include <linux/vhost.h>
#include <pthread.h>
#include <sched.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/eventfd.h>
#include <sys/ioctl.h>
#include <time.h>

#include "calls.h"
#include "spin.h"

#define NS_PER_SECOND 1000000000
#define SPIN_STEP 20000

static char **arguments;

static const char *option(const char *name, const char *otherwise)
{
    for (char **word = arguments; word[0] && word[1]; word++) {
        if (!strcmp(word[0], name)) {
            return word[1];
        }
    }
    return otherwise;
}

static uint64_t number_option(const char *name, const char *otherwise)
{
    return strtoull(option(name, otherwise), NULL, 10);
}

static uint64_t read_clock(clockid_t clock)
{
    struct timespec now;

    clock_gettime(clock, &now);
    return (uint64_t)now.tv_sec * NS_PER_SECOND + now.tv_nsec;
}

static void burn(uint64_t microseconds)
{
    uint64_t end = read_clock(CLOCK_THREAD_CPUTIME_ID) + microseconds * 1000;

    while (read_clock(CLOCK_THREAD_CPUTIME_ID) < end) {
        spin(SPIN_STEP);
    }
}

static void *repeat(void (*work)(uint64_t amount), uint64_t amount)
{
    uint64_t period = number_option("-period", "100000") * 1000;
    uint64_t due = read_clock(CLOCK_MONOTONIC);

    if (!amount) {
        pause();
        return NULL;
    }
    for (;;) {
        work(amount);
        due += period;
        clock_nanosleep(CLOCK_MONOTONIC, TIMER_ABSTIME, &(struct timespec) {
                            due / NS_PER_SECOND, due % NS_PER_SECOND
                        }, NULL);
    }
}

static void *run_vcpu(void *fifo)
{
    while (fifo) {
        FILE *file = fopen(fifo, "r");
        char line[32];

        if (!file || !fgets(line, sizeof(line), file)) {
            err(EXIT_FAILURE, "%s", (char *)fifo);
        }
        while (getc(file) != EOF) {
            continue;
        }
        fclose(file);
        make_calls(strtoull(line, NULL, 10));
        close(open(fifo, O_WRONLY));
    }
    return repeat(burn, number_option("-vcpu-load", "0"));
}

static void *run_io(void *unused)
{
    return repeat(burn, number_option("-io-load", "0"));
}

static void start_thread(const char *name, void *(*run)(void *),
                         const void *argument)
{
    pthread_t thread;

    if (pthread_create(&thread, NULL, run, (void *)argument) ||
        pthread_setname_np(thread, name)) {
        errx(EXIT_FAILURE, "cannot start the thread \"%s\"", name);
    }
}

static struct vhost_vring_file kick = { .index = 1 };

static void start_vhost(void)
{
    int device = open("/dev/vhost-vsock", O_RDWR);

    kick.fd = eventfd(0, 0);
    if (device < 0 || ioctl(device, VHOST_SET_OWNER) ||
        ioctl(device, VHOST_SET_VRING_KICK, &kick)) {
        err(EXIT_FAILURE, "/dev/vhost-vsock");
    }
}

static void kick_vhost(uint64_t times)
{
    while (times--) {
        eventfd_write(kick.fd, 1);
        sched_yield();
    }
}

int main(int argc, char **argv)
{
    uint64_t kicks;

    arguments = argv;
    for (int i = 0; i < number_option("-smp", "1"); i++) {
        char name[32];

        snprintf(name, sizeof(name), "CPU %d/%s", i, option("-accel", "KVM"));
        start_thread(name, run_vcpu, i ? NULL : option("-calls", NULL));
    }
    start_thread("IO disk", run_io, NULL);
    kicks = number_option("-vhost", "0");
    if (kicks) {
        start_vhost();
    }
    puts("ready");
    fflush(stdout);
    repeat(kick_vhost, kicks);
    return EXIT_SUCCESS;
}
