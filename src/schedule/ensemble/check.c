#include "schedule/ensemble/check.h"

#include "base/spelling.h"
#include "request/tensor.h"

thal_pb thal_ensemble_step(const thal_config *config, size_t number)
{
    return thal_pb_child_at(thal_pb_child(config->message, "ensemble_scheduling"), "step",
                            number - 1);
}

thal_status thal_ensemble_fail(const thal_config *config, size_t number, const char *field,
                               const char *format, ...)
{
    va_list arguments;
    va_start(arguments, format);
    thal_status cause = thal_fail_v(THAL_INVALID_ARG, format, arguments);
    va_end(arguments);
    thal_pb step = thal_ensemble_step(config, number);
    thal_view model = thal_pb_view(step, "model_name");
    thal_status status = thal_config_fail(config, step, field, "step %zu ('%.*s'): %s", number,
                                          THAL_VIEW(model), thal_status_message(cause));
    thal_status_free(cause);
    return status;
}

thal_ensemble_tensor *thal_ensemble_find(const thal_ensemble_draft *draft, thal_view name)
{
    return thal_name_map_get(&draft->tensors_by_name, name);
}

/* The tensor of that name, new if this is its first mention. NULL when memory is short. */
static thal_ensemble_tensor *intern(thal_ensemble_draft *draft, const char *name,
                                    thal_ensemble_mention mention)
{
    thal_ensemble_tensor *tensor = thal_ensemble_find(draft, thal_view_of(name));
    if (tensor)
        return tensor;
    tensor = THAL_ARENA_NEW(&draft->scratch, thal_ensemble_tensor, 1);
    draft->tensors =
        thal_arena_grow(&draft->scratch, draft->tensors, draft->tensor_count, sizeof(void *));
    if (!tensor || !draft->tensors ||
        !thal_name_map_put(&draft->tensors_by_name, &draft->scratch, name, tensor))
        return NULL;
    draft->tensors[draft->tensor_count++] = tensor;
    *tensor = (thal_ensemble_tensor){.name = name, .first = mention};
    return tensor;
}

static const char *role_of(thal_ensemble_mention mention)
{
    return mention.is_input ? "input" : "output";
}

static const char *map_of(thal_ensemble_mention mention)
{
    return mention.is_input ? "input_map" : "output_map";
}

static const char *describe(thal_ensemble_draft *draft, thal_ensemble_mention mention)
{
    const char *role = role_of(mention);
    const char *name = mention.declared->name;
    const char *text =
        mention.step ? thal_arena_printf(&draft->scratch, "%s '%s' of step %zu ('%s')", role, name,
                                         mention.step, draft->models[mention.step - 1]->name)
                     : thal_arena_printf(&draft->scratch, "the ensemble's %s '%s'", role, name);
    return text ? text : name;
}

/* A tensor's shape as it travels between steps: after the ensemble's `reshape`, and before each
 * step's. */
typedef struct outline {
    int64_t shape[THAL_MAX_RANK + 1];
    uint32_t rank;
    uint32_t lead; /* 1 if the shape starts with a batch dimension. */
} outline;

static outline outline_of(const thal_ensemble_draft *draft, thal_ensemble_mention mention)
{
    const thal_config *owner = mention.step ? draft->models[mention.step - 1] : draft->config;
    const int64_t *dims = mention.step ? mention.declared->dims : mention.declared->model_dims;
    uint32_t rank = mention.step ? mention.declared->rank : mention.declared->model_rank;
    outline out = {.shape = {-1}, .lead = owner->max_batch_size ? 1 : 0};
    for (out.rank = out.lead; out.rank - out.lead < rank && out.rank <= THAL_MAX_RANK; out.rank++)
        out.shape[out.rank] = dims[out.rank - out.lead];
    return out;
}

static bool overlap(const int64_t *a, size_t a_rank, const int64_t *b, size_t b_rank)
{
    for (size_t i = 0; i < a_rank && i < b_rank; i++) {
        if (a[i] != b[i] && a[i] != -1 && b[i] != -1)
            return false;
    }
    return a_rank == b_rank;
}

