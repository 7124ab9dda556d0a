/* The results of finished studies, each with a ranking, as text of several kinds. */
#ifndef THAL_ANALYZE_REPORT_H
#define THAL_ANALYZE_REPORT_H

#include "tools/analyze/study.h"

/* How the files start, which tells them from model-analyzer's own. */
#define THAL_REPORT_SIGNATURE "<!doctype html>\n<meta name='generator' content='thalassa analyze'>"
#define THAL_CSV_SIGNATURE                                                                         \
    "Model,Batch,Concurrency,Model Config Path,Instance Group,Max Batch Size,"                     \
    "Satisfies Constraints,Throughput (infer/sec),p99 Latency (ms),p50 Latency (ms),Request Rate,"

/* One page that needs no other file. */
void thal_report_html(const thal_study *study, thal_text *html);

/* Every measurement. */
void thal_report_csv(const thal_study *studies, size_t count, thal_text *csv);

/* The rankings, for programs and for a terminal. */
void thal_report_json(const thal_study *studies, size_t count, thal_text *json);
void thal_report_summary(const thal_study *study, thal_text *text);

/* A sentence or two, with nothing that HTML would need escaped. */
void thal_report_verdict(const thal_study *study, thal_text *text);

#endif
