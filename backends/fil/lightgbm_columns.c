/* The names, categories and thresholds in a LightGBM model, whose text the library has accepted.
 *
 * The line `pandas_categorical` has a list of values for each category column of the data frame,
 * in order, but does not say which columns those were. An unordered one is categorical to LightGBM,
 * and an ordered one looks like a column of small integers. So the lists are laid over the columns
 * that they fit, and a placement counts only if there is no other, or else no other in which each
 * list's first and last codes were seen in training. backends/sklearn/boosters.py
 * does the same for pickles. */
#include "forest.h"

#include <math.h>
#include <stdio.h>
#include <stdlib.h>

/* What training saw of a column. */
typedef struct profile {
    double lowest;
    double highest;
    bool is_used;
    bool is_categorical;
    bool is_chosen; /* The parameter `category_columns` names it. */
} profile;

typedef struct reader {
    fil_forest *forest;
    const char *text;
    const char *end;
    thal_arena scratch;
    profile *profiles;
    const thal_json *lists;
    bool wants_tight_fit;
} reader;

/* The rules for placing the lists, from the most likely. */
typedef enum rule {
    AS_CHOSEN,
    ALL_CATEGORICAL, /* Every categorical column has a list, as it does by default. */
    ANY_THAT_FIT,
} rule;

/* What follows the next `key`, or "". */
static const char *after(const reader *r, const char *from, const char *key)
{
    const char *found = memmem(from, (size_t)(r->end - from), key, strlen(key));
    return found ? found + strlen(key) : r->end;
}

/* Reads the next word of a line, and returns its size. */
static size_t next_word(const char **line, const char **out_word)
{
    *out_word = *line + strspn(*line, " ");
    size_t size = strcspn(*out_word, " \r\n");
    *line = *out_word + size;
    return size;
}

static bool lists(const char *list, const char *item)
{
    for (size_t size; *list; list += size + (list[size] == ',')) {
        list += strspn(list, " ");
        size = strcspn(list, ",");
        if (size == strlen(item) && memcmp(list, item, size) == 0)
            return true;
    }
    return false;
}

/* "[-1.5:7]" is a range, "-1:0:2:1" lists categories, and "none" is a column that cannot split. */
static profile read_profile(const char *word, size_t size)
{
    profile seen = {.is_used = size && word[0] != 'n'};
    char *next = (char *)word;
    if (word[0] == '[') {
        seen.lowest = strtod(word + 1, &next);
        seen.highest = *next == ':' ? strtod(next + 1, NULL) : seen.lowest;
        return seen;
    }
    seen.is_categorical = seen.is_used;
    for (; seen.is_used && next < word + size; next++)
        seen.highest = fmax(seen.highest, strtod(next, &next));
    return seen;
}

static thal_status read_header(reader *r)
{
    fil_forest *self = r->forest;
    const char *chosen = self->host->model_parameter(self->model, "category_columns");
    const char *names = after(r, r->text, "\nfeature_names=");
    const char *profiles = after(r, r->text, "\nfeature_infos=");
    const char *declared = after(r, r->text, "\n[categorical_feature: ");
    declared = thal_arena_copy(&r->scratch, declared, strcspn(declared, "]"));
    r->profiles = THAL_ARENA_NEW(&r->scratch, profile, self->feature_count);
    if (!declared || !r->profiles)
        return fil_fail_memory(self);
    for (size_t i = 0; i < self->feature_count; i++) {
        const char *word;
        size_t size = next_word(&names, &word);
        const char *name = self->columns[i].name = thal_arena_copy(&self->arena, word, size);
        if (!name)
            return fil_fail_memory(self);
        char usual[32];
        snprintf(usual, sizeof usual, "Column_%zu", i);
        self->has_names |= strcmp(name, usual) != 0;
        size = next_word(&profiles, &word);
        r->profiles[i] = read_profile(word, size);
        r->profiles[i].is_categorical |= lists(declared, usual + strlen("Column_"));
        r->profiles[i].is_chosen = chosen && lists(chosen, name);
        self->columns[i].negative_is_missing = r->profiles[i].is_categorical;
        self->columns[i].needs_every_digit =
            r->profiles[i].is_categorical && r->profiles[i].is_used;
    }
    return THAL_OK;
}

static bool fits(const reader *r, rule by, size_t column, size_t list)
{
    const profile *seen = &r->profiles[column];
    double last = (double)r->lists->as.items[list].size - 1;
    if (by == AS_CHOSEN && !seen->is_chosen)
        return false;
    if (r->wants_tight_fit && !seen->is_categorical)
        return seen->is_used && seen->lowest == 0 && seen->highest == last;
    return !seen->is_used ||
           (seen->lowest >= 0 && seen->highest <= last && seen->lowest == trunc(seen->lowest) &&
            seen->highest == trunc(seen->highest));
}

static bool may_skip(const reader *r, rule by, size_t column)
{
    const profile *seen = &r->profiles[column];
    return by == AS_CHOSEN ? !seen->is_chosen : by == ANY_THAT_FIT || !seen->is_categorical;
}

/* Fills in, for each column and list, in how many ways (0, 1 or 2 for more) the lists from that one
 * on can lie on the columns from that one on. Returns the number for them all. */
