/* SPDX-License-Identifier: GPL-2.0-or-later */
/* From a policy's rules and the host's raw records to what a guest gets. */
#include "encoder.h"
#include "event/event.h"
#include "policy-helpers.h"

#define THREAD 4321
#define FIELD(declaration, offset, size, is_signed) \
    "\tfield:" declaration ";\toffset:" #offset ";\tsize:" #size \
    ";\tsigned:" #is_signed ";\n"
#define FORMAT(fields, print) \
    "name: test\nID: 7\nformat:\n" \
    FIELD("unsigned short common_type", 0, 2, 0) \
    FIELD("unsigned char common_flags", 2, 1, 0) "\n" fields \
    "\nprint fmt: " print "\n"

typedef struct virtio_perf_trace Record;

typedef union Raw {
    struct {
        uint16_t type;
        uint8_t flags;
        uint8_t padding[5];
        int32_t first;
        uint32_t second;
        uint64_t third;
    };
    uint8_t bytes[ENCODER_RAW_SIZE];
} Raw;

static Encoder *new_encoder(const char *selection, const char *format,
                            GError **error)
{
    g_auto(GStrv) words = g_strsplit(selection, " ", -1);

    return encoder_new(words, format, error);
}

static void assert_selection(const VPerfPolicy *policy, unsigned source,
                             const char *expected)
{
    g_auto(VPerfDenial) denial = { 0 };
    g_auto(GStrv) words = vperf_policy_select(policy, source, &denial);
    g_autofree char *text = words ? g_strjoinv(" ", words)
                                  : g_strdup(strchr(denial.for_guest, '['));

    g_assert_cmpstr(text, ==, expected);
}

static void test_selections(void)
{
    g_autoptr(VPerfPolicy) policy =
        parse("[tracepoint a:first]\nfields = x; y\n"
              "[tracepoint kvm:kvm_exit]\nfields = info1; exit_reason\n"
              "[tracepoint kvm:kvm_guest_fault]\nfields = vcpu_pc; ipa\n"
              "[tracepoint kvm:kvm_vcpu_wakeup]\nfields = waited\n"
              "[tracepoint a:second]\nfields =\n");
    g_autoptr(VPerfPolicy) closed =
        parse("[events]\ndeny = *\n"
              "[tracepoint sched:sched_switch]\nfields =\n");

    assert_selection(policy, VIRTIO_PERF_TRACE_PREEMPT,
                     "[tracepoint sched:sched_switch] fields =");
    assert_selection(policy, VIRTIO_PERF_TRACE_WAKEUP,
                     "[tracepoint kvm:kvm_vcpu_wakeup] fields = ns");
    assert_selection(policy, VIRTIO_PERF_TRACE_EXIT,
                     "kvm:kvm_exit exit_reason");
    assert_selection(policy, VIRTIO_PERF_TRACE_FAULT,
                     "kvm:kvm_page_fault fault_address guest_rip");
    assert_selection(policy, VIRTIO_PERF_TRACE_OTHER, "a:first x y");
    assert_selection(policy, VIRTIO_PERF_TRACE_OTHER + 1, "a:second");
    g_assert_cmpuint(vperf_policy_sources(policy), ==,
                     VIRTIO_PERF_TRACE_OTHER + 2);
    g_assert_null(vperf_policy_select(closed, VIRTIO_PERF_TRACE_PREEMPT, NULL));
}

static void test_mistakes_are_left_out(void)
{
    Encoder *encoder = new_encoder(
        "kvm:test comm name ptr hva owner caller_tgid next_prio far level gpa",
        FORMAT(FIELD("int level", 8, 4, 1) FIELD("u64 gpa", 16, 8, 0)
               FIELD("char comm[4]", 24, 4, 0)
               FIELD("__data_loc char[] name", 28, 4, 0)
               FIELD("void * ptr", 32, 8, 0)
               FIELD("unsigned long hva", 40, 8, 0)
               FIELD("pid_t owner", 48, 4, 1) FIELD("int caller_tgid", 52, 4, 1)
               FIELD("int next_prio", 56, 4, 1) FIELD("int far", 400, 4, 1),
               "\"\""), NULL);
    Record record = { 0 };
    Raw raw;

    memset(&raw, 0x80, sizeof(raw));
    raw.first = -2;
    raw.third = 0x1000;
    g_assert_cmpstr(encoder_description(encoder), ==, "kvm:test level gpa");
    assert_contains(encoder_omissions(encoder), "\"hva\" is wide enough");
    g_assert_true(encoder_encode(encoder, THREAD, raw.bytes, &record));
    g_assert_cmpuint(record.size, ==, offsetof(Record, values[2]));
    g_assert_cmpint(record.values[0], ==, -2);
    g_assert_cmpuint(record.values[1], ==, 0x1000);
    g_assert_null(memchr(&record, 0x80, sizeof(record)));
    encoder_free(encoder);
}

