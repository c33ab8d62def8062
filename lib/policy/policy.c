/* SPDX-License-Identifier: GPL-2.0-or-later */
/* Decides whether a policy allows an event, and says why. */
#include <inttypes.h>

#include "internal.h"

#define ASK "ask the host's operator for "

typedef struct Decision {
    const VPerfPolicy *policy;
    const VPerfEvent *event;
    char *name;
    /* Each is to follow "the event is (not) allowed; ". */
    GString *for_operator;
    GString *for_guest;
} Decision;

static void decision_clear(Decision *decision)
{
    g_string_free(decision->for_guest, true);
    g_string_free(decision->for_operator, true);
    g_free(decision->name);
}

G_DEFINE_AUTO_CLEANUP_CLEAR_FUNC(Decision, decision_clear)

const char *vperf_policy_path(const VPerfPolicy *policy)
{
    return policy->path;
}

const VPerfLimits *vperf_policy_limits(const VPerfPolicy *policy)
{
    return &policy->limits;
}

/* A raw event that is denied stays so with any inv, cmask or edge. */
static const char *denying_item(const VPerfPolicy *policy,
                                const VPerfEvent *event)
{
    uint64_t code = VPERF_RAW_CODE | VPERF_RAW_EXTENDED;

    if (event->type != VIRTIO_PERF_TYPE_RAW) {
        return policy->deny.item_for[vperf_event_index(event)];
    }
    for (unsigned i = 0; i < policy->deny.raw->len; i++) {
        const VPerfRawItem *denied = &g_array_index(policy->deny.raw,
                                                    VPerfRawItem, i);

        if (!((denied->config ^ event->config) & code)) {
            return denied->item;
        }
    }
    return policy->deny.has_star ? "*" : NULL;
}

static bool check_not_denied(Decision *decision)
{
    const char *item = denying_item(decision->policy, decision->event);

    if (item) {
        g_string_printf(decision->for_operator, "it matches \"%s\" in \"deny\" "
                        "on line %u, and \"deny\" wins", item,
                        decision->policy->deny.line);
        g_string_printf(decision->for_guest, ASK "its removal from [events] "
                        "deny");
    }
    return !item;
}

static bool decide_named(Decision *decision)
{
    const VPerfEventList *allow = &decision->policy->allow;
    const char *item = allow->item_for[vperf_event_index(decision->event)];

    if (!check_not_denied(decision)) {
        g_string_append_printf(decision->for_guest, ", with [events] allow = "
                               "%s", decision->name);
        return false;
    }
    if (!item) {
        g_string_printf(decision->for_operator,
                        "add it to \"allow\" under [events]");
        g_string_printf(decision->for_guest, ASK "[events] allow = %s",
                        decision->name);
        return false;
    }
    g_string_printf(decision->for_operator, "it matches \"%s\" in \"allow\"",
                    item);
    if (decision->policy->path) {
        g_string_append_printf(decision->for_operator, " on line %u",
                               allow->line);
    }
    return true;
}

static const VPerfRawRule *find_raw_rule(const Decision *decision,
                                         const VPerfModel *host,
                                         uint64_t ignore)
{
    const VPerfPolicy *policy = decision->policy;

    for (unsigned i = 0; i < policy->raw_rules->len; i++) {
        const VPerfRawRule *rule = policy->raw_rules->pdata[i];

        if (vperf_raw_rule_matches(policy, rule, host, decision->event->config,
                                   ignore)) {
            return rule;
        }
    }
    return NULL;
}

static void advise_raw_rule(Decision *decision, const VPerfModel *host)
{
    uint64_t config = decision->event->config;
    const VPerfRawRule *near = find_raw_rule(decision, host,
                                             config & ~VPERF_RAW_CODE &
                                             ~VPERF_RAW_EXTENDED);
    g_autofree char *model = vperf_model_name(host);
    g_autofree char *section =
        g_strdup_printf("[raw %s] model = %s, config = 0x%" PRIx64,
                        decision->name, model, config);

    if (near) {
        g_autofree char *fields =
            vperf_raw_field_names(config & ~near->may_set &
                                  ~VPERF_RAW_EXTENDED);

        g_string_printf(decision->for_operator, "add \"%s\" to \"may-set\" "
                        "under [raw %s] on line %u", fields, near->name,
                        near->line);
    } else {
        g_string_printf(decision->for_operator, "add %s", section);
    }
    g_string_printf(decision->for_guest, ASK "%s", section);
}

static bool check_guest_model(Decision *decision, const VPerfModel *host,
                              const VPerfModels *models)
{
    VPerfModel guest;

    if (vperf_model_from_name(models->guest, &guest) &&
        vperf_models_share_codes(host, &guest)) {
        return true;
    }
    g_string_printf(decision->for_operator, "the guest's CPU model, \"%s\", "
                    "makes its tools pick other codes than the host's, \"%s\"; "
                    "run it with -cpu host", models->guest ?: "", models->host);
    g_string_printf(decision->for_guest, "this guest's CPU model has other raw "
                    "codes than the host's; " ASK "-cpu host");
    return false;
}

