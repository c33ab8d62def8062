/* SPDX-License-Identifier: GPL-2.0-or-later */
/* virtio-perf export */
#include <gio/gio.h>
#include <glib-unix.h>
#include <microhttpd.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "../common/common.h"
#include "metrics.h"
#include "monitor.h"
#include "peer.h"
#include "watcher.h"

#define LOOPBACK "127.0.0.1"
#define DEFAULT_PORT 9473
#define DEFAULT_ADDRESS LOOPBACK ":" G_STRINGIFY(DEFAULT_PORT)
#define METRICS_PATH "/metrics"
/* Between scrapes, this finds new guests and empties the table of blames. */
#define UPDATE_SECONDS 5
#define MAX_CONNECTIONS 64
/* Out of reach, since at its limit the server stops listening. */
#define SERVER_LIMIT (4 * MAX_CONNECTIONS)
#define IDLE_SECONDS 10

typedef struct Exporter {
    Monitor *monitor;
    Metrics *metrics;
    struct MHD_Daemon *server;
    unsigned server_timer;
    GQueue connections;     /* the one that has been idle longest is first */
} Exporter;

static Report *update(Exporter *exporter)
{
    Report *report = monitor_take(exporter->monitor);

    metrics_add(exporter->metrics, report);
    return report;
}

static enum MHD_Result reply(struct MHD_Connection *connection, unsigned status,
                             const char *text)
{
    struct MHD_Response *response =
        MHD_create_response_from_buffer(strlen(text), (void *)text,
                                        MHD_RESPMEM_MUST_COPY);
    enum MHD_Result result;

    if (!response) {
        return MHD_NO;
    }
    MHD_add_response_header(response, MHD_HTTP_HEADER_CONTENT_TYPE,
                            METRICS_CONTENT_TYPE);
    /* A guest's name must not make a browser take this for a page. */
    MHD_add_response_header(response, "X-Content-Type-Options", "nosniff");
    MHD_add_response_header(response, MHD_HTTP_HEADER_ALLOW, "GET, HEAD");
    result = MHD_queue_response(connection, status, response);
    MHD_destroy_response(response);
    return result;
}

static int socket_of(struct MHD_Connection *connection)
{
    const union MHD_ConnectionInfo *info =
        MHD_get_connection_info(connection, MHD_CONNECTION_INFO_CONNECTION_FD);

    return info->connect_fd;
}

/*
 * So that stalled clients cannot keep a scraper out, the one that has been idle
 * longest makes room. The server closes it in its next run.
 */
static void track_connection(void *opaque, struct MHD_Connection *connection,
                             void **context,
                             enum MHD_ConnectionNotificationCode change)
{
    GQueue *connections = &((Exporter *)opaque)->connections;

    if (change == MHD_CONNECTION_NOTIFY_CLOSED) {
        g_queue_remove(connections, connection);
        return;
    }
    g_queue_push_tail(connections, connection);
    if (connections->length > MAX_CONNECTIONS) {
        shutdown(socket_of(g_queue_pop_head(connections)), SHUT_RDWR);
    }
}

static enum MHD_Result serve(void *opaque, struct MHD_Connection *connection,
                             const char *path, const char *method,
                             const char *version, const char *body,
                             size_t *body_size, void **request)
{
    Exporter *exporter = opaque;
    g_autoptr(Report) report = NULL;
    g_autoptr(GString) text = NULL;

    if (g_queue_remove(&exporter->connections, connection)) {
        g_queue_push_tail(&exporter->connections, connection);
    }
    if (!g_str_equal(method, MHD_HTTP_METHOD_GET) &&
        !g_str_equal(method, MHD_HTTP_METHOD_HEAD)) {
        return reply(connection, MHD_HTTP_METHOD_NOT_ALLOWED,
                     "Only GET and HEAD are served.\n");
    }
    if (!g_str_equal(path, METRICS_PATH)) {
        return reply(connection, MHD_HTTP_NOT_FOUND,
                     "The metrics are at " METRICS_PATH ".\n");
    }
    /* This comes first, so that a QEMU that has just started is known. */
    report = update(exporter);
    if (peer_may_be_guest(socket_of(connection),
                          monitor_vms(exporter->monitor))) {
        return reply(connection, MHD_HTTP_FORBIDDEN,
                     "This connection may come from a guest, and guests must "
                     "not see each other's metrics. Connect as root, or as a "
                     "user who runs no VM.\n");
    }
    text = metrics_format(exporter->metrics, report);
    return reply(connection, MHD_HTTP_OK, text->str);
}

static gboolean run_server(void *opaque)
{
    Exporter *exporter = opaque;
    MHD_UNSIGNED_LONG_LONG timeout_ms;

    g_clear_handle_id(&exporter->server_timer, g_source_remove);
    MHD_run(exporter->server);
    if (MHD_get_timeout(exporter->server, &timeout_ms) == MHD_YES) {
        exporter->server_timer = g_timeout_add(timeout_ms, run_server, opaque);
    }
    return G_SOURCE_CONTINUE;
}

