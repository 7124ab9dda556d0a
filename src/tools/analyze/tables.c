/* The results as CSV, as JSON and for a terminal. */
#include "tools/analyze/report.h"

#include "tools/analyze/plot.h"

#include <inttypes.h>
#include <math.h>

#define UNSTEADY_RATIO 1.3

static void add_cell(thal_text *csv, const char *text)
{
    const char *quote = strpbrk(text, ",\"\r\n") ? "\"" : "";
    thal_text_add(csv, quote);
    for (; *text; text++)
        thal_text_printf(csv, *text == '"' ? "%c\"" : "%c", *text);
    thal_text_printf(csv, "%s,", quote);
}

static void add_figure(thal_text *csv, bool known, int decimals, double value)
{
    if (known)
        thal_text_printf(csv, "%.*f", decimals, value);
    thal_text_add(csv, ",");
}

static void add_row(const thal_study *study, const thal_measurement *m, thal_text *csv)
{
    thal_variant_facts facts = thal_study_facts(study, m->trial.variant);
    bool by_rate = study->options->by_rate;
    add_cell(csv, study->model);
    add_figure(csv, true, 0, m->trial.request_batch);
    add_figure(csv, !by_rate, 0, m->trial.load);
    add_cell(csv, facts.name);
    if (facts.instances)
        thal_text_printf(csv, "%u:%s", facts.instances, facts.on_gpu ? "GPU" : "CPU");
    thal_text_printf(csv, ",%u,%s,%.1f,%.3f,%.3f,", facts.max_batch_size,
                     thal_goal_is_met(&study->search.goal, m) ? "Yes" : "No", m->throughput,
                     m->p99_ms, m->p50_ms);
    add_figure(csv, by_rate, 0, m->trial.load);
    add_figure(csv, facts.dynamic_batching, 0, (double)facts.delay_us);
    add_figure(csv, facts.threads, 0, facts.threads);
    add_figure(csv, m->memory_bytes > 0, 1, m->memory_bytes / THAL_BYTES_PER_MIB);
    add_figure(csv, m->gpu_memory_bytes > 0, 1, m->gpu_memory_bytes / THAL_BYTES_PER_MIB);
    add_figure(csv, m->gpu_memory_bytes > 0, 1, m->gpu_utilization * 100);
    thal_text_add(csv, m->trial.confirms ? "Yes\n" : "No\n");
}

void thal_report_csv(const thal_study *studies, size_t count, thal_text *csv)
{
    thal_text_add(csv, THAL_CSV_SIGNATURE "Queue Delay (us),Threads,Memory (MiB),GPU Memory (MiB),"
                                          "GPU Utilization (%),Confirmation\n");
    for (const thal_study *study = studies; study < studies + count; study++) {
        for (size_t i = 0; i < study->count; i++) {
            if (!study->history[i].failed)
                add_row(study, &study->history[i], csv);
        }
    }
}

static void add_object(const thal_study *study, const thal_measurement *m, thal_text *json)
{
    thal_variant_facts facts = thal_study_facts(study, m->trial.variant);
    thal_text_add(json, "{\"config\":");
    thal_text_add_json_string(json, facts.name, strlen(facts.name));
    thal_text_printf(json,
                     ",\"meets_goal\":%s,\"instances\":%u,\"max_batch_size\":%u,"
                     "\"dynamic_batching\":%s,\"queue_delay_us\":%" PRIu64 ",\"threads\":%u,"
                     "\"batch\":%u,\"%s\":%u,\"throughput\":%.3f,\"p50_ms\":%.3f,\"p99_ms\":%.3f",
                     thal_goal_is_met(&study->search.goal, m) ? "true" : "false", facts.instances,
                     facts.max_batch_size, facts.dynamic_batching ? "true" : "false",
                     facts.delay_us, facts.threads, m->trial.request_batch,
                     study->options->by_rate ? "request_rate" : "concurrency", m->trial.load,
                     m->throughput, m->p50_ms, m->p99_ms);
    if (m->memory_bytes > 0)
        thal_text_printf(json, ",\"memory_bytes\":%.0f", m->memory_bytes);
    if (m->gpu_memory_bytes > 0)
        thal_text_printf(json, ",\"gpu_memory_bytes\":%.0f,\"gpu_utilization\":%.3f",
                         m->gpu_memory_bytes, m->gpu_utilization);
    thal_text_add(json, "}");
}

