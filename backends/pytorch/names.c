/* Matches a config's tensors with forward's arguments and results, by the first of Triton's schemes
 * that all of them fit: the arguments' names, NAME__POSITION, or the config's order. */
#include "script.h"

#include "base/text.h"
#include "common/settings.h"

#include <stdio.h>
#include <stdlib.h>

#define NOWHERE (SIZE_MAX - 1)

const torch_binding *torch_find_binding(const torch_bindings *bindings, const char *name)
{
    for (size_t i = 0; i < bindings->count; i++) {
        if (strcmp(bindings->items[i].name, name) == 0)
            return &bindings->items[i];
    }
    return NULL;
}

/* Adds the names in one of the config's lists. A state may also be listed as an output. */
static thal_status collect(torch_model *self, const char *list, const char *field,
                           torch_bindings *side)
{
    const char *name;
    for (size_t i = 0; (name = thal_setting_of_item(self->host, self->model, list, i, field));
         i++) {
        if (torch_find_binding(side, name))
            continue;
        side->items = thal_arena_grow(&self->arena, side->items, side->count, sizeof *side->items);
        if (!side->items)
            return torch_fail_memory(self->host);
        side->items[side->count++] = (torch_binding){
            name, thal_setting_of_item(self->host, self->model, list, i, "data_type"), 0};
    }
    return THAL_OK;
}

static size_t numbered_position(const char *name)
{
    const char *mark = strstr(name, "__");
    size_t digits = mark ? strspn(mark + 2, "0123456789") : 0;
    return digits && digits < 10 && !mark[2 + digits] ? strtoul(mark + 2, NULL, 10) : NOWHERE;
}

static size_t argument_position(const torch_interface *interface, const char *name)
{
    for (size_t i = 0; i < interface->argument_count; i++) {
        if (strcmp(interface->arguments[i].name, name) == 0)
            return i;
    }
    return NOWHERE;
}

static bool takes_dict(const torch_interface *interface)
{
    return interface->argument_count == 1 && interface->arguments[0].kind == TORCH_TENSOR_DICT;
}

static bool returns_only(const torch_interface *interface, torch_kind kind)
{
    return interface->result_count == 1 && interface->results[0].kind == kind;
}

/* The first `listed` choose the scheme; the rest are what the schedulers add. `arguments` is NULL
 * for outputs, which cannot go by name. */
static void place(torch_bindings *side, size_t listed, const torch_interface *arguments)
{
    bool by_name = arguments != NULL;
    bool by_number = true;
    for (size_t i = 0; i < listed; i++) {
        by_name = by_name && argument_position(arguments, side->items[i].name) != NOWHERE;
        by_number = by_number && numbered_position(side->items[i].name) != NOWHERE;
    }
    for (size_t i = 0; i < side->count; i++) {
        torch_binding *each = &side->items[i];
        each->position = by_name ? argument_position(arguments, each->name) : NOWHERE;
        if (each->position == NOWHERE && (by_number || i >= listed))
            each->position = numbered_position(each->name);
        if (each->position == NOWHERE)
            each->position = i;
    }
}

static void place_by_name(torch_bindings *side)
{
    for (size_t i = 0; i < side->count; i++)
        side->items[i].position = TORCH_BY_NAME;
}

static void add_declaration(const torch_interface *interface, thal_text *text)
{
    thal_text_add(text, "forward(");
    for (size_t i = 0; i < interface->argument_count; i++) {
        const torch_slot *each = &interface->arguments[i];
        thal_text_printf(text, "%s%s: %s", i ? ", " : "", each->name, each->type);
    }
    thal_text_add(text, interface->result_count == 1 ? ") -> " : ") -> (");
    for (size_t i = 0; i < interface->result_count; i++)
        thal_text_printf(text, "%s%s", i ? ", " : "", interface->results[i].type);
    thal_text_add(text, interface->result_count == 1 ? "" : ")");
}

static void add_numbered(const char *stem, size_t count, thal_text *text)
{
    for (size_t i = 0; i < count; i++)
        thal_text_printf(text, "%s%s__%zu", i ? ", " : "", stem, i);
}

static void add_working_names(const torch_interface *interface, thal_text *text)
{
    thal_text_add(text, "name the inputs ");
    if (takes_dict(interface)) {
        thal_text_add(text, "after the dict's keys");
    } else {
        for (size_t i = 0; i < interface->argument_count; i++)
            thal_text_printf(text, "%s%s", i ? ", " : "", interface->arguments[i].name);
        thal_text_add(text, " (or ");
        add_numbered("INPUT", interface->argument_count, text);
        thal_text_add(text, ")");
    }
    thal_text_add(text, " and the outputs ");
    if (returns_only(interface, TORCH_TENSOR_DICT))
        thal_text_add(text, "after the dict's keys");
    else
        add_numbered("OUTPUT", interface->result_count, text);
}

