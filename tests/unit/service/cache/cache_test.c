#include "service/cache/cache.h"

#include "expect.h"

#include <stdlib.h>

enum {
    OUTPUT_SIZE = 40000,
    CAPACITY = 100000, /* Two entries fit, and three do not. */
};

static int setup(void **state)
{
    thal_cache *cache = NULL;
    expect_ok(thal_cache_create(CAPACITY, &cache));
    *state = cache;
    return 0;
}

static int teardown(void **state)
{
    thal_cache_destroy(*state);
    return 0;
}

#define CACHE_TEST(test) cmocka_unit_test_setup_teardown(test, setup, teardown)

static thal_response *find(thal_cache *cache, const char *text)
{
    return thal_cache_find(cache, &(thal_cache_key){.bytes = (char *)text, .size = strlen(text)});
}

/* The output is filled with the key's first letter, and overwritten once it has been stored. */
static void store(thal_cache *cache, const char *text, size_t size)
{
    thal_cache_key key = {.bytes = strdup(text), .size = strlen(text)};
    assert_null(thal_cache_find(cache, &key));
    const int64_t shape[] = {(int64_t)size};
    thal_tensor output = {.name = "y", .datatype = THAL_TYPE_UINT8, .rank = 1, .shape = shape};
    void *data = memset(thal_tensor_allocate(&output, size), text[0], size);
    thal_request *request = thal_request_create();
    thal_cache_store(cache, key, request,
                     &(thal_response_body){.outputs = &output, .output_count = 1});
    memset(data, 0, size);
    thal_tensors_release(&output, 1);
    thal_request_release(request);
}

/* Takes the response, and returns its first byte; 0 for NULL. */
static char letter_of(thal_response *response)
{
    if (!response)
        return 0;
    char letter = *(const char *)response->body.outputs[0].data;
    thal_response_destroy(response);
    return letter;
}

static void the_least_recently_used_entry_is_evicted(void **state)
{
    store(*state, "a", OUTPUT_SIZE);
    store(*state, "b", OUTPUT_SIZE);
    assert_int_equal(letter_of(find(*state, "a")), 'a');
    store(*state, "c", OUTPUT_SIZE);
    assert_null(find(*state, "b"));
    assert_int_equal(letter_of(find(*state, "a")), 'a');
    assert_int_equal(letter_of(find(*state, "c")), 'c');

    const thal_cache_totals *totals = thal_cache_totals_of(*state);
    assert_int_equal(totals->entries, 2);
    assert_int_equal(totals->evictions, 1);
    assert_int_equal(totals->hits, 3);
    assert_int_equal(totals->misses, 4);
    assert_true(totals->size / 2 > OUTPUT_SIZE && totals->size <= CAPACITY);
}

static void an_entry_larger_than_the_cache_evicts_nothing(void **state)
{
    store(*state, "a", OUTPUT_SIZE);
    store(*state, "b", CAPACITY);
    assert_null(find(*state, "b"));
    assert_int_equal(letter_of(find(*state, "a")), 'a');
}

static void a_hit_outlives_its_entry(void **state)
{
    store(*state, "a", OUTPUT_SIZE);
    thal_response *hit = find(*state, "a");
    store(*state, "b", OUTPUT_SIZE);
    store(*state, "c", OUTPUT_SIZE);
    assert_null(find(*state, "a"));
    assert_int_equal(letter_of(hit), 'a');
}

/* These two words have one CRC-32. */
static void keys_with_one_hash_are_not_confused(void **state)
{
    store(*state, "plumless", 1);
    assert_null(find(*state, "buckeroo"));
    store(*state, "buckeroo", 1);
    assert_int_equal(letter_of(find(*state, "buckeroo")), 'b');
    assert_null(find(*state, "plumless"));
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        CACHE_TEST(the_least_recently_used_entry_is_evicted),
        CACHE_TEST(an_entry_larger_than_the_cache_evicts_nothing),
        CACHE_TEST(a_hit_outlives_its_entry),
        CACHE_TEST(keys_with_one_hash_are_not_confused),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