void thal_report_json(const thal_study *studies, size_t count, thal_text *json)
{
    thal_text_add(json, "{");
    for (const thal_study *study = studies; study < studies + count; study++) {
        thal_text_add(json, study == studies ? "" : ",");
        thal_text_add_json_string(json, study->model, strlen(study->model));
        thal_text_add(json, ":[");
        for (size_t i = 0; i < study->state.ranked_count; i++) {
            thal_text_add(json, i ? "," : "");
            add_object(study, &study->state.ranking[i], json);
        }
        thal_text_add(json, "]");
    }
    thal_text_add(json, "}\n");
}

/* Whether some finalist's two measurements at the same load are far apart. */
static bool is_unsteady(const thal_study *study)
{
    for (size_t rank = 0; rank < study->state.ranked_count; rank++) {
        const thal_measurement *second = &study->state.ranking[rank];
        for (const thal_measurement *m = study->history; m < study->history + study->count; m++) {
            if (!m->failed && m->trial.load == second->trial.load &&
                m->trial.request_batch == second->trial.request_batch &&
                thal_variant_equal(m->trial.variant, second->trial.variant) &&
                fabs(log(m->throughput / second->throughput)) > log(UNSTEADY_RATIO))
                return true;
        }
    }
    return false;
}

void thal_report_verdict(const thal_study *study, thal_text *text)
{
    const thal_measurement *best = &study->state.ranking[0];
    const thal_measurement *baseline = thal_study_baseline(study);
    const thal_goal *goal = &study->search.goal;
    if (!thal_goal_is_met(goal, best))
        thal_text_add(text, "No config meets the limits. The closest has ");
    else if (best == baseline)
        thal_text_add(text, "Nothing beat the present config, which has ");
    else if (!baseline || !thal_goal_is_met(goal, baseline))
        thal_text_add(text, "The present config misses the limits. The best that meets them has ");
    else
        thal_text_printf(text, "The best config has %s times the present throughput, with ",
                         thal_figure_of(best->throughput / baseline->throughput).text);
    thal_variant_facts facts = thal_study_facts(study, best->trial.variant);
    thal_variant_describe(&facts, text);
    thal_text_add(text, ".");
    if (is_unsteady(study))
        thal_text_add(text, " Repeated measurements differ by over 30%, so do not rely on this: "
                            "use a quieter machine, or raise --measurement-interval.");
}

void thal_report_summary(const thal_study *study, thal_text *text)
{
    thal_text_printf(text, "\n%s: ", study->model);
    thal_report_verdict(study, text);
    thal_text_printf(text, "\n\n  %-10s %11s %10s %8s %8s\n", "Config",
                     study->options->by_rate ? "Rate" : "Concurrency", "infer/s", "p99 ms", "MiB");
    for (size_t i = 0; i < study->state.ranked_count; i++) {
        const thal_measurement *m = &study->state.ranking[i];
        thal_variant_facts facts = thal_study_facts(study, m->trial.variant);
        thal_figure memory = thal_figure_of(m->memory_bytes / THAL_BYTES_PER_MIB);
        thal_text_printf(text, "  %-10s %11u %10s %8s %8s  ", facts.short_name, m->trial.load,
                         thal_figure_of(m->throughput).text, thal_figure_of(m->p99_ms).text,
                         m->memory_bytes > 0 ? memory.text : "-");
        thal_variant_describe(&facts, text);
        thal_text_add(text,
                      thal_goal_is_met(&study->search.goal, m) ? "\n" : " (misses the limits)\n");
    }
}
