#include "schedule/ordering.h"

#include "base/checked.h"
#include "base/clock.h"
#include "request/response.h"

typedef struct entry {
    thal_link link;
    thal_ordering *ordering;
    thal_request *request; /* A reference, which also keeps the entry alive. */
    void (*deliver)(thal_request *request, thal_response *response, bool final);
    thal_task_queue held; /* Responses before the final one. */
    thal_response *last;
    bool complete;
} entry;

void thal_ordering_init(thal_ordering *ordering)
{
    *ordering = (thal_ordering){.lock = PTHREAD_MUTEX_INITIALIZER};
    thal_list_init(&ordering->entries);
    thal_pins_init(&ordering->users);
}

void thal_ordering_deinit(thal_ordering *ordering)
{
    thal_pins_drain(&ordering->users, THAL_NEVER);
    thal_pins_deinit(&ordering->users);
    pthread_mutex_destroy(&ordering->lock);
}

/* With the lock held. Returns false if nothing is due. */
static bool deliver_next(thal_ordering *ordering)
{
    if (thal_list_is_empty(&ordering->entries))
        return false;
    entry *head = THAL_CONTAINER(ordering->entries.next, entry, link);
    thal_task *held = thal_task_pop(&head->held);
    if (!held && !head->complete)
        return false;
    if (!held)
        thal_list_remove(&head->link);
    pthread_mutex_unlock(&ordering->lock);
    if (held) {
        head->deliver(head->request, THAL_CONTAINER(held, thal_response, task), false);
    } else {
        head->deliver(head->request, head->last, true);
        thal_request_release(head->request);
    }
    pthread_mutex_lock(&ordering->lock);
    return true;
}

static void hold(thal_request *request, thal_response *response, bool final)
{
    entry *its = request->order_entry;
    thal_ordering *ordering = its->ordering;
    /* A held response counts against the budget but not as congestion, because the backend that
     * would pause may be the one that owes the earlier answer. */
    if (response)
        thal_response_charge(response, request->budget);
    thal_pins_add(&ordering->users);
    pthread_mutex_lock(&ordering->lock);
    if (final) {
        its->last = response;
        its->complete = true;
    } else if (response) {
        thal_task_push(&its->held, &response->task);
    }
    if (!ordering->delivering) {
        ordering->delivering = true;
        while (deliver_next(ordering))
            continue;
        ordering->delivering = false;
    }
    pthread_mutex_unlock(&ordering->lock);
    thal_pins_remove(&ordering->users);
}

thal_status thal_ordering_prepare(thal_ordering *ordering, thal_request *request)
{
    entry *its = request->order_entry = THAL_ARENA_NEW(&request->arena, entry, 1);
    if (!its)
        return thal_fail_memory();
    its->ordering = ordering;
    its->request = request;
    return THAL_OK;
}

void thal_ordering_enter(thal_request *request)
{
    entry *its = request->order_entry;
    its->deliver = request->deliver;
    request->deliver = hold;
    thal_request_retain(request);
    pthread_mutex_lock(&its->ordering->lock);
    thal_list_insert(&its->ordering->entries, &its->link);
    pthread_mutex_unlock(&its->ordering->lock);
}

bool thal_ordering_has_entered(const thal_request *request)
{
    return request->deliver == hold;
}
