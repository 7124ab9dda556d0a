#include "tools/analyze/plot.h"

#include "base/checked.h"

#include <math.h>
#include <stdio.h>

enum {
    WIDTH = 520,
    HEIGHT = 340,
    LEFT = 68,
    RIGHT = 500,
    TOP = 16,
    BOTTOM = 290
};

typedef struct axis {
    double low;
    double high;
    double step; /* 0 makes it logarithmic. */
} axis;

typedef struct plot {
    const thal_study *study;
    thal_plot_kind kind;
    axis x;
    axis y;
    thal_text *html;
} plot;

void thal_html_add_escaped(thal_text *html, const char *text)
{
    for (; *text; text++) {
        if (strchr("<>&\"'", *text))
            thal_text_printf(html, "&#%d;", *text);
        else
            thal_text_append(html, text, 1);
    }
}

thal_figure thal_figure_of(double value)
{
    thal_figure figure;
    if (value < 999.5 || value >= 1e9)
        snprintf(figure.text, sizeof figure.text, "%.3g", value);
    else if (value < 999999.5)
        snprintf(figure.text, sizeof figure.text, "%d,%03d", (int)lround(value) / 1000,
                 (int)lround(value) % 1000);
    else
        snprintf(figure.text, sizeof figure.text, "%.3gM", value / 1e6);
    return figure;
}

const char *thal_plot_colour(const thal_study *study, size_t rank)
{
    static const char *const colours[] = {"c0", "c1", "c2", "c3", "c4"};
    if (thal_variant_is_default(study->state.ranking[rank].trial.variant))
        return "base";
    return colours[rank ? 1 + (rank - 1) % (THAL_COUNT(colours) - 1) : 0];
}

static double x_value(thal_plot_kind kind, const thal_measurement *m)
{
    if (kind == THAL_PLOT_LATENCY)
        return fmax(m->p99_ms, 1e-3);
    return (kind == THAL_PLOT_MEMORY ? m->memory_bytes : m->gpu_memory_bytes) / THAL_BYTES_PER_MIB;
}

static double x_budget(const plot *self)
{
    const thal_goal *goal = &self->study->search.goal;
    thal_measurement limit = {.memory_bytes = goal->memory_bytes,
                              .gpu_memory_bytes = goal->gpu_memory_bytes};
    return self->kind == THAL_PLOT_LATENCY ? goal->latency_ms : x_value(self->kind, &limit);
}

/* The nearest of 1, 2, 5, 10, 20 and so on that is not below `value`. */
static double round_up(double value)
{
    double power = pow(10, floor(log10(value)));
    double digit = value / power;
    if (digit <= 1.001)
        return power;
    if (digit <= 2.001)
        return 2 * power;
    return (digit <= 5.001 ? 5 : 10) * power;
}

static axis linear_axis(double high)
{
    high = fmax(high * 1.04, 1e-3);
    double step = round_up(high / 6);
    return (axis){.high = ceil(high / step) * step, .step = step};
}

static void fit_axes(plot *self)
{
    double budget = x_budget(self);
    double low = budget > 0 ? budget : INFINITY;
    double high = budget;
    double top = self->study->search.goal.throughput;
    for (size_t i = 0; i < self->study->count; i++) {
        const thal_measurement *m = &self->study->history[i];
        if (m->failed)
            continue;
        low = fmin(low, x_value(self->kind, m));
        high = fmax(high, x_value(self->kind, m));
        top = fmax(top, m->throughput);
    }
    self->y = linear_axis(top);
    self->x = self->kind == THAL_PLOT_LATENCY && high > 8 * low
                  ? (axis){.low = low / 1.3, .high = high * 1.3}
                  : linear_axis(high);
}

static double x_place(const plot *self, double value)
{
    axis x = self->x;
    double share = x.step > 0 ? value / x.high : log(value / x.low) / log(x.high / x.low);
    return LEFT + share * (RIGHT - LEFT);
}

static double y_place(const plot *self, double value)
{
    return BOTTOM - value / self->y.high * (BOTTOM - TOP);
}

static void add_line(const plot *self, const char *style, double x1, double y1, double x2,
                     double y2)
{
    thal_text_printf(self->html, "<line class='%s' x1='%.1f' y1='%.1f' x2='%.1f' y2='%.1f'/>",
                     style, x1, y1, x2, y2);
}

static void add_label(const plot *self, const char *anchor, double x, double y, const char *text)
{
    thal_text_printf(self->html, "<text text-anchor='%s' x='%.1f' y='%.1f'>%s</text>", anchor, x, y,
                     text);
}

