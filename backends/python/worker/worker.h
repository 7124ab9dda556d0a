/* One instance of a Python model: a process of the user's interpreter, restarted when it dies.
 *
 * Batches are written to the process by whichever thread has them. Everything else happens on the
 * instance's supervising thread: it reads the process's reports, serves its calls, and restarts it.
 *
 * Locks, outermost first: `send_lock`; a request's own, which its watcher runs under; `lock`.
 * Neither of ours is held while calling the host to respond, finish, cancel or report health. */
#ifndef THAL_PYTHON_WORKER_H
#define THAL_PYTHON_WORKER_H

#include "python/process.h"
#include "python/wire.h"

#include "base/list.h"
#include "os/os.h"

/* What a model's instances share. It does not change once they exist. */
typedef struct python_model {
    const thal_host *host;
    thal_model *model;
    const thal_model_info *info;
    python_interpreter interpreter;
    char *worker_script;
    uint32_t concurrency;        /* Requests open at once; 0 for a batch at a time. */
    uint64_t execution_limit_ns; /* 0 for none. */
    uint64_t restart_wait_ns;
    thal_pair *settings; /* The --backend-config of this model's backend. */
    size_t setting_count;
    bool is_offered_gpu;
    bool repeatable;          /* A hosted framework says that running it has no side effects. */
    thal_instance_info first; /* Where the first worker loads a framework's model. */
    /* The one that imported the model to complete its config, until an instance takes it over. */
    _Atomic(struct python_worker *) first_worker;
} python_model;

typedef enum worker_state {
    WORKER_STARTING,
    WORKER_IMPORTED,
    WORKER_RUNNING,
    WORKER_DOWN,   /* Starting or waiting to, but no longer worth waiting for. */
    WORKER_FAILED, /* Its first start failed, and there will be no other. */
} worker_state;

typedef struct python_worker {
    python_model *model;
    const thal_host *host;
    pthread_t thread;
    int waker;

    /* Held while a batch is written, and while the process is replaced. */
    pthread_mutex_t send_lock;
    thal_text batch_message;

    pthread_mutex_t lock;
    pthread_cond_t changed;
    worker_state state;
    bool closing;
    thal_status failure;    /* Why it last failed to start or to stay up. */
    const char *draft_json; /* The config as written, for the first import. */
    /* What the first import reported. It lives in the arena. */
    thal_arena arena;
    const char *amendment_json;
    thal_signature signature;
    bool has_signature;
    bool repeatable;
    const char *batching_obstacle;
    const char *gpu_obstacle; /* NULL if there is none; "" if it only ever runs on the CPU. */
    thal_instance *instance;
    const thal_instance_info *instance_info;
    const char *config_json;
    python_process process; /* The lock guards writing to its channels. */

    /* requests.c */
    thal_batch *batch;
    thal_request *const *unsent; /* The batch's requests, while they wait for a restart. */
    size_t unsent_count;
    thal_request *const *series; /* The batch's requests, if the process runs them singly. */
    size_t series_length;
    size_t executions_left;
    bool dozing; /* Reports are left to pile up, for a moment, until the series ends. */
    struct request_slot **slots;
    uint32_t slot_count;
    uint32_t open_count;
    thal_link open_slots; /* Oldest first. */
    thal_link free_slots;

    /* probe.c */
    bool has_readiness_check;
    uint64_t probes_sent;
    uint64_t probes_answered;
    bool probe_result;

    /* calls.c. The list of calls is the supervising thread's own. */
    thal_link calls;
    thal_link calls_with_news;

    /* The supervising thread's own. */
    thal_text event;
    thal_metric **metrics;
    size_t metric_count;
    bool has_answered;   /* Since it last started. */
    bool may_run_ahead;  /* It is synchronous, and has never waited for the server in a request. */
    uint64_t typical_ns; /* Of one execution, lately. */
    thal_status last_words; /* Why the process says it is about to exit. */
} python_worker;

/* worker.c. The first three block. */
/* Starts a process and has it import the model. */
thal_status worker_create(python_model *model, const char *draft_json, python_worker **out_worker);
/* Runs the model's `initialize`. */
thal_status worker_initialize(python_worker *worker, thal_instance *instance,
                              const thal_instance_info *info);
/* Runs `finalize` if it initialized, and ends the process. Accepts NULL. */
void worker_destroy(python_worker *worker);
void worker_wake(python_worker *worker);
/* With `lock` held. */
bool worker_send(python_worker *worker, python_channel *channel, thal_text *message);

/* supervisor.c: the thread. */
void *worker_supervise(void *context);

/* reports.c: acts on the messages that have arrived. False if one is malformed. */
bool worker_read_reports(python_worker *worker);

/* Each handles one kind of report, after its number. It acts only if the reader has not failed. */
typedef void report_handler(python_worker *worker, wire_reader *reader);

/* Once a report has been read: lets the process reuse its memory. False if it was malformed. */
bool report_is_sound(python_worker *worker, wire_reader *reader);

/* Answers the question with that number. Takes `error`. */
void worker_answer(python_worker *worker, uint64_t question, thal_status error, double value);

/* requests.c */
void requests_execute(python_worker *worker, thal_batch *batch, thal_request *const *requests,
                      size_t count);
report_handler requests_on_respond;
/* After the state has changed: sends or fails a batch that waited for it. */
void requests_resume(python_worker *worker);
/* With `lock` held, after a process has died: keeps the rest of its series for the next one. */
void requests_keep_unstarted(python_worker *worker);
/* Fails those that the process had, with copies of `error`. */
void requests_fail_open(python_worker *worker, thal_status error);
/* When the oldest open request started, or THAL_NEVER. With `lock` held. */
uint64_t requests_oldest_ns(const python_worker *worker);
void requests_deinit(python_worker *worker);

/* calls.c */
report_handler calls_on_call, calls_on_read, calls_on_cancel, calls_on_abandon;
report_handler calls_on_is_ready, calls_on_load, calls_on_unload;
/* Passes on the responses that have come. */
void calls_deliver(python_worker *worker);
/* Cancels them all, for a process that has gone. They stay in the list until they end. */
void calls_cancel_all(python_worker *worker);

/* metrics.c */
report_handler metrics_on_create, metrics_on_add, metrics_on_set, metrics_on_value,
    metrics_on_close;
void metrics_close_all(python_worker *worker);

/* probe.c */
bool probe_is_ready(python_worker *worker);
report_handler probe_on_answer;

static inline thal_status worker_copy_status(const thal_host *host, thal_status status)
{
    return host->fail(host->status_code(status), "%s", host->status_message(status));
}

static inline thal_status worker_fail_memory(const thal_host *host)
{
    return host->fail(THAL_UNAVAILABLE,
                      "the server is out of memory; retry later or send less data");
}

#endif
