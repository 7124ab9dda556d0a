/* Protobuf's text format, by recursive descent over the schema. It accepts what protobuf's C++
 * parser accepts, so a config that reads here also reads on Triton; most of the code explains
 * what is wrong with the rest. */
#include "base/spelling.h"
#include "proto/text_value.h"

enum {
    MAX_DEPTH = 32
};

/* A message that is being read. The root has no parent, field or opening token. */
typedef struct scope {
    thal_pb pb;
    const struct scope *parent;
    const upb_FieldDef *field;
    thal_token open;
    int depth;
} scope;

static thal_status read_fields(thal_lexer *lexer, const scope *here);

/* Appends "a { b { name ... } }" if a field `name` lies exactly `depth` messages below `type`. */
static bool describe_place(const upb_MessageDef *type, const char *name, int depth, thal_text *text)
{
    if (depth == 0) {
        const upb_FieldDef *field = upb_MessageDef_FindFieldByName(type, name);
        if (field)
            thal_text_printf(text, "%s%s", name,
                             upb_FieldDef_IsSubMessage(field) ? " { ... }" : ": ...");
        return field != NULL;
    }
    for (int i = 0; i < upb_MessageDef_FieldCount(type); i++) {
        const upb_FieldDef *field = upb_MessageDef_Field(type, i);
        if (!upb_FieldDef_IsSubMessage(field))
            continue;
        size_t size = text->size;
        thal_text_printf(text, "%s { ", upb_FieldDef_Name(field));
        if (describe_place(upb_FieldDef_MessageSubDef(field), name, depth - 1, text)) {
            thal_text_add(text, " }");
            return true;
        }
        text->size = size;
    }
    return false;
}

/* Looks for the field in the enclosing messages, then below this one, then below those. */
static bool suggest_place(const scope *here, const char *name, thal_text *fix)
{
    for (const scope *inner = here; inner->parent; inner = inner->parent) {
        if (upb_MessageDef_FindFieldByName(inner->parent->pb.type, name)) {
            thal_text_printf(
                fix, "it belongs outside '%s', so move it or close the '%c' of line %u",
                upb_FieldDef_Name(inner->field), inner->open.text.data[0], inner->open.line);
            return true;
        }
    }
    size_t size = fix->size;
    for (const scope *outer = here; outer; outer = outer->parent) {
        thal_text_add(fix, "it belongs in ");
        for (int depth = 1; depth <= 4; depth++) {
            if (describe_place(outer->pb.type, name, depth, fix))
                return true;
        }
        fix->size = size;
    }
    return false;
}

static void suggest_field(const scope *here, const char *name, thal_text *fix)
{
    const upb_MessageDef *type = here->pb.type;
    thal_spelling spelling = {.typed = name};
    for (int i = 0; i < upb_MessageDef_FieldCount(type); i++)
        thal_spelling_offer(&spelling, upb_FieldDef_Name(upb_MessageDef_Field(type, i)));
    /* The inference protocol says `shape` where a config says `dims`. */
    if (strcmp(name, "shape") == 0 && upb_MessageDef_FindFieldByName(type, "dims")) {
        thal_text_add(fix, "did you mean 'dims'?");
        return;
    }
    if ((!spelling.best || spelling.distance > 1) && suggest_place(here, name, fix))
        return;
    if (spelling.best) {
        thal_text_printf(fix, "did you mean '%s'?", spelling.best);
        return;
    }
    thal_text_add(fix, "remove it");
    for (int i = 0; i < upb_MessageDef_FieldCount(type); i++)
        thal_text_printf(fix, "%s%s", i ? ", " : ", or use one of ",
                         upb_FieldDef_Name(upb_MessageDef_Field(type, i)));
}

static thal_status fail_unknown_field(const thal_lexer *lexer, const scope *here)
{
    thal_token_string name = thal_token_text(lexer->token);
    thal_text message = {0};
    thal_text_printf(&message, "unknown field '%s'", name.text);
    if (here->field)
        thal_text_printf(&message, " in '%s'", upb_FieldDef_Name(here->field));
    thal_text_add(&message, "; ");
    suggest_field(here, name.text, &message);
    thal_status status = thal_lexer_fail(lexer, lexer->token, "%s", thal_text_string(&message));
    thal_text_deinit(&message);
    return status;
}

