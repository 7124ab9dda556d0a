/* Closed-loop gRPC load: each connection keeps one unary call in flight.
 *
 * Usage: grpc_load PORT METHOD REQUEST_FILE REPLY_FILE CONNECTIONS SECONDS
 *
 * Calls 127.0.0.1:PORT. The files hold one message each, behind gRPC's prefix. A call that does not
 * end with status 0 and exactly that reply ends the program with 1. Prints one line of JSON. */
#include <arpa/inet.h>
#include <errno.h>
#include <netinet/tcp.h>
#include <nghttp2/nghttp2.h>
#include <stdbool.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/epoll.h>
#include <time.h>
#include <unistd.h>

enum {
    MAX_MESSAGE_BYTES = 8192,
    MAX_CONNECTIONS = 512,
    MAX_SECONDS = 600,
    MAX_LATENCY_US = 1000000, /* Slower calls share the last bucket. */
    IO_BYTES = 65536,
    POLL_MS = 100
};

typedef struct {
    uint8_t bytes[MAX_MESSAGE_BYTES];
    size_t size;
} message;

typedef struct load load;

typedef struct {
    load *owner;
    int fd;
    nghttp2_session *session;
    uint64_t started_ns;
    size_t sent, received;
    bool status_ok;
} connection;

struct load {
    char *method;
    message request, reply;
    connection connections[MAX_CONNECTIONS];
    uint64_t call_count;
    uint32_t calls_by_us[MAX_LATENCY_US + 1];
};

static void require(bool condition, const char *complaint)
{
    if (!condition) {
        fprintf(stderr, "grpc_load: %s\n", complaint);
        exit(EXIT_FAILURE);
    }
}

static uint64_t now_ns(void)
{
    struct timespec now;
    clock_gettime(CLOCK_MONOTONIC, &now);
    return (uint64_t)now.tv_sec * 1000000000U + (uint64_t)now.tv_nsec;
}

static int parse_count(const char *text, long maximum)
{
    char *end;
    long value = strtol(text, &end, 10);
    require(!*end && value >= 1 && value <= maximum, "a number is out of range");
    return (int)value;
}

static void read_message(const char *path, message *out_message)
{
    FILE *file = fopen(path, "rb");
    require(file, "cannot open a message file");
    out_message->size = fread(out_message->bytes, 1, sizeof out_message->bytes, file);
    require(feof(file), "a message must be shorter than 8 KiB");
    fclose(file);
}

static nghttp2_ssize read_request(nghttp2_session *session, int32_t stream, uint8_t *buffer,
                                  size_t room, uint32_t *flags, nghttp2_data_source *source,
                                  void *user)
{
    (void)session, (void)stream, (void)source;
    connection *self = user;
    const message *request = &self->owner->request;
    size_t size = request->size - self->sent;
    if (size <= room)
        *flags |= NGHTTP2_DATA_FLAG_EOF;
    else
        size = room;
    memcpy(buffer, request->bytes + self->sent, size);
    self->sent += size;
    return (nghttp2_ssize)size;
}

static nghttp2_nv header(char *name, char *value)
{
    return (nghttp2_nv){(uint8_t *)name, (uint8_t *)value, strlen(name), strlen(value), 0};
}

static void start_call(connection *self)
{
    nghttp2_nv headers[] = {
        header(":method", "POST"),
        header(":scheme", "http"),
        header(":authority", "127.0.0.1"),
        header(":path", self->owner->method),
        header("content-type", "application/grpc"),
        header("te", "trailers"),
    };
    nghttp2_data_provider2 body = {.read_callback = read_request};
    self->sent = self->received = 0;
    self->status_ok = false;
    self->started_ns = now_ns();
    size_t count = sizeof headers / sizeof *headers;
    require(nghttp2_submit_request2(self->session, NULL, headers, count, &body, NULL) > 0,
            "cannot start a call");
}

static int on_header(nghttp2_session *session, const nghttp2_frame *frame, const uint8_t *name,
                     size_t name_size, const uint8_t *value, size_t value_size, uint8_t flags,
                     void *user)
{
    (void)session, (void)frame, (void)name_size, (void)flags;
    connection *self = user;
    if (strcmp((const char *)name, "grpc-status") == 0)
        self->status_ok = value_size == 1 && value[0] == '0';
    return 0;
}

static int on_data(nghttp2_session *session, uint8_t flags, int32_t stream, const uint8_t *data,
                   size_t size, void *user)
{
    (void)session, (void)flags, (void)stream;
    connection *self = user;
    const message *reply = &self->owner->reply;
    require(size <= reply->size - self->received &&
                memcmp(data, reply->bytes + self->received, size) == 0,
            "a reply is not the expected one");
    self->received += size;
    return 0;
}

static int on_close(nghttp2_session *session, int32_t stream, uint32_t error, void *user)
{
    (void)session, (void)stream;
    connection *self = user;
    load *run = self->owner;
    require(!error && self->status_ok, "a call did not end with status 0");
    require(self->received == run->reply.size, "a reply is not the expected one");
    uint64_t latency_us = (now_ns() - self->started_ns) / 1000;
    run->calls_by_us[latency_us < MAX_LATENCY_US ? latency_us : MAX_LATENCY_US]++;
    run->call_count++;
    start_call(self);
    return 0;
}

