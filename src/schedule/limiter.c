/* Resources are shared by stride scheduling: each batch adds its instance's priority to its `pass`,
 * and the lowest pass goes first. An instance that has to wait blocks only those that want some of
 * the same resources, so a large demand is not starved and unrelated models are not delayed. */
#include "schedule/limiter.h"

#include "base/checked.h"
#include "base/log.h"

#include <stdlib.h>

/* One resource on one device, or a global one. It exists while it has demands. */
typedef struct pool {
    thal_link link;
    thal_link demands;
    int32_t device; /* THAL_EVERY_DEVICE if it is global. */
    const thal_resource_limit *limit;
    uint64_t size;
    uint64_t used;
    uint64_t blocked_round;
    char name[];
} pool;

typedef struct demand {
    thal_link link;
    pool *pool;
    uint32_t count;
    const thal_model *model;
} demand;

typedef enum permit_state {
    PERMIT_IDLE,
    PERMIT_WAITING,
    PERMIT_GRANTED, /* It holds its resources, and its scheduler is being told. */
    PERMIT_IN_USE,
} permit_state;

typedef struct permit {
    thal_link link; /* In the limiter's `waiting`. */
    thal_permits *owner;
    _Atomic(permit_state) state;
    demand *demands;
    size_t demand_count;
    uint32_t priority;
    uint64_t pass;
} permit;

struct thal_permits {
    thal_limiter *limiter;
    const thal_model *model;
    thal_arena arena;
    thal_timer *timer;
    thal_callback *on_grant;
    void *context;
    permit items[]; /* One for each instance. */
};

struct thal_limiter {
    const thal_resource_limit *limits;
    size_t limit_count;
    pthread_mutex_t lock; /* Guards what follows, and every pool, demand and permit. */
    thal_link pools;
    thal_link waiting; /* Lowest pass first. */
    uint64_t pass;     /* The highest that has run, so that idleness earns no credit. */
    uint64_t round;
};

thal_status thal_limiter_create(const thal_resource_limit *limits, size_t count,
                                thal_limiter **out_limiter)
{
    thal_limiter *limiter = *out_limiter = malloc(sizeof *limiter);
    if (!limiter)
        return thal_fail_memory();
    *limiter =
        (thal_limiter){.limits = limits, .limit_count = count, .lock = PTHREAD_MUTEX_INITIALIZER};
    thal_list_init(&limiter->pools);
    thal_list_init(&limiter->waiting);
    return THAL_OK;
}

void thal_limiter_destroy(thal_limiter *limiter)
{
    if (limiter)
        pthread_mutex_destroy(&limiter->lock);
    free(limiter);
}

static void enqueue(thal_limiter *limiter, permit *self)
{
    self->state = PERMIT_WAITING;
    self->pass = THAL_MAX(self->pass, limiter->pass);
    thal_link *place = &limiter->waiting;
    while (place->previous != &limiter->waiting &&
           THAL_CONTAINER(place->previous, permit, link)->pass > self->pass)
        place = place->previous;
    thal_list_insert(place, &self->link);
}

static bool can_grant(const permit *self, uint64_t round)
{
    for (size_t i = 0; i < self->demand_count; i++) {
        const pool *its = self->demands[i].pool;
        if (its->blocked_round == round || its->used + self->demands[i].count > its->size)
            return false;
    }
    return true;
}

/* Grants what can be granted. `asking` (optional) is the caller's own, so it needs no callback. */
static void grant_waiting(thal_limiter *limiter, const permit *asking)
{
    uint64_t round = ++limiter->round;
    THAL_LIST_EACH (link, &limiter->waiting) {
        permit *each = THAL_CONTAINER(link, permit, link);
        bool grants = can_grant(each, round);
        for (size_t i = 0; i < each->demand_count; i++) {
            if (grants)
                each->demands[i].pool->used += each->demands[i].count;
            else
                each->demands[i].pool->blocked_round = round;
        }
        if (!grants)
            continue;
        thal_list_remove(link);
        each->state = PERMIT_GRANTED;
        if (each != asking)
            thal_timer_set(each->owner->timer, 1);
    }
}

static void release(permit *self)
{
    if (self->state == PERMIT_WAITING)
        thal_list_remove(&self->link);
    for (size_t i = 0; i < self->demand_count && self->state >= PERMIT_GRANTED; i++)
        self->demands[i].pool->used -= self->demands[i].count;
    self->state = PERMIT_IDLE;
}

