/* The names and categories in an XGBoost model. */
#include "forest.h"

static thal_status fail_damaged(const fil_forest *self)
{
    return self->host->fail(THAL_INVALID_ARG,
                            "'%s' has a damaged list of categories; save it again",
                            self->host->model_info(self->model)->path);
}

static bool is_array(const thal_json *value)
{
    return value && value->kind == THAL_JSON_ARRAY;
}

/* Strings are held as in Arrow: all their bytes, and the offsets at which they start and end. */
static thal_status set_strings(fil_forest *self, thal_arena *scratch, fil_column *column,
                               const thal_json *offsets, const thal_json *values)
{
    char *bytes = THAL_ARENA_NEW(scratch, char, values->size + 1);
    thal_json *strings = THAL_ARENA_NEW(scratch, thal_json, offsets->size);
    if (!bytes || !strings)
        return fil_fail_memory(self);
    for (size_t i = 0; i < values->size; i++)
        bytes[i] = (char)values->as.items[i].as.integer;
    for (size_t i = 0; i + 1 < offsets->size; i++) {
        uint64_t start;
        uint64_t end;
        if (!thal_json_to_u64(&offsets->as.items[i], &start) ||
            !thal_json_to_u64(&offsets->as.items[i + 1], &end) || start > end || end > values->size)
            return fail_damaged(self);
        strings[i] =
            (thal_json){.kind = THAL_JSON_STRING, .size = end - start, .as.string = bytes + start};
    }
    return fil_set_categories(self, column, strings, offsets->size - 1);
}

/* XGBoost's own call for these is marked experimental, so they are read from its JSON form, which
 * is stable. No string can hold the quotes that mark the part. */
static thal_status read_categories(fil_forest *self, thal_arena *scratch)
{
    static const char opening[] = "\"cats\":{\"enc\":";
    static const char closing[] = ",\"feature_segments\"";
    uint64_t size;
    const char *model;
    THAL_TRY(fil_check_xgboost(self, self->xgboost.XGBoosterSaveModelToBuffer(
                                         self->booster, "{\"format\":\"json\"}", &size, &model)));
    const char *start = memmem(model, size, opening, strlen(opening));
    if (!start)
        return THAL_OK;
    start += strlen(opening);
    const char *end = memmem(start, size - (size_t)(start - model), closing, strlen(closing));
    if (!end)
        return fail_damaged(self);
    const thal_json *lists;
    THAL_TRY(fil_parse_json(self, scratch, start, (size_t)(end - start), &lists));
    for (size_t i = 0; is_array(lists) && i < lists->size && i < self->feature_count; i++) {
        const thal_json *offsets = thal_json_member(&lists->as.items[i], "offsets");
        const thal_json *values = thal_json_member(&lists->as.items[i], "values");
        if (!is_array(values))
            return fail_damaged(self);
        if (is_array(offsets) && offsets->size > 1)
            THAL_TRY(set_strings(self, scratch, &self->columns[i], offsets, values));
        else if (values->size)
            THAL_TRY(fil_set_categories(self, &self->columns[i], values->as.items, values->size));
    }
    return THAL_OK;
}

/* *out_items has one for each feature, or is NULL. It lasts until the next call. */
static thal_status read_info(const fil_forest *self, const char *field, const char ***out_items)
{
    uint64_t count;
    THAL_TRY(fil_check_xgboost(
        self, self->xgboost.XGBoosterGetStrFeatureInfo(self->booster, field, &count, out_items)));
    if (count != self->feature_count)
        *out_items = NULL;
    return THAL_OK;
}

/* The first categorical column whose values are not known, or `feature_count`. */
static thal_status find_coded(const fil_forest *self, size_t *out_index)
{
    const char **types;
    THAL_TRY(read_info(self, "feature_type", &types));
    for (*out_index = 0; *out_index < self->feature_count; ++*out_index) {
        if (types && strcmp(types[*out_index], "c") == 0 && !self->columns[*out_index].categories)
            break;
    }
    return THAL_OK;
}

thal_status fil_read_xgboost_columns(fil_forest *self)
{
    const char **names;
    THAL_TRY(read_info(self, "feature_name", &names));
    if (!names)
        return THAL_OK;
    for (size_t i = 0; i < self->feature_count; i++) {
        self->columns[i].name = thal_arena_string(&self->arena, names[i]);
        if (!self->columns[i].name)
            return fil_fail_memory(self);
        if (!names[i][0])
            return THAL_OK; /* No input can be called that. */
    }
    size_t coded;
    THAL_TRY(find_coded(self, &coded));
    if (coded < self->feature_count) {
        thal_arena scratch = {0};
        thal_status status = read_categories(self, &scratch);
        thal_arena_deinit(&scratch);
        THAL_TRY(status);
        THAL_TRY(find_coded(self, &coded));
    }
    self->has_names = coded == self->feature_count;
    if (!self->has_names)
        self->host->log(THAL_LOG_WARNING,
                        "model '%s' does not hold the categories of column '%s', so it takes "
                        "only " FIL_MATRIX ", with categories as their codes; to send real values, "
                        "fit it on a data frame and serve it with XGBoost 3.1 or later",
                        self->host->model_info(self->model)->name, self->columns[coded].name);
    return THAL_OK;
}
