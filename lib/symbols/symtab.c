/* SPDX-License-Identifier: GPL-2.0-or-later */
#include "symbols.h"

#include <errno.h>
#include <fcntl.h>
#include <gelf.h>
#include <libiberty/demangle.h>
#include <stdio.h>
#include <string.h>
#include <unistd.h>

#define DEBUG_DIRECTORY "/usr/lib/debug/.build-id/"
#define BYTE_ORDER_MARK "\xef\xbb\xbf"
/* For a symbol that gives no size. No kernel function is nearly as large. */
#define MAX_FUNCTION_SIZE (128 * 1024)
/* Any user can write an ELF file, with any symbols. */
#define MAX_NAME 1024
#define MAX_SECTION_SIZE (256 * 1024 * 1024)
#define MAX_SEGMENTS 64

struct Symtab {
    GArray *symbols;
    GStringChunk *names;
    Symbol unknown;
};

Symtab *symtab_new(const char *object, bool in_kernel)
{
    g_autofree char *name = g_strdup_printf(*object == '[' ? "%s" : "[%s]",
                                            object);
    Symtab *symtab = g_new0(Symtab, 1);

    symtab->symbols = g_array_new(false, false, sizeof(Symbol));
    symtab->names = g_string_chunk_new(1024);
    symtab->unknown.name = g_string_chunk_insert(symtab->names, name);
    symtab->unknown.object = g_string_chunk_insert(symtab->names, object);
    symtab->unknown.in_kernel = in_kernel;
    return symtab;
}

void symtab_free(Symtab *symtab)
{
    g_array_unref(symtab->symbols);
    g_string_chunk_free(symtab->names);
    g_free(symtab);
}

static void add(Symtab *symtab, uint64_t start, uint64_t size, const char *name,
                const char *object)
{
    Symbol symbol = {
        .start = start,
        .size = size ? MIN(size, UINT32_MAX) : MAX_FUNCTION_SIZE,
        .name = g_string_chunk_insert_len(symtab->names, name,
                                          strnlen(name, MAX_NAME)),
        .object = object ? g_string_chunk_insert_const(symtab->names, object)
                         : symtab->unknown.object,
        .in_kernel = symtab->unknown.in_kernel,
    };

    g_array_append_val(symtab->symbols, symbol);
}

/* Of aliases the last is found, so that is the one with fewest underscores. */
static int compare_symbols(const void *a, const void *b)
{
    const Symbol *first = a, *second = b;

    if (first->start != second->start) {
        return first->start < second->start ? -1 : 1;
    }
    return (int)strspn(second->name, "_") - (int)strspn(first->name, "_");
}

/* "ADDRESS TYPE NAME [MODULE]". False if the line is something else. */
static bool add_kallsyms_line(Symtab *symtab, char *line, bool *has_addresses)
{
    static const char blanks[] = " \t\r\n";
    char *rest, *type, *name, *module;
    uint64_t address = g_ascii_strtoull(line, &rest, 16);

    if (rest == line) {
        return !line[strspn(line, blanks)];
    }
    type = strtok_r(rest, blanks, &rest);
    name = strtok_r(NULL, blanks, &rest);
    if (!name || type[1]) {
        return false;
    }
    *has_addresses |= address != 0;
    /* arm64 marks code and data with symbols such as "$x". */
    if (strchr("tTwW", *type) && *name != '$') {
        module = strtok_r(NULL, "[] \t\r\n", &rest);
        add(symtab, address, 0, name, module);
    }
    return true;
}

bool symtab_read_kallsyms(Symtab *symtab, const char *path, GError **error)
{
    FILE *file = fopen(path, "re");
    bool has_addresses = false, valid = true;
    g_autofree char *problem = NULL;
    char line[2 * MAX_NAME];
    unsigned number = 0;

    while (file && valid && fgets(line, sizeof(line), file)) {
        bool marked = !number++ && g_str_has_prefix(line, BYTE_ORDER_MARK);

        valid = *line &&
                add_kallsyms_line(symtab, line + (marked ? 3 : 0),
                                  &has_addresses);
    }
    if (!file || ferror(file)) {
        problem = g_strdup(g_strerror(errno));
    } else if (!valid) {
        problem = g_strdup_printf("line %u is not \"ADDRESS TYPE NAME\"; give "
                                  "a copy of /proc/kallsyms", number);
    } else if (!has_addresses || !symtab->symbols->len) {
        problem = g_strdup("it has no function's address; read /proc/kallsyms "
                           "as root, with kernel.kptr_restrict below 2");
    }
    if (file) {
        fclose(file);
    }
    if (problem) {
        g_set_error(error, G_FILE_ERROR, G_FILE_ERROR_INVAL,
                    "cannot take symbols from %s: %s", path, problem);
        g_array_set_size(symtab->symbols, 0);
        return false;
    }
    g_array_sort(symtab->symbols, compare_symbols);
    return true;
}

static Elf_Scn *next_section(Elf *elf, Elf_Scn *section, unsigned type,
                             GElf_Shdr *header)
{
    while ((section = elf_nextscn(elf, section))) {
        if (gelf_getshdr(section, header) && header->sh_type == type &&
            header->sh_size <= MAX_SECTION_SIZE) {
            break;
        }
    }
    return section;
}

