/* SPDX-License-Identifier: GPL-2.0-or-later */
/* The syntax of policy and consent files: lines, sections, keys and lists. */
#include <errno.h>
#include <fcntl.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>

#include "config.h"

/* These bound the work for a file, and the length of a message. */
#define MAX_SECTIONS 1024
#define MAX_LIST_ITEMS 256
#define MAX_WORD_LENGTH 128

#define BYTE_ORDER_MARK "\xef\xbb\xbf"

typedef struct Reader {
    const VPerfSectionKind *const *kinds;
    GPtrArray *sections;
    unsigned line;
} Reader;

G_DEFINE_QUARK(vperf_config_error_quark, vperf_config_error)

bool vperf_config_fail(GError **error, unsigned line, const char *format, ...)
{
    va_list args;

    va_start(args, format);
    g_propagate_error(error, g_error_new_valist(VPERF_CONFIG_ERROR, line,
                                                format, args));
    va_end(args);
    return false;
}

void vperf_config_report(GError **error, const char *path, GError *cause)
{
    if (cause->code) {
        g_propagate_prefixed_error(error, cause, "%s:%d: ", path, cause->code);
    } else {
        g_propagate_prefixed_error(error, cause, "%s: ", path);
    }
}

static bool fail_to_read(GError **error)
{
    return vperf_config_fail(error, 0, "cannot read the policy: %s",
                             g_strerror(errno));
}

/* Goes by what read() gives, since the file may grow meanwhile. */
static bool read_all(int fd, GByteArray *content, GError **error)
{
    while (content->len <= VPERF_CONFIG_MAX_SIZE) {
        uint8_t chunk[4096];
        ssize_t size = TEMP_FAILURE_RETRY(read(fd, chunk, sizeof(chunk)));

        if (size <= 0) {
            return !size || fail_to_read(error);
        }
        g_byte_array_append(content, chunk, size);
    }
    return vperf_config_fail(error, 0,
                             "the file is over 1 MiB, too large for a policy");
}

GBytes *vperf_config_read_file(const char *path, GError **error)
{
    g_autoptr(GByteArray) content = g_byte_array_new();
    struct stat status;
    bool complete;
    int fd;

    /* Merely opening a device can have an effect. */
    if (!stat(path, &status) && !S_ISREG(status.st_mode)) {
        vperf_config_fail(error, 0, "a policy must be a regular file, "
                          "not a directory, pipe, socket or device");
        return NULL;
    }
    fd = open(path, O_RDONLY | O_NONBLOCK | O_NOCTTY | O_CLOEXEC);
    if (fd < 0) {
        fail_to_read(error);
        return NULL;
    }
    complete = read_all(fd, content, error);
    close(fd);
    return complete ? g_byte_array_free_to_bytes(g_steal_pointer(&content))
                    : NULL;
}

static void entry_clear(void *entry)
{
    g_free(((VPerfEntry *)entry)->value);
}

static void section_free(void *opaque)
{
    VPerfSection *section = opaque;

    g_array_unref(section->entries);
    g_free(section->name);
    g_free(section);
}

const VPerfEntry *vperf_section_get(const VPerfSection *section,
                                    const char *key)
{
    for (unsigned i = 0; i < section->entries->len; i++) {
        const VPerfEntry *entry = &g_array_index(section->entries, VPerfEntry,
                                                 i);

        if (g_str_equal(entry->key, key)) {
            return entry;
        }
    }
    return NULL;
}

const VPerfEntry *vperf_section_require(const VPerfSection *section,
                                        const char *key, GError **error)
{
    const VPerfEntry *entry = vperf_section_get(section, key);

    if (!entry || !entry->value[strspn(entry->value, ";, \t")]) {
        vperf_config_fail(error, entry ? entry->line : section->line,
                          "[%s %s] needs a value for \"%s\"",
                          section->kind->word, section->name, key);
        return NULL;
    }
    return entry;
}

bool vperf_section_flag(const VPerfSection *section, const char *key,
                        bool *flag, GError **error)
{
    const VPerfEntry *entry = vperf_section_get(section, key);

    *flag = entry && !g_ascii_strcasecmp(entry->value, "true");
    if (entry && !*flag && g_ascii_strcasecmp(entry->value, "false")) {
        return vperf_config_fail(error, entry->line, "\"%s\" must be true or "
                                 "false, not \"%.40s\"", entry->key,
                                 entry->value);
    }
    return true;
}

