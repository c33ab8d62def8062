/* SPDX-License-Identifier: GPL-2.0-or-later */
/*
 * A trace.dat file for each machine.
 *
 * A CPU's pages must lie together. Those of the first CPU to send any go
 * straight to the file; the others wait in nameless files beside it. Finishing
 * needs only a little more room, which is set aside at the start, so that a
 * full disk costs nothing that was already written.
 */
#include <errno.h>
#include <fcntl.h>
#include <unistd.h>

#include "dat-layout.h"
#include "output.h"

#define SUFFIX ".dat"
#define MOVE_SIZE (128 * 1024)
/* For the names of a few thousand tasks. */
#define TASKS_ROOM (64 * 1024)

typedef struct DatOutput {
    TraceOutput output;
    const char *path;
    uint64_t trace_id;
} DatOutput;

typedef struct DatFile {
    char *path;
    int fd;
    int reserve;
    int *spools;        /* by CPU: -1, fd, or a nameless file */
    bool has_pages;
    uint64_t head_size;
    DatLayout layout;
} DatFile;

char *trace_dat_path(const char *path, const TraceSource *source)
{
    int stem = (int)(strlen(path) -
                     (g_str_has_suffix(path, SUFFIX) ? strlen(SUFFIX) : 0));

    return g_strdup_printf("%.*s%s%s" SUFFIX, stem, path,
                           source->is_host ? "" : "-",
                           source->is_host ? "" : source->name);
}

static int create_nameless(const DatFile *file)
{
    g_autofree char *path = g_strconcat(file->path, ".XXXXXX", NULL);
    int fd = g_mkstemp_full(path, O_RDWR | O_CLOEXEC, 0600);

    if (fd >= 0) {
        unlink(path);
    }
    return fd;
}

static void file_free(DatFile *file, unsigned cpus)
{
    for (unsigned cpu = 0; cpu < cpus; cpu++) {
        if (file->spools[cpu] >= 0 && file->spools[cpu] != file->fd) {
            close(file->spools[cpu]);
        }
    }
    vperf_close(&file->reserve);
    close(file->fd);
    g_byte_array_unref(file->layout.options);
    g_free(file->layout.cpus);
    g_free(file->spools);
    g_free(file->path);
    g_free(file);
}

static bool write_all(int fd, const void *data, size_t size, uint64_t offset)
{
    return trace_write_at(fd, data, size, offset) == size;
}

static bool set_room_aside(DatFile *file, const TraceSource *source)
{
    file->reserve = create_nameless(file);
    if (file->reserve < 0) {
        return false;
    }
    errno = posix_fallocate(file->reserve, 0, (off_t)(MOVE_SIZE + TASKS_ROOM +
                                                      dat_tail_room(source)));
    return !errno;
}

static void begin(TraceOutput *output, TraceSource *source)
{
    const DatOutput *dat = (DatOutput *)output;
    g_autofree char *path = trace_dat_path(dat->path, source);
    int fd = trace_output_create(output, path);
    g_autoptr(GByteArray) head = NULL;
    unsigned cpus = source->machine.cpus;
    DatFile *file;

    if (fd < 0) {
        return;
    }
    file = g_new(DatFile, 1);
    *file = (DatFile) {
        .path = g_steal_pointer(&path),
        .fd = fd,
        .reserve = -1,
        .spools = memset(g_new(int, cpus), -1, cpus * sizeof(int)),
        .layout = { dat->trace_id, g_new0(DatExtent, cpus) },
    };
    head = dat_head(&file->layout, source);
    file->head_size = head->len;
    if (write_all(fd, head->data, head->len, 0) &&
        set_room_aside(file, source)) {
        source->output_data = file;
    } else {
        trace_output_fail(output, file->path);
        unlink(file->path);
        file_free(file, cpus);
    }
}