/* All pending frames leave in one write. One small call always fits the socket's buffer. */
static void flush(connection *self)
{
    uint8_t buffer[IO_BYTES];
    size_t used = 0;
    const uint8_t *frame;
    for (nghttp2_ssize size; (size = nghttp2_session_mem_send2(self->session, &frame)) != 0;) {
        require(size > 0 && (size_t)size <= sizeof buffer - used, "cannot encode a frame");
        memcpy(buffer + used, frame, (size_t)size);
        used += (size_t)size;
    }
    require(!used || send(self->fd, buffer, used, MSG_NOSIGNAL | MSG_DONTWAIT) == (ssize_t)used,
            "a connection broke");
}

static void receive(connection *self)
{
    uint8_t buffer[IO_BYTES];
    ssize_t size = read(self->fd, buffer, sizeof buffer);
    require(size > 0, "a connection broke");
    require(nghttp2_session_mem_recv2(self->session, buffer, (size_t)size) == size,
            "the server does not speak HTTP/2");
}

static void open_session(connection *self)
{
    nghttp2_session_callbacks *callbacks;
    require(nghttp2_session_callbacks_new(&callbacks) == 0, "out of memory");
    nghttp2_session_callbacks_set_on_header_callback(callbacks, on_header);
    nghttp2_session_callbacks_set_on_data_chunk_recv_callback(callbacks, on_data);
    nghttp2_session_callbacks_set_on_stream_close_callback(callbacks, on_close);
    require(nghttp2_session_client_new(&self->session, callbacks, self) == 0, "out of memory");
    nghttp2_session_callbacks_del(callbacks);
    require(nghttp2_submit_settings(self->session, 0, NULL, 0) == 0, "out of memory");
}

static void open_socket(connection *self, int port, int poller)
{
    struct sockaddr_in address = {.sin_family = AF_INET,
                                  .sin_port = htons((uint16_t)port),
                                  .sin_addr.s_addr = htonl(INADDR_LOOPBACK)};
    struct epoll_event event = {.events = EPOLLIN, .data.ptr = self};
    int on = 1;
    self->fd = socket(AF_INET, SOCK_STREAM, 0);
    require(self->fd >= 0 && setsockopt(self->fd, IPPROTO_TCP, TCP_NODELAY, &on, sizeof on) == 0 &&
                connect(self->fd, (struct sockaddr *)&address, sizeof address) == 0 &&
                epoll_ctl(poller, EPOLL_CTL_ADD, self->fd, &event) == 0,
            "cannot connect");
}

static void serve_until(int poller, uint64_t deadline_ns)
{
    struct epoll_event events[MAX_CONNECTIONS];
    while (now_ns() < deadline_ns) {
        int count = epoll_wait(poller, events, MAX_CONNECTIONS, POLL_MS);
        require(count >= 0 || errno == EINTR, "cannot wait for replies");
        for (int n = 0; n < count; n++) {
            receive(events[n].data.ptr);
            flush(events[n].data.ptr);
        }
    }
}

static int percentile_us(const load *run, unsigned percent)
{
    uint64_t seen = run->calls_by_us[0];
    int latency_us = 0;
    while (seen * 100 < run->call_count * percent)
        seen += run->calls_by_us[++latency_us];
    return latency_us;
}

int main(int argc, char **argv)
{
    require(argc == 7, "give PORT METHOD REQUEST_FILE REPLY_FILE CONNECTIONS SECONDS");
    int port = parse_count(argv[1], UINT16_MAX);
    int connection_count = parse_count(argv[5], MAX_CONNECTIONS);
    uint64_t length_ns = (uint64_t)parse_count(argv[6], MAX_SECONDS) * 1000000000U;
    load *run = calloc(1, sizeof *run);
    int poller = epoll_create1(0);
    require(run && poller >= 0, "out of memory or descriptors");
    run->method = argv[2];
    read_message(argv[3], &run->request);
    read_message(argv[4], &run->reply);
    for (int n = 0; n < connection_count; n++) {
        run->connections[n].owner = run;
        open_socket(&run->connections[n], port, poller);
        open_session(&run->connections[n]);
    }

    uint64_t start_ns = now_ns();
    for (int n = 0; n < connection_count; n++) {
        start_call(&run->connections[n]);
        flush(&run->connections[n]);
    }
    serve_until(poller, start_ns + length_ns);
    require(run->call_count > 0, "no call was answered");
    printf("{\"requests\":%lu,\"duration_us\":%lu,\"p50_us\":%d,\"p99_us\":%d}\n", run->call_count,
           (now_ns() - start_ns) / 1000, percentile_us(run, 50), percentile_us(run, 99));

    for (int n = 0; n < connection_count; n++)
        nghttp2_session_del(run->connections[n].session);
    free(run);
    return EXIT_SUCCESS;
}
