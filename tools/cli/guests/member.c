/* SPDX-License-Identifier: GPL-2.0-or-later */
/* Members of JSON objects whose shape cannot be trusted. */
#include "guests.h"

static JsonNode *member(JsonObject *object, const char *name, GType type)
{
    JsonNode *node = object ? json_object_get_member(object, name) : NULL;

    return node && json_node_get_value_type(node) == type ? node : NULL;
}

JsonObject *member_object(JsonObject *object, const char *name)
{
    JsonNode *node = member(object, name, JSON_TYPE_OBJECT);

    return node ? json_node_get_object(node) : NULL;
}

const char *member_text(JsonObject *object, const char *name)
{
    JsonNode *node = member(object, name, G_TYPE_STRING);

    return node ? json_node_get_string(node) : NULL;
}

guint64 member_number(JsonObject *object, const char *name)
{
    JsonNode *node = member(object, name, G_TYPE_INT64);

    return node ? json_node_get_int(node) : 0;
}

bool member_flag(JsonObject *object, const char *name)
{
    JsonNode *node = member(object, name, G_TYPE_BOOLEAN);

    return node && json_node_get_boolean(node);
}

GPtrArray *member_objects(JsonObject *object, const char *name)
{
    JsonNode *node = member(object, name, JSON_TYPE_ARRAY);
    JsonArray *array = node ? json_node_get_array(node) : NULL;
    GPtrArray *objects = g_ptr_array_new();

    for (unsigned i = 0; array && i < json_array_get_length(array); i++) {
        JsonNode *element = json_array_get_element(array, i);

        if (JSON_NODE_HOLDS_OBJECT(element)) {
            g_ptr_array_add(objects, json_node_get_object(element));
        }
    }
    return objects;
}
