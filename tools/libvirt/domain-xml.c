/* SPDX-License-Identifier: GPL-2.0-or-later */
/*
 * The device is a pair of <qemu:arg> elements. What it takes to undo the edit
 * is kept in the domain's <metadata>, and so goes wherever the domain goes.
 */
#include <json-glib/json-glib.h>
#include <libxml/parser.h>
#include <libxml/xpath.h>
#include <libxml/xpathInternals.h>

#include "domain-xml.h"

#define QEMU_NAMESPACE "http://libvirt.org/schemas/domain/qemu/1.0"
#define OUR_NAMESPACE "urn:virtio-perf:libvirt:1"
#define PACKAGED_EMULATOR "/usr/lib/virtio-perf/bin/qemu-system-"

#define EMULATOR "/domain/devices/emulator"
#define FEATURES "/domain/features"
#define PMU FEATURES "/pmu"
#define METADATA "/domain/metadata"
#define RECORD METADATA "/ours:enabled"
#define COMMAND_LINE "/domain/qemu:commandline"
#define DEVICE_ARG \
    COMMAND_LINE "/qemu:arg[contains(@value, '" DOMAIN_XML_DRIVER "')]"

#define XML(text) ((const unsigned char *)(text))

struct DomainXml {
    xmlDoc *document;
    xmlXPathContext *xpath;
};

/*
 * libvirt cannot see which slot we take. It hands them out from the bottom, so
 * we start at the top, below those that it keeps for a chipset's functions.
 */
static const struct {
    const char *model;
    const char *bus;
    unsigned top_slot;
} root_buses[] = {
    { "pci-root", "pci.0", 0x1f },
    { "pcie-root", "pcie.0", 0x19 },
};

static G_DEFINE_QUARK(domain_xml_error, domain_xml_error)
G_DEFINE_AUTOPTR_CLEANUP_FUNC(xmlXPathObject, xmlXPathFreeObject)

static bool fail(GError **error, const char *message)
{
    g_set_error_literal(error, domain_xml_error_quark(), 0, message);
    return false;
}

static xmlNode *find(const DomainXml *domain, const char *path)
{
    g_autoptr(xmlXPathObject) found = xmlXPathEval(XML(path), domain->xpath);

    return xmlXPathNodeSetItem(found->nodesetval, 0);
}

/* Empty if there is no such node. */
static char *text_of(const DomainXml *domain, const char *path)
{
    g_autofree char *query = g_strdup_printf("string(%s)", path);
    g_autoptr(xmlXPathObject) found = xmlXPathEval(XML(query), domain->xpath);

    return g_strdup((const char *)found->stringval);
}

static void remove_found(DomainXml *domain, const char *path)
{
    xmlNode *node = find(domain, path);

    xmlUnlinkNode(node);
    xmlFreeNode(node);
}

static void set_emulator(DomainXml *domain, const char *path)
{
    xmlNode *emulator = find(domain, EMULATOR);

    /* Unlike setting content, adding it takes "&" literally. */
    xmlNodeSetContent(emulator, NULL);
    xmlNodeAddContent(emulator, XML(path));
}

static xmlNode *add_child(xmlNode *parent, const char *name, const char *uri,
                          const char *prefix)
{
    xmlNode *child = xmlNewChild(parent, NULL, XML(name), NULL);
    xmlNs *namespace = xmlSearchNsByHref(parent->doc, parent, XML(uri));

    xmlSetNs(child, namespace ?: xmlNewNs(child, XML(uri), XML(prefix)));
    return child;
}

DomainXml *domain_xml_parse(const char *text, GError **error)
{
    g_autoptr(DomainXml) domain = g_new0(DomainXml, 1);

    domain->document = xmlReadDoc(XML(text), NULL, "UTF-8",
                                  XML_PARSE_NONET | XML_PARSE_NOBLANKS |
                                  XML_PARSE_NOERROR | XML_PARSE_NOWARNING);
    if (!domain->document) {
        fail(error, "its definition is not XML");
        return NULL;
    }
    domain->xpath = xmlXPathNewContext(domain->document);
    xmlXPathRegisterNs(domain->xpath, XML("qemu"), XML(QEMU_NAMESPACE));
    xmlXPathRegisterNs(domain->xpath, XML("ours"), XML(OUR_NAMESPACE));
    if (!find(domain, "/domain[@type='kvm' or @type='qemu']") ||
        !find(domain, EMULATOR)) {
        fail(error, "it is not a QEMU domain, and only QEMU has the device");
        return NULL;
    }
    return g_steal_pointer(&domain);
}