static bool check_word(const char *word, unsigned line, GError **error)
{
    if (strlen(word) > MAX_WORD_LENGTH) {
        return vperf_config_fail(error, line, "\"%.40s...\" is longer than %d "
                                 "characters", word, MAX_WORD_LENGTH);
    }
    if (strpbrk(word, " \t")) {
        return vperf_config_fail(error, line, "\"%s\" has a space in it; write "
                                 "one word, or \";\" between a list's items",
                                 word);
    }
    return true;
}

GStrv vperf_entry_list(const VPerfEntry *entry, GError **error)
{
    g_auto(GStrv) items = NULL;
    unsigned count, kept = 0;

    if (!entry) {
        return g_new0(char *, 1);
    }
    items = g_strsplit_set(entry->value, ";,", MAX_LIST_ITEMS + 2);
    count = g_strv_length(items);
    /* The last separator is optional. */
    if (count > MAX_LIST_ITEMS + 1 ||
        (count > MAX_LIST_ITEMS && *items[MAX_LIST_ITEMS])) {
        vperf_config_fail(error, entry->line, "\"%s\" has more than %d items",
                          entry->key, MAX_LIST_ITEMS);
        return NULL;
    }
    for (unsigned i = 0; i < count; i++) {
        if (!check_word(g_strstrip(items[i]), entry->line, error)) {
            return NULL;
        }
    }
    for (unsigned i = 0; i < count; i++) {
        char *item = g_steal_pointer(&items[i]);

        if (*item) {
            items[kept++] = item;
        } else {
            g_free(item);
        }
    }
    return g_steal_pointer(&items);
}

static const VPerfSectionKind *find_kind(const Reader *reader, const char *word,
                                         GError **error)
{
    g_autoptr(GString) known = g_string_new(NULL);

    for (unsigned i = 0; reader->kinds[i]; i++) {
        const VPerfSectionKind *kind = reader->kinds[i];

        if (!g_ascii_strcasecmp(word, kind->word)) {
            return kind;
        }
        g_string_append_printf(known, "%s[%s%s]", i ? ", " : "", kind->word,
                               kind->example_name ? " NAME" : "");
    }
    vperf_config_fail(error, reader->line, "unknown section [%.40s]; "
                      "the sections are %s", word, known->str);
    return NULL;
}

static bool add_section(Reader *reader, const VPerfSectionKind *kind,
                        const char *name, GError **error)
{
    VPerfSection *section;

    if (reader->sections->len == MAX_SECTIONS) {
        return vperf_config_fail(error, reader->line, "more than %d sections",
                                 MAX_SECTIONS);
    }
    for (unsigned i = 0; i < reader->sections->len; i++) {
        section = reader->sections->pdata[i];
        if (section->kind == kind && !g_ascii_strcasecmp(section->name, name)) {
            return vperf_config_fail(error, reader->line, "[%s%s%s] is already "
                                     "on line %u; merge the two", kind->word,
                                     *name ? " " : "", name, section->line);
        }
    }
    section = g_new(VPerfSection, 1);
    *section = (VPerfSection) {
        .kind = kind,
        .line = reader->line,
        .name = g_strdup(name),
        .entries = g_array_new(false, false, sizeof(VPerfEntry)),
    };
    g_array_set_clear_func(section->entries, entry_clear);
    g_ptr_array_add(reader->sections, section);
    return true;
}

static bool read_header(Reader *reader, char *text, GError **error)
{
    char *end = strchr(text, ']');
    const VPerfSectionKind *kind;
    char *word, *name;

    if (!end || end[1]) {
        return vperf_config_fail(error, reader->line, "a section's header ends "
                                 "with \"]\" and has a line to itself");
    }
    *end = '\0';
    word = g_strstrip(text + 1);
    name = word + strcspn(word, " \t");
    if (*name) {
        *name++ = '\0';
        g_strchug(name);
    }
    kind = find_kind(reader, word, error);
    if (!kind || !check_word(name, reader->line, error)) {
        return false;
    }
    if (*name && !kind->example_name) {
        return vperf_config_fail(error, reader->line, "[%s] takes no name; "
                                 "remove \"%s\"", kind->word, name);
    }
    if (!*name && kind->example_name) {
        return vperf_config_fail(error, reader->line, "[%s] needs a name, as "
                                 "in [%s %s]", kind->word, kind->word,
                                 kind->example_name);
    }
    return add_section(reader, kind, name, error);
}

