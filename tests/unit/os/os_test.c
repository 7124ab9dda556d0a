/* What an implementation of os/os.h must do. */
#include "base/io.h"
#include "os/os.h"

#include "base/clock.h"
#include "expect.h"
#include "os/child.h"
#include "os/system.h"

#include <errno.h>
#include <fcntl.h>
#include <limits.h>
#include <netinet/in.h>
#include <poll.h>
#include <signal.h>
#include <stdlib.h>
#include <sys/socket.h>
#include <sys/stat.h>
#include <sys/wait.h>
#include <unistd.h>

enum {
    PATIENCE_MS = 60000
};

static bool is_readable(int fd, int timeout_ms)
{
    return poll(&(struct pollfd){.fd = fd, .events = POLLIN}, 1, timeout_ms) == 1;
}

static void check_and_close(int fd, int blocking_flag)
{
    assert_int_equal(fcntl(fd, F_GETFD), FD_CLOEXEC);
    assert_int_equal(fcntl(fd, F_GETFL) & O_NONBLOCK, blocking_flag);
    close(fd);
}

static void descriptors_close_on_exec_and_only_sockets_of_a_network_never_block(void **state)
{
    (void)state;
    int fds[4];
    assert_int_equal(thal_os_pipe(fds), 0);
    assert_int_equal(thal_os_socket_pair(fds + 2), 0);
    for (int i = 0; i < 4; i++)
        check_and_close(fds[i], 0);

    int listener = thal_os_socket(AF_INET);
    struct sockaddr_in address = {.sin_family = AF_INET, .sin_addr.s_addr = htonl(INADDR_LOOPBACK)};
    socklen_t size = sizeof address;
    assert_int_equal(bind(listener, (struct sockaddr *)&address, size), 0);
    assert_int_equal(getsockname(listener, (struct sockaddr *)&address, &size), 0);
    assert_int_equal(listen(listener, 1), 0);
    assert_int_equal(thal_os_accept(listener), -1);
    assert_int_equal(errno, EAGAIN);
    int client = thal_os_socket(AF_INET);
    assert_true(connect(client, (struct sockaddr *)&address, size) == 0 || errno == EINPROGRESS);
    assert_true(is_readable(listener, PATIENCE_MS));
    check_and_close(thal_os_accept(listener), O_NONBLOCK);
    check_and_close(client, O_NONBLOCK);
    check_and_close(listener, O_NONBLOCK);
}

static void an_anonymous_file_has_no_name_and_can_be_copied(void **state)
{
    (void)state;
    int from = thal_os_anonymous_file("from", 200000);
    int to = thal_os_anonymous_file("to", 0);
    assert_int_equal(pwrite(from, "end", 3, 200000), 3);
    assert_int_equal(thal_os_copy_file(from, to), 0);
    struct stat info;
    assert_int_equal(fstat(to, &info), 0);
    assert_int_equal(info.st_nlink, 0);
    assert_int_equal(info.st_size, 200003);
    char bytes[4];
    assert_int_equal(pread(to, bytes, 4, 199999), 4);
    assert_memory_equal(bytes, "\0end", 4);
    check_and_close(from, 0);
    assert_int_equal(thal_os_copy_file(from, to), -1);
    check_and_close(to, 0);
}

static void one_clearing_undoes_any_number_of_wakes(void **state)
{
    (void)state;
    int waker = thal_os_waker_create();
    assert_true(waker >= 0);
    thal_os_waker_clear(waker);
    assert_false(is_readable(waker, 0));
    for (int i = 0; i < 70000; i++)
        thal_os_waker_wake(waker);
    assert_true(is_readable(waker, 0));
    thal_os_waker_clear(waker);
    assert_false(is_readable(waker, 0));
    close(waker);
}

/* The flags of the only event, which must carry `data`; 0 if there is none. */
static uint32_t next_event(thal_os_poller *poller, const void *data, int timeout_ms)
{
    thal_os_event events[THAL_OS_MAX_EVENTS];
    size_t count = thal_os_poller_wait(poller, events, timeout_ms);
    if (!count)
        return 0;
    assert_int_equal(count, 1);
    assert_ptr_equal(events[0].data, data);
    return events[0].flags;
}