char *domain_xml_format(const DomainXml *domain)
{
    xmlBuffer *buffer = xmlBufferCreate();
    char *text;

    xmlNodeDump(buffer, domain->document, find(domain, "/domain"), 0, true);
    text = g_strconcat((const char *)xmlBufferContent(buffer), "\n", NULL);
    xmlBufferFree(buffer);
    return text;
}

void domain_xml_free(DomainXml *domain)
{
    xmlXPathFreeContext(domain->xpath);
    xmlFreeDoc(domain->document);
    g_free(domain);
}

char *domain_xml_packaged_emulator(const DomainXml *domain)
{
    g_autofree char *arch = text_of(domain, "/domain/os/type/@arch");

    return g_strconcat(PACKAGED_EMULATOR, arch, NULL);
}

static bool slot_is_taken(const DomainXml *domain, unsigned slot)
{
    g_autofree char *path = g_strdup_printf(
        "/domain/devices/node()/address"
        "[@type='pci'][@bus='0x00'][@slot='0x%02x']",
        slot);

    return find(domain, path);
}

static bool set_address(const DomainXml *domain, JsonObject *device,
                        GError **error)
{
    g_autofree char *model = text_of(
        domain, "/domain/devices/controller[@type='pci'][@index='0']/@model");

    for (size_t i = 0; i < G_N_ELEMENTS(root_buses); i++) {
        if (!g_str_equal(model, root_buses[i].model)) {
            continue;
        }
        /* Slots 0 to 2 may hold devices that the XML does not list. */
        for (unsigned slot = root_buses[i].top_slot; slot > 2; slot--) {
            if (!slot_is_taken(domain, slot)) {
                g_autofree char *address = g_strdup_printf("0x%x", slot);

                json_object_set_string_member(device, "bus", root_buses[i].bus);
                json_object_set_string_member(device, "addr", address);
                return true;
            }
        }
        return fail(error, "its root PCI bus is full; move a device behind a "
                    "bridge");
    }
    return fail(error, "it has no PCI bus; use the machine type pc, q35 or "
                "virt");
}

/* As libvirt's own are JSON, QEMU would create any other kind before them. */
static char *device_argument(const DomainXml *domain, const char *policy,
                             GError **error)
{
    g_autoptr(JsonObject) device = json_object_new();
    g_autoptr(JsonNode) node = json_node_init_object(json_node_alloc(), device);

    json_object_set_string_member(device, "driver", DOMAIN_XML_DRIVER);
    json_object_set_string_member(device, "id", "virtio-perf0");
    if (policy) {
        json_object_set_string_member(device, "policy", policy);
    }
    return set_address(domain, device, error) ? json_to_string(node, false)
                                              : NULL;
}

static void add_argument(DomainXml *domain, const char *value)
{
    xmlNode *list = find(domain, COMMAND_LINE) ?:
        add_child(find(domain, "/domain"), "commandline", QEMU_NAMESPACE,
                  "qemu");

    xmlSetProp(add_child(list, "arg", QEMU_NAMESPACE, "qemu"), XML("value"),
               XML(value));
}

/* "on" or "off"; empty if libvirt leaves it to the CPU model. */
static char *pmu_state(const DomainXml *domain)
{
    g_autofree char *state = text_of(domain, PMU "/@state");

    return g_strdup(*state || !find(domain, PMU) ? state : "on");
}