static int open_by_build_id(const uint8_t *id, size_t size)
{
    g_autoptr(GString) path = g_string_new(DEBUG_DIRECTORY);

    for (size_t i = 0; i < size; i++) {
        g_string_append_printf(path, i ? "%02x" : "%02x/", id[i]);
    }
    return open(g_string_append(path, ".debug")->str, O_RDONLY | O_CLOEXEC);
}

static int open_debug_file(Elf *elf)
{
    GElf_Shdr header;

    for (Elf_Scn *section = NULL;
         (section = next_section(elf, section, SHT_NOTE, &header));) {
        Elf_Data *data = elf_getdata(section, NULL);
        size_t next = 0, name, id;
        GElf_Nhdr note;

        while (data && (next = gelf_getnote(data, next, &note, &name, &id))) {
            if (note.n_type == NT_GNU_BUILD_ID && note.n_descsz < NAME_MAX) {
                return open_by_build_id((uint8_t *)data->d_buf + id,
                                        note.n_descsz);
            }
        }
    }
    return -1;
}

typedef struct Segments {
    GElf_Phdr code[MAX_SEGMENTS];
    unsigned count;
} Segments;

static void find_segments(Elf *elf, Segments *segments)
{
    GElf_Phdr header;

    segments->count = 0;
    for (int i = 0; i < MAX_SEGMENTS && gelf_getphdr(elf, i, &header); i++) {
        if (header.p_type == PT_LOAD && (header.p_flags & PF_X)) {
            segments->code[segments->count++] = header;
        }
    }
}

static void add_function(Symtab *symtab, const Segments *segments,
                         const GElf_Sym *symbol, const char *name)
{
    for (unsigned i = 0; i < segments->count; i++) {
        const GElf_Phdr *segment = &segments->code[i];
        uint64_t offset = symbol->st_value - segment->p_vaddr;

        if (offset < segment->p_filesz) {
            add(symtab, segment->p_offset + offset, symbol->st_size, name,
                NULL);
            return;
        }
    }
}

/* Returns whether the table has a function now. */
static bool add_section(Symtab *symtab, const Segments *segments, Elf *elf,
                        unsigned type)
{
    GElf_Shdr header, strings;
    Elf_Scn *section = next_section(elf, NULL, type, &header);
    Elf_Data *data = section ? elf_getdata(section, NULL) : NULL;
    size_t name_bytes = 0;
    GElf_Sym symbol;

    if (!data || !gelf_getshdr(elf_getscn(elf, header.sh_link), &strings) ||
        strings.sh_size > MAX_SECTION_SIZE ||
        (strings.sh_flags & SHF_COMPRESSED)) {
        return false;
    }
    for (int i = 0;
         name_bytes < MAX_SECTION_SIZE && gelf_getsym(data, i, &symbol); i++) {
        const char *name = elf_strptr(elf, header.sh_link, symbol.st_name);

        /* Stripped code may follow a function of no size, such as _init. */
        if (GELF_ST_TYPE(symbol.st_info) == STT_FUNC && name && *name &&
            symbol.st_shndx != SHN_UNDEF && symbol.st_size) {
            add_function(symtab, segments, &symbol, name);
            name_bytes += strnlen(name, MAX_NAME);
        }
    }
    return symtab->symbols->len;
}

static bool add_debug_file(Symtab *symtab, const Segments *segments, Elf *elf)
{
    int fd = open_debug_file(elf);
    Elf *debug;
    bool found;

    if (fd < 0) {
        return false;
    }
    debug = elf_begin(fd, ELF_C_READ, NULL);
    found = add_section(symtab, segments, debug, SHT_SYMTAB);
    elf_end(debug);
    close(fd);
    return found;
}

/* Not mapped, since its owner could cut the file short and raise SIGBUS. */
void symtab_read_elf(Symtab *symtab, int fd)
{
    Segments segments;
    Elf *elf;

    elf_version(EV_CURRENT);
    elf = elf_begin(fd, ELF_C_READ, NULL);
    find_segments(elf, &segments);
    if (!add_section(symtab, &segments, elf, SHT_SYMTAB) &&
        !add_debug_file(symtab, &segments, elf)) {
        add_section(symtab, &segments, elf, SHT_DYNSYM);
    }
    elf_end(elf);
    g_array_sort(symtab->symbols, compare_symbols);
}

Symbol *symtab_find(Symtab *symtab, uint64_t address)
{
    Symbol *symbols = (Symbol *)symtab->symbols->data;
    unsigned low = 0, high = symtab->symbols->len;

    while (low < high) {
        unsigned middle = low + (high - low) / 2;

        if (symbols[middle].start <= address) {
            low = middle + 1;
        } else {
            high = middle;
        }
    }
    return low && address - symbols[low - 1].start < symbols[low - 1].size ?
           &symbols[low - 1] : &symtab->unknown;
}

char *symbol_name(const Symbol *symbol)
{
    return cplus_demangle(symbol->name, DMGL_AUTO) ?: g_strdup(symbol->name);
}
