/* Posts spans to an OpenTelemetry collector. A batch gets one attempt: while the collector is away,
 * the newest traces are worth more than a backlog. */
#include "observe/trace/otlp_message.h"

#include "base/checked.h"
#include "base/clock.h"
#include "base/log.h"
#include "net/curl.h"

#include <stdlib.h>

enum {
    TIMEOUT_MS = 10000,
};

typedef struct otlp_exporter {
    thal_trace_exporter exporter;
    const thal_trace_config *config;
    const thal_curl *curl;
    CURL *handle;
    struct curl_slist *headers;
    thal_text spans;
    int64_t span_count;
    size_t lost_count; /* Since the last batch that arrived. */
} otlp_exporter;

static size_t discard(const char *bytes, size_t size, size_t count, void *context)
{
    (void)bytes, (void)context;
    return size * count;
}

static int on_progress(void *context, curl_off_t to_get, curl_off_t got, curl_off_t to_send,
                       curl_off_t sent)
{
    (void)to_get, (void)got, (void)to_send, (void)sent;
    const otlp_exporter *self = context;
    return thal_spool_is_overdue(self->exporter.spool);
}

static thal_status post(otlp_exporter *self, const thal_text *message)
{
    const thal_curl *curl = self->curl;
    if (message->failed)
        return thal_fail_memory();
    CURLcode code = CURLE_ABORTED_BY_CALLBACK;
    curl->easy_setopt(self->handle, CURLOPT_POSTFIELDSIZE_LARGE, (curl_off_t)message->size);
    curl->easy_setopt(self->handle, CURLOPT_POSTFIELDS, message->data);
    if (!thal_spool_is_overdue(self->exporter.spool))
        code = curl->easy_perform(self->handle);
    if (code == CURLE_ABORTED_BY_CALLBACK)
        return thal_fail(THAL_UNAVAILABLE, "no answer came before the server had to exit");
    if (code)
        return thal_fail(THAL_UNAVAILABLE, "%s", curl->easy_strerror(code));
    long status = 0;
    curl->easy_getinfo(self->handle, CURLINFO_RESPONSE_CODE, &status);
    return status / 100 == 2 ? THAL_OK : thal_fail(THAL_UNAVAILABLE, "it answered %ld", status);
}

/* Logs only the start and the end of an outage. */
static void send_spans(otlp_exporter *self)
{
    thal_text message = {0};
    thal_otlp_add_message(&message, self->config, &self->spans);
    thal_status status = post(self, &message);
    if (status && !self->lost_count)
        thal_log(THAL_LOG_WARNING,
                 "cannot send spans to %s: %s; they are dropped until it works. Check that an "
                 "OTLP/HTTP collector listens there, usually at port 4318 and path /v1/traces",
                 self->config->public_url, thal_status_message(status));
    if (!status && self->lost_count)
        thal_log(THAL_LOG_INFO, "spans reach %s again; %zu were dropped", self->config->public_url,
                 self->lost_count);
    self->lost_count = status ? self->lost_count + (size_t)self->span_count : 0;
    self->span_count = 0;
    thal_status_free(status);
    thal_text_deinit(&message);
    thal_text_deinit(&self->spans);
}

static void add_record(otlp_exporter *self, const thal_trace_record *record, uint64_t epoch_ns)
{
    for (thal_otlp_span span = 0; span < THAL_OTLP_SPAN_COUNT; span++) {
        if (!thal_otlp_has_span(record, span))
            continue;
        thal_otlp_add_span(&self->spans, record, span, epoch_ns);
        if (++self->span_count == self->config->batch_size)
            send_spans(self);
    }
}

static void consume(void *context, thal_link *items)
{
    otlp_exporter *self = context;
    uint64_t epoch_ns = thal_clock_ns(CLOCK_REALTIME) - thal_now_ns();
    THAL_LIST_EACH (link, items) {
        thal_trace *trace = THAL_CONTAINER(link, thal_trace, item.link);
        THAL_LIST_EACH (each, &trace->records)
            add_record(self, THAL_CONTAINER(each, thal_trace_record, link), epoch_ns);
        thal_trace_destroy(trace);
    }
    if (self->span_count)
        send_spans(self);
}

static size_t count_spans(const thal_trace *trace)
{
    size_t count = 0;
    THAL_LIST_EACH (link, &trace->records) {
        for (thal_otlp_span span = 0; span < THAL_OTLP_SPAN_COUNT; span++)
            count += thal_otlp_has_span(THAL_CONTAINER(link, thal_trace_record, link), span);
    }
    return count;
}

static void destroy(thal_trace_exporter *exporter)
{
    otlp_exporter *self = THAL_CONTAINER(exporter, otlp_exporter, exporter);
    if (self->curl) {
        self->curl->easy_cleanup(self->handle);
        self->curl->slist_free_all(self->headers);
    }
    free(self);
}

static bool add_header(otlp_exporter *self, const char *header)
{
    struct curl_slist *headers = self->curl->slist_append(self->headers, header);
    if (headers)
        self->headers = headers;
    return headers != NULL;
}

static bool prepare_handle(otlp_exporter *self)
{
    const thal_curl *curl = self->curl;
    CURL *handle = self->handle = thal_curl_create_handle(curl);
    bool ready = handle && add_header(self, "Content-Type: application/x-protobuf") &&
                 add_header(self, "Expect:");
    for (size_t i = 0; ready && i < self->config->header_count; i++)
        ready = add_header(self, self->config->headers[i]);
    return ready && !curl->easy_setopt(handle, CURLOPT_URL, self->config->url) &&
           !curl->easy_setopt(handle, CURLOPT_HTTPHEADER, self->headers) &&
           !curl->easy_setopt(handle, CURLOPT_TIMEOUT_MS, (long)TIMEOUT_MS) &&
           !curl->easy_setopt(handle, CURLOPT_WRITEFUNCTION, discard) &&
           !curl->easy_setopt(handle, CURLOPT_XFERINFOFUNCTION, on_progress) &&
           !curl->easy_setopt(handle, CURLOPT_XFERINFODATA, self) &&
           !curl->easy_setopt(handle, CURLOPT_NOPROGRESS, 0L);
}

static thal_status start(otlp_exporter *self)
{
    const thal_trace_config *config = self->config;
    THAL_TRY(thal_curl_load(&self->curl));
    if (!prepare_handle(self))
        return thal_fail_memory();
    thal_spool_options options = {
        .thread_name = "traces",
        .drop_notice = "traces, which came faster than the collector took them; raise the trace "
                       "rate or bsp_max_queue_size",
        .capacity = (size_t)config->queue_size,
        /* A batch that the queue cannot hold would never fill. */
        .batch_weight = (size_t)THAL_MIN(config->batch_size, (config->queue_size + 1) / 2),
        .delay_ms = (uint64_t)config->delay_ms,
        .consume = consume,
        .context = self,
    };
    return thal_spool_create(&options, &self->exporter.spool);
}

thal_status thal_otlp_exporter_create(const thal_trace_config *config,
                                      thal_trace_exporter **out_exporter)
{
    *out_exporter = NULL;
    otlp_exporter *self = malloc(sizeof *self);
    if (!self)
        return thal_fail_memory();
    *self =
        (otlp_exporter){.exporter = {.weigh = count_spans, .destroy = destroy}, .config = config};
    thal_status status = start(self);
    if (status)
        destroy(&self->exporter);
    else
        *out_exporter = &self->exporter;
    return status;
}