static void add_grid(const plot *self)
{
    static const char *const titles[] = {"p99 latency (ms)", "Server and workers (MiB)",
                                         "GPU memory in use (MiB)"};
    for (int i = 0; i * self->y.step <= self->y.high * 1.001; i++) {
        double y = y_place(self, i * self->y.step);
        add_line(self, i ? "grid" : "axis", LEFT, y, RIGHT, y);
        add_label(self, "end", LEFT - 8, y + 4, thal_figure_of(i * self->y.step).text);
    }
    double tick = self->x.step > 0 ? 0 : round_up(self->x.low);
    while (tick <= self->x.high * 1.001) {
        double x = x_place(self, tick);
        add_line(self, "grid", x, TOP, x, BOTTOM);
        add_label(self, "middle", x, BOTTOM + 18, thal_figure_of(tick).text);
        tick = self->x.step > 0 ? tick + self->x.step : round_up(tick * 1.1);
    }
    add_label(self, "middle", (LEFT + RIGHT) / 2.0, HEIGHT - 8, titles[self->kind]);
    thal_text_add(self->html, "<g transform='rotate(-90)'>");
    add_label(self, "middle", -(TOP + BOTTOM) / 2.0, 12, "Inferences a second");
    thal_text_add(self->html, "</g>\n");
}

static void add_budgets(const plot *self)
{
    if (x_budget(self) > 0) {
        double x = x_place(self, x_budget(self));
        add_line(self, "budget", x, TOP, x, BOTTOM);
        add_label(self, "middle", x, TOP - 5, "budget");
    }
    if (self->study->search.goal.throughput > 0) {
        double y = y_place(self, self->study->search.goal.throughput);
        add_line(self, "budget", LEFT, y, RIGHT, y);
        add_label(self, "start", LEFT + 4, y - 5, "minimum");
    }
}

static void add_point(const plot *self, const thal_measurement *m, const char *style, int radius)
{
    const thal_study *study = self->study;
    thal_text_printf(self->html,
                     "<circle class='%s' cx='%.1f' cy='%.1f' r='%d'><title>%s, %s %u: %s a second, "
                     "p99 %s ms</title></circle>\n",
                     style, x_place(self, x_value(self->kind, m)), y_place(self, m->throughput),
                     radius, thal_study_facts(study, m->trial.variant).short_name,
                     study->options->by_rate ? "rate" : "concurrency", m->trial.load,
                     thal_figure_of(m->throughput).text, thal_figure_of(m->p99_ms).text);
}

static bool is_on_curve(const thal_measurement *m, const thal_measurement *finalist)
{
    return !m->failed && !m->trial.confirms &&
           m->trial.request_batch == finalist->trial.request_batch &&
           thal_variant_equal(m->trial.variant, finalist->trial.variant);
}

static void add_finalist(const plot *self, size_t rank)
{
    const thal_study *study = self->study;
    const thal_measurement *finalist = &study->state.ranking[rank];
    thal_text_printf(self->html, "<g class='%s'><polyline points='", thal_plot_colour(study, rank));
    for (size_t i = 0; i < study->search.loads.count; i++) {
        for (const thal_measurement *m = study->history; m < study->history + study->count; m++) {
            if (is_on_curve(m, finalist) && m->trial.load == study->search.loads.items[i])
                thal_text_printf(self->html, "%.1f,%.1f ", x_place(self, x_value(self->kind, m)),
                                 y_place(self, m->throughput));
        }
    }
    thal_text_add(self->html, "'/>\n");
    for (const thal_measurement *m = study->history; m < study->history + study->count; m++) {
        if (is_on_curve(m, finalist))
            add_point(self, m, "step", 3);
    }
    add_point(self, finalist, "final", 6);
    thal_text_add(self->html, "</g>");
}

void thal_plot_write(const thal_study *study, thal_plot_kind kind, thal_text *html)
{
    plot self = {.study = study, .kind = kind, .html = html};
    fit_axes(&self);
    thal_text_printf(html, "<svg viewBox='0 0 %d %d' role='img'>", WIDTH, HEIGHT);
    add_grid(&self);
    add_budgets(&self);
    for (size_t i = 0; i < study->count; i++) {
        if (!study->history[i].failed && !study->history[i].trial.confirms)
            add_point(&self, &study->history[i], "other", 2);
    }
    for (size_t rank = study->state.ranked_count; rank > 0; rank--)
        add_finalist(&self, rank - 1);
    thal_text_add(html, "</svg>\n");
}
