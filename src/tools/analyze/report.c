/* The HTML report. */
#include "tools/analyze/report.h"

#include "tools/analyze/plot.h"

static const char head[] = THAL_REPORT_SIGNATURE
    "\n<meta charset='utf-8'><meta name='viewport' content='width=device-width,initial-scale=1'>\n"
    "<style>\n"
    ":root{color-scheme:light dark;--page:#f5f7f9;--card:#fff;--ink:#14212b;--soft:#5b6b78;"
    "--line:#e1e7ec;--bad:#c0392b}\n"
    "@media(prefers-color-scheme:dark){:root{--page:#0e161c;--card:#16222b;--ink:#e5edf2;"
    "--soft:#93a4b1;--line:#283844;--bad:#ff8070}}\n"
    "body{font:15px/1.5 system-ui,sans-serif;background:var(--page);color:var(--ink);"
    "max-width:1120px;margin:0 auto;padding:32px 24px}\n"
    "h1{font-size:30px;margin:0;overflow-wrap:anywhere}h2,summary{font-size:16px;font-weight:600;"
    "margin:0 0 8px}summary{cursor:pointer;margin:0}\n"
    "p{margin:6px 0 0}.lead{font-size:17px;margin-bottom:20px}small,.soft,th{color:var(--soft)}\n"
    "small{display:block;font-size:13px}b{display:block;font-size:26px;font-weight:600}\n"
    ".row{display:flex;flex-wrap:wrap;gap:0 16px}.row>*{flex:1 1 180px}"
    ".plots>*{flex-basis:400px}\n"
    "section,details{background:var(--card);border:1px solid var(--line);border-radius:10px;"
    "padding:14px 18px;margin-bottom:16px;overflow-x:auto}\n"
    "table{border-collapse:collapse;width:100%;font-size:14px;font-variant-numeric:tabular-nums}\n"
    "td,th{padding:6px 8px;text-align:right;white-space:nowrap}th{font-weight:500}"
    "td{border-top:1px solid var(--line)}tr>:first-child{text-align:left}.miss{color:var(--bad)}\n"
    "i{display:inline-block;width:10px;height:10px;border-radius:50%;margin-right:6px;"
    "background:currentColor}.legend span{margin-right:14px;font-size:13px;white-space:nowrap}\n"
    ".c0{color:#0891b2}.c1{color:#e8890c}.c2{color:#8b5cf6}.c3{color:#16a34a}.c4{color:#db2777}"
    ".base{color:var(--soft)}\n"
    "svg{width:100%;display:block}text{font-size:12px;fill:var(--soft)}.grid{stroke:var(--line)}"
    ".axis{stroke:var(--soft)}.budget{stroke:var(--bad);stroke-dasharray:5 4}\n"
    "polyline{fill:none;stroke:currentColor;stroke-width:2;stroke-linejoin:round}"
    ".step{fill:currentColor}.other{fill:var(--soft);opacity:.3}"
    ".final{fill:var(--card);stroke:currentColor;stroke-width:3}\n"
    "pre{font-size:13px;margin:8px 0 0}\n"
    "</style>\n";

static double mib(double bytes)
{
    return bytes / THAL_BYTES_PER_MIB;
}

static void add_card(thal_text *html, const char *title, const char *unit, double best,
                     double before)
{
    if (best <= 0)
        return;
    thal_text_printf(html, "<section><small>%s</small><b>%s%s</b>", title,
                     thal_figure_of(best).text, unit);
    if (before > 0)
        thal_text_printf(html, "<small>%s%s with the present config</small>",
                         thal_figure_of(before).text, unit);
    thal_text_add(html, "</section>\n");
}

static void add_cards(const thal_study *study, thal_text *html)
{
    const thal_measurement *best = &study->state.ranking[0];
    const thal_measurement *baseline = thal_study_baseline(study);
    thal_measurement before = baseline && baseline != best ? *baseline : (thal_measurement){0};
    thal_text_add(html, "<div class='row'>");
    add_card(html, "Throughput", " /s", best->throughput, before.throughput);
    add_card(html, "p99 latency", " ms", best->p99_ms, before.p99_ms);
    add_card(html, study->options->by_rate ? "At request rate" : "At concurrency", "",
             best->trial.load, before.trial.load);
    add_card(html, "Memory", " MiB", mib(best->memory_bytes), mib(before.memory_bytes));
    add_card(html, "GPU memory", " MiB", mib(best->gpu_memory_bytes), mib(before.gpu_memory_bytes));
    thal_text_add(html, "</div>\n");
}

static void add_plot(const thal_study *study, thal_plot_kind kind, const char *title,
                     thal_text *html)
{
    thal_text_printf(html, "<section><h2>%s</h2><div class='legend'>", title);
    for (size_t i = 0; i < study->state.ranked_count; i++)
        thal_text_printf(html, "<span><i class='%s'></i>%s</span> ", thal_plot_colour(study, i),
                         thal_study_facts(study, study->state.ranking[i].trial.variant).short_name);
    thal_text_add(html, "</div>");
    thal_plot_write(study, kind, html);
    thal_text_add(html, "</section>\n");
}