static void test_only_the_threads_own(void)
{
    Encoder *encoder = new_encoder("a:test", FORMAT(FIELD("pid_t pid", 8, 4, 1),
                                                    "\"\""), NULL);
    static const uint8_t interrupts[] = { 0x08, 0x10, 0x40 };
    Raw raw = { .first = THREAD };
    Record record;

    g_assert_true(encoder_encode(encoder, THREAD, raw.bytes, &record));
    g_assert_false(encoder_encode(encoder, THREAD + 1, raw.bytes, &record));
    for (unsigned i = 0; i < G_N_ELEMENTS(interrupts); i++) {
        raw.flags = interrupts[i];
        g_assert_false(encoder_encode(encoder, THREAD, raw.bytes, &record));
    }
    encoder_free(encoder);
}

static void assert_reason(Encoder *encoder, int kind, unsigned code,
                          const char *text)
{
    Raw raw = { .type = 7, .first = kind, .second = code, .third = 0x1234 };
    Record record = { 0 };

    g_assert_true(encoder_encode(encoder, THREAD, raw.bytes, &record));
    g_assert_cmpstr(record.exit.reason, ==, text);
    g_assert_cmpuint(record.exit.code, ==, code);
    g_assert_cmpuint(record.exit.ip, ==, 0);
}

static void test_exit_reasons(void)
{
    Encoder *x86 = new_encoder("kvm:kvm_exit exit_reason",
        FORMAT(FIELD("u32 isa", 8, 4, 0) FIELD("u32 exit_reason", 12, 4, 0)
               FIELD("u64 guest_rip", 16, 8, 0),
               "\"reason %s rip %lx\", REC->isa == 1 ? __print_symbolic("
               "REC->exit_reason, { 3, \"ONE\" }) : __print_symbolic("
               "REC->exit_reason, { 1 + 2, \"the other\" }), REC->guest_rip"),
        NULL);
    Encoder *arm64 = new_encoder("kvm:kvm_exit exit_reason",
        FORMAT(FIELD("int ret", 8, 4, 1) FIELD("u32 esr_ec", 12, 4, 0),
               "\"%s: class (%s)\", __print_symbolic(REC->ret, { 0, \"IRQ\" }, "
               "{ 2, \"TRAP\" }), "
               "__print_symbolic(REC->esr_ec, { 1, \"WFx\" })"), NULL);

    assert_reason(x86, 1, 3, "ONE");
    assert_reason(x86, 2, 3, "the other");
    assert_reason(arm64, 2, 1, "WFx");
    assert_reason(arm64, 0, 0, "IRQ");
    encoder_free(arm64);
    encoder_free(x86);
}

static void assert_unusable(const char *selection, const char *format,
                            const char *cause)
{
    g_autoptr(GError) error = NULL;

    g_assert_null(new_encoder(selection, format, &error));
    assert_contains(error->message, cause);
}

static void test_refusals(void)
{
    const char *format = FORMAT(FIELD("int x", 8, 4, 1), "\"\"");

    assert_unusable("a:test y", format, "has no field \"y\"");
    assert_unusable("a:test x x x x x x x x x", format, "more than 8 fields");
    assert_unusable("a:test", "name: test\n", "cannot parse");
}

int main(int argc, char **argv)
{
    g_test_init(&argc, &argv, NULL);
    g_test_add_func("/tracepoint/selections", test_selections);
    g_test_add_func("/tracepoint/mistakes", test_mistakes_are_left_out);
    g_test_add_func("/tracepoint/own", test_only_the_threads_own);
    g_test_add_func("/tracepoint/exit-reasons", test_exit_reasons);
    g_test_add_func("/tracepoint/refusals", test_refusals);
    return g_test_run();
}