/* Like Triton, this compares each mention only with the first. The rest is checked at run time. */
static thal_status check_agreement(thal_ensemble_draft *draft, const thal_ensemble_tensor *tensor,
                                   thal_ensemble_mention mention)
{
    thal_datatype type = mention.declared->datatype;
    thal_datatype first_type = tensor->first.declared->datatype;
    bool converts = mention.declared->any_datatype || tensor->first.declared->any_datatype;
    if (type != first_type && !converts)
        return thal_ensemble_fail(
            draft->config, mention.step, map_of(mention),
            "tensor '%s' has an inconsistent data type: %s as this step's %s '%s', but %s as %s; "
            "give both one data_type, or add a step that converts it",
            tensor->name, thal_datatype_config_name(type), role_of(mention), mention.declared->name,
            thal_datatype_config_name(first_type), describe(draft, tensor->first));
    outline a = outline_of(draft, mention);
    outline b = outline_of(draft, tensor->first);
    if (overlap(a.shape, a.rank, b.shape, b.rank) ||
        overlap(a.shape + a.lead, a.rank - a.lead, b.shape + b.lead, b.rank - b.lead))
        return THAL_OK;
    return thal_ensemble_fail(
        draft->config, mention.step, map_of(mention),
        "tensor '%s' has an inconsistent shape: %s as this step's %s '%s', but %s as %s, counting "
        "any batch dimension; make their dims agree, with -1 for a size that varies",
        tensor->name, thal_shape_text(a.shape, a.rank).text, role_of(mention),
        mention.declared->name, thal_shape_text(b.shape, b.rank).text,
        describe(draft, tensor->first));
}

static thal_status fail_unknown_key(thal_ensemble_draft *draft, thal_ensemble_mention mention,
                                    const char *key, const char *value)
{
    const thal_config *model = draft->models[mention.step - 1];
    const thal_config_tensor *known = mention.is_input ? model->inputs : model->outputs;
    size_t count = mention.is_input ? model->input_count : model->output_count;
    thal_text names = {0};
    for (size_t i = 0; i < count; i++)
        thal_text_printf(&names, "%s'%s'", i ? ", " : "", known[i].name);
    thal_status status = thal_ensemble_fail(
        draft->config, mention.step, map_of(mention),
        "the model has no %s '%s' for tensor '%s'; the key of an %s is one of the model's own "
        "names: %s",
        role_of(mention), key, value, map_of(mention), count ? thal_text_string(&names) : "none");
    thal_text_deinit(&names);
    return status;
}

static thal_status check_map(thal_ensemble_draft *draft, thal_ensemble_mention mention)
{
    const thal_config *model = draft->models[mention.step - 1];
    thal_pb step = thal_ensemble_step(draft->config, mention.step);
    for (thal_pb_entry entry = {0}; thal_pb_next(step, map_of(mention), &entry);) {
        const char *key = thal_pb_keep(step, entry.key);
        const char *value = thal_pb_keep(step, entry.value);
        mention.declared =
            mention.is_input ? thal_config_input(model, key) : thal_config_output(model, key);
        if (strlen(key) != entry.key.size || strlen(value) != entry.value.size)
            return thal_ensemble_fail(draft->config, mention.step, map_of(mention),
                                      "a name near '%s' holds a NUL byte; remove it", value);
        if (!mention.declared)
            return fail_unknown_key(draft, mention, key, value);
        thal_ensemble_tensor *tensor = intern(draft, value, mention);
        if (!tensor)
            return thal_fail_memory();
        thal_ensemble_mention *writer =
            tensor->source.is_input ? &tensor->rewrite : &tensor->source;
        if (mention.is_input)
            tensor->is_read = true;
        else if (writer->declared)
            return thal_ensemble_fail(draft->config, mention.step, "output_map",
                                      "tensor '%s' comes both from this step's output '%s' and "
                                      "from %s; rename one of them",
                                      value, key, describe(draft, *writer));
        else
            *writer = mention;
        THAL_TRY(check_agreement(draft, tensor, mention));
    }
    return THAL_OK;
}

static thal_status check_inputs_are_mapped(thal_ensemble_draft *draft, size_t number)
{
    const thal_config *model = draft->models[number - 1];
    thal_pb step = thal_ensemble_step(draft->config, number);
    bool *is_mapped = THAL_ARENA_NEW(&draft->scratch, bool, model->input_count);
    if (!is_mapped)
        return thal_fail_memory();
    for (thal_pb_entry entry = {0}; thal_pb_next(step, "input_map", &entry);) {
        const thal_config_tensor *input = thal_config_input(model, thal_pb_keep(step, entry.key));
        if (!input)
            return thal_fail_memory();
        if (input == model->matrix)
            return THAL_OK; /* It stands for all the others. */
        is_mapped[input - model->inputs] = true;
    }
    for (size_t i = 0; i < model->input_count; i++) {
        const thal_config_tensor *input = &model->inputs[i];
        if (!input->optional && !is_mapped[i])
            return thal_ensemble_fail(draft->config, number, "input_map",
                                      "the model's input '%s' is not mapped; add input_map { key: "
                                      "\"%s\" value: \"ENSEMBLE_TENSOR\" }",
                                      input->name, input->name);
    }
    return THAL_OK;
}

