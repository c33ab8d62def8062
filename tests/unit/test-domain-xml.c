/* SPDX-License-Identifier: GPL-2.0-or-later */
/* The edits of "virtio-perf libvirt", without libvirt. */
#include "domain-xml.h"

#define OURS "/opt/r&d/qemu"
#define QEMU_XMLNS "xmlns:qemu='http://libvirt.org/schemas/domain/qemu/1.0'"
#define ROOT_BUS(model) "<controller type='pci' index='0' model='" model "'/>"
#define IN_SLOT(slot) \
    "<rng><address type='pci' bus='0x00' slot='" slot "'/></rng>"
#define DOMAIN(devices, rest) \
    "<domain type='kvm' " QEMU_XMLNS "><name>web</name>" \
    "<os><type arch='aarch64'>hvm</type></os>" \
    "<devices><emulator>/usr/bin/kvm</emulator>" devices "</devices>" \
    rest "</domain>"
#define Q35(rest) DOMAIN(ROOT_BUS("pcie-root"), rest)

#define assert_has(text, part) g_assert_nonnull(strstr(text, part))
#define assert_lacks(text, part) g_assert_null(strstr(text, part))

static char *formatted(const char *text)
{
    g_autoptr(DomainXml) domain = domain_xml_parse(text, NULL);

    return domain_xml_format(domain);
}

static char *enabled(const char *text, const char *policy)
{
    g_autoptr(DomainXml) domain = domain_xml_parse(text, NULL);

    g_assert_true(domain_xml_enable(domain, OURS, policy, false, NULL));
    return domain_xml_format(domain);
}

static char *disabled(const char *text)
{
    g_autoptr(DomainXml) domain = domain_xml_parse(text, NULL);

    g_assert_true(domain_xml_disable(domain, NULL));
    return domain_xml_format(domain);
}

static char *replaced(const char *text, const char *old, const char *new)
{
    g_auto(GStrv) parts = g_strsplit(text, old, 2);

    g_assert_nonnull(parts[1]);
    return g_strjoinv(new, parts);
}

static void test_round_trip(void)
{
    static const char *const domains[] = {
        Q35(""),
        Q35("<metadata/>"),
        Q35("<features><acpi/></features>"),
        Q35("<features><pmu state='on'/><acpi/></features>"),
        Q35("<features><pmu state='off'/></features>"),
        Q35("<description> caf\xc3\xa9 &lt;\n  two</description>"
            "<metadata><a:b xmlns:a='urn:a'> c </a:b></metadata>"),
        Q35("<qemu:commandline><qemu:arg value='-device'/>"
            "<qemu:arg value='edu'/><qemu:env name='A'/></qemu:commandline>"),
    };

    for (size_t i = 0; i < G_N_ELEMENTS(domains); i++) {
        g_autofree char *before = formatted(domains[i]);
        g_autofree char *once = enabled(before, "/etc/old.conf");
        g_autofree char *twice = enabled(once, "/etc/new.conf");
        g_autofree char *directly = enabled(before, "/etc/new.conf");
        g_autofree char *after = disabled(twice);
        g_autofree char *again = disabled(after);

        assert_has(once, "<emulator>/opt/r&amp;d/qemu</emulator>");
        assert_has(once, "<pmu state=\"off\"/>");
        assert_lacks(once, "<pmu state=\"on\"/>");
        g_assert_cmpstr(twice, ==, directly);
        g_assert_cmpstr(after, ==, before);
        g_assert_cmpstr(again, ==, before);
    }
}

static void test_policy_is_escaped(void)
{
    g_autofree char *with = enabled(Q35(""), "/a,b\"<.conf");
    g_autofree char *without = enabled(Q35(""), NULL);

    assert_has(with, "&quot;/a,b\\&quot;&lt;.conf&quot;");
    assert_lacks(without, "policy");
}

static void test_free_slot(void)
{
    g_autofree char *pc = enabled(DOMAIN(ROOT_BUS("pci-root"), ""), NULL);
    g_autofree char *q35 = enabled(
        DOMAIN(ROOT_BUS("pcie-root") IN_SLOT("0x19") IN_SLOT("0x18"), ""),
        NULL);

    assert_has(pc, "pci.0&quot;,&quot;addr&quot;:&quot;0x1f");
    assert_has(q35, "pcie.0&quot;,&quot;addr&quot;:&quot;0x17");
}

