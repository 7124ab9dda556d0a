/* Flags whose values are [NAME,]KEY=VALUE. Results live in the arena. */
#ifndef THAL_CLI_FLAGS_SETTINGS_H
#define THAL_CLI_FLAGS_SETTINGS_H

#include "cli/flags/flags.h"
#include "model/runtime.h"

THAL_MUST_USE thal_status thal_setting_check(const char *text);

/* `text` has been checked. The value may hold commas. */
THAL_MUST_USE thal_status thal_setting_split(thal_arena *arena, const char *text,
                                             thal_backend_setting *out);

/* Every --backend-config, and --python (or NULL) as the Python backend's "interpreter". */
THAL_MUST_USE thal_status thal_settings_collect(thal_arena *arena, thal_flag_list given,
                                                const char *python,
                                                const thal_backend_setting **out_settings,
                                                size_t *out_count);

#endif
