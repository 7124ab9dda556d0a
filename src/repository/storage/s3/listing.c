#include "repository/storage/s3/s3.h"

#include "base/checked.h"
#include "base/hash.h"

#include <stdlib.h>

enum {
    MAX_PAGES = 10000,
    MAX_LISTING_BYTES = 256 << 20
};

typedef struct lister {
    thal_s3_session *session;
    const char *prefix;
    bool shallow;
    const char *token; /* Of the next page. Empty before the first, NULL after the last. */
    thal_s3_listing listing;
} lister;

static thal_status fail_malformed(const char *what)
{
    return thal_fail(THAL_UNAVAILABLE,
                     "the store's listing %s; check that the endpoint is the store's S3 port, and "
                     "that it has ListObjectsV2",
                     what);
}

static thal_status add(lister *self, thal_s3_object object)
{
    if (!object.key || !object.key[0] || strlen(object.key) > THAL_S3_MAX_KEY)
        return fail_malformed("has a malformed key");
    if (strncmp(object.key, self->prefix, strlen(self->prefix)) != 0)
        return fail_malformed("has a key outside the folder that was asked for");
    thal_s3_listing *listing = &self->listing;
    listing->objects =
        thal_arena_grow(&self->session->arena, listing->objects, listing->count, sizeof object);
    if (!listing->objects)
        return thal_fail_memory();
    listing->objects[listing->count++] = object;
    return THAL_OK;
}

static thal_status add_object(lister *self, thal_s3_xml entry)
{
    thal_arena *arena = &self->session->arena;
    thal_s3_object object = {.key = thal_s3_xml_text(arena, entry, "Key"),
                             .modified = thal_s3_xml_text(arena, entry, "LastModified")};
    const char *size = thal_s3_xml_text(arena, entry, "Size");
    char *etag = thal_s3_xml_text(arena, entry, "ETag");
    if (!size || !thal_parse_u64(size, strlen(size), &object.size) || !object.modified || !etag ||
        strpbrk(etag, "\r\n"))
        return fail_malformed("has a malformed size, time or ETag");
    etag += etag[0] == '"';
    etag[strcspn(etag, "\"")] = '\0';
    object.etag = etag;
    return add(self, object);
}

static thal_status read_next_token(lister *self, thal_s3_xml page)
{
    thal_arena *arena = &self->session->arena;
    const char *truncated = thal_s3_xml_text(arena, page, "IsTruncated");
    const char *token = thal_s3_xml_text(arena, page, "NextContinuationToken");
    if (!truncated || !token)
        return fail_malformed("is malformed");
    bool has_more = strcmp(truncated, "true") == 0;
    if (has_more && (!token[0] || strcmp(token, self->token) == 0))
        return fail_malformed("does not lead to its next page");
    self->token = has_more ? token : NULL;
    return THAL_OK;
}

/* An answer that is not a whole listing must never pass for an empty one, which unloads models. */
static thal_status read_page(lister *self, thal_text *body)
{
    const char *text = thal_text_string(body);
    thal_s3_xml page, entry;
    if (!thal_s3_xml_next(&(thal_s3_xml){text, text + strlen(text)}, "ListBucketResult", &page))
        return fail_malformed("is cut short or is not S3's");
    for (thal_s3_xml rest = page; thal_s3_xml_next(&rest, "Contents", &entry);)
        THAL_TRY(add_object(self, entry));
    for (thal_s3_xml rest = page; thal_s3_xml_next(&rest, "CommonPrefixes", &entry);) {
        const char *key = thal_s3_xml_text(&self->session->arena, entry, "Prefix");
        THAL_TRY(add(self, (thal_s3_object){.key = key, .etag = "", .modified = ""}));
    }
    return read_next_token(self, page);
}

static thal_status fetch_page(lister *self)
{
    /* In alphabetical order, which the signature needs. */
    thal_text query = {0}, body = {0};
    if (self->token[0]) {
        thal_text_add(&query, "continuation-token=");
        thal_s3_add_value(&query, self->token);
        thal_text_add(&query, "&");
    }
    thal_text_printf(&query, "%slist-type=2&prefix=", self->shallow ? "delimiter=%2F&" : "");
    thal_s3_add_value(&query, self->prefix);
    const char *text = thal_text_string(&query);
    thal_status status =
        query.failed ? thal_fail_memory() : thal_s3_query(self->session, text, &body);
    if (!status)
        status = read_page(self, &body);
    thal_text_deinit(&query);
    thal_text_deinit(&body);
    return status;
}

static int compare_keys(const void *a, const void *b)
{
    return strcmp(((const thal_s3_object *)a)->key, ((const thal_s3_object *)b)->key);
}

/* Not every store sorts, and some repeat a folder on the next page. */
static void sort(thal_s3_listing *listing)
{
    if (!listing->count)
        return;
    thal_s3_object *objects = listing->objects;
    qsort(objects, listing->count, sizeof *objects, compare_keys);
    size_t kept = 1;
    for (size_t i = 1; i < listing->count; i++) {
        if (compare_keys(&objects[kept - 1], &objects[i]) != 0)
            objects[kept++] = objects[i];
    }
    listing->count = kept;
}

thal_status thal_s3_list(thal_s3_session *session, const char *prefix, bool shallow,
                         thal_s3_listing *out_listing)
{
    *out_listing = (thal_s3_listing){0};
    lister self = {.session = session, .prefix = prefix, .shallow = shallow, .token = ""};
    size_t bytes_before = session->arena.size;
    for (unsigned pages = 0; self.token; pages++) {
        if (pages == MAX_PAGES || session->arena.size - bytes_before > MAX_LISTING_BYTES)
            return thal_fail(THAL_INVALID_ARG,
                             "the listing goes on after %zu objects in %u pages; name a folder "
                             "that holds only models",
                             self.listing.count, pages);
        THAL_TRY(fetch_page(&self));
    }
    sort(&self.listing);
    *out_listing = self.listing;
    return THAL_OK;
}

uint64_t thal_s3_stamp(const thal_s3_listing *listing)
{
    uint64_t hash = THAL_HASH_START;
    for (size_t i = 0; i < listing->count; i++) {
        const thal_s3_object *object = &listing->objects[i];
        hash = thal_hash(hash, object->key, strlen(object->key) + 1);
        hash = thal_hash(hash, object->etag, strlen(object->etag) + 1);
        hash = thal_hash(hash, object->modified, strlen(object->modified) + 1);
        hash = thal_hash(hash, &object->size, sizeof object->size);
    }
    return hash;
}