static char closer(thal_token open)
{
    return thal_token_is(open, '<') ? '>' : '}';
}

static thal_status fail_not_a_name(const thal_lexer *lexer, const scope *here)
{
    thal_token token = lexer->token;
    thal_token_string found = thal_token_describe(token);
    bool closes =
        thal_token_is(token, '}') || thal_token_is(token, ']') || thal_token_is(token, '>');
    if (here->field && (closes || token.kind == THAL_TOKEN_END))
        return thal_lexer_fail(lexer, token,
                               "found %s, but the '%c' of '%s' on line %u is still open; add '%c'",
                               found.text, here->open.text.data[0], upb_FieldDef_Name(here->field),
                               here->open.line, closer(here->open));
    if (closes)
        return thal_lexer_fail(lexer, token, "%s closes nothing; remove it", found.text);
    if (token.kind == THAL_TOKEN_STRING)
        return thal_lexer_fail(lexer, token,
                               "expected a field name, but found the string %s; unlike in JSON, "
                               "field names have no quotes",
                               found.text);
    if (token.kind == THAL_TOKEN_NUMBER)
        return thal_lexer_fail(lexer, token,
                               "expected a field name, but found %s; write several values as a "
                               "list, such as [1, 2]",
                               found.text);
    return thal_lexer_fail(lexer, token, "expected a field name, but found %s; remove it%s",
                           found.text,
                           thal_token_is(token, '{') ? ", or close the block before it" : "");
}

/* As in protobuf, a scalar that was given its default counts as not given. */
static thal_status check_unset(const thal_lexer *lexer, thal_pb pb, const upb_FieldDef *field)
{
    const char *name = upb_FieldDef_Name(field);
    if (!upb_FieldDef_IsRepeated(field) && thal_reflect_has(pb, field))
        return thal_lexer_fail(lexer, lexer->token,
                               "'%s' is already set on line %u; keep only one of the two", name,
                               thal_reflect_line(pb, field));
    const upb_OneofDef *oneof = upb_FieldDef_RealContainingOneof(field);
    const upb_FieldDef *rival = oneof ? upb_Message_WhichOneofByDef(pb.message, oneof) : NULL;
    if (rival)
        return thal_lexer_fail(lexer, lexer->token,
                               "'%s' cannot be combined with '%s' on line %u; keep only one of "
                               "the two",
                               name, upb_FieldDef_Name(rival), thal_reflect_line(pb, rival));
    return THAL_OK;
}

static void add_entry(thal_pb pb, const upb_FieldDef *map, thal_pb entry)
{
    const upb_FieldDef *key_field = thal_reflect_key_field(map);
    const upb_FieldDef *value_field = thal_reflect_value_field(map);
    upb_MessageValue key = thal_reflect_get(entry, key_field);
    if (upb_FieldDef_IsString(key_field))
        key.str_val.data = thal_reflect_view(key).data;
    upb_MessageValue value = thal_reflect_get(entry, value_field);
    if (upb_FieldDef_IsSubMessage(value_field)) {
        thal_pb child = thal_pb_mutable(entry, "value");
        thal_reflect_set_line(child, NULL, thal_pb_line(entry, "key"));
        value.msg_val = child.message;
    }
    thal_reflect_put(pb, map, key, value);
}

static thal_status read_message(thal_lexer *lexer, const scope *here, const upb_FieldDef *field)
{
    const upb_MessageDef *type = upb_FieldDef_MessageSubDef(field);
    const char *name = upb_FieldDef_Name(field);
    thal_token open = lexer->token;
    if (!thal_token_is(open, '{') && !thal_token_is(open, '<'))
        return thal_lexer_fail(
            lexer, open, "'%s' takes a block, but found %s; write %s { %s%s}", name,
            thal_token_describe(open).text, name,
            upb_MessageDef_FieldCount(type) ? upb_FieldDef_Name(upb_MessageDef_Field(type, 0)) : "",
            upb_MessageDef_FieldCount(type) ? ": ... " : "");
    if (here->depth == MAX_DEPTH)
        return thal_lexer_fail(lexer, open, "blocks are nested more than %d deep", MAX_DEPTH);

    scope inner = {thal_reflect_create(here->pb.store, type), here, field, open, here->depth + 1};
    thal_reflect_set_line(inner.pb, NULL, open.line);
    THAL_TRY(thal_lexer_next(lexer));
    THAL_TRY(read_fields(lexer, &inner));
    if (upb_FieldDef_IsMap(field))
        add_entry(here->pb, field, inner.pb);
    else
        thal_reflect_add(here->pb, field, (upb_MessageValue){.msg_val = inner.pb.message});
    return thal_lexer_next(lexer);
}