static void add_plots(const thal_study *study, thal_text *html)
{
    const thal_measurement *best = &study->state.ranking[0];
    thal_text_add(html, "<div class='row plots'>");
    add_plot(study, THAL_PLOT_LATENCY, "Throughput and latency", html);
    if (best->memory_bytes > 0)
        add_plot(study, THAL_PLOT_MEMORY, "Throughput and memory", html);
    if (best->gpu_memory_bytes > 0)
        add_plot(study, THAL_PLOT_GPU_MEMORY, "Throughput and GPU memory", html);
    thal_text_add(html, "</div>\n");
}

static void add_cell(thal_text *html, bool known, double value)
{
    thal_text_printf(html, "<td>%s</td>", known ? thal_figure_of(value).text : "–");
}

static void add_row(const thal_study *study, const thal_measurement *m, const char *colour,
                    thal_text *html)
{
    thal_variant_facts facts = thal_study_facts(study, m->trial.variant);
    thal_text_add(html, "<tr><td>");
    if (colour)
        thal_text_printf(html, "<i class='%s'></i>", colour);
    thal_text_printf(html, "%s%s</td>", facts.short_name,
                     !colour && m->trial.confirms ? ", again" : "");
    add_cell(html, facts.instances, facts.instances);
    add_cell(html, facts.dynamic_batching, facts.max_batch_size);
    add_cell(html, facts.dynamic_batching, (double)facts.delay_us);
    add_cell(html, facts.threads, facts.threads);
    add_cell(html, true, m->trial.request_batch);
    add_cell(html, true, m->trial.load);
    add_cell(html, !m->failed, m->throughput);
    add_cell(html, !m->failed, m->p50_ms);
    add_cell(html, !m->failed, m->p99_ms);
    add_cell(html, m->memory_bytes > 0, mib(m->memory_bytes));
    if (study->state.ranking[0].gpu_memory_bytes > 0) {
        add_cell(html, !m->failed, mib(m->gpu_memory_bytes));
        add_cell(html, !m->failed, m->gpu_utilization * 100);
    }
    if (thal_goal_is_met(&study->search.goal, m))
        thal_text_add(html, "<td>met</td></tr>\n");
    else
        thal_text_printf(html, "<td class='miss'>%s</td></tr>\n", m->failed ? "failed" : "missed");
}

static void open_table(const thal_study *study, thal_text *html)
{
    thal_text_printf(html,
                     "<table><tr><th>Config<th>Instances<th>Batches up to<th>Delay µs<th>Threads"
                     "<th>Rows<th>%s<th>Infer/s<th>p50 ms<th>p99 ms<th>MiB%s<th>Limits</tr>\n",
                     study->options->by_rate ? "Rate" : "Concurrency",
                     study->state.ranking[0].gpu_memory_bytes > 0 ? "<th>GPU MiB<th>GPU %" : "");
}

static void add_limit(thal_text *html, const char *what, double value, const char *unit)
{
    if (value > 0)
        thal_text_printf(html, " %s %s %s.", what, thal_figure_of(value).text, unit);
}

static void add_finalists(const thal_study *study, thal_text *html)
{
    const thal_goal *goal = &study->search.goal;
    thal_text_add(html, "<section><h2>Finalists</h2>");
    open_table(study, html);
    for (size_t i = 0; i < study->state.ranked_count; i++)
        add_row(study, &study->state.ranking[i], thal_plot_colour(study, i), html);
    thal_text_add(html, "</table><p><small>Each finalist was measured again, for longer: these "
                        "figures, and the rings in the plots. Faint dots are the other configs.");
    add_limit(html, "The p99 latency may be", goal->latency_ms, "ms");
    add_limit(html, "Throughput must be", goal->throughput, "a second");
    add_limit(html, "Memory may be", mib(goal->memory_bytes), "MiB");
    add_limit(html, "GPU memory may be", mib(goal->gpu_memory_bytes), "MiB");
    thal_text_add(html, "</small></p></section>\n");
}

static void add_details(const thal_study *study, thal_text *html)
{
    thal_text config = {0};
    thal_pb_write_text(thal_study_config(study, study->state.ranking[0].trial.variant), &config);
    thal_text_add(html, "<details><summary>The best config.pbtxt</summary><pre>");
    thal_html_add_escaped(html, thal_text_string(&config));
    html->failed |= config.failed;
    thal_text_deinit(&config);
    thal_text_printf(html, "</pre></details>\n<details><summary>All %zu measurements</summary>",
                     study->count);
    open_table(study, html);
    for (size_t i = 0; i < study->count; i++)
        add_row(study, &study->history[i], NULL, html);
    thal_text_add(html, "</table></details>\n");
}

void thal_report_html(const thal_study *study, thal_text *html)
{
    thal_text_add(html, head);
    thal_text_add(html, "<title>");
    thal_html_add_escaped(html, study->model);
    thal_text_printf(html,
                     " · thalassa analyze</title>\n<small>thalassa analyze · over %s</small><h1>",
                     study->options->grpc ? "gRPC" : "HTTP");
    thal_html_add_escaped(html, study->model);
    thal_text_add(html, "</h1><p class='lead'>");
    thal_report_verdict(study, html);
    thal_text_add(html, "</p>\n");
    add_cards(study, html);
    add_plots(study, html);
    add_finalists(study, html);
    add_details(study, html);
}