static void set_pmu_state(DomainXml *domain, const char *state)
{
    if (!*state) {
        remove_found(domain, PMU);
        remove_found(domain, FEATURES "[not(*)]");
        return;
    }
    if (!find(domain, FEATURES)) {
        xmlNewChild(find(domain, "/domain"), NULL, XML("features"), NULL);
    }
    xmlSetProp(find(domain, PMU) ?:
               xmlNewChild(find(domain, FEATURES), NULL, XML("pmu"), NULL),
               XML("state"), XML(state));
}

/*
 * A PMU that is kept is asked for by name, so that doctor knows it is meant. On
 * x86, only the two modes that copy the host's CPU have one by default.
 */
static const char *wanted_pmu_state(const DomainXml *domain, bool keep_pmu)
{
    if (!keep_pmu) {
        return "off";
    }
    return !find(domain, PMU) &&
           find(domain, "/domain[os/type/@arch='aarch64' or "
                "cpu/@mode='host-passthrough' or cpu/@mode='maximum']") ?
           "on" : NULL;
}

static void add_record(DomainXml *domain, const char *emulator)
{
    g_autofree char *previous = text_of(domain, EMULATOR);
    xmlNode *metadata = find(domain, METADATA);
    xmlNode *record = add_child(
        metadata ?: xmlNewChild(find(domain, "/domain"), NULL, XML("metadata"),
                                NULL),
        "enabled", OUR_NAMESPACE, "virtio-perf");

    xmlSetProp(record, XML("emulator"), XML(emulator));
    xmlSetProp(record, XML("previous-emulator"), XML(previous));
    if (metadata) {
        xmlSetProp(record, XML("keep-metadata"), XML("yes"));
    }
}

static void change_pmu(DomainXml *domain, const char *state)
{
    g_autofree char *previous = pmu_state(domain);

    if (state && !g_str_equal(state, previous)) {
        xmlSetProp(find(domain, RECORD), XML("pmu"), XML(state));
        xmlSetProp(find(domain, RECORD), XML("previous-pmu"), XML(previous));
        set_pmu_state(domain, state);
    }
}

bool domain_xml_enable(DomainXml *domain, const char *emulator,
                       const char *policy, bool keep_pmu, GError **error)
{
    g_autofree char *argument = NULL;

    if (!domain_xml_disable(domain, error)) {
        return false;
    }
    argument = device_argument(domain, policy, error);
    if (!argument) {
        return false;
    }
    add_record(domain, emulator);
    set_emulator(domain, emulator);
    change_pmu(domain, wanted_pmu_state(domain, keep_pmu));
    add_argument(domain, "-device");
    add_argument(domain, argument);
    return true;
}

static void undo(DomainXml *domain)
{
    g_autofree char *previous = text_of(domain, RECORD "/@previous-emulator");
    g_autofree char *previous_pmu = text_of(domain, RECORD "/@previous-pmu");
    bool keep_metadata = find(domain, RECORD "/@keep-metadata");

    /* An emulator or a PMU that the admin has chosen since then stays. */
    if (*previous && find(domain, RECORD "[@emulator = " EMULATOR "]")) {
        set_emulator(domain, previous);
    }
    if (find(domain, RECORD "[@pmu = " PMU "/@state]")) {
        set_pmu_state(domain, previous_pmu);
    }
    remove_found(domain, DEVICE_ARG "/preceding-sibling::qemu:arg[1]"
                 "[@value='-device']");
    remove_found(domain, DEVICE_ARG);
    remove_found(domain, COMMAND_LINE "[not(*)]");
    remove_found(domain, RECORD);
    if (!keep_metadata) {
        remove_found(domain, METADATA "[not(*)]");
    }
}

bool domain_xml_disable(DomainXml *domain, GError **error)
{
    if (find(domain, RECORD)) {
        undo(domain);
    }
    if (find(domain, "/domain/devices/profiler")) {
        return fail(error, "it has the device as a <profiler> element, which "
                    "this libvirt knows; change that with \"virsh edit\"");
    }
    if (find(domain, DEVICE_ARG)) {
        return fail(error, "it has the device in a <qemu:arg> element that "
                    "this command did not add; remove that with \"virsh "
                    "edit\"");
    }
    return true;
}