static bool refuse_for_good(Decision *decision, const char *cause)
{
    g_string_printf(decision->for_operator, "it %s, which no policy can allow",
                    cause);
    g_string_assign(decision->for_guest, decision->for_operator->str);
    return false;
}

/* The first of a bitmap's events that the list has, or -1. */
static int first_listed(const VPerfEventList *list, uint64_t events)
{
    for (int index = 0; index < VPERF_NAMED_EVENTS; index++) {
        if (events & (1ULL << index) && list->item_for[index]) {
            return index;
        }
    }
    return -1;
}

/* A code that is a generic event goes by that event's names. */
static bool decide_by_name(Decision *decision, unsigned index)
{
    VPerfEvent event = vperf_event_at(index);
    g_autofree char *name = vperf_event_name(&event);
    g_autofree char *cause = g_strdup_printf("it is the code of \"%s\"; ", name);
    Decision named = *decision;
    bool allowed;

    named.event = &event;
    named.name = name;
    allowed = decide_named(&named);
    g_string_prepend(decision->for_operator, cause);
    return allowed;
}

static bool decide_raw(Decision *decision, const VPerfModels *models)
{
    const VPerfPolicy *policy = decision->policy;
    uint64_t config = decision->event->config;
    uint64_t names = vperf_raw_generic_events(models->host, config);
    /* The guest's tools must mean the same by the code. */
    uint64_t shared = names & vperf_raw_generic_events(models->guest, config);
    int allowed_as = first_listed(&policy->allow, shared);
    int denied_as = first_listed(&policy->deny, names);
    const VPerfRawRule *rule;
    const char *hazard;
    VPerfModel host;

    if (!vperf_model_from_name(models->host, &host)) {
        return refuse_for_good(decision, "is a raw event of an unknown kind "
                               "of CPU");
    }
    hazard = vperf_raw_hazard(&host, config);
    if (hazard) {
        return refuse_for_good(decision, hazard);
    }
    if (!check_not_denied(decision)) {
        return false;
    }
    if (allowed_as >= 0 && denied_as < 0) {
        return decide_by_name(decision, allowed_as);
    }
    rule = find_raw_rule(decision, &host, 0);
    if (!rule && denied_as >= 0) {
        return decide_by_name(decision, denied_as);
    }
    if (!rule) {
        advise_raw_rule(decision, &host);
        return false;
    }
    g_string_printf(decision->for_operator, "it matches [raw %s] on line %u",
                    rule->name, rule->line);
    return check_guest_model(decision, &host, models);
}

static bool decide(Decision *decision, const VPerfPolicy *policy,
                   const VPerfEvent *event, const VPerfModels *models)
{
    bool allowed;

    *decision = (Decision) {
        .policy = policy,
        .event = event,
        .name = vperf_event_name(event),
        .for_operator = g_string_new(NULL),
        .for_guest = g_string_new(NULL),
    };
    allowed = event->type == VIRTIO_PERF_TYPE_RAW ? decide_raw(decision, models)
                                                  : decide_named(decision);
    if (!(event->flags & VIRTIO_PERF_EVENT_HOST) || policy->hypervisor) {
        return allowed;
    }
    if (allowed) {
        g_string_printf(decision->for_operator, "it counts the host's work, so "
                        "set \"hypervisor = true\" under [scope]");
        g_string_printf(decision->for_guest, ASK "[scope] hypervisor = true");
    } else if (g_str_has_prefix(decision->for_guest->str, ASK)) {
        /* Spare both of them a second round. */
        g_string_append(decision->for_operator,
                        "; also set \"hypervisor = true\" under [scope]");
        g_string_append(decision->for_guest, " and [scope] hypervisor = true");
    }
    return false;
}

static char *tell_operator(const Decision *decision, bool allowed)
{
    return g_strdup_printf("event \"%s\" is %sallowed by %s; %s",
                           decision->name, allowed ? "" : "not ",
                           decision->policy->path ?: "the built-in policy",
                           decision->for_operator->str);
}

bool vperf_policy_allows(const VPerfPolicy *policy, const VPerfEvent *event,
                         const VPerfModels *models, VPerfDenial *denial)
{
    g_auto(Decision) decision;
    bool allowed = decide(&decision, policy, event, models);

    if (!allowed && denial) {
        denial->for_operator = tell_operator(&decision, allowed);
        denial->for_guest = g_strdup_printf("event \"%s\" is not allowed; %s",
                                            decision.name,
                                            decision.for_guest->str);
    }
    return allowed;
}

char *vperf_policy_explain(const VPerfPolicy *policy, const VPerfEvent *event,
                           const VPerfModels *models)
{
    g_auto(Decision) decision;
    bool allowed = decide(&decision, policy, event, models);

    return tell_operator(&decision, allowed);
}

void vperf_denial_clear(VPerfDenial *denial)
{
    g_clear_pointer(&denial->for_operator, g_free);
    g_clear_pointer(&denial->for_guest, g_free);
}
