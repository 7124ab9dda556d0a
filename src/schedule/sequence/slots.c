/* When a request is dropped, so is the rest of its sequence, up to the next START. Running those
 * across the gap would give wrong answers that look right. */
#include "schedule/sequence/state.h"

#include "base/checked.h"
#include "base/clock.h"

#include <inttypes.h>
#include <stdio.h>
#include <stdlib.h>

enum {
    HURRIED_IDLE_US = 100000 /* Enough for a connected client to send its next request. */
};

thal_status thal_slots_init(thal_slots *slots, thal_arena *arena, uint64_t seed)
{
    static const thal_queue_rules first_come = {0};
    const thal_model *model = slots->model;
    thal_queue_init(&slots->timed, &first_come);
    thal_list_init(&slots->backlog);
    thal_list_init(&slots->idle);
    thal_list_init(&slots->dropped);
    slots->instances = THAL_ARENA_NEW(arena, thal_sequence_instance, model->instance_count);
    if (!slots->instances)
        return thal_fail_memory();
    for (size_t i = 0; i < model->instance_count; i++) {
        if (model->instances[i].info.passive)
            continue;
        thal_sequence_instance *instance = &slots->instances[slots->instance_count++];
        instance->base = &model->instances[i];
        thal_list_init(&instance->sequences);
        thal_list_init(&instance->running);
        thal_queue_init(&instance->ready, &first_come);
    }
    return thal_sequence_table_init(&slots->table, seed);
}

void thal_slots_deinit(thal_slots *slots)
{
    for (size_t i = 0; i < slots->instance_count; i++)
        thal_queue_deinit(&slots->instances[i].ready);
    thal_queue_deinit(&slots->timed);
    thal_sequence_table_deinit(&slots->table);
}

typedef struct id_string {
    char text[128];
} id_string;

static id_string id_text(const thal_request_body *body)
{
    id_string id;
    if (body->sequence_name)
        snprintf(id.text, sizeof id.text, "%s", body->sequence_name);
    else
        snprintf(id.text, sizeof id.text, "%" PRIu64, body->sequence_id);
    return id;
}

static thal_sequence_entry *entry_at(thal_link *link)
{
    return THAL_CONTAINER(link, thal_sequence_entry, link);
}

static bool starts(const thal_sequence_entry *entry)
{
    return !entry->has_run && (entry->request->body.sequence_flags & THAL_SEQUENCE_START);
}

static void add_entry(thal_slots *slots, thal_link *position, thal_sequence_entry *entry)
{
    thal_list_insert(position, &entry->link);
    entry->sequence->entry_count++;
    slots->backlog_entry_count += !entry->sequence->instance;
}

/* A timeout applies only in the backlog: once a sequence has a slot, it has state to lose. */
static thal_status start_timeout(thal_slots *slots, thal_sequence_entry *entry)
{
    if (!entry->request->body.timeout_us)
        return THAL_OK;
    THAL_TRY(thal_queue_push(&slots->timed, entry->request));
    entry->is_timed = true;
    return THAL_OK;
}

static void stop_timeout(thal_slots *slots, thal_sequence_entry *entry)
{
    if (entry->is_timed)
        thal_queue_remove(&slots->timed, entry->request);
    entry->is_timed = false;
}

static void remove_entry(thal_slots *slots, thal_sequence_entry *entry)
{
    thal_list_remove(&entry->link);
    entry->sequence->entry_count--;
    slots->backlog_entry_count -= !entry->sequence->instance;
    stop_timeout(slots, entry);
    if (!entry->has_run)
        thal_stats_add_pending(slots->model->stats, -1);
}

/* Takes `error`. */
static void drop(thal_slots *slots, thal_sequence_entry *entry, thal_status error)
{
    thal_sequence *sequence = entry->sequence;
    if (sequence->step && sequence->step == entry->step) {
        thal_queue_remove(&sequence->instance->ready, sequence->step);
        thal_request_release(sequence->step);
        sequence->step = NULL;
    }
    remove_entry(slots, entry);
    entry->error = error;
    thal_list_insert(&slots->dropped, &entry->link);
}

