/* SPDX-License-Identifier: GPL-2.0-or-later */
/*
 * Preloaded into a program, gives the memory that it has freed back to the
 * kernel whenever somebody reads the FIFO that TRIM_MEMORY_FIFO names. What is
 * resident at the end of that read is in use.
 */
#include <fcntl.h>
#include <malloc.h>
#include <pthread.h>
#include <signal.h>
#include <stdlib.h>
#include <unistd.h>

/* Lets the reader see the end before the FIFO opens again. */
#define PAUSE_SECONDS 1

static void *serve(void *path)
{
    int fd;

    while ((fd = open(path, O_WRONLY | O_CLOEXEC)) >= 0) {
        malloc_trim(0);
        close(fd);
        sleep(PAUSE_SECONDS);
    }
    return NULL;
}

static void __attribute__((constructor)) start(void)
{
    char *path = getenv("TRIM_MEMORY_FIFO");
    sigset_t all, before;
    pthread_t thread;

    if (path) {
        sigfillset(&all);
        pthread_sigmask(SIG_SETMASK, &all, &before);
        pthread_create(&thread, NULL, serve, path);
        pthread_sigmask(SIG_SETMASK, &before, NULL);
    }
}
