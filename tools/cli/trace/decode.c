/* SPDX-License-Identifier: GPL-2.0-or-later */
#include "../guests/guests.h"
#include "decode.h"
#include "text.h"

#define MAX_EVENT_TEXT 4096
#define MAX_ELEMENTS 32
#define MAX_NAME_LENGTH 128
/* Larger unsigned numbers are nearly always addresses or masks. */
#define MAX_DECIMAL UINT32_MAX
#define MAX_EXACT_DOUBLE (INT64_C(1) << 53)

typedef struct Name {
    uint64_t address;
    const char *text;       /* within the source's, and not terminated */
} Name;

struct TraceNames {
    GArray *symbols;
    GArray *strings;
};

static int compare_names(const void *a, const void *b)
{
    const Name *first = a, *second = b;

    return (first->address > second->address) -
           (first->address < second->address);
}

/* Each line has a kernel address, that many characters, and then the name. */
static GArray *index_lines(const char *text, size_t gap)
{
    GArray *names = g_array_new(false, false, sizeof(Name));

    while (*text) {
        const char *end = strchrnul(text, '\n');
        char *rest = (char *)text;
        Name name = { 0 };

        if (g_ascii_isxdigit(*text)) {
            name.address = g_ascii_strtoull(text, &rest, 16);
        }
        if (name.address > INT64_MAX && end - rest > (ptrdiff_t)gap) {
            name.text = rest + gap;
            g_array_append_val(names, name);
        }
        text = end + (*end == '\n');
    }
    g_array_sort(names, compare_names);
    return names;
}

/* The last name at or below the address, or NULL. */
static const Name *look_up(const GArray *names, uint64_t address)
{
    unsigned low = 0, high = names->len;

    while (low < high) {
        unsigned middle = low + (high - low) / 2;

        if (g_array_index(names, Name, middle).address <= address) {
            low = middle + 1;
        } else {
            high = middle;
        }
    }
    return low ? &g_array_index(names, Name, low - 1) : NULL;
}

static void append_name(GString *value, const Name *name, const char *ends)
{
    char text[MAX_NAME_LENGTH + 1] = "";

    /* A guest's line may be megabytes long. */
    memcpy(text, name->text, strnlen(name->text, MAX_NAME_LENGTH));
    g_string_append_len(value, text, (gssize)strcspn(text, ends));
}

static void append_address(GString *value, TraceSource *source,
                           uint64_t address)
{
    const Name *string, *symbol;

    if (!source->names) {
        source->names = g_new(TraceNames, 1);
        source->names->symbols = index_lines(source->symbols->str,
                                             strlen(" T "));
        source->names->strings = index_lines(source->strings->str,
                                             strlen(" : \""));
    }
    string = look_up(source->names->strings, address);
    symbol = look_up(source->names->symbols, address);
    if (string && string->address == address) {
        append_name(value, string, "\"\t\n");
    } else if (symbol && g_ascii_tolower(symbol->text[-2]) == 't' &&
               address - symbol->address <= UINT16_MAX) {
        append_name(value, symbol, " \t\n");
    } else {
        text_add_number(g_string_append(value, "0x"), address, 16, 0, 0);
    }
}

void trace_names_free(TraceNames *names)
{
    g_array_unref(names->symbols);
    g_array_unref(names->strings);
    g_free(names);
}

/* These two return whether they wrote a number that a double can hold. */
static bool append_element(GString *value, TraceSource *source,
                           const TraceField *field, const uint8_t *data)
{
    uint64_t number = trace_number(data, field->element_size);
    unsigned spare_bits = 64 - 8 * field->element_size;
    int64_t extended = (int64_t)(number << spare_bits) >> spare_bits;

    if (field->is_signed) {
        if (extended < 0) {
            g_string_append_c(value, '-');
        }
        text_add_decimal(value, extended < 0 ? -(uint64_t)extended : number);
        return extended > -MAX_EXACT_DOUBLE && extended < MAX_EXACT_DOUBLE;
    }
    if (number > MAX_DECIMAL) {
        append_address(value, source, number);
        return false;
    }
    text_add_decimal(value, number);
    return true;
}

/* Most are short and plain, and need no copy. */
static void append_text(GString *value, const char *text, size_t length)
{
    g_autofree char *printable = NULL;
    size_t plain = 0;

    while (plain < length && g_ascii_isprint(text[plain])) {
        plain++;
    }
    if (plain == length && length <= MAX_NAME_LENGTH) {
        g_string_append_len(value, text, (gssize)length);
    } else {
        printable = agent_text(text, length);
        g_string_append(value, printable);
    }
}

static bool append_value(GString *value, TraceSource *source,
                         const TraceField *field, const uint8_t *data,
                         size_t size)
{
    size_t count = size / field->element_size;

    if (field->is_text) {
        size_t length = strnlen((const char *)data, size);

        /* A marker's text ends with a newline. */
        append_text(value, (const char *)data,
                    length - (length && data[length - 1] == '\n'));
        return false;
    }
    if (count == 1) {
        return append_element(value, source, field, data);
    }
    g_string_append_c(value, '[');
    for (size_t i = 0; i < MIN(count, MAX_ELEMENTS); i++) {
        g_string_append(value, i ? "," : "");
        append_element(value, source, field, data + i * field->element_size);
    }
    g_string_append(value, count > MAX_ELEMENTS ? ",...]" : "]");
    return false;
}

const TraceFormat *trace_event_format(const TraceSource *source,
                                      const TraceEvent *event)
{
    return g_hash_table_lookup(source->formats,
                               GUINT_TO_POINTER(trace_event_id(event)));
}

const char *trace_event_task(const TraceSource *source, const TraceEvent *event)
{
    uint32_t pid = trace_event_pid(event);

    if (!pid) {
        return "<idle>";
    }
    return g_hash_table_lookup(source->tasks, GUINT_TO_POINTER(pid)) ?: "<...>";
}

void trace_event_fields(TraceSource *source, const TraceEvent *event,
                        TraceFieldFunc *on_field, void *opaque)
{
    const TraceFormat *format = trace_event_format(source, event);
    GString *value = source->value;
    size_t total = 0;

    for (unsigned i = 0;
         format && i < format->fields->len && total < MAX_EVENT_TEXT; i++) {
        const TraceField *field = &g_array_index(format->fields, TraceField, i);
        size_t size;
        const uint8_t *data = trace_field_data(field, event, &size);

        if (data) {
            bool is_number = append_value(g_string_truncate(value, 0), source,
                                          field, data, size);

            on_field(opaque, field->name, value->str, is_number);
            total += strlen(field->name) + value->len;
        }
    }
}