bool thal_permits_take(thal_permits *permits, const thal_instance *instance)
{
    if (!permits)
        return true;
    thal_limiter *limiter = permits->limiter;
    permit *self = &permits->items[instance - permits->model->instances];
    pthread_mutex_lock(&limiter->lock);
    if (self->state == PERMIT_IDLE) {
        enqueue(limiter, self);
        grant_waiting(limiter, self);
    }
    bool granted = self->state == PERMIT_GRANTED;
    if (granted) {
        self->state = PERMIT_IN_USE;
        limiter->pass = THAL_MAX(limiter->pass, self->pass);
        self->pass += self->priority;
    }
    pthread_mutex_unlock(&limiter->lock);
    return granted;
}

bool thal_permits_is_waiting(const thal_permits *permits, const thal_instance *instance)
{
    return permits && permits->items[instance - permits->model->instances].state == PERMIT_WAITING;
}

void thal_permits_return(thal_permits *permits, const thal_instance *instance, bool wants_more)
{
    if (!permits)
        return;
    thal_limiter *limiter = permits->limiter;
    permit *self = &permits->items[instance - permits->model->instances];
    pthread_mutex_lock(&limiter->lock);
    release(self);
    if (wants_more)
        enqueue(limiter, self);
    grant_waiting(limiter, NULL);
    pthread_mutex_unlock(&limiter->lock);
}

/* Tells the scheduler of its grants, and revokes those that it leaves. A grant that comes during
 * the callback is revoked too, but it has set the timer again, and the scheduler then asks anew. */
static void on_timer(void *context)
{
    thal_permits *permits = context;
    permits->on_grant(permits->context);
    pthread_mutex_lock(&permits->limiter->lock);
    for (size_t i = 0; i < permits->model->instance_count; i++) {
        if (permits->items[i].state == PERMIT_GRANTED)
            release(&permits->items[i]);
    }
    grant_waiting(permits->limiter, NULL);
    pthread_mutex_unlock(&permits->limiter->lock);
}

/* The last limit given for the pool's device, else the last for every device, else NULL. */
static const thal_resource_limit *find_limit(const thal_limiter *limiter, const pool *its)
{
    const thal_resource_limit *found = NULL;
    for (size_t i = 0; i < limiter->limit_count; i++) {
        const thal_resource_limit *limit = &limiter->limits[i];
        bool is_fallback =
            limit->device == THAL_EVERY_DEVICE && (!found || found->device == THAL_EVERY_DEVICE);
        if (strcmp(limit->name, its->name) == 0 && (limit->device == its->device || is_fallback))
            found = limit;
    }
    return found;
}

static pool *open_pool(thal_limiter *limiter, thal_view name, int32_t device)
{
    THAL_LIST_EACH (link, &limiter->pools) {
        pool *each = THAL_CONTAINER(link, pool, link);
        if (each->device == device && thal_view_is(name, each->name))
            return each;
    }
    pool *added = calloc(1, sizeof *added + name.size + 1);
    if (!added)
        return NULL;
    memcpy(added->name, name.data, name.size);
    added->device = device;
    added->limit = find_limit(limiter, added);
    thal_list_init(&added->demands);
    thal_list_insert(&limiter->pools, &added->link);
    return added;
}

/* Recomputes a pool's size after its demands have changed, and frees it if none are left. */
static void resize_pool(pool *self)
{
    self->size = 0;
    THAL_LIST_EACH (link, &self->demands)
        self->size = THAL_MAX(self->size, THAL_CONTAINER(link, demand, link)->count);
    if (self->limit)
        self->size = self->limit->count;
    if (thal_list_is_empty(&self->demands)) {
        thal_list_remove(&self->link);
        free(self);
    }
}

/* Finds a model that disagrees with `asked` about whether the resource is global. Other versions of
 * the same model do not count, or an update could never change that setting. */
static const thal_model *find_conflict(const thal_limiter *limiter, const demand *asked)
{
    bool is_global = asked->pool->device == THAL_EVERY_DEVICE;
    THAL_LIST_EACH (link, &limiter->pools) {
        const pool *each = THAL_CONTAINER(link, pool, link);
        if ((each->device == THAL_EVERY_DEVICE) == is_global ||
            strcmp(each->name, asked->pool->name) != 0)
            continue;
        THAL_LIST_EACH (item, &each->demands) {
            const thal_model *model = THAL_CONTAINER(item, demand, link)->model;
            if (model == asked->model || strcmp(model->info.name, asked->model->info.name) != 0)
                return model;
        }
    }
    return NULL;
}