static void test_later_edits_stay(void)
{
    g_autofree char *ours = enabled(Q35(""), NULL);
    g_autofree char *emulator = replaced(ours, "<emulator>", "<emulator>/new");
    g_autofree char *metadata = replaced(emulator, "</metadata>",
                                         "<a:b xmlns:a='urn:a'/></metadata>");
    g_autofree char *after = disabled(metadata);

    assert_has(after, "<emulator>/new/opt");
    assert_has(after, "urn:a");
    assert_lacks(after, "virtio-perf");
}

static char *enabled_with_pmu(const char *text)
{
    g_autoptr(DomainXml) domain = domain_xml_parse(text, NULL);

    g_assert_true(domain_xml_enable(domain, OURS, NULL, true, NULL));
    return domain_xml_format(domain);
}

static void test_kept_pmu(void)
{
    g_autofree char *named = replaced(Q35(""), "aarch64", "x86_64");
    g_autofree char *host = replaced(named, "<os>",
                                     "<cpu mode='host-passthrough'/><os>");
    g_autofree char *before = formatted(host);
    g_autofree char *turned_off = enabled(host, NULL);
    g_autofree char *kept = enabled_with_pmu(turned_off);
    g_autofree char *after = disabled(kept);
    g_autofree char *never_had = enabled_with_pmu(named);
    g_autofree char *admins = replaced(turned_off, "<pmu state=\"off",
                                       "<pmu state=\"on");
    g_autofree char *admins_after = disabled(admins);

    assert_has(kept, "<pmu state=\"on\"/>");
    g_assert_cmpstr(after, ==, before);
    assert_lacks(never_had, "<pmu");
    assert_has(admins_after, "<pmu state=\"on\"/>");
}

static void test_packaged_emulator(void)
{
    g_autoptr(DomainXml) domain = domain_xml_parse(Q35(""), NULL);
    g_autofree char *path = domain_xml_packaged_emulator(domain);

    g_assert_cmpstr(path, ==, "/usr/lib/virtio-perf/bin/qemu-system-aarch64");
}

static void assert_refused(const char *text, const char *cause)
{
    g_autoptr(GError) error = NULL;
    g_autoptr(DomainXml) domain = domain_xml_parse(text, &error);

    g_assert_false(domain &&
                   domain_xml_enable(domain, OURS, NULL, false, &error));
    assert_has(error->message, cause);
}

static void test_refusals(void)
{
    g_autoptr(GString) devices = g_string_new(ROOT_BUS("pci-root"));
    g_autofree char *full = NULL;

    for (unsigned slot = 3; slot < 32; slot++) {
        g_string_append_printf(devices, IN_SLOT("0x%02x"), slot);
    }
    full = g_strdup_printf(DOMAIN("%s", ""), devices->str);

    assert_refused(full, "bus is full");
    assert_refused("<domain", "not XML");
    assert_refused("<domain type='lxc'/>", "not a QEMU domain");
    assert_refused(DOMAIN("", ""), "no PCI bus");
    assert_refused(DOMAIN("<profiler model='virtio'/>", ""), "<profiler>");
    assert_refused(Q35("<qemu:commandline><qemu:arg value='-device'/>"
                       "<qemu:arg value='virtio-perf-pci'/>"
                       "</qemu:commandline>"), "did not add");
}

int main(int argc, char **argv)
{
    g_test_init(&argc, &argv, NULL);
    g_test_add_func("/domain-xml/round-trip", test_round_trip);
    g_test_add_func("/domain-xml/policy-is-escaped", test_policy_is_escaped);
    g_test_add_func("/domain-xml/free-slot", test_free_slot);
    g_test_add_func("/domain-xml/later-edits-stay", test_later_edits_stay);
    g_test_add_func("/domain-xml/kept-pmu", test_kept_pmu);
    g_test_add_func("/domain-xml/packaged-emulator", test_packaged_emulator);
    g_test_add_func("/domain-xml/refusals", test_refusals);
    return g_test_run();
}