static unsigned count_placements(const reader *r, rule by, uint8_t *ways)
{
    size_t width = r->lists->size + 1;
    size_t column = r->forest->feature_count;
    ways[column * width + r->lists->size] = 1;
    while (column--) {
        const uint8_t *next = ways + (column + 1) * width;
        for (size_t list = 0; list < width; list++) {
            unsigned count = may_skip(r, by, column) ? next[list] : 0;
            count += list + 1 < width && fits(r, by, column, list) ? next[list + 1] : 0;
            ways[column * width + list] = count > 1 ? 2 : (uint8_t)count;
        }
    }
    return ways[0];
}

/* Without the category lists, clients must send codes. A string in place of a code is refused, but
 * a numeric category would be misread as one. */
static thal_status do_without_categories(const reader *r, bool is_chosen)
{
    fil_forest *self = r->forest;
    const thal_model_info *info = self->host->model_info(self->model);
    bool only_strings = true;
    for (size_t i = 0; i < r->lists->size; i++) {
        const thal_json *list = &r->lists->as.items[i];
        only_strings &= !list->size || list->as.items[0].kind == THAL_JSON_STRING;
    }
    self->has_names = false;
    if (is_chosen || !only_strings)
        return self->host->fail(
            THAL_INVALID_ARG,
            "'%s' was fitted on %zu pandas category columns, and %s; name them in the config, as "
            "in "
            "parameters { key: \"category_columns\" value { string_value: \"size,city\" } }",
            info->path, r->lists->size,
            is_chosen ? "they are not those in `category_columns`"
                      : "does not show which they are");
    self->host->log(THAL_LOG_WARNING,
                    "model '%s' does not show which of its columns were pandas categories, so it "
                    "takes only " FIL_MATRIX ", with categories as their codes; to send real "
                    "values, name those columns in the parameter `category_columns`",
                    info->name);
    return THAL_OK;
}

static thal_status place_lists(reader *r)
{
    fil_forest *self = r->forest;
    size_t width = r->lists->size + 1;
    uint8_t *ways = thal_arena_alloc(&r->scratch, self->feature_count + 1, width);
    if (!ways)
        return fil_fail_memory(self);
    rule by =
        self->host->model_parameter(self->model, "category_columns") ? AS_CHOSEN : ALL_CATEGORICAL;
    unsigned count = count_placements(r, by, ways);
    if (!count && by == ALL_CATEGORICAL) {
        by = ANY_THAT_FIT;
        count = count_placements(r, by, ways);
    }
    if (count > 1) {
        r->wants_tight_fit = true;
        count = count_placements(r, by, ways);
    }
    if (count != 1)
        return do_without_categories(r, by == AS_CHOSEN);
    self->has_names = true;
    for (size_t column = 0, list = 0; list < r->lists->size; column++) {
        if (!fits(r, by, column, list) || !ways[(column + 1) * width + list + 1])
            continue;
        const thal_json *values = &r->lists->as.items[list++];
        THAL_TRY(fil_set_categories(self, &self->columns[column], values->as.items, values->size));
    }
    return THAL_OK;
}

static thal_status read_categories(reader *r)
{
    const char *line = after(r, r->text, "\npandas_categorical:");
    if (*line != '[')
        return THAL_OK;
    THAL_TRY(fil_parse_json(r->forest, &r->scratch, line, strcspn(line, "\r\n"), &r->lists));
    bool is_sound = r->lists->size <= r->forest->feature_count;
    for (size_t i = 0; i < r->lists->size; i++)
        is_sound &= r->lists->as.items[i].kind == THAL_JSON_ARRAY;
    if (!is_sound)
        return r->forest->host->fail(THAL_INVALID_ARG,
                                     "'%s' has a damaged line `pandas_categorical`; save it again",
                                     r->forest->host->model_info(r->forest->model)->path);
    return r->lists->size ? place_lists(r) : THAL_OK;
}

/* Whether a double holds a float with more digits than anyone writes. */
static bool is_long_float(double value)
{
    return (float)value == value && value * 1024 != trunc(value * 1024);
}

/* A column that was FP32 in training loses nothing by being sent as that. */
static void add_split(const reader *r, size_t column, double threshold)
{
    const profile *seen = &r->profiles[column];
    bool was_fp32 = (float)seen->lowest == seen->lowest && (float)seen->highest == seen->highest &&
                    (is_long_float(seen->lowest) || is_long_float(seen->highest));
    if (!seen->is_categorical && !r->forest->columns[column].categories && !was_fp32)
        fil_splits_add(&r->forest->splits, column, threshold);
}

static thal_status read_splits(const reader *r)
{
    fil_forest *self = r->forest;
    for (const char *at = r->text; *(at = after(r, at, "\nsplit_feature="));) {
        const char *thresholds = after(r, at, "\nthreshold=");
        const char *column;
        const char *threshold;
        while (next_word(&at, &column) && next_word(&thresholds, &threshold)) {
            size_t index = strtoul(column, NULL, 10);
            if (index < self->feature_count)
                add_split(r, index, strtod(threshold, NULL));
        }
    }
    bool has_linear_leaves = *after(r, r->text, "\nis_linear=1");
    for (size_t i = 0; i < self->feature_count; i++)
        self->columns[i].needs_every_digit |= has_linear_leaves;
    return fil_splits_seal(&self->splits) ? THAL_OK : fil_fail_memory(self);
}

thal_status fil_read_lightgbm_columns(fil_forest *self, const char *text, size_t size)
{
    reader r = {.forest = self, .text = text, .end = text + size};
    thal_status status = read_header(&r);
    if (!status)
        status = read_categories(&r);
    if (!status)
        status = read_splits(&r);
    thal_arena_deinit(&r.scratch);
    return status;
}
