/* A request that is dropped takes the rest of its sequence with it, up to the next START: to run
 * them across the gap would give wrong answers that look right. */
#include "schedule/sequence/state.h"

#include "base/checked.h"
#include "base/clock.h"

#include <inttypes.h>
#include <stdio.h>
#include <stdlib.h>

enum {
    HURRIED_IDLE_US = 100000 /* Enough for a client whose stream is open to send its next. */
};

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

static void add_entry(thal_seats *seats, thal_link *position, thal_sequence_entry *entry)
{
    thal_list_insert(position, &entry->link);
    entry->sequence->entry_count++;
    seats->backlog_entry_count += !entry->sequence->lane;
}

static void remove_entry(thal_seats *seats, thal_sequence_entry *entry)
{
    thal_list_remove(&entry->link);
    entry->sequence->entry_count--;
    seats->backlog_entry_count -= !entry->sequence->lane;
    if (!entry->has_run) {
        thal_queue_remove(&seats->waiting, entry->request);
        thal_stats_add_pending(seats->model->stats, -1);
    }
}

/* Takes `error`. */
static void drop(thal_seats *seats, thal_sequence_entry *entry, thal_status error)
{
    thal_sequence *sequence = entry->sequence;
    if (sequence->step && sequence->step == entry->step) {
        thal_queue_remove(&sequence->lane->ready, sequence->step);
        thal_request_release(sequence->step);
        sequence->step = NULL;
    }
    remove_entry(seats, entry);
    entry->error = error;
    thal_list_insert(&seats->dropped, &entry->link);
}

/* Ends the sequence before `link`. Returns the next START, or the list's head. */
static thal_link *cut(thal_seats *seats, thal_sequence *sequence, thal_link *link, thal_code code,
                      const char *why)
{
    while (link != &sequence->entries && !starts(entry_at(link))) {
        thal_sequence_entry *entry = entry_at(link);
        link = link->next;
        drop(seats, entry,
             thal_fail(code, "sequence %s of model '%s' has ended, because %s; start it again",
                       id_text(&entry->request->body).text, seats->model->info.name, why));
    }
    if (link == &sequence->entries)
        sequence->is_open = false;
    return link;
}

/* Takes `error`, and returns as `cut` does. */
static thal_link *drop_from(thal_seats *seats, thal_sequence_entry *entry, thal_status error)
{
    thal_code code = thal_status_code(error);
    thal_link *next = entry->link.next;
    drop(seats, entry, error);
    return cut(seats, entry->sequence, next, code,
               code == THAL_CANCELLED ? "an earlier request was cancelled"
                                      : "an earlier request could not be run");
}

static thal_lane *find_room(const thal_seats *seats)
{
    thal_lane *best = NULL;
    for (size_t i = 0; i < seats->lane_count; i++) {
        thal_lane *lane = &seats->lanes[i];
        if (lane->seated_count < seats->rules.seat_count &&
            atomic_load(&lane->instance->health) == THAL_HEALTH_UP &&
            (!best || lane->seated_count < best->seated_count))
            best = lane;
    }
    return best;
}

/* In the lowest free row, because every row below a busy one costs the model work. */
static void sit(thal_seats *seats, thal_sequence *sequence, thal_lane *lane)
{
    thal_link *place = lane->seated.next;
    for (sequence->row = 0; seats->rules.is_direct && place != &lane->seated; sequence->row++) {
        if (THAL_CONTAINER(place, thal_sequence, place_link)->row != sequence->row)
            break;
        place = place->next;
    }
    thal_list_remove(&sequence->place_link);
    thal_list_insert(place, &sequence->place_link);
    sequence->lane = lane;
    lane->seated_count++;
    seats->backlog_entry_count -= sequence->entry_count;
}

static void reset_state(const thal_seats *seats, thal_sequence *sequence)
{
    thal_states_reset(&seats->model->sequence, sequence->states);
    if (sequence->backend_state.release)
        sequence->backend_state.release(sequence->backend_state.context);
    sequence->backend_state = (thal_sequence_state){0};
}

static void stand(thal_seats *seats, thal_sequence *sequence)
{
    if (sequence->lane) {
        sequence->lane->seated_count--;
        seats->backlog_entry_count += sequence->entry_count;
    }
    sequence->lane = NULL;
    sequence->is_leaving = false;
    thal_list_remove(&sequence->place_link);
    reset_state(seats, sequence);
}

