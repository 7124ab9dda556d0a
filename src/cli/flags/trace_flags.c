#include "cli/flags/trace_flags.h"

#include "base/checked.h"
#include "cli/flags/settings.h"

thal_status thal_trace_flags_collect(const thal_trace_flags *flags, thal_arena *arena,
                                     const thal_trace_setting **out_settings, size_t *out_count)
{
    const thal_trace_setting old[] = {
        {"triton", "file", flags->file, "--trace-file"},
        {"", "rate", flags->rate, "--trace-rate"},
        {"", "count", flags->count, "--trace-count"},
        {"triton", "log-frequency", flags->log_frequency, "--trace-log-frequency"},
    };
    thal_trace_setting *settings = THAL_ARENA_NEW(
        arena, thal_trace_setting, THAL_COUNT(old) + flags->levels.count + flags->config.count);
    if (!settings)
        return thal_fail_memory();
    size_t count = 0;
    for (size_t i = 0; i < THAL_COUNT(old); i++) {
        if (old[i].value)
            settings[count++] = old[i];
    }
    for (size_t i = 0; i < flags->levels.count; i++)
        settings[count++] =
            (thal_trace_setting){"", "level", flags->levels.items[i], "--trace-level"};
    for (size_t i = 0; i < flags->config.count; i++) {
        thal_backend_setting parts = {0};
        THAL_TRY(thal_setting_split(arena, flags->config.items[i], &parts));
        settings[count++] = (thal_trace_setting){parts.backend, parts.key, parts.value, NULL};
    }
    *out_settings = settings;
    *out_count = count;
    return THAL_OK;
}
