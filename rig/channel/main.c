/* SPDX-License-Identifier: GPL-2.0-or-later */
/* One static program for every role, so that it runs in an empty initramfs. */
#include <err.h>
#include <errno.h>
#include <string.h>

#include "channel.h"

int main(int argc, char **argv)
{
    const char *name = program_invocation_short_name;
    char *shell[] = { "bash", NULL };

    if (!strcmp(name, "init")) {
        return init_main();
    }
    if (!strcmp(name, "in-guest")) {
        if (argc < 2) {
            errx(EXIT_CHANNEL, "usage: in-guest NAME [CMD...]");
        }
        return client_main(argv[1], argc > 2 ? &argv[2] : shell);
    }
    if (argc == 4 && !strcmp(argv[1], "hub")) {
        return hub_main(argv[2], argv[3]);
    }
    if (argc == 3 && !strcmp(argv[1], "relay")) {
        return relay_main(argv[2]);
    }
    errx(EXIT_CHANNEL, "usage: %s hub LINK LISTENER | relay SOCKET", name);
}
