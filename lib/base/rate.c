/* SPDX-License-Identifier: GPL-2.0-or-later */
#include "base.h"

#include <glib.h>

#define NS_PER_US 1000
#define NS_PER_SECOND 1000000000

void vperf_rate_set(VPerfRate *rate, uint32_t per_second, uint32_t burst)
{
    rate->interval_ns = NS_PER_SECOND / MAX(per_second, 1);
    rate->burst_ns = rate->interval_ns * (MAX(burst, 1) - 1);
}

int64_t vperf_rate_take(VPerfRate *rate, int64_t now)
{
    int64_t now_ns = now * NS_PER_US;
    int64_t start_ns = MAX(rate->paid_until_ns, now_ns);
    int64_t wait_ns = start_ns - rate->burst_ns - now_ns;

    if (wait_ns > 0) {
        return (wait_ns + NS_PER_US - 1) / NS_PER_US;
    }
    rate->paid_until_ns = start_ns + rate->interval_ns;
    return 0;
}

void vperf_rate_charge(VPerfRate *rate, int64_t since, uint32_t count)
{
    rate->paid_until_ns = MAX(rate->paid_until_ns, since * NS_PER_US) +
                          count * rate->interval_ns;
}

uint32_t vperf_rate_available(const VPerfRate *rate, int64_t now)
{
    int64_t owed_ns = MAX(rate->paid_until_ns - now * NS_PER_US, 0);

    return owed_ns > rate->burst_ns ? 0 :
           1 + (rate->burst_ns - owed_ns) / MAX(rate->interval_ns, 1);
}

bool vperf_rate_is_low(const VPerfRate *rate, int64_t now)
{
    return rate->paid_until_ns - now * NS_PER_US > rate->burst_ns / 2;
}

bool vperf_rate_exceeds_share(const VPerfRate *rate, int64_t time,
                              unsigned shares)
{
    return time * NS_PER_US < rate->interval_ns * shares;
}

bool vperf_rate_is_rested(const VPerfRate *rate, int64_t now)
{
    return rate->paid_until_ns <= now * NS_PER_US;
}
