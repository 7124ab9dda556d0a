/* All that the server needs of the operating system beyond POSIX. os/linux/ implements it. It
 * depends on libc alone, so a backend may link a copy.
 *
 * A function that returns an int fails as libc's do, with -1 and errno. Every descriptor is closed
 * on exec. */
#ifndef THAL_OS_OS_H
#define THAL_OS_OS_H

#include <pthread.h>
#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>
#include <sys/types.h>

/* descriptors.c */

/* Stream sockets that do not block. */
int thal_os_socket(int family);
int thal_os_accept(int listener);
/* How long a connection that was just accepted has waited for that. 0 if it is not known. */
uint32_t thal_os_backlog_wait_ms(int fd);

/* These block. */
int thal_os_socket_pair(int out_fds[2]);
int thal_os_pipe(int out_fds[2]);

/* An in-memory file of `size` zeros that has no path, cannot be shrunk, and is gone with its last
 * descriptor. `name` shows in listings. */
int thal_os_anonymous_file(const char *name, off_t size);

/* Frees the memory behind a range of such a file. */
void thal_os_drop_pages(int fd, uint64_t offset, uint64_t size);

/* Copies from the position of `from` to its end. */
int thal_os_copy_file(int from, int to);

/* Makes the empty file `to` a reflink of `from`: they share blocks until either is written. This
 * works only within one file system of a kind such as XFS or Btrfs. */
bool thal_os_clone_file(int from, int to);

/* Writes out all that is pending on the file system that holds `fd`. */
void thal_os_sync_files(int fd);

/* A waker is a descriptor that any thread can make readable, until it is cleared. No call blocks,
 * and close() destroys it. */
int thal_os_waker_create(void);
void thal_os_waker_wake(int waker);
void thal_os_waker_clear(int waker);

/* streams.c */

/* Opens the pipe behind `fd` again, for writes that do not block. Setting O_NONBLOCK on `fd` itself
 * would set it for every process that shares it. */
int thal_os_reopen_nonblocking(int fd);

/* From now on, what C's stdout or stderr (by `fd`) is given goes to `receive`, at the end of each
 * line. The descriptor is left as it is. Call it before another thread uses the stream. */
void thal_os_divert_stream(int fd, void (*receive)(const char *text, size_t size));

/* poller.c: waits on many descriptors. One thread waits; any may make the other calls. */

typedef struct thal_os_poller thal_os_poller;

enum {
    THAL_OS_READABLE = 1,
    THAL_OS_WRITABLE = 2,
    THAL_OS_CLOSED = 4, /* Reported without being asked for. */
    /* Edge-triggered: the owner must read all that has come at each event, and THAL_OS_WRITABLE is
     * reported once after each write that fell short. */
    THAL_OS_EDGES = 8,
};

enum {
    THAL_OS_MAX_EVENTS = 64
};

typedef struct thal_os_event {
    void *data; /* NULL for the alarm. */
    uint32_t flags;
} thal_os_event;

/* NULL on failure, with errno set. */
thal_os_poller *thal_os_poller_create(void);
/* Accepts NULL. */
void thal_os_poller_destroy(thal_os_poller *poller);

/* Readable while the poller has events, so that another poller can wait for it. */
int thal_os_poller_descriptor(const thal_os_poller *poller);

int thal_os_poller_add(thal_os_poller *poller, int fd, uint32_t flags, void *data);
void thal_os_poller_change(thal_os_poller *poller, int fd, uint32_t flags, void *data);
/* Before closing the descriptor. */
void thal_os_poller_remove(thal_os_poller *poller, int fd);

/* Sets a one-shot alarm, on the clock of thal_now_ns. It replaces any earlier one. */
void thal_os_poller_alarm(thal_os_poller *poller, uint64_t deadline_ns);

/* Returns how many events came; a signal may end it with none. -1 ms waits for ever. */
size_t thal_os_poller_wait(thal_os_poller *poller, thal_os_event out_events[THAL_OS_MAX_EVENTS],
                           int timeout_ms);

/* processes.c */

/* Kills the process group when the pipe's writing end closes, which it does however this process
 * ends. A member of the group must hold `read_end` too. */
void thal_os_kill_group_on_close(int read_end, pid_t group);

/* Resident memory, or 0 if that cannot be told: of one process, and of one with its descendants.
 * The descendants' libraries count once. */
uint64_t thal_os_resident_bytes(pid_t pid);
uint64_t thal_os_family_bytes(pid_t pid);

/* The running binary, with no link in its path. `out_path` holds PATH_MAX bytes. */
int thal_os_program_path(char *out_path);

/* The file of a handle from dlopen, for as long as it is open, or "" if that cannot be told. */
const char *thal_os_library_path(void *handle);

/* machine.c */

/* What this process is held to, by an affinity mask or a container. 0 means no limit. */
typedef struct thal_os_limits {
    uint32_t cpu_count;
    uint64_t memory_bytes;
} thal_os_limits;
thal_os_limits thal_os_own_limits(void);

/* If the process has just one core, the calling thread stops preempting the thread that wakes it.
 * Its share of the core stays the same. */
void thal_os_give_way_on_one_core(void);

/* The whole machine's use of its cores since it started, and of its memory. */
bool thal_os_cpu_ticks(uint64_t *out_busy, uint64_t *out_total);
bool thal_os_memory_use(uint64_t *out_used_bytes, uint64_t *out_total_bytes);

/* libc.c */

/* `name` has at most 15 bytes. */
void thal_os_name_thread(pthread_t thread, const char *name);
/* Makes the calling thread's timed waits end on time, not up to 50 µs late. */
void thal_os_sharpen_timers(void);
/* Returns the allocator's free pages to the system. */
void thal_os_trim_heap(void);
/* Limits the allocator's arenas, unless the user has set a limit. Call it before threads start. */
void thal_os_limit_heaps(unsigned count);
/* Initializes a lock at which readers wait behind a writer. No thread may take it twice. */
void thal_os_rwlock_init(pthread_rwlock_t *lock);

/* False if the system cannot give random bytes without blocking. */
bool thal_os_random(void *out_bytes, size_t size);

/* division.c: calls `on_trap` from a signal handler whenever an integer division traps in the
 * library that holds `function`, and goes on with a quotient of 0. Later calls do nothing. Only x86
 * traps. */
void thal_os_survive_divisions(void *function, void (*on_trap)(void));

#endif