/* Drops the entries from `link` up to the next START. Returns that START, or the list's head. */
static thal_link *cut(thal_slots *slots, thal_sequence *sequence, thal_link *link, thal_code code,
                      const char *why)
{
    while (link != &sequence->entries && !starts(entry_at(link))) {
        thal_sequence_entry *entry = entry_at(link);
        link = link->next;
        drop(slots, entry,
             thal_fail(code, "sequence %s of model '%s' has ended, because %s; start it again",
                       id_text(&entry->request->body).text, slots->model->info.name, why));
    }
    if (link == &sequence->entries)
        sequence->is_open = false;
    return link;
}

/* Takes `error`, and returns as `cut` does. */
static thal_link *drop_from(thal_slots *slots, thal_sequence_entry *entry, thal_status error)
{
    thal_code code = thal_status_code(error);
    thal_link *next = entry->link.next;
    drop(slots, entry, error);
    return cut(slots, entry->sequence, next, code,
               code == THAL_CANCELLED ? "an earlier request was cancelled"
                                      : "an earlier request could not be run");
}

static thal_sequence_instance *find_free_slot(const thal_slots *slots)
{
    thal_sequence_instance *best = NULL;
    for (size_t i = 0; i < slots->instance_count; i++) {
        thal_sequence_instance *instance = &slots->instances[i];
        if (instance->used_slot_count < slots->rules.slot_count &&
            atomic_load(&instance->base->health) == THAL_HEALTH_UP &&
            (!best || instance->used_slot_count < best->used_slot_count))
            best = instance;
    }
    return best;
}

/* Takes the lowest free row, because every row below a busy one costs the model work. */
static void assign_slot(thal_slots *slots, thal_sequence *sequence,
                        thal_sequence_instance *instance)
{
    thal_link *place = instance->sequences.next;
    for (sequence->row = 0; slots->rules.is_direct && place != &instance->sequences;
         sequence->row++) {
        if (THAL_CONTAINER(place, thal_sequence, place_link)->row != sequence->row)
            break;
        place = place->next;
    }
    thal_list_remove(&sequence->place_link);
    thal_list_insert(place, &sequence->place_link);
    sequence->instance = instance;
    instance->used_slot_count++;
    slots->backlog_entry_count -= sequence->entry_count;
    THAL_LIST_EACH (link, &sequence->entries)
        stop_timeout(slots, entry_at(link));
}

static void reset_state(const thal_slots *slots, thal_sequence *sequence)
{
    thal_states_reset(&slots->model->sequence, sequence->states);
    if (sequence->backend_state.release)
        sequence->backend_state.release(sequence->backend_state.context);
    sequence->backend_state = (thal_sequence_state){0};
}

static void release_slot(thal_slots *slots, thal_sequence *sequence)
{
    if (sequence->instance) {
        sequence->instance->used_slot_count--;
        slots->backlog_entry_count += sequence->entry_count;
    }
    sequence->instance = NULL;
    sequence->has_ended = false;
    thal_list_remove(&sequence->place_link);
    reset_state(slots, sequence);
}

/* After an END. What is queued behind it is a new sequence, which waits its turn for a slot. */
static void return_to_backlog(thal_slots *slots, thal_sequence *sequence)
{
    release_slot(slots, sequence);
    thal_list_insert(&slots->backlog, &sequence->place_link);
    for (thal_link *link = sequence->entries.next; link != &sequence->entries;) {
        thal_status status = start_timeout(slots, entry_at(link));
        link = status ? drop_from(slots, entry_at(link), status) : link->next;
    }
}

static thal_sequence *create_sequence(thal_slots *slots, const thal_request_body *body)
{
    size_t size = sizeof(thal_sequence) + slots->model->sequence.state_count * sizeof(thal_state);
    size_t name_size = body->sequence_name ? strlen(body->sequence_name) + 1 : 0;
    thal_sequence *sequence = calloc(1, size + name_size);
    if (!sequence)
        return NULL;
    sequence->id = body->sequence_id;
    if (name_size)
        sequence->name = memcpy((char *)sequence + size, body->sequence_name, name_size);
    thal_list_init(&sequence->entries);
    thal_list_init(&sequence->activity_link);
    thal_list_insert(&slots->backlog, &sequence->place_link);
    thal_sequence_table_add(&slots->table, sequence);
    thal_pins_add(slots->pins);
    return sequence;
}

