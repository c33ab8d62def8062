/* SPDX-License-Identifier: GPL-2.0-or-later */
/* Merges a profile's stacks into a tree. */
#include <string.h>

#include "report.h"

static guint hash_node(const void *key)
{
    const Node *node = key;
    const void *identity[] = { node->parent, node->frame.tagged };

    return profile_hash(identity, sizeof(identity));
}

static gboolean nodes_equal(const void *a, const void *b)
{
    const Node *first = a, *second = b;

    return first->parent == second->parent &&
           first->frame.tagged == second->frame.tagged &&
           first->frame.context == second->frame.context;
}

static Node *descend(GHashTable *nodes, Node *parent, const Frame *frame,
                     uint64_t count)
{
    Node wanted = { .parent = parent, .frame = *frame };
    Node *child = g_hash_table_lookup(nodes, &wanted);

    if (!child) {
        child = g_new(Node, 1);
        *child = wanted;
        g_hash_table_add(nodes, child);
        parent->children = parent->children ?: g_ptr_array_new();
        g_ptr_array_add(parent->children, child);
    }
    child->total += count;
    return child;
}

static Frame heading(const char *name)
{
    return (Frame) { name, name, "", CONTEXT_HEADING };
}

static void add_sample(GHashTable *nodes, Node *node, const Sample *sample)
{
    Frame guest = heading(sample_guest(sample));
    Frame program = heading(sample->labels[LABEL_PROGRAM]);

    node->total += sample->count;
    node = descend(nodes, node, &guest, sample->count);
    if (*program.name) {
        node = descend(nodes, node, &program, sample->count);
    }
    for (unsigned i = sample->depth; i--;) {
        node = descend(nodes, node, sample->stack[i], sample->count);
    }
    node->self += sample->count;
}

static int compare_nodes(const void *a, const void *b)
{
    return strcmp((*(Node *const *)a)->frame.tagged,
                  (*(Node *const *)b)->frame.tagged);
}

static void sort_tree(Node *node)
{
    if (node->children) {
        g_ptr_array_sort(node->children, compare_nodes);
        for (unsigned i = 0; i < node->children->len; i++) {
            sort_tree(node->children->pdata[i]);
        }
    }
}

Node *stack_tree_new(const Profile *profile)
{
    g_autoptr(GHashTable) nodes = g_hash_table_new(hash_node, nodes_equal);
    Node *root = g_new0(Node, 1);

    root->frame = heading("all");
    for (unsigned i = 0; i < profile->samples->len; i++) {
        add_sample(nodes, root, profile->samples->pdata[i]);
    }
    sort_tree(root);
    return root;
}

void stack_tree_free(Node *node)
{
    if (node->children) {
        for (unsigned i = 0; i < node->children->len; i++) {
            stack_tree_free(node->children->pdata[i]);
        }
        g_ptr_array_unref(node->children);
    }
    g_free(node);
}