static thal_sequence *create_sequence(thal_seats *seats, const thal_request_body *body)
{
    size_t size = sizeof(thal_sequence) + seats->model->sequence.state_count * sizeof(thal_state);
    size_t name_size = body->sequence_name ? strlen(body->sequence_name) + 1 : 0;
    thal_sequence *sequence = calloc(1, size + name_size);
    if (!sequence)
        return NULL;
    sequence->id = body->sequence_id;
    if (name_size)
        sequence->name = memcpy((char *)sequence + size, body->sequence_name, name_size);
    thal_list_init(&sequence->entries);
    thal_list_init(&sequence->activity_link);
    thal_list_insert(&seats->backlog, &sequence->place_link);
    thal_sequence_table_add(&seats->table, sequence);
    thal_pins_add(seats->pins);
    return sequence;
}

static void destroy_sequence(thal_seats *seats, thal_sequence *sequence)
{
    stand(seats, sequence);
    thal_list_remove(&sequence->activity_link);
    thal_sequence_table_remove(&seats->table, sequence);
    free(sequence);
    thal_pins_remove(seats->pins);
}

static thal_status prepare_step(thal_seats *seats, thal_sequence_entry *entry)
{
    thal_sequence *sequence = entry->sequence;
    const thal_sequence_inputs *inputs = &seats->model->sequence;
    thal_request *step;
    THAL_TRY(thal_request_create_from(&entry->request->body, entry->request, &step));
    step->body.call_depth = entry->request->body.call_depth;
    if (entry->has_run)
        step->body.sequence_flags = 0;
    step->rows = 1;
    step->timing.queued_ns = seats->now_ns;
    step->on_response = seats->on_step_response;
    step->context = entry;
    if (starts(entry))
        reset_state(seats, sequence);
    if (seats->rules.backend_keeps_state)
        step->sequence_state = &sequence->backend_state;
    thal_status status = thal_sequence_inputs_add(inputs, sequence->states, step);
    if (!status)
        status = thal_queue_push(&sequence->lane->ready, step);
    if (status)
        thal_request_release(step);
    else
        sequence->step = entry->step = step;
    return status;
}

/* Moves a sequence on as far as it can go after any change. It may be freed. */
static void advance(thal_seats *seats, thal_sequence *sequence)
{
    if (sequence->is_running)
        return;
    if (sequence->is_leaving) {
        stand(seats, sequence);
        thal_list_insert(&seats->backlog, &sequence->place_link);
    }
    while (sequence->lane && sequence->entry_count && !sequence->step) {
        thal_sequence_entry *first = entry_at(sequence->entries.next);
        thal_list_remove(&sequence->activity_link);
        if (first->has_run && thal_request_is_congested(first->request))
            return;
        thal_status status = prepare_step(seats, first);
        if (status)
            drop_from(seats, first, status);
    }
    if (sequence->entry_count)
        return;
    if (!sequence->is_open) {
        destroy_sequence(seats, sequence);
    } else if (thal_list_is_empty(&sequence->activity_link)) {
        sequence->idle_since_ns = seats->now_ns;
        thal_list_insert(&seats->idle, &sequence->activity_link);
    }
}

/* An id that no live sequence has, and that fits any control. */
static thal_status give_id(thal_seats *seats, thal_request *request)
{
    thal_request_body *body = &request->body;
    bool as_text = seats->model->sequence.controls[THAL_CONTROL_ID].datatype == THAL_TYPE_BYTES;
    do {
        uint64_t id = seats->last_given_id = seats->last_given_id % INT32_MAX + 1;
        body->sequence_id = as_text ? 0 : id;
        body->sequence_name = as_text ? thal_arena_printf(&request->arena, "%" PRIu64, id) : NULL;
        if (as_text && !body->sequence_name)
            return thal_fail_memory();
    } while (thal_sequence_table_find(&seats->table, body));
    body->sequence_flags = THAL_SEQUENCE_START;
    return THAL_OK;
}