static thal_status check_step(thal_ensemble_draft *draft, size_t number)
{
    const thal_config *config = draft->config;
    const thal_config *model = draft->models[number - 1];
    if (model->max_batch_size && model->max_batch_size < config->max_batch_size &&
        !model->takes_any_rows)
        return thal_config_fail(config, config->message, "max_batch_size",
                                "the ensemble takes batches of %u, but step %zu ('%s') only of %u; "
                                "write max_batch_size: %u here, or raise it there",
                                config->max_batch_size, number, model->name, model->max_batch_size,
                                model->max_batch_size);
    THAL_TRY(check_map(draft, (thal_ensemble_mention){.step = number, .is_input = true}));
    THAL_TRY(check_inputs_are_mapped(draft, number));
    return check_map(draft, (thal_ensemble_mention){.step = number});
}

static thal_status add_own_tensors(thal_ensemble_draft *draft, const thal_config_tensor *declared,
                                   size_t count, bool is_input)
{
    for (size_t i = 0; i < count; i++) {
        thal_ensemble_mention mention = {0, is_input, &declared[i]};
        thal_ensemble_tensor *tensor = intern(draft, declared[i].name, mention);
        if (!tensor)
            return thal_fail_memory();
        if (is_input)
            tensor->source = mention;
        else
            tensor->is_read = true;
    }
    return THAL_OK;
}

/* Points at a tensor's first mention. */
static thal_status fail_tensor(const thal_ensemble_draft *draft, const thal_ensemble_tensor *tensor,
                               const char *problem)
{
    const thal_config *config = draft->config;
    thal_ensemble_mention first = tensor->first;
    if (!problem)
        return thal_fail_memory();
    if (first.step)
        return thal_ensemble_fail(config, first.step, map_of(first), "tensor '%s' %s", tensor->name,
                                  problem);
    size_t index = (size_t)(first.declared - (first.is_input ? config->inputs : config->outputs));
    return thal_config_fail(config, thal_pb_child_at(config->message, role_of(first), index),
                            "name", "%s '%s' %s", role_of(first), tensor->name, problem);
}

static thal_status fail_sourceless(thal_ensemble_draft *draft, const thal_ensemble_tensor *tensor)
{
    const char *problem = "is written by no step and is not an input of the ensemble";
    thal_spelling spelling = {.typed = tensor->name};
    for (size_t i = 0; i < draft->tensor_count; i++) {
        if (draft->tensors[i]->source.declared)
            thal_spelling_offer(&spelling, draft->tensors[i]->name);
    }
    return fail_tensor(
        draft, tensor,
        spelling.best
            ? thal_arena_printf(&draft->scratch, "%s; did you mean '%s'?", problem, spelling.best)
            : thal_arena_printf(&draft->scratch, "%s; make it the value of an output_map",
                                problem));
}

thal_status thal_ensemble_check(thal_ensemble_draft *draft)
{
    const thal_config *config = draft->config;
    if (!config->output_count)
        return thal_config_fail(config, config->message, "ensemble_scheduling",
                                "the ensemble has no outputs; add output { name: ... } for each "
                                "tensor that clients get");
    THAL_TRY(add_own_tensors(draft, config->inputs, config->input_count, true));
    THAL_TRY(add_own_tensors(draft, config->outputs, config->output_count, false));
    for (size_t number = 1; number <= draft->step_count; number++)
        THAL_TRY(check_step(draft, number));
    /* A misspelt name leaves one tensor unwritten and one unread. Report the unwritten one first,
     * because its message suggests the spelling. */
    for (size_t i = 0; i < draft->tensor_count; i++) {
        if (!draft->tensors[i]->source.declared)
            return fail_sourceless(draft, draft->tensors[i]);
    }
    for (size_t i = 0; i < draft->tensor_count; i++) {
        if (!draft->tensors[i]->is_read)
            return fail_tensor(draft, draft->tensors[i],
                               "is not used: no step reads it and it is not an output of the "
                               "ensemble; make it the value of an input_map, or remove it");
    }
    return THAL_OK;
}
