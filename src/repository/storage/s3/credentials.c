/* Keys come from the first of these that has any: Triton's credential file, the environment, a
 * profile. Nothing here uses the network or starts a program. */
#include "repository/storage/s3/s3.h"

#include "os/file.h"
#include "os/system.h"
#include "os/text_file.h"
#include "json/json.h"

#include <ctype.h>
#include <stdlib.h>

#define CLOUD_FILE "TRITON_CLOUD_CREDENTIAL_PATH"

enum {
    MAX_FILE_BYTES = 1 << 20
};

/* Keys are taken as a set, so that one source's token never goes with another's secret. */
static void fill_in(thal_s3_credentials *found, thal_s3_credentials offer)
{
    const char *region = found->region ? found->region : offer.region;
    if (!found->key_id && !found->secret && (offer.key_id || offer.secret))
        *found = offer;
    found->region = region;
}

static const char *string_member(const thal_json *object, const char *key)
{
    const thal_json *value = thal_json_member(object, key);
    return value && value->kind == THAL_JSON_STRING && value->size ? value->as.string : NULL;
}

static const thal_json *longest_match(const thal_json *entries, const char *url)
{
    const thal_json *best = NULL;
    for (size_t i = 0; entries && entries->kind == THAL_JSON_OBJECT && i < entries->size; i++) {
        const thal_json *entry = &entries->as.items[i];
        if (strncmp(url, entry->key, entry->key_size) == 0 &&
            (!best || entry->key_size > best->key_size))
            best = entry;
    }
    return best;
}

static thal_status read_cloud_file(thal_arena *arena, const char *url, thal_s3_credentials *found,
                                   const char **out_profile)
{
    const char *path = thal_system_variable(CLOUD_FILE);
    if (!path)
        return THAL_OK;
    char *text;
    size_t size;
    THAL_TRY(thal_status_prefix(thal_text_file_read(arena, path, MAX_FILE_BYTES, &text, &size),
                                CLOUD_FILE));
    const thal_json *root = NULL;
    thal_status status = thal_json_parse(arena, text, size, &root);
    bool is_valid = !status && root->kind == THAL_JSON_OBJECT;
    thal_status_free(status); /* Its message may quote the file. */
    if (!is_valid)
        return thal_fail(THAL_INVALID_ARG,
                         CLOUD_FILE ": '%s' is not a JSON object; write {\"s3\": {\"\": "
                                    "{\"key_id\": \"...\", \"secret_key\": \"...\"}}}",
                         path);
    const thal_json *entry = longest_match(thal_json_member(root, "s3"), url);
    fill_in(found, (thal_s3_credentials){.key_id = string_member(entry, "key_id"),
                                         .secret = string_member(entry, "secret_key"),
                                         .token = string_member(entry, "session_token"),
                                         .region = string_member(entry, "region"),
                                         .source = CLOUD_FILE});
    *out_profile = string_member(entry, "profile");
    return THAL_OK;
}

static char *trim(char *text)
{
    text += strspn(text, " \t");
    for (size_t size = strlen(text); size && isspace((unsigned char)text[size - 1]);)
        text[--size] = '\0';
    return text;
}

/* `heading` is what follows the bracket: "name]" or "profile name]". */
static bool names_profile(char *heading, const char *profile)
{
    heading[strcspn(heading, "]")] = '\0';
    heading = trim(heading);
    if (strncmp(heading, "profile ", 8) == 0)
        heading = trim(heading + 8);
    return strcmp(heading, profile) == 0;
}

static void read_setting(char *line, thal_s3_credentials *offer)
{
    const char *name = trim(strsep(&line, "="));
    const char *value = line ? trim(line) : "";
    if (!value[0])
        return;
    if (strcasecmp(name, "aws_access_key_id") == 0)
        offer->key_id = value;
    else if (strcasecmp(name, "aws_secret_access_key") == 0)
        offer->secret = value;
    else if (strcasecmp(name, "aws_session_token") == 0)
        offer->token = value;
    else if (strcasecmp(name, "region") == 0)
        offer->region = value;
}

static thal_status read_profile(thal_arena *arena, const char *variable, const char *file_name,
                                const char *profile, thal_s3_credentials *found)
{
    const char *path = thal_system_variable(variable);
    const char *home = thal_system_variable("HOME");
    if (!path && home && !(path = thal_arena_printf(arena, "%s/.aws/%s", home, file_name)))
        return thal_fail_memory();
    if (!path || !thal_path_exists(path) || strcmp(path, "/dev/null") == 0)
        return THAL_OK;
    char *text;
    size_t size;
    THAL_TRY(thal_text_file_read(arena, path, MAX_FILE_BYTES, &text, &size));
    thal_s3_credentials offer = {
        .source = thal_arena_printf(arena, "the profile '%s' in '%s'", profile, path)};
    if (!offer.source)
        return thal_fail_memory();
    for (bool inside = false; text;) {
        char *line = trim(strsep(&text, "\n"));
        if (line[0] == '[')
            inside = names_profile(line + 1, profile);
        else if (inside)
            read_setting(line, &offer);
    }
    fill_in(found, offer);
    return THAL_OK;
}

static bool has_blank_or_control(const char *text)
{
    for (; text && *text; text++) {
        if ((unsigned char)*text <= ' ')
            return true;
    }
    return false;
}

static thal_status check(const thal_s3_credentials *found, const char *named_profile)
{
    if (!found->key_id != !found->secret)
        return thal_fail(THAL_INVALID_ARG, "%s has only half of an S3 key; add the %s",
                         found->source, found->key_id ? "secret access key" : "access key ID");
    if (has_blank_or_control(found->key_id) || has_blank_or_control(found->token) ||
        (found->secret && strpbrk(found->secret, "\r\n")))
        return thal_fail(THAL_INVALID_ARG,
                         "an S3 key or token in %s holds a space or a line break; remove it",
                         found->source);
    if (named_profile && !found->key_id)
        return thal_fail(THAL_INVALID_ARG,
                         "the AWS profile '%s' is missing or has no keys; add it to "
                         "~/.aws/credentials. For a role, SSO or credential_process, get keys "
                         "with `aws configure export-credentials --format env`",
                         named_profile);
    return THAL_OK;
}

thal_status thal_s3_find_credentials(thal_arena *arena, const char *url,
                                     thal_s3_credentials *out_credentials)
{
    thal_s3_credentials found = {0};
    const char *named = NULL;
    THAL_TRY(read_cloud_file(arena, url, &found, &named));
    fill_in(&found, (thal_s3_credentials){.region = thal_system_variable("AWS_REGION")});
    fill_in(&found, (thal_s3_credentials){.region = thal_system_variable("AWS_DEFAULT_REGION")});
    if (!named) {
        fill_in(&found,
                (thal_s3_credentials){.key_id = thal_system_variable("AWS_ACCESS_KEY_ID"),
                                      .secret = thal_system_variable("AWS_SECRET_ACCESS_KEY"),
                                      .token = thal_system_variable("AWS_SESSION_TOKEN"),
                                      .source = "the environment"});
        named = thal_system_variable("AWS_PROFILE");
    }
    const char *profile = named ? named : "default";
    if (!found.key_id)
        THAL_TRY(
            read_profile(arena, "AWS_SHARED_CREDENTIALS_FILE", "credentials", profile, &found));
    if (!found.key_id || !found.region)
        THAL_TRY(read_profile(arena, "AWS_CONFIG_FILE", "config", profile, &found));
    *out_credentials = found;
    return check(&found, named);
}