static thal_status check_id(thal_seats *seats, thal_request *request)
{
    const thal_request_body *body = &request->body;
    const char *model = seats->model->info.name;
    if (body->sequence_name ? !*body->sequence_name : !body->sequence_id) {
        if (seats->rules.is_iterative)
            return give_id(seats, request);
        return thal_fail(THAL_INVALID_ARG,
                         "inference request to model '%s' must specify a non-zero or non-empty "
                         "correlation ID; set the parameter sequence_id, which infer acts on and "
                         "generate does not",
                         model);
    }
    const thal_control *control = &seats->model->sequence.controls[THAL_CONTROL_ID];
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

/* The backlog and each seated sequence are limited apart, or the one could starve the others. */
static thal_status check_room(const thal_seats *seats, const thal_sequence *sequence)
{
    uint32_t limit = seats->rules.max_waiting;
    bool is_seated = sequence && sequence->lane;
    if (!limit || (is_seated ? sequence->entry_count : seats->backlog_entry_count) < limit)
        return THAL_OK;
    return thal_fail(THAL_UNAVAILABLE,
                     "Exceeds maximum queue size: %u requests are already waiting %s of model "
                     "'%s'; retry later, or raise --default-max-queue-size or the instance count",
                     limit, is_seated ? "in this sequence" : "for a sequence slot",
                     seats->model->info.name);
}

thal_status thal_seats_accept(thal_seats *seats, thal_sequence_entry *entry)
{
    thal_request *request = entry->request;
    const thal_request_body *body = &request->body;
    THAL_TRY(check_id(seats, request));
    THAL_TRY(thal_model_check_health(seats->model));
    thal_sequence *sequence = thal_sequence_table_find(&seats->table, body);
    if (!starts(entry) && !(sequence && sequence->is_open))
        return thal_fail(THAL_INVALID_ARG,
                         "inference request for sequence %s to model '%s' must specify the START "
                         "flag on the first request of the sequence; set sequence_start. A "
                         "sequence also ends when a request is cancelled or times out, or after "
                         "%" PRIu64 " idle microseconds (max_sequence_idle_microseconds)",
                         id_text(body).text, seats->model->info.name, seats->rules.idle_us);
    THAL_TRY(check_room(seats, sequence));
    THAL_TRY(thal_queue_push(&seats->waiting, request));
    entry->sequence = sequence = sequence ? sequence : create_sequence(seats, body);
    if (!sequence) {
        thal_queue_remove(&seats->waiting, request);
        return thal_fail_memory();
    }
    thal_stats_add_pending(seats->model->stats, 1);
    add_entry(seats, &sequence->entries, entry);
    sequence->is_open = !(body->sequence_flags & THAL_SEQUENCE_END) && !seats->is_closing &&
                        !seats->rules.is_iterative;
    advance(seats, sequence);
    return THAL_OK;
}

static void expire(thal_seats *seats, const thal_request *request)
{
    thal_sequence *sequence = thal_sequence_table_find(&seats->table, &request->body);
    thal_link *link = sequence->entries.next;
    while (entry_at(link)->request != request)
        link = link->next;
    drop_from(seats, entry_at(link),
              thal_fail(THAL_UNAVAILABLE,
                        "timeout of the corresponding sequence has been expired: model '%s' did "
                        "not start this request of sequence %s within %" PRIu64
                        " microseconds; start it again, allow longer, or add instances",
                        seats->model->info.name, id_text(&request->body).text,
                        request->body.timeout_us));
    advance(seats, sequence);
}

static thal_sequence *longest_idle(const thal_seats *seats)
{
    return thal_list_is_empty(&seats->idle)
               ? NULL
               : THAL_CONTAINER(seats->idle.next, thal_sequence, activity_link);
}

static uint64_t idle_until_ns(const thal_seats *seats, const thal_sequence *sequence)
{
    uint64_t idle_us = seats->rules.idle_us;
    if (seats->is_hurried && seats->backlog_entry_count)
        idle_us = THAL_MIN(idle_us, HURRIED_IDLE_US);
    return thal_deadline(sequence->idle_since_ns, idle_us, THAL_NS_PER_US);
}

void thal_seats_settle(thal_seats *seats)
{
    while (thal_queue_next_expiry(&seats->waiting) <= seats->now_ns)
        expire(seats, thal_queue_next_to_expire(&seats->waiting));
    THAL_LIST_EACH (link, &seats->idle) {
        thal_sequence *sequence = THAL_CONTAINER(link, thal_sequence, activity_link);
        if (idle_until_ns(seats, sequence) > seats->now_ns)
            break;
        destroy_sequence(seats, sequence);
    }
    THAL_LIST_EACH (link, &seats->backlog) {
        thal_lane *lane = find_room(seats);
        if (!lane)
            break;
        thal_sequence *sequence = THAL_CONTAINER(link, thal_sequence, place_link);
        sit(seats, sequence, lane);
        advance(seats, sequence);
    }
}

uint64_t thal_seats_next_deadline(const thal_seats *seats)
{
    const thal_sequence *idle = longest_idle(seats);
    uint64_t expiry_ns = thal_queue_next_expiry(&seats->waiting);
    return idle ? THAL_MIN(idle_until_ns(seats, idle), expiry_ns) : expiry_ns;
}

thal_request *thal_seats_take_step(thal_seats *seats, thal_sequence *sequence)
{
    thal_request *step = sequence->step;
    thal_sequence_entry *entry = step->context;
    thal_queue_remove(&sequence->lane->ready, step);
    remove_entry(seats, entry);
    entry->has_run = true;
    if (seats->rules.goes_on_at_finish)
        entry->sequence = NULL;
    sequence->step = NULL;
    sequence->is_running = true;
    sequence->is_leaving = step->body.sequence_flags & THAL_SEQUENCE_END;
    thal_list_insert(&sequence->lane->running, &sequence->activity_link);
    return step;
}

void thal_seats_finish_step(thal_seats *seats, thal_sequence *sequence, thal_sequence_entry *again,
                            bool was_cancelled)
{
    sequence->is_running = false;
    thal_list_remove(&sequence->activity_link);
    if (again) {
        sequence->is_leaving = false;
        add_entry(seats, sequence->entries.next, again);
        thal_seats_review(seats, sequence);
        return;
    }
    if (was_cancelled)
        cut(seats, sequence, sequence->entries.next, THAL_CANCELLED,
            "an earlier request was cancelled");
    advance(seats, sequence);
}

void thal_seats_review(thal_seats *seats, thal_sequence *sequence)
{
    for (thal_link *link = sequence->entries.next; link != &sequence->entries;) {
        if (thal_request_is_cancelled(entry_at(link)->request))
            link = drop_from(seats, entry_at(link),
                             thal_fail(THAL_CANCELLED,
                                       "the request was cancelled before model '%s' ran it",
                                       seats->model->info.name));
        else
            link = link->next;
    }
    advance(seats, sequence);
}

/* `visit` may free the sequence that it is given, but no other. */
static void visit_all(thal_seats *seats, void (*visit)(thal_seats *seats, thal_sequence *sequence))
{
    for (size_t i = 0; i < seats->table.bucket_count; i++) {
        for (thal_sequence *each = seats->table.buckets[i], *next; each; each = next) {
            next = each->next_in_bucket;
            visit(seats, each);
        }
    }
}

void thal_seats_review_all(thal_seats *seats)
{
    visit_all(seats, thal_seats_review);
}

/* What an instance knew of a sequence dies with it, unless the state is kept here. */
static void check_health(thal_seats *seats, thal_sequence *sequence)
{
    thal_instance *instance = sequence->lane ? sequence->lane->instance : NULL;
    thal_health health = instance ? atomic_load(&instance->health) : THAL_HEALTH_UP;
    thal_status down = health == THAL_HEALTH_DOWN ? thal_instance_explain_down(instance)
                                                  : thal_model_check_health(seats->model);
    if (down) {
        THAL_LIST_EACH (link, &sequence->entries)
            drop(seats, entry_at(link), thal_status_clone(down));
        sequence->is_open = false;
        thal_status_free(down);
    } else if (health != THAL_HEALTH_UP && !seats->model->sequence.state_count) {
        cut(seats, sequence, sequence->entries.next, THAL_UNAVAILABLE,
            "the instance that held its state has died");
    }
    advance(seats, sequence);
}

void thal_seats_check_health(thal_seats *seats)
{
    visit_all(seats, check_health);
}

void thal_seats_end(thal_seats *seats, thal_sequence *sequence)
{
    if (!sequence)
        return;
    sequence->is_open = false;
    advance(seats, sequence);
}

void thal_seats_close(thal_seats *seats)
{
    seats->is_closing = true;
    visit_all(seats, thal_seats_end);
}