static gboolean server_ready(int fd, GIOCondition condition, void *exporter)
{
    return run_server(exporter);
}

static gboolean update_unasked(void *exporter)
{
    report_free(update(exporter));
    return G_SOURCE_CONTINUE;
}

/* Only numbers: to listen beyond this host, the operator has to say where. */
static GSocketAddress *parse_address(const char *text)
{
    const char *port = text + (*text == ':');
    g_autofree char *whole = port[strspn(port, "0123456789")] ?
                             g_strdup(text) :
                             g_strconcat(LOOPBACK ":", port, NULL);
    g_autoptr(GSocketConnectable) parsed =
        g_network_address_parse(whole, DEFAULT_PORT, NULL);
    const char *host;

    if (!parsed) {
        return NULL;
    }
    host = g_network_address_get_hostname(G_NETWORK_ADDRESS(parsed));
    return g_inet_socket_address_new_from_string(
        g_ascii_strcasecmp(host, "localhost") ? host : LOOPBACK,
        g_network_address_get_port(G_NETWORK_ADDRESS(parsed)));
}

static GSocket *listen_on(GSocketAddress *address, GError **error)
{
    g_autoptr(GSocket) socket =
        g_socket_new(g_socket_address_get_family(address), G_SOCKET_TYPE_STREAM,
                     G_SOCKET_PROTOCOL_TCP, error);

    if (!socket || !g_socket_bind(socket, address, TRUE, error)) {
        return NULL;
    }
    g_socket_set_listen_backlog(socket, MAX_CONNECTIONS);
    return g_socket_listen(socket, error) ? g_steal_pointer(&socket) : NULL;
}

static void announce(GSocket *socket)
{
    g_autoptr(GSocketAddress) address =
        g_socket_get_local_address(socket, NULL);
    g_autofree char *text =
        g_socket_connectable_to_string(G_SOCKET_CONNECTABLE(address));

    cli_error("serving http://%s" METRICS_PATH, text);
}

static int run(Monitor *monitor, GSocket *socket)
{
    Exporter exporter = { monitor };
    const union MHD_DaemonInfo *info;

    /* The server closes its copy of the socket. */
    exporter.server = MHD_start_daemon(
        MHD_USE_EPOLL, 0, NULL, NULL, serve, &exporter,
        MHD_OPTION_LISTEN_SOCKET, dup(g_socket_get_fd(socket)),
        MHD_OPTION_CONNECTION_LIMIT, SERVER_LIMIT,
        MHD_OPTION_CONNECTION_TIMEOUT, IDLE_SECONDS,
        MHD_OPTION_NOTIFY_CONNECTION, track_connection, &exporter,
        MHD_OPTION_END);
    if (!exporter.server) {
        cli_error("cannot start the HTTP server: %s", g_strerror(errno));
        return EXIT_FAILURE;
    }
    exporter.metrics = metrics_new();
    info = MHD_get_daemon_info(exporter.server, MHD_DAEMON_INFO_EPOLL_FD);
    g_unix_fd_add(info->epoll_fd, G_IO_IN, server_ready, &exporter);
    g_timeout_add_seconds(UPDATE_SECONDS, update_unasked, &exporter);
    announce(socket);
    monitor_run(monitor, NULL);
    MHD_stop_daemon(exporter.server);
    metrics_free(exporter.metrics);
    return EXIT_SUCCESS;
}

int cli_export(int argc, char **argv)
{
    MonitorOptions options = { .may_be_absent = true };
    g_autofree char *given = NULL;
    const GOptionEntry entries[] = {
        MONITOR_EVENT_OPTION(options),
        MONITOR_COUNTERS_OPTION(options),
        { "listen", 'l', 0, G_OPTION_ARG_STRING, &given,
          "Listen there, not on " DEFAULT_ADDRESS, "[ADDRESS:]PORT" },
        { NULL }
    };
    g_autoptr(GSocketAddress) address = NULL;
    g_autoptr(GSocket) socket = NULL;
    g_autoptr(Monitor) monitor = NULL;
    g_autoptr(GError) error = NULL;

    cli_parse(&argc, &argv, entries, 0, G_MAXINT);
    address = parse_address(given ?: DEFAULT_ADDRESS);
    if (!address) {
        cli_usage_error("--listen takes a port, or an address and a port such "
                        "as 192.0.2.1:9473 or [::1]:9473");
    }
    socket = listen_on(address, &error);
    if (!socket) {
        cli_error("%s; choose another address with --listen", error->message);
        return EXIT_FAILURE;
    }
    options.guests = argv + 1;
    monitor = monitor_new(&options);
    return monitor ? run(monitor, socket) : EXIT_FAILURE;
}
