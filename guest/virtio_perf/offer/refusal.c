// SPDX-License-Identifier: GPL-2.0-only
/* Why the host last said no, which an errno cannot carry. */
#include <linux/mutex.h>
#include <linux/ratelimit.h>
#include <linux/sysfs.h>

#include "offer.h"

/* Each kind has a limit of its own, so that none crowds another out of the log. */
struct refusal_kind {
	const char *name;
	struct ratelimit_state limit;
};

/* The flag keeps the count of suppressed lines out of the log too. */
#define DEFINE_KIND(variable, text, seconds, lines) \
	static struct refusal_kind variable = { \
		text, RATELIMIT_STATE_INIT_FLAGS(variable.limit, (seconds) * HZ, lines, \
						 RATELIMIT_MSG_ON_RELEASE) \
	}

/* These have room for all that one run of perf is refused. */
DEFINE_KIND(denied, "denied", 10, 40);
DEFINE_KIND(cannot_count, "host cannot count", 10, 40);
/* A busy program can meet a limit without end, and each time says the same. */
DEFINE_KIND(over_limit, "over limit", 60, 5);
DEFINE_KIND(delayed, "over limit", 60, 1);
DEFINE_KIND(dropped, "over limit", 60, 1);

static void log_refusal(struct refusal_kind *kind, const char *reason)
{
	if (__ratelimit(&kind->limit))
		pr_notice("%s: %s\n", kind->name, reason);
}

void vperf_note_delayed_requests(void)
{
	log_refusal(&delayed, "the host delays requests beyond its requests-per-second");
}

void vperf_note_dropped_samples(void)
{
	log_refusal(&dropped, "the host drops samples beyond its samples-per-vcpu-second");
}

/* Guards the last refusal. */
static DEFINE_MUTEX(refusal_lock);
static struct refusal_kind *last_kind;
static char last_reason[VIRTIO_PERF_REASON_SIZE];
static pid_t last_process;

void vperf_note_refusal(int err, const char *reason)
{
	struct refusal_kind *kind = err == -ENXIO ? &denied :
				    err == -ENOSPC ? &over_limit : &cannot_count;
	bool is_retry;

	if (!*reason)
		return;

	mutex_lock(&refusal_lock);
	/* perf tries an event again with other attributes, and on other CPUs. */
	is_retry = current->tgid == last_process && !strcmp(reason, last_reason);
	last_kind = kind;
	strscpy(last_reason, reason, sizeof(last_reason));
	last_process = current->tgid;
	if (!is_retry)
		log_refusal(kind, reason);
	mutex_unlock(&refusal_lock);
}

ssize_t vperf_show_last_refusal(char *page)
{
	ssize_t length = 0;

	mutex_lock(&refusal_lock);
	if (last_kind)
		length = sysfs_emit(page, "%s: %s\n", last_kind->name, last_reason);
	mutex_unlock(&refusal_lock);
	return length;
}
