/* The forms in which `thalassa check` prints what it found. */
#include "tools/check/check.h"

size_t thal_check_problem_count(const thal_check_report *report)
{
    size_t count = report->problems.count;
    for (size_t i = 0; i < report->model_count; i++)
        count += report->models[i].problems.count;
    return count;
}

/* Indents later lines, and keeps control characters from the terminal. */
static void add_shown(thal_text *text, const char *message)
{
    for (const unsigned char *at = (const unsigned char *)message; *at; at++) {
        if (*at == '\n')
            thal_text_add(text, "\n    ");
        else if ((*at < ' ' && *at != '\t') || *at == 0x7f)
            thal_text_printf(text, "\\x%02x", *at);
        else
            thal_text_append(text, at, 1);
    }
}

static void add_lines(thal_text *text, const char *label, thal_check_messages messages)
{
    for (size_t i = 0; i < messages.count; i++) {
        thal_text_add(text, label);
        add_shown(text, messages.items[i]);
        thal_text_add(text, "\n");
    }
}

static void add_count(thal_text *text, size_t count, const char *noun, const char *ending)
{
    thal_text_printf(text, "%zu %s%s%s", count, noun, count == 1 ? "" : "s", ending);
}

static void add_model(thal_text *text, const thal_check_model *model)
{
    add_shown(text, model->name);
    thal_text_add(text, ": ");
    if (model->problems.count) {
        add_count(text, model->problems.count, "problem", "\n");
        add_lines(text, "  error: ", model->problems);
        return;
    }
    thal_text_printf(text, "ok, version%s", model->versions.count == 1 ? "" : "s");
    for (size_t i = 0; i < model->versions.count; i++)
        thal_text_printf(text, "%s %s", i ? "," : "", model->versions.items[i]);
    thal_text_add(text, "\n");
}

void thal_check_write_text(const thal_check_report *report, thal_text *out_text)
{
    for (size_t i = 0; i < report->model_count; i++)
        add_model(out_text, &report->models[i]);
    add_lines(out_text, "warning: ", report->warnings);
    add_lines(out_text, "error: ", report->problems);
    add_count(out_text, report->model_count, "model", ", ");
    add_count(out_text, thal_check_problem_count(report), "problem", ", ");
    add_count(out_text, report->warnings.count, "warning", "\n");
}

static void add_json_list(thal_text *text, const char *key, thal_check_messages messages)
{
    thal_text_printf(text, ",\"%s\":[", key);
    for (size_t i = 0; i < messages.count; i++) {
        thal_text_add(text, i ? "," : "");
        thal_text_add_json_string(text, messages.items[i], strlen(messages.items[i]));
    }
    thal_text_add(text, "]");
}

void thal_check_write_json(const thal_check_report *report, thal_text *out_text)
{
    thal_text_printf(out_text, "{\"ok\":%s,\"models\":[",
                     thal_check_problem_count(report) ? "false" : "true");
    for (size_t i = 0; i < report->model_count; i++) {
        const thal_check_model *model = &report->models[i];
        thal_text_add(out_text, i ? ",{\"name\":" : "{\"name\":");
        thal_text_add_json_string(out_text, model->name, strlen(model->name));
        add_json_list(out_text, "versions", model->versions);
        add_json_list(out_text, "problems", model->problems);
        thal_text_add(out_text, "}");
    }
    thal_text_add(out_text, "]");
    add_json_list(out_text, "problems", report->problems);
    add_json_list(out_text, "warnings", report->warnings);
    thal_text_add(out_text, "}\n");
}

void thal_check_write_configs(const thal_check_report *report, thal_text *out_text)
{
    const char *gap = "";
    for (size_t i = 0; i < report->model_count; i++) {
        const thal_check_model *model = &report->models[i];
        if (!model->config)
            continue;
        if (report->model_count > 1) {
            thal_text_printf(out_text, "%s# ", gap);
            add_shown(out_text, model->name);
            thal_text_add(out_text, "/config.pbtxt\n");
        }
        thal_text_add(out_text, model->config);
        gap = "\n";
    }
}