static thal_status read_value(thal_lexer *lexer, const scope *here, const upb_FieldDef *field)
{
    if (upb_FieldDef_IsSubMessage(field))
        return read_message(lexer, here, field);
    upb_MessageValue value = {.str_val = {NULL, 0}};
    THAL_TRY(thal_text_value_read(lexer, here->pb.store, field, &value));
    thal_reflect_add(here->pb, field, value);
    return THAL_OK;
}

static thal_status read_list(thal_lexer *lexer, const scope *here, const upb_FieldDef *field)
{
    const char *name = upb_FieldDef_Name(field);
    thal_token open = lexer->token;
    if (!upb_FieldDef_IsRepeated(field))
        return thal_lexer_fail(lexer, open, "'%s' takes one %s, not a list; remove the brackets",
                               name, upb_FieldDef_IsSubMessage(field) ? "{ } block" : "value");
    THAL_TRY(thal_lexer_next(lexer));
    while (!thal_token_is(lexer->token, ']')) {
        THAL_TRY(read_value(lexer, here, field));
        thal_token after = lexer->token;
        if (thal_token_is(after, ']'))
            break;
        if (!thal_token_is(after, ','))
            return thal_lexer_fail(lexer, after,
                                   "found %s in the list '%s' of line %u; put ',' between its "
                                   "items and ']' after the last",
                                   thal_token_describe(after).text, name, open.line);
        THAL_TRY(thal_lexer_next(lexer));
        if (thal_token_is(lexer->token, ']'))
            return thal_lexer_fail(lexer, after, "the list '%s' ends with a comma; remove it",
                                   name);
    }
    return thal_lexer_next(lexer);
}

static thal_status read_field(thal_lexer *lexer, const scope *here)
{
    thal_token name = lexer->token;
    if (name.kind != THAL_TOKEN_WORD)
        return fail_not_a_name(lexer, here);
    const upb_FieldDef *field =
        upb_MessageDef_FindFieldByNameWithSize(here->pb.type, name.text.data, name.text.size);
    if (!field)
        return fail_unknown_field(lexer, here);
    THAL_TRY(check_unset(lexer, here->pb, field));
    if (!thal_reflect_has(here->pb, field))
        thal_reflect_set_line(here->pb, field, name.line);

    THAL_TRY(thal_lexer_next(lexer));
    if (thal_token_is(lexer->token, ':'))
        THAL_TRY(thal_lexer_next(lexer));
    else if (!upb_FieldDef_IsSubMessage(field))
        return thal_lexer_fail(lexer, lexer->token,
                               "expected ':' after '%s', but found %s; write %s: VALUE",
                               upb_FieldDef_Name(field), thal_token_describe(lexer->token).text,
                               upb_FieldDef_Name(field));
    THAL_TRY(thal_token_is(lexer->token, '[') ? read_list(lexer, here, field)
                                              : read_value(lexer, here, field));
    bool separated = thal_token_is(lexer->token, ',') || thal_token_is(lexer->token, ';');
    return separated ? thal_lexer_next(lexer) : THAL_OK;
}

/* Stops at the token that ends the message. */
static thal_status read_fields(thal_lexer *lexer, const scope *here)
{
    while (!here->pb.store->failed) {
        if (here->field ? thal_token_is(lexer->token, closer(here->open))
                        : lexer->token.kind == THAL_TOKEN_END)
            return THAL_OK;
        THAL_TRY(read_field(lexer, here));
    }
    return thal_fail_memory();
}

thal_status thal_pb_read_text(thal_pb pb, const char *file, const char *text, size_t size)
{
    thal_lexer lexer;
    THAL_TRY(thal_lexer_init(&lexer, file, text, size));
    if (thal_token_is(lexer.token, '{'))
        return thal_lexer_fail(&lexer, lexer.token,
                               "this looks like JSON, but the file must be in protobuf text "
                               "format; drop the outer braces and the quotes around field names "
                               "and enum values, as in max_batch_size: 8");
    return read_fields(&lexer, &(scope){.pb = pb});
}