static void destroy_sequence(thal_slots *slots, thal_sequence *sequence)
{
    release_slot(slots, sequence);
    thal_list_remove(&sequence->activity_link);
    thal_sequence_table_remove(&slots->table, sequence);
    free(sequence);
    thal_pins_remove(slots->pins);
}

static thal_status prepare_step(thal_slots *slots, thal_sequence_entry *entry)
{
    thal_sequence *sequence = entry->sequence;
    const thal_sequence_inputs *inputs = &slots->model->sequence;
    thal_request *step;
    THAL_TRY(thal_request_create_from(&entry->request->body, entry->request, &step));
    step->body.call_depth = entry->request->body.call_depth;
    step->body.trace_context = entry->request->body.trace_context;
    if (entry->has_run)
        step->body.sequence_flags = 0;
    step->rows = 1;
    step->timing.queued_ns = slots->now_ns;
    step->on_response = slots->on_step_response;
    step->context = entry;
    if (starts(entry))
        reset_state(slots, sequence);
    if (slots->rules.backend_keeps_state)
        step->sequence_state = &sequence->backend_state;
    thal_status status = thal_sequence_inputs_add(inputs, sequence->states, step);
    if (!status)
        status = thal_queue_push(&sequence->instance->ready, step);
    if (status)
        thal_request_release(step);
    else
        sequence->step = entry->step = step;
    return status;
}

/* Moves a sequence on as far as it can go after any change. It may be freed. */
static void advance(thal_slots *slots, thal_sequence *sequence)
{
    if (sequence->is_running)
        return;
    if (sequence->has_ended)
        return_to_backlog(slots, sequence);
    while (sequence->instance && sequence->entry_count && !sequence->step) {
        thal_sequence_entry *first = entry_at(sequence->entries.next);
        thal_list_remove(&sequence->activity_link);
        if (first->has_run && thal_request_is_congested(first->request))
            return;
        thal_status status = prepare_step(slots, first);
        if (status)
            drop_from(slots, first, status);
    }
    if (sequence->entry_count)
        return;
    if (!sequence->is_open) {
        destroy_sequence(slots, sequence);
    } else if (thal_list_is_empty(&sequence->activity_link)) {
        sequence->idle_since_ns = thal_idle_clock_read(&slots->idle_clock, slots->now_ns);
        thal_list_insert(&slots->idle, &sequence->activity_link);
    }
}

/* Gives an iterative request an id that no live sequence has, and that fits any control's type. */
static thal_status generate_id(thal_slots *slots, thal_request *request)
{
    thal_request_body *body = &request->body;
    bool as_text = slots->model->sequence.controls[THAL_CONTROL_ID].datatype == THAL_TYPE_BYTES;
    do {
        uint64_t id = slots->last_generated_id = slots->last_generated_id % INT32_MAX + 1;
        body->sequence_id = as_text ? 0 : id;
        body->sequence_name = as_text ? thal_arena_printf(&request->arena, "%" PRIu64, id) : NULL;
        if (as_text && !body->sequence_name)
            return thal_fail_memory();
    } while (thal_sequence_table_find(&slots->table, body));
    body->sequence_flags = THAL_SEQUENCE_START;
    return THAL_OK;
}

static thal_status check_id(thal_slots *slots, thal_request *request)
{
    const thal_request_body *body = &request->body;
    const char *model = slots->model->info.name;
    if (body->sequence_name ? !*body->sequence_name : !body->sequence_id) {
        if (slots->rules.is_iterative)
            return generate_id(slots, request);
        return thal_fail(THAL_INVALID_ARG,
                         "inference request to model '%s' must specify a non-zero or non-empty "
                         "correlation ID; set the parameter sequence_id, which infer acts on and "
                         "generate does not",
                         model);
    }
    const thal_control *control = &slots->model->sequence.controls[THAL_CONTROL_ID];
    bool is_narrow = thal_datatype_size(control->datatype) == sizeof(uint32_t);
    if (control->name && ((control->datatype == THAL_TYPE_BYTES) != (body->sequence_name != NULL) ||
                          (is_narrow && body->sequence_id > UINT32_MAX)))
        return thal_fail(THAL_INVALID_ARG,
                         "sequence_id is the %s %s, but model '%s' takes it as %s in its control "
                         "input '%s'; send an id of that type",
                         body->sequence_name ? "string" : "number", id_text(body).text, model,
                         thal_datatype_config_name(control->datatype), control->name);
    return THAL_OK;
}

