/* Frameworks divide integers unchecked, and on x86 a zero divisor traps, as does the lowest integer
 * by -1: one request's value would end the server. So a trap inside the guarded library is given a
 * quotient of 0, and is noted so that the run can be failed. */
#include "division.h"

#include <link.h>
#include <pthread.h>
#include <signal.h>
#include <stdatomic.h>
#include <stdbool.h>
#include <stdint.h>

// NOLINTBEGIN(cppcoreguidelines-avoid-non-const-global-variables): a signal handler has no context.
static atomic_uint pool_traps; /* On the framework's own threads, which work for any run. */
static _Thread_local struct {
    volatile bool running;
    volatile bool trapped;
    unsigned pool_traps_before;
} this_thread;

#ifdef __x86_64__
static struct {
    uintptr_t code_start;
    size_t code_size;
    struct sigaction previous;
    pthread_mutex_t lock;
} guard = {.lock = PTHREAD_MUTEX_INITIALIZER};
// NOLINTEND(cppcoreguidelines-avoid-non-const-global-variables)

/* The length of the DIV or IDIV at `code`, and a mask of its operand's width. 0 if it is neither.
 */
static size_t decode_division(const uint8_t *code, uint64_t *out_mask)
{
    const uint8_t *at = code;
    bool is_word = false;
    for (; *at == 0x66 || *at == 0x2e || *at == 0x3e; at++) /* The last two are padding. */
        is_word |= *at == 0x66;
    bool is_wide = (*at & 0xf8) == 0x48;
    at += (*at & 0xf0) == 0x40; /* REX */
    if ((at[0] & 0xfe) != 0xf6 || (at[1] & 0x30) != 0x30)
        return 0;
    *out_mask = at[0] == 0xf6 ? UINT8_MAX : is_word && !is_wide ? UINT16_MAX : UINT64_MAX;

    unsigned mode = at[1] >> 6;
    bool has_index = mode != 3 && (at[1] & 7) == 4;
    unsigned base = at[1 + has_index] & 7;
    size_t displacement = mode == 1 ? 1 : mode == 2 || (mode == 0 && base == 5) ? 4 : 0;
    return (size_t)(at - code) + 2 + has_index + displacement;
}

static void on_trap(int number, siginfo_t *info, void *context)
{
    greg_t *registers = ((ucontext_t *)context)->uc_mcontext.gregs;
    uintptr_t address = (uintptr_t)registers[REG_RIP];
    bool is_ours = info->si_code == FPE_INTDIV && address - guard.code_start < guard.code_size;
    uint64_t mask = 0;
    // NOLINTNEXTLINE(performance-no-int-to-ptr)
    size_t length = is_ours ? decode_division((const uint8_t *)address, &mask) : 0;
    if (!length && (guard.previous.sa_flags & SA_SIGINFO)) { /* Such as another plug-in's guard. */
        guard.previous.sa_sigaction(number, info, context);
        return;
    }
    if (!length) {
        sigaction(number, &guard.previous, NULL);
        raise(number);
        return;
    }
    uint64_t dividend = (uint64_t)registers[REG_RAX];
    if (mask != UINT8_MAX)
        registers[REG_RDX] = (greg_t)(((uint64_t)registers[REG_RDX] & ~mask) | (dividend & mask));
    registers[REG_RAX] = (greg_t)(dividend & ~mask);
    registers[REG_RIP] += (greg_t)length;
    if (this_thread.running)
        this_thread.trapped = true;
    else
        atomic_fetch_add(&pool_traps, 1);
}

static int find_code(struct dl_phdr_info *library, size_t size, void *function)
{
    (void)size;
    for (size_t i = 0; i < library->dlpi_phnum; i++) {
        const ElfW(Phdr) *segment = &library->dlpi_phdr[i];
        uintptr_t start = library->dlpi_addr + segment->p_vaddr;
        if (segment->p_type == PT_LOAD && (uintptr_t)function - start < segment->p_memsz) {
            guard.code_start = start;
            guard.code_size = segment->p_memsz;
            return 1;
        }
    }
    return 0;
}

void thal_division_guard(void *function)
{
    struct sigaction action = {.sa_sigaction = on_trap, .sa_flags = SA_SIGINFO};
    pthread_mutex_lock(&guard.lock);
    if (!guard.code_size && dl_iterate_phdr(find_code, function))
        sigaction(SIGFPE, &action, &guard.previous);
    pthread_mutex_unlock(&guard.lock);
}
#else
void thal_division_guard(void *function)
{
    (void)function;
}
#endif

void thal_division_begin(void)
{
    this_thread.running = true;
    this_thread.trapped = false;
    this_thread.pool_traps_before = atomic_load(&pool_traps);
}

thal_division thal_division_end(void)
{
    this_thread.running = false;
    if (this_thread.trapped)
        return THAL_DIVISION_TRAPPED;
    return atomic_load(&pool_traps) == this_thread.pool_traps_before ? THAL_DIVISION_CLEAN
                                                                     : THAL_DIVISION_SUSPECT;
}
