/* SPDX-License-Identifier: GPL-2.0-or-later */
/* Fetches a domain's definition from libvirt, and stores the edited one. */
#include <errno.h>
#include <libvirt/libvirt.h>
#include <libvirt/virterror.h>
#include <unistd.h>

#include "domain-xml.h"
#include "libvirt.h"
#include "policy/policy.h"

G_DEFINE_AUTOPTR_CLEANUP_FUNC(virConnect, virConnectClose)
G_DEFINE_AUTOPTR_CLEANUP_FUNC(virDomain, virDomainFree)
static G_DEFINE_QUARK(libvirt_error, libvirt_error)

#define set_error(error, ...) \
    g_set_error(error, libvirt_error_quark(), 0, __VA_ARGS__)

static bool libvirt_failed(GError **error, const char *what)
{
    set_error(error, "cannot %s: %s", what, virGetLastErrorMessage());
    return false;
}

static void stay_silent(void *opaque, virError *error)
{
}

static virDomain *find_domain(virConnect *connection, const char *name,
                              GError **error)
{
    g_autofree char *uri = virConnectGetURI(connection);
    virDomain *domain = virDomainLookupByName(connection, name);

    if (!domain && g_uuid_string_is_valid(name)) {
        domain = virDomainLookupByUUIDString(connection, name);
    }
    if (!domain && virGetLastErrorCode() == VIR_ERR_NO_DOMAIN) {
        set_error(error, "there is no such domain in %s; see \"virsh list "
                  "--all\", or use --connect", uri);
    } else if (!domain) {
        libvirt_failed(error, "find it");
    }
    return domain;
}

static bool is_local(virConnect *connection)
{
    g_autofree char *uri = virConnectGetURI(connection);
    g_autofree char *host = NULL;

    g_uri_split(uri ?: "", G_URI_FLAGS_NONE, NULL, NULL, &host, NULL, NULL,
                NULL, NULL, NULL);
    return !host || !*host;
}

/* libvirt would accept the arguments unseen, and the domain fail to start. */
static bool check_emulator(const char *path, GError **error)
{
    const char *argv[] = { path, "-device", DOMAIN_XML_DRIVER ",help", NULL };
    g_autofree char *output = NULL;

    if (access(path, X_OK)) {
        set_error(error, "cannot run %s: %s; install virtio-perf-qemu, or give "
                  "--emulator", path, g_strerror(errno));
        return false;
    }
    if (!g_spawn_sync(NULL, (char **)argv, NULL, G_SPAWN_STDERR_TO_DEV_NULL,
                      NULL, NULL, &output, NULL, NULL, error)) {
        return false;
    }
    if (!strstr(output, "policy=")) {
        set_error(error, "%s has no " DOMAIN_XML_DRIVER " device; install "
                  "virtio-perf-qemu, and leave out --emulator", path);
        return false;
    }
    return true;
}

static bool check_policy(const char *path, GError **error)
{
    g_autoptr(VPerfPolicy) policy = vperf_policy_load(path, error);

    return policy;
}

static bool enable(DomainXml *xml, const LibvirtEdit *edit, bool local,
                   GError **error)
{
    g_autofree char *packaged = domain_xml_packaged_emulator(xml);
    const char *emulator = edit->emulator ?: packaged;

    if (!domain_xml_enable(xml, emulator, edit->policy, edit->keep_pmu,
                           error)) {
        return false;
    }
    return !local || (check_policy(edit->policy, error) &&
                      check_emulator(emulator, error));
}

static DomainXml *fetch_definition(virDomain *domain, bool with_secrets,
                                   GError **error)
{
    unsigned secure = with_secrets ? VIR_DOMAIN_XML_SECURE : 0;
    g_autofree char *text = NULL;

    if (!virDomainIsPersistent(domain)) {
        set_error(error, "it is transient, and so has no definition to edit; "
                  "give it one with \"virsh define\"");
        return NULL;
    }
    text = virDomainGetXMLDesc(domain, VIR_DOMAIN_XML_INACTIVE | secure);
    if (!text) {
        libvirt_failed(error, "read its definition");
        return NULL;
    }
    return domain_xml_parse(text, error);
}

static bool define(virConnect *connection, const char *xml, GError **error)
{
    g_autoptr(virDomain) domain = virDomainDefineXML(connection, xml);

    return domain || libvirt_failed(error, "change its definition");
}

bool libvirt_edit_domain(const LibvirtEdit *edit, LibvirtResult *result,
                         GError **error)
{
    g_autoptr(virConnect) connection = NULL;
    g_autoptr(virDomain) domain = NULL;
    g_autoptr(DomainXml) xml = NULL;
    g_autofree char *before = NULL;

    virSetErrorFunc(NULL, stay_silent);
    connection = virConnectOpenAuth(edit->uri, virConnectAuthPtrDefault, 0);
    if (!connection) {
        return libvirt_failed(error, "connect to libvirt");
    }
    domain = find_domain(connection, edit->domain, error);
    /* A new definition must keep the passwords, but a dry run is printed. */
    xml = domain ? fetch_definition(domain, !edit->dry_run, error) : NULL;
    if (!xml) {
        return false;
    }

    before = domain_xml_format(xml);
    if (edit->enable ? !enable(xml, edit, is_local(connection), error)
                     : !domain_xml_disable(xml, error)) {
        return false;
    }
    result->xml = domain_xml_format(xml);
    result->changed = !g_str_equal(before, result->xml);
    result->running = virDomainIsActive(domain) == 1;
    result->saved = virDomainHasManagedSaveImage(domain, 0) == 1;
    return edit->dry_run || !result->changed ||
           define(connection, result->xml, error);
}