/* The backlog and each slot have a queue limit of their own, so that neither starves the other. */
static thal_status check_room(const thal_slots *slots, const thal_sequence *sequence)
{
    uint32_t limit = slots->rules.max_waiting;
    bool has_slot = sequence && sequence->instance;
    if (!limit || (has_slot ? sequence->entry_count : slots->backlog_entry_count) < limit)
        return THAL_OK;
    return thal_fail(THAL_UNAVAILABLE,
                     "Exceeds maximum queue size: %u requests are already waiting %s of model "
                     "'%s'; retry later, or raise --default-max-queue-size or the instance count",
                     limit, has_slot ? "in this sequence" : "for a sequence slot",
                     slots->model->info.name);
}

thal_status thal_slots_accept(thal_slots *slots, thal_sequence_entry *entry)
{
    thal_request *request = entry->request;
    const thal_request_body *body = &request->body;
    THAL_TRY(check_id(slots, request));
    THAL_TRY(thal_model_check_health(slots->model));
    thal_sequence *sequence = thal_sequence_table_find(&slots->table, body);
    if (!starts(entry) && !(sequence && sequence->is_open))
        return thal_fail(THAL_INVALID_ARG,
                         "inference request for sequence %s to model '%s' must specify the START "
                         "flag on the first request of the sequence; set sequence_start. A "
                         "sequence also ends when a request is cancelled or times out waiting for "
                         "a slot, or after %" PRIu64
                         " idle microseconds (max_sequence_idle_microseconds)",
                         id_text(body).text, slots->model->info.name, slots->rules.idle_us);
    THAL_TRY(check_room(slots, sequence));
    if (!sequence || !sequence->instance)
        THAL_TRY(start_timeout(slots, entry));
    entry->sequence = sequence = sequence ? sequence : create_sequence(slots, body);
    if (!sequence) {
        stop_timeout(slots, entry);
        return thal_fail_memory();
    }
    thal_stats_add_pending(slots->model->stats, 1);
    add_entry(slots, &sequence->entries, entry);
    sequence->is_open = !(body->sequence_flags & THAL_SEQUENCE_END) && !slots->is_closing &&
                        !slots->rules.is_iterative;
    advance(slots, sequence);
    return THAL_OK;
}

static void expire(thal_slots *slots, const thal_request *request)
{
    thal_sequence *sequence = thal_sequence_table_find(&slots->table, &request->body);
    thal_link *link = sequence->entries.next;
    while (entry_at(link)->request != request)
        link = link->next;
    drop_from(slots, entry_at(link),
              thal_fail(THAL_UNAVAILABLE,
                        "timeout of the corresponding sequence has been expired: model '%s' had "
                        "no free slot for sequence %s within %" PRIu64
                        " microseconds; start it again, allow longer, or add instances",
                        slots->model->info.name, id_text(&request->body).text,
                        request->body.timeout_us));
    advance(slots, sequence);
}

uint64_t thal_slots_idle_us(const thal_slots *slots)
{
    bool is_hurried = slots->is_hurried && slots->backlog_entry_count;
    return THAL_MIN(slots->rules.idle_us, is_hurried ? HURRIED_IDLE_US : UINT64_MAX);
}

void thal_slots_update(thal_slots *slots)
{
    THAL_LIST_EACH (link, &slots->idle) {
        thal_sequence *sequence = THAL_CONTAINER(link, thal_sequence, activity_link);
        uint64_t until_ns =
            thal_deadline(sequence->idle_since_ns, thal_slots_idle_us(slots), THAL_NS_PER_US);
        if (!thal_idle_clock_has_passed(&slots->idle_clock, until_ns))
            break;
        destroy_sequence(slots, sequence);
    }
    THAL_LIST_EACH (link, &slots->backlog) {
        thal_sequence_instance *instance = find_free_slot(slots);
        if (!instance)
            break;
        thal_sequence *sequence = THAL_CONTAINER(link, thal_sequence, place_link);
        assign_slot(slots, sequence, instance);
        advance(slots, sequence);
    }
    while (thal_queue_next_expiry(&slots->timed) <= slots->now_ns)
        expire(slots, thal_queue_next_to_expire(&slots->timed));
}

