/* SPDX-License-Identifier: GPL-2.0-or-later */
/* Adds the device to a domain for a libvirt that does not know it. */
#ifndef VPERF_DOMAIN_XML_H
#define VPERF_DOMAIN_XML_H

#include <glib.h>

#define DOMAIN_XML_DRIVER "virtio-perf-pci"

typedef struct DomainXml DomainXml;

/* The text is libvirt's own, with its defaults and addresses filled in. */
DomainXml *domain_xml_parse(const char *text, GError **error);
char *domain_xml_format(const DomainXml *domain);
void domain_xml_free(DomainXml *domain);
G_DEFINE_AUTOPTR_CLEANUP_FUNC(DomainXml, domain_xml_free)

/* The path of the packaged QEMU for the domain's architecture. */
char *domain_xml_packaged_emulator(const DomainXml *domain);

/*
 * Replaces what an earlier call added. The policy may be NULL. Turns KVM's own
 * PMU off, unless it is to be kept.
 */
bool domain_xml_enable(DomainXml *domain, const char *emulator,
                       const char *policy, bool keep_pmu, GError **error);

/* Undoes that and keeps later edits. Fails if another's device would remain. */
bool domain_xml_disable(DomainXml *domain, GError **error);

#endif
