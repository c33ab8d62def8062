/* SPDX-License-Identifier: GPL-2.0-or-later */
/* All stacks as one tree: guests, then programs, then frames. */
#ifndef VPERF_CLI_STACK_TREE_H
#define VPERF_CLI_STACK_TREE_H

#include "model.h"

typedef struct TreeVisitor {
    /* Its children come next, by name, and then leave(); unless it is false. */
    bool (*enter)(void *opaque, const Frame *frame, uint64_t self,
                  uint64_t total);
    void (*leave)(void *opaque);
} TreeVisitor;

void stack_tree_visit(const Profile *profile, const TreeVisitor *visitor,
                      void *opaque);

#endif
