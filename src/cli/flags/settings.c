#include "cli/flags/settings.h"

thal_status thal_setting_check(const char *text)
{
    const char *equals = strchr(text, '=');
    if (equals && equals != text && equals[-1] != ',' && text[0] != ',')
        return THAL_OK;
    return thal_fail(THAL_INVALID_ARG, "'%s' is not a setting; write KEY=VALUE or NAME,KEY=VALUE",
                     text);
}

thal_status thal_setting_split(thal_arena *arena, const char *text, thal_backend_setting *out)
{
    char *rest = thal_arena_string(arena, text);
    if (!rest)
        return thal_fail_memory();
    out->backend = rest[strcspn(rest, ",=")] == ',' ? strsep(&rest, ",") : "";
    out->key = strsep(&rest, "=");
    out->value = rest;
    return THAL_OK;
}

thal_status thal_settings_collect(thal_arena *arena, thal_flag_list given, const char *python,
                                  const thal_backend_setting **out_settings, size_t *out_count)
{
    size_t count = given.count + (python != NULL);
    thal_backend_setting *settings = THAL_ARENA_NEW(arena, thal_backend_setting, count);
    if (!settings)
        return thal_fail_memory();
    for (size_t i = 0; i < given.count; i++)
        THAL_TRY(thal_setting_split(arena, given.items[i], &settings[i]));
    if (python)
        settings[given.count] =
            (thal_backend_setting){.backend = "python", .key = "interpreter", .value = python};
    *out_settings = settings;
    *out_count = count;
    return THAL_OK;
}
