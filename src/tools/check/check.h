/* Loads models as a server would, with no port, and gathers what is wrong with them. */
#ifndef THAL_TOOLS_CHECK_CHECK_H
#define THAL_TOOLS_CHECK_CHECK_H

#include "service/service.h"

typedef struct thal_check_messages {
    const char **items;
    size_t count;
} thal_check_messages;

typedef struct thal_check_model {
    const char *name;
    thal_check_messages versions; /* Those that loaded. */
    thal_check_messages problems;
    const char *config; /* The newest version's completed config.pbtxt; NULL if none loaded. */
} thal_check_model;

/* A zeroed report is empty. */
typedef struct thal_check_report {
    thal_check_model *models;
    size_t model_count;
    thal_check_messages problems; /* Those of no one model, such as a path that does not exist. */
    thal_check_messages warnings;
    thal_arena arena;
} thal_check_report;

/* Blocks, and takes over the process's log, so no other thread may be running. What is wrong with
 * the models goes into the report, which needs deinit even after a failure. */
THAL_MUST_USE thal_status thal_check_run(const thal_service_options *options,
                                         thal_check_report *out_report);
void thal_check_report_deinit(thal_check_report *report);

size_t thal_check_problem_count(const thal_check_report *report);

/* Each appends one form of the report. */
void thal_check_write_text(const thal_check_report *report, thal_text *out_text);
void thal_check_write_json(const thal_check_report *report, thal_text *out_text);
void thal_check_write_configs(const thal_check_report *report, thal_text *out_text);

#endif