static const char *find_key(const Reader *reader, const VPerfSectionKind *kind,
                            const char *word, GError **error)
{
    g_autofree char *known = NULL;

    for (const char *const *key = kind->keys; *key; key++) {
        if (!g_ascii_strcasecmp(word, *key)) {
            return *key;
        }
    }
    known = g_strjoinv(", ", (char **)kind->keys);
    vperf_config_fail(error, reader->line, "unknown key \"%.40s\"; [%s] takes "
                      "%s", word, kind->word, known);
    return NULL;
}

static bool read_entry(Reader *reader, char *text, GError **error)
{
    VPerfEntry entry = { .line = reader->line };
    char *equals = strchr(text, '=');
    const VPerfEntry *earlier;
    VPerfSection *section;

    if (!equals || *text == ';') {
        return vperf_config_fail(error, reader->line, "\"%.40s\" is not a "
                                 "[section], a \"key = value\" on one line or "
                                 "a \"# comment\"", text);
    }
    *equals = '\0';
    g_strchomp(text);
    if (!reader->sections->len) {
        return vperf_config_fail(error, reader->line, "\"%.40s\" is in no "
                                 "section; put a header such as [events] "
                                 "above it", text);
    }
    section = reader->sections->pdata[reader->sections->len - 1];
    entry.key = find_key(reader, section->kind, text, error);
    if (!entry.key) {
        return false;
    }
    earlier = vperf_section_get(section, entry.key);
    if (earlier) {
        return vperf_config_fail(error, reader->line, "\"%s\" is already set "
                                 "on line %u; set it once", entry.key,
                                 earlier->line);
    }
    entry.value = g_strdup(g_strchug(equals + 1));
    g_array_append_val(section->entries, entry);
    return true;
}

/* Even in a comment, these could hide a rule that an editor shows. */
static bool check_controls(const char *text, size_t size, unsigned line,
                           GError **error)
{
    if (memchr(text, '\0', size)) {
        return vperf_config_fail(error, line, "a NUL byte, as in UTF-16 or "
                                 "binary data; save the file as UTF-8");
    }
    for (size_t i = 0; i < size; i++) {
        if (g_ascii_iscntrl(text[i]) && text[i] != '\t') {
            return vperf_config_fail(error, line, "control character 0x%02x in "
                                     "column %zu; save the file as plain text "
                                     "with LF or CRLF line ends", text[i],
                                     i + 1);
        }
    }
    return true;
}

static bool read_line(Reader *reader, const char *start, size_t size,
                      GError **error)
{
    g_autofree char *text = NULL;

    if (size && start[size - 1] == '\r') {
        size--;
    }
    if (!check_controls(start, size, reader->line, error)) {
        return false;
    }
    text = g_strndup(start, size);
    g_strstrip(text);
    if (!*text || *text == '#') {
        return true;
    }
    for (size_t i = 0; i < size; i++) {
        if (start[i] == '#') {
            return vperf_config_fail(error, reader->line,
                                     "a comment needs a line to itself");
        }
        if (start[i] == '"' || start[i] == '\'') {
            return vperf_config_fail(error, reader->line, "a policy takes no "
                                     "quotation marks; remove them");
        }
        if (start[i] & 0x80) {
            return vperf_config_fail(error, reader->line, "the character in "
                                     "column %zu is not ASCII; retype it",
                                     i + 1);
        }
    }
    return *text == '[' ? read_header(reader, text, error)
                        : read_entry(reader, text, error);
}

GPtrArray *vperf_sections_read(const char *text, size_t size,
                               const VPerfSectionKind *const *kinds,
                               GError **error)
{
    g_autoptr(GPtrArray) sections =
        g_ptr_array_new_with_free_func(section_free);
    Reader reader = { kinds, sections };
    size_t mark = strlen(BYTE_ORDER_MARK);
    size_t offset = 0;

    if (size >= mark && !memcmp(text, BYTE_ORDER_MARK, mark)) {
        offset = mark;
    }
    while (offset < size) {
        const char *start = text + offset;
        const char *end = memchr(start, '\n', size - offset);
        size_t length = end ? end - start : size - offset;

        reader.line++;
        if (!read_line(&reader, start, length, error)) {
            return NULL;
        }
        offset += length + 1;
    }
    return g_steal_pointer(&sections);
}