THAL_PRINTF(2, 3) static thal_status mistake(const torch_model *self, const char *format, ...)
{
    thal_text text = {0};
    va_list arguments;
    va_start(arguments, format);
    thal_text_vprintf(&text, format, arguments);
    va_end(arguments);
    thal_text_add(&text, ". The model has ");
    add_declaration(self->interface, &text);
    thal_text_add(&text, "; ");
    add_working_names(self->interface, &text);
    thal_status status = self->host->fail(THAL_INVALID_ARG, "%s", thal_text_string(&text));
    thal_text_deinit(&text);
    return status;
}

static thal_status check_kind(const torch_model *self, const char *role, const torch_binding *each,
                              torch_kind kind, const char *type)
{
    bool is_string = each->data_type && strcmp(each->data_type, "TYPE_STRING") == 0;
    if (kind == (is_string ? TORCH_STRINGS : TORCH_TENSOR))
        return THAL_OK;
    return mistake(self,
                   "%s '%s' meets a value of type %s, but TYPE_STRING needs List[str] and the "
                   "other data types need Tensor",
                   role, each->name, type);
}

static const torch_binding *find_at(const torch_bindings *side, size_t position)
{
    for (size_t i = 0; i < side->count; i++) {
        if (side->items[i].position == position)
            return &side->items[i];
    }
    return NULL;
}

static thal_status check_input(const torch_model *self, const torch_binding *each)
{
    const torch_interface *interface = self->interface;
    if (each->position == TORCH_BY_NAME)
        return check_kind(self, "input", each, TORCH_TENSOR, "Tensor");
    if (each->position >= interface->argument_count)
        return mistake(self, "input '%s' is at position %zu, where forward has no argument",
                       each->name, each->position);
    const torch_slot *slot = &interface->arguments[each->position];
    const torch_binding *first = find_at(&self->inputs, each->position);
    if (first != each)
        return mistake(self, "inputs '%s' and '%s' both go to the argument '%s'", first->name,
                       each->name, slot->name);
    size_t namesake = argument_position(interface, each->name);
    if (namesake != NOWHERE && namesake != each->position)
        self->host->log(THAL_LOG_WARNING,
                        "model '%s': input '%s' goes to the argument '%s', by the config's order; "
                        "to go by name, name every input after an argument of forward",
                        self->info->name, each->name, slot->name);
    return check_kind(self, "input", each, slot->kind, slot->type);
}

static thal_status check_output(const torch_model *self, const torch_binding *each)
{
    const torch_interface *interface = self->interface;
    if (each->position == TORCH_BY_NAME || returns_only(interface, TORCH_TENSOR_LIST))
        return check_kind(self, "output", each, TORCH_TENSOR, "Tensor");
    if (each->position >= interface->result_count)
        return mistake(self, "output '%s' is at position %zu, where forward returns nothing",
                       each->name, each->position);
    const torch_slot *slot = &interface->results[each->position];
    return check_kind(self, "output", each, slot->kind, slot->type);
}

static thal_status check(const torch_model *self)
{
    for (size_t i = 0; i < self->inputs.count; i++)
        TORCH_TRY(check_input(self, &self->inputs.items[i]));
    for (size_t i = 0; i < self->interface->argument_count && !takes_dict(self->interface); i++) {
        const torch_slot *slot = &self->interface->arguments[i];
        if (!slot->optional && !find_at(&self->inputs, i))
            return mistake(self, "the config has no input for the argument '%s'", slot->name);
    }
    for (size_t i = 0; i < self->outputs.count; i++)
        TORCH_TRY(check_output(self, &self->outputs.items[i]));
    return THAL_OK;
}

thal_status torch_bind_names(torch_model *self)
{
    TORCH_TRY(collect(self, "input", "name", &self->inputs));
    TORCH_TRY(collect(self, "output", "name", &self->outputs));
    size_t listed_inputs = self->inputs.count;
    size_t listed_outputs = self->outputs.count;
    if (!listed_inputs || !listed_outputs)
        return mistake(self, "TorchScript does not record data types and shapes, so config.pbtxt "
                             "must list each input and output, as in input { name: \"INPUT__0\" "
                             "data_type: TYPE_FP32 dims: [-1, 4] }");
    TORCH_TRY(collect(self, "batch_input", "target_name.0", &self->inputs));
    TORCH_TRY(collect(self, "sequence_batching.control_input", "name", &self->inputs));
    TORCH_TRY(collect(self, "sequence_batching.state", "input_name", &self->inputs));
    TORCH_TRY(collect(self, "sequence_batching.state", "output_name", &self->outputs));
    if (takes_dict(self->interface))
        place_by_name(&self->inputs);
    else
        place(&self->inputs, listed_inputs, self->interface);
    if (returns_only(self->interface, TORCH_TENSOR_DICT))
        place_by_name(&self->outputs);
    else
        place(&self->outputs, listed_outputs, NULL);
    return check(self);
}