static void a_poller_reports_what_is_wanted_for_as_long_as_it_holds(void **state)
{
    (void)state;
    thal_os_poller *poller = thal_os_poller_create();
    int fds[2];
    assert_int_equal(thal_os_socket_pair(fds), 0);
    assert_int_equal(thal_os_poller_add(poller, -1, THAL_OS_READABLE, fds), -1);
    assert_int_equal(thal_os_poller_add(poller, fds[0], THAL_OS_READABLE, fds), 0);
    assert_int_equal(next_event(poller, fds, 2), 0);
    assert_int_equal(write(fds[1], "a", 1), 1);
    for (int i = 0; i < 2; i++)
        assert_int_equal(next_event(poller, fds, 0), THAL_OS_READABLE);
    thal_os_poller_change(poller, fds[0], THAL_OS_WRITABLE, fds + 1);
    assert_int_equal(next_event(poller, fds + 1, 0), THAL_OS_WRITABLE);
    close(fds[1]);
    assert_true(next_event(poller, fds + 1, 0) & THAL_OS_CLOSED);
    thal_os_poller_remove(poller, fds[0]);
    assert_int_equal(next_event(poller, fds, 0), 0);
    close(fds[0]);
    thal_os_poller_destroy(poller);
}

static void on_edges_room_is_reported_once_after_each_short_write(void **state)
{
    (void)state;
    thal_os_poller *poller = thal_os_poller_create();
    int fds[2];
    assert_int_equal(thal_os_socket_pair(fds), 0);
    uint32_t flags = THAL_OS_READABLE | THAL_OS_WRITABLE | THAL_OS_EDGES;
    assert_int_equal(thal_os_poller_add(poller, fds[0], flags, fds), 0);
    for (int i = 0; i < 2; i++) {
        assert_int_equal(next_event(poller, fds, 0), THAL_OS_WRITABLE);
        assert_int_equal(next_event(poller, fds, 0), 0);
        char bytes[4096] = {0};
        while (send(fds[0], bytes, sizeof bytes, MSG_DONTWAIT) > 0)
            continue;
        assert_int_equal(next_event(poller, fds, 0), 0);
        while (recv(fds[1], bytes, sizeof bytes, MSG_DONTWAIT) > 0)
            continue;
    }
    thal_os_poller_destroy(poller);
    close(fds[0]);
    close(fds[1]);
}

static void no_descriptor_starves_when_more_are_ready_than_fit(void **state)
{
    (void)state;
    enum {
        COUNT = THAL_OS_MAX_EVENTS + 10
    };
    thal_os_poller *poller = thal_os_poller_create();
    int fds[COUNT][2];
    bool seen[COUNT] = {0};
    for (size_t i = 0; i < COUNT; i++) {
        assert_int_equal(thal_os_pipe(fds[i]), 0);
        assert_int_equal(thal_os_poller_add(poller, fds[i][1], THAL_OS_WRITABLE, &seen[i]), 0);
    }
    for (int pass = 0; pass < 2; pass++) {
        thal_os_event events[THAL_OS_MAX_EVENTS];
        for (size_t count = thal_os_poller_wait(poller, events, 0); count--;)
            *(bool *)events[count].data = true;
    }
    thal_os_poller_destroy(poller);
    for (size_t i = 0; i < COUNT; i++) {
        assert_true(seen[i]);
        close(fds[i][0]);
        close(fds[i][1]);
    }
}

static void *ring_now(void *poller)
{
    thal_os_poller_alarm(poller, 0);
    return NULL;
}

static void the_alarm_rings_once_never_early_and_from_any_thread(void **state)
{
    (void)state;
    thal_os_poller *poller = thal_os_poller_create();
    uint64_t due_ns = thal_now_ns() + 2500 * THAL_NS_PER_US;
    thal_os_poller_alarm(poller, due_ns + 1000 * THAL_NS_PER_S);
    thal_os_poller_alarm(poller, due_ns);
    assert_true(next_event(poller, NULL, PATIENCE_MS));
    assert_true(thal_now_ns() >= due_ns);
    assert_int_equal(next_event(poller, NULL, 2), 0);
    pthread_t thread;
    assert_int_equal(pthread_create(&thread, NULL, ring_now, poller), 0);
    assert_true(next_event(poller, NULL, -1));
    pthread_join(thread, NULL);
    thal_os_poller_destroy(poller);
}