static thal_status add_demand(permit *self, thal_pb resource, int32_t device)
{
    thal_limiter *limiter = self->owner->limiter;
    const thal_model *model = self->owner->model;
    pool *its = open_pool(limiter, thal_pb_view(resource, "name"),
                          thal_pb_int(resource, "global") ? THAL_EVERY_DEVICE : device);
    if (!its)
        return thal_fail_memory();
    for (size_t i = 0; i < self->demand_count; i++) {
        if (self->demands[i].pool == its)
            return thal_config_fail(model->config, resource, "name",
                                    "resource '%s' is listed twice; remove one", its->name);
    }
    demand *added = &self->demands[self->demand_count++];
    *added =
        (demand){.pool = its, .count = (uint32_t)thal_pb_int(resource, "count"), .model = model};
    thal_list_insert(&its->demands, &added->link);
    its->size = its->limit ? its->limit->count : THAL_MAX(its->size, added->count);
    if (added->count > its->size)
        return thal_config_fail(
            model->config, resource, "count",
            "an instance needs %u of resource '%s', but --rate-limit-resource "
            "gives %ju, so it could never run; lower the one or raise the other",
            added->count, its->name, (uintmax_t)its->size);
    const thal_model *conflict = find_conflict(limiter, added);
    if (conflict)
        return thal_config_fail(model->config, resource, "global",
                                "resource '%s' is both global and per device, here and in model "
                                "'%s'; write the same `global` in both",
                                its->name, conflict->info.name);
    return THAL_OK;
}

static thal_status init_permit(permit *self, thal_pb rules, const thal_instance *instance)
{
    size_t count = instance->info.passive ? 0 : thal_pb_count(rules, "resources");
    self->priority = (uint32_t)THAL_MAX(thal_pb_int(rules, "priority"), 1);
    self->demands = THAL_ARENA_NEW(&self->owner->arena, demand, count);
    if (!self->demands)
        return thal_fail_memory();
    for (size_t i = 0; i < count; i++)
        THAL_TRY(add_demand(self, thal_pb_child_at(rules, "resources", i), instance->info.device));
    return THAL_OK;
}

/* Instances come group by group, `count` on each GPU. */
static thal_status init_permits(thal_permits *permits)
{
    const thal_model *model = permits->model;
    thal_pb config = model->config->message;
    size_t next = 0;
    for (size_t i = 0; i < thal_pb_count(config, "instance_group"); i++) {
        thal_pb group = thal_pb_child_at(config, "instance_group", i);
        size_t left =
            (size_t)thal_pb_int(group, "count") * THAL_MAX(thal_pb_count(group, "gpus"), 1);
        for (; left && next < model->instance_count; left--, next++) {
            permits->items[next].owner = permits;
            THAL_TRY(init_permit(&permits->items[next], thal_pb_child(group, "rate_limiter"),
                                 &model->instances[next]));
        }
    }
    return THAL_OK;
}

static bool names_resources(thal_pb config)
{
    for (size_t i = 0; i < thal_pb_count(config, "instance_group"); i++) {
        thal_pb group = thal_pb_child_at(config, "instance_group", i);
        if (thal_pb_has(thal_pb_child(group, "rate_limiter"), "resources"))
            return true;
    }
    return false;
}

thal_status thal_permits_create(const thal_model *model, thal_callback *on_grant, void *context,
                                thal_permits **out_permits)
{
    *out_permits = NULL;
    thal_limiter *limiter = model->runtime->limiter;
    if (!names_resources(model->config->message))
        return THAL_OK;
    if (!limiter) {
        thal_log(THAL_LOG_WARNING,
                 "the rate_limiter of model '%s' has no effect; start the server with "
                 "--rate-limit=execution_count",
                 model->info.name);
        return THAL_OK;
    }
    thal_permits *permits = calloc(1, sizeof *permits + model->instance_count * sizeof(permit));
    if (!permits)
        return thal_fail_memory();
    permits->limiter = limiter;
    permits->model = model;
    permits->on_grant = on_grant;
    permits->context = context;
    permits->timer = thal_timer_create(model->runtime->timers, on_timer, permits);
    pthread_mutex_lock(&limiter->lock);
    thal_status status = permits->timer ? init_permits(permits) : thal_fail_memory();
    if (!status)
        grant_waiting(limiter, NULL); /* Pools may have grown. */
    pthread_mutex_unlock(&limiter->lock);
    if (status)
        thal_permits_destroy(permits);
    else
        *out_permits = permits;
    return status;
}

void thal_permits_destroy(thal_permits *permits)
{
    if (!permits)
        return;
    pthread_mutex_lock(&permits->limiter->lock);
    for (size_t i = 0; i < permits->model->instance_count; i++) {
        permit *each = &permits->items[i];
        release(each);
        for (size_t j = 0; j < each->demand_count; j++) {
            thal_list_remove(&each->demands[j].link);
            resize_pool(each->demands[j].pool);
        }
    }
    grant_waiting(permits->limiter, NULL);
    pthread_mutex_unlock(&permits->limiter->lock);
    thal_timer_destroy(permits->timer);
    thal_arena_deinit(&permits->arena);
    free(permits);
}