uint64_t thal_slots_next_deadline(const thal_slots *slots)
{
    return thal_queue_next_expiry(&slots->timed);
}

thal_request *thal_slots_take_step(thal_slots *slots, thal_sequence *sequence)
{
    thal_request *step = sequence->step;
    thal_sequence_entry *entry = step->context;
    thal_queue_remove(&sequence->instance->ready, step);
    remove_entry(slots, entry);
    entry->has_run = true;
    if (slots->rules.advances_at_finish)
        entry->sequence = NULL;
    sequence->step = NULL;
    sequence->is_running = true;
    sequence->has_ended = step->body.sequence_flags & THAL_SEQUENCE_END;
    thal_list_insert(&sequence->instance->running, &sequence->activity_link);
    return step;
}

void thal_slots_finish_step(thal_slots *slots, thal_sequence *sequence, thal_sequence_entry *again,
                            bool was_cancelled)
{
    sequence->is_running = false;
    thal_list_remove(&sequence->activity_link);
    if (again) {
        sequence->has_ended = false;
        add_entry(slots, sequence->entries.next, again);
        thal_slots_review(slots, sequence);
        return;
    }
    if (was_cancelled)
        cut(slots, sequence, sequence->entries.next, THAL_CANCELLED,
            "an earlier request was cancelled");
    advance(slots, sequence);
}

void thal_slots_review(thal_slots *slots, thal_sequence *sequence)
{
    for (thal_link *link = sequence->entries.next; link != &sequence->entries;) {
        if (thal_request_is_cancelled(entry_at(link)->request))
            link = drop_from(slots, entry_at(link),
                             thal_fail(THAL_CANCELLED,
                                       "the request was cancelled before model '%s' ran it",
                                       slots->model->info.name));
        else
            link = link->next;
    }
    advance(slots, sequence);
}

/* `visit` may free the sequence that it is given, but no other. */
static void visit_all(thal_slots *slots, void (*visit)(thal_slots *slots, thal_sequence *sequence))
{
    for (size_t i = 0; i < slots->table.bucket_count; i++) {
        for (thal_sequence *each = slots->table.buckets[i], *next; each; each = next) {
            next = each->next_in_bucket;
            visit(slots, each);
        }
    }
}

void thal_slots_review_all(thal_slots *slots)
{
    visit_all(slots, thal_slots_review);
}

/* Ends a sequence whose instance is down, or is restarting and held its state. Implicit state is
 * kept in the server, so it survives a restart. */
static void check_health(thal_slots *slots, thal_sequence *sequence)
{
    thal_instance *base = sequence->instance ? sequence->instance->base : NULL;
    thal_health health = base ? atomic_load(&base->health) : THAL_HEALTH_UP;
    thal_status down = health == THAL_HEALTH_DOWN ? thal_instance_explain_down(base)
                                                  : thal_model_check_health(slots->model);
    if (down) {
        THAL_LIST_EACH (link, &sequence->entries)
            drop(slots, entry_at(link), thal_status_clone(down));
        sequence->is_open = false;
        thal_status_free(down);
    } else if (health != THAL_HEALTH_UP && !slots->model->sequence.state_count) {
        cut(slots, sequence, sequence->entries.next, THAL_UNAVAILABLE,
            "the instance that held its state has died");
    }
    advance(slots, sequence);
}

void thal_slots_check_health(thal_slots *slots)
{
    visit_all(slots, check_health);
}

void thal_slots_end(thal_slots *slots, thal_sequence *sequence)
{
    if (!sequence)
        return;
    sequence->is_open = false;
    advance(slots, sequence);
}

void thal_slots_close(thal_slots *slots)
{
    slots->is_closing = true;
    visit_all(slots, thal_slots_end);
}