/* A shell and its own child, which both hold the pipe that is returned. */
static int start_family(thal_child *child)
{
    int fds[2];
    assert_int_equal(thal_os_pipe(fds), 0);
    /* Nothing forks after the echo: the lifeline's signal can miss a process during its fork. */
    const char *script = "sleep 100 & echo >&3; wait";
    thal_child_options options = {
        .arguments = (const char *const[]){"sh", "-c", script, NULL},
        .environment = (const char *const[]){"PATH=/usr/bin:/bin", NULL},
        .descriptors = &fds[1],
        .descriptor_count = 1,
    };
    assert_int_equal(thal_child_start(child, &options), 0);
    close(fds[1]);
    assert_int_equal(read(fds[0], &(char){0}, 1), 1);
    return fds[0];
}

static void expect_family_gone(int fd)
{
    assert_true(is_readable(fd, PATIENCE_MS));
    assert_int_equal(read(fd, &(char){0}, 1), 0);
    close(fd);
}

static void a_child_and_its_own_die_when_the_lifeline_closes(void **state)
{
    (void)state;
    thal_child child;
    int fd = start_family(&child);
    assert_false(is_readable(fd, 0));
    assert_int_equal(dup2(fd, child.lifeline), child.lifeline); /* Closes it, as dying would. */
    expect_family_gone(fd);
    assert_int_equal(WTERMSIG(thal_child_end(&child)), SIGKILL);
}

static void ending_a_child_leaves_nothing_to_reap(void **state)
{
    (void)state;
    thal_child child;
    int fd = start_family(&child);
    assert_int_equal(WTERMSIG(thal_child_end(&child)), SIGKILL);
    expect_family_gone(fd);
    assert_int_equal(waitpid(-1, NULL, WNOHANG), -1);
}

static void a_family_takes_more_memory_than_its_head(void **state)
{
    (void)state;
    thal_child child;
    int fd = start_family(&child);
    uint64_t alone = thal_os_resident_bytes(child.pid);
    assert_true(alone > 64 << 10 && alone < 64 << 20);
    /* A child that is only starting may count no memory yet. */
    uint64_t deadline_ns = thal_now_ns() + PATIENCE_MS * THAL_NS_PER_MS;
    while (thal_os_family_bytes(child.pid) <= alone)
        assert_true(thal_now_ns() < deadline_ns);
    thal_child_end(&child);
    close(fd);
    assert_int_equal(thal_os_resident_bytes(child.pid), 0);
}

static void the_binary_directory_is_whole_or_absent(void **state)
{
    (void)state;
    char path[PATH_MAX];
    assert_true(thal_system_binary_directory(path, sizeof path));
    assert_string_equal(strrchr(path, '/'), "/tests");
    assert_false(thal_system_binary_directory(path, 4));
}

static void errors_have_words_and_random_bytes_differ(void **state)
{
    (void)state;
    char buffer[128];
    assert_string_equal(thal_errno_text(ENOENT, buffer, sizeof buffer), strerror(ENOENT));
    expect_contains(thal_errno_text(9999, buffer, sizeof buffer), "9999");
    uint64_t numbers[2] = {0};
    assert_true(thal_os_random(numbers, sizeof numbers));
    assert_true(numbers[0] != numbers[1]);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(descriptors_close_on_exec_and_only_sockets_of_a_network_never_block),
        cmocka_unit_test(an_anonymous_file_has_no_name_and_can_be_copied),
        cmocka_unit_test(one_clearing_undoes_any_number_of_wakes),
        cmocka_unit_test(a_poller_reports_what_is_wanted_for_as_long_as_it_holds),
        cmocka_unit_test(on_edges_room_is_reported_once_after_each_short_write),
        cmocka_unit_test(no_descriptor_starves_when_more_are_ready_than_fit),
        cmocka_unit_test(the_alarm_rings_once_never_early_and_from_any_thread),
        cmocka_unit_test(a_child_and_its_own_die_when_the_lifeline_closes),
        cmocka_unit_test(ending_a_child_leaves_nothing_to_reap),
        cmocka_unit_test(a_family_takes_more_memory_than_its_head),
        cmocka_unit_test(the_binary_directory_is_whole_or_absent),
        cmocka_unit_test(errors_have_words_and_random_bytes_differ),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
