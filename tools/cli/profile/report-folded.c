/* SPDX-License-Identifier: GPL-2.0-or-later */
/* Folded stacks: a line for each, outermost frame first, then its samples. */
#include <inttypes.h>
#include <stdio.h>
#include <string.h>

#include "report.h"

static void append_frame(GString *line, const Frame *frame)
{
    g_autofree char *heading = frame->context == CONTEXT_HEADING ?
                               profile_tag(frame->name, frame->context) : NULL;

    for (const char *rest = heading ?: frame->tagged; *rest;) {
        size_t plain = strcspn(rest, ";");

        g_string_append_len(line, rest, plain);
        rest += plain;
        if (*rest) {
            g_string_append(line, "\\x3b");
            rest++;
        }
    }
}

static void print_children(const Node *node, GString *line)
{
    size_t length = line->len;

    for (unsigned i = 0; node->children && i < node->children->len; i++) {
        const Node *child = node->children->pdata[i];

        append_frame(line, &child->frame);
        if (child->self) {
            printf("%s %" PRIu64 "\n", line->str, child->self);
        }
        g_string_append_c(line, ';');
        print_children(child, line);
        g_string_truncate(line, length);
    }
}

void report_folded(const Profile *profile)
{
    g_autoptr(Node) root = stack_tree_new(profile);
    g_autoptr(GString) line = g_string_new(NULL);

    print_children(root, line);
}
