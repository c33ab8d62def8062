/* SPDX-License-Identifier: GPL-2.0-or-later */
/* virtio-perf libvirt enable, and disable */
#include <dlfcn.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/stat.h>

#include "../../libvirt/libvirt.h"
#include "../common/common.h"
#include "manage.h"

static char *uri;
static gboolean dry_run;

static const GOptionEntry connect_option = {
    "connect", 'c', 0, G_OPTION_ARG_STRING, &uri,
    "The libvirt to connect to, as for virsh", "URI"
};
static const GOptionEntry dry_run_option = {
    "dry-run", 'n', 0, G_OPTION_ARG_NONE, &dry_run,
    "Print the new XML without its passwords, and change nothing"
};

/* The program's run path leads to the plugin. */
static LibvirtEditDomain *load_plugin(void)
{
    void *plugin = dlopen(LIBVIRT_PLUGIN_FILE, RTLD_NOW);
    void *function = plugin ? dlsym(plugin, LIBVIRT_PLUGIN_SYMBOL) : NULL;

    if (!function) {
        cli_error("%s; this command needs libvirt's client library (libvirt0), "
                  "and a virtio-perf that was built with it", dlerror());
    }
    return function;
}

static void report(const LibvirtEdit *edit, const LibvirtResult *result)
{
    if (edit->enable) {
        cli_print("%s: has the device, with %s%s%s", edit->domain,
                  edit->policy ? "the policy " : "the built-in policy",
                  edit->policy ?: "",
                  edit->keep_pmu ? "" : "; KVM's own PMU is off");
    } else {
        cli_print("%s: %s", edit->domain,
                  result->changed ? "no longer has the device"
                                  : "does not have the device");
    }
    if (result->changed && (result->running || result->saved)) {
        cli_print("%s: is %s; shut it down and start it for this to take "
                  "effect", edit->domain,
                  result->running ? "running" : "saved");
    }
}

static int run(LibvirtEdit *edit)
{
    LibvirtEditDomain *edit_domain = load_plugin();
    g_autoptr(GError) error = NULL;
    LibvirtResult result = {};

    if (!edit_domain) {
        return EXIT_FAILURE;
    }
    edit->uri = uri;
    edit->dry_run = dry_run;
    if (!edit_domain(edit, &result, &error)) {
        cli_error("%s: %s", edit->domain, error->message);
    } else if (dry_run) {
        fputs(result.xml, stdout);
    } else {
        report(edit, &result);
    }
    g_free(result.xml);
    return error ? EXIT_FAILURE : EXIT_SUCCESS;
}

static char *absolute(const char *path)
{
    if (path && !g_utf8_validate(path, -1, NULL)) {
        cli_usage_error("libvirt's XML cannot hold a path that is not UTF-8");
    }
    return path ? g_canonicalize_filename(path, NULL) : NULL;
}

int cli_libvirt_enable(int argc, char **argv)
{
    g_autofree char *given_policy = NULL;
    g_autofree char *given_emulator = NULL;
    gboolean keep_pmu = FALSE;
    const GOptionEntry options[] = {
        { "policy", 0, 0, G_OPTION_ARG_FILENAME, &given_policy,
          "What the guest may measure, instead of the built-in policy",
          "FILE" },
        { "emulator", 0, 0, G_OPTION_ARG_FILENAME, &given_emulator,
          "A QEMU with the device, instead of the packaged one", "PATH" },
        { "keep-pmu", 0, 0, G_OPTION_ARG_NONE, &keep_pmu,
          "Leave the guest KVM's own PMU, to which no policy applies" },
        connect_option,
        dry_run_option,
        { NULL }
    };
    g_autofree char *policy = NULL;
    g_autofree char *emulator = NULL;
    struct stat file;

    cli_parse(&argc, &argv, options, 1, 1);
    policy = absolute(given_policy);
    emulator = absolute(given_emulator);
    if (policy && !stat(policy, &file) && !(file.st_mode & S_IROTH)) {
        cli_error("warning: QEMU's user may be unable to read %s; if so, run "
                  "\"chmod a+r\" on it", policy);
    }
    return run(&(LibvirtEdit) { .domain = argv[1], .enable = true,
                                .keep_pmu = keep_pmu, .emulator = emulator,
                                .policy = policy });
}

int cli_libvirt_disable(int argc, char **argv)
{
    const GOptionEntry options[] = { connect_option, dry_run_option, { NULL } };

    cli_parse(&argc, &argv, options, 1, 1);
    return run(&(LibvirtEdit) { .domain = argv[1] });
}