static size_t write_pages(TraceOutput *output, TraceSource *source,
                          unsigned cpu, const uint8_t *pages, size_t size)
{
    DatFile *file = source->output_data;
    DatExtent *extent = &file->layout.cpus[cpu];
    size_t kept = 0;

    if (!file->has_pages) {
        file->has_pages = true;
        file->spools[cpu] = file->fd;
        extent->offset = file->head_size;
    } else if (file->spools[cpu] < 0) {
        file->spools[cpu] = create_nameless(file);
    }
    if (file->spools[cpu] >= 0) {
        kept = trace_write_at(file->spools[cpu], pages, size,
                              extent->offset + extent->size);
    }
    if (kept < size) {
        trace_output_fail(output, file->path);
        kept -= kept % source->machine.page_size;
    }
    extent->size += kept;
    return kept;
}

/* From the end, so that the spool can give back each piece's room. */
static bool move(int spool, int fd, const DatExtent *to)
{
    g_autofree uint8_t *piece = g_malloc(MOVE_SIZE);

    for (uint64_t left = to->size; left;) {
        size_t size = MIN(left, MOVE_SIZE);

        left -= size;
        if (pread(spool, piece, size, (off_t)left) != size ||
            ftruncate(spool, (off_t)left) ||
            !write_all(fd, piece, size, to->offset + left)) {
            return false;
        }
    }
    return true;
}

/* Returns where the pages end. */
static uint64_t gather_pages(TraceOutput *output, TraceSource *source)
{
    DatFile *file = source->output_data;
    uint64_t end = file->head_size;

    for (unsigned cpu = 0; cpu < source->machine.cpus; cpu++) {
        end += file->spools[cpu] == file->fd ? file->layout.cpus[cpu].size : 0;
    }
    for (unsigned cpu = 0; cpu < source->machine.cpus; cpu++) {
        DatExtent *extent = &file->layout.cpus[cpu];

        if (file->spools[cpu] == file->fd) {
            continue;
        }
        extent->offset = end;
        if (!move(file->spools[cpu], file->fd, extent)) {
            /* Another program has taken the room. The other CPUs can stay. */
            g_autofree char *what =
                g_strdup_printf("the events of CPU %u to %s", cpu, file->path);

            g_clear_error(&output->error);
            trace_output_fail(output, what);
            extent->size = 0;
        }
        end += extent->size;
    }
    return end;
}

static bool write_tail(TraceOutput *output, TraceSource *source,
                       uint64_t offset, bool with_tasks)
{
    const DatFile *file = source->output_data;
    const DatLayout *layout = &file->layout;
    uint64_t data_size = offset - layout->data_size_link - sizeof(data_size);
    g_autoptr(GByteArray) tail = dat_tail(layout, source, output->sources,
                                          offset, with_tasks);

    return !ftruncate(file->fd, (off_t)offset) &&
           write_all(file->fd, tail->data, tail->len, offset) &&
           write_all(file->fd, &data_size, sizeof(data_size),
                     layout->data_size_link) &&
           write_all(file->fd, &offset, sizeof(offset), layout->options_link);
}

static void finish(TraceOutput *output)
{
    for (unsigned i = 0; i < output->sources->len; i++) {
        TraceSource *source = output->sources->pdata[i];
        DatFile *file = source->output_data;
        uint64_t end;

        if (!file) {
            continue;
        }
        close(file->reserve);
        file->reserve = -1;
        end = gather_pages(output, source);
        if (!write_tail(output, source, end, true)) {
            trace_output_fail(output, file->path);
            write_tail(output, source, end, false);
        }
        file_free(g_steal_pointer(&source->output_data), source->machine.cpus);
    }
}

TraceOutput *trace_dat_new(GPtrArray *sources, const char *path)
{
    DatOutput *dat = g_new(DatOutput, 1);

    *dat = (DatOutput) {
        .output = {
            .sources = sources,
            .begin = begin,
            .write = write_pages,
            .finish = finish,
        },
        .path = path,
        .trace_id = (uint64_t)g_random_int() << 31 | 1,
    };
    return &dat->output;
}
