#include "os/os.h"

#include <link.h>
#include <signal.h>

#ifdef __x86_64__
// NOLINTBEGIN(cppcoreguidelines-avoid-non-const-global-variables): a signal handler has no context.
static struct {
    uintptr_t code_start;
    size_t code_size;
    void (*on_trap)(void);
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

static void on_signal(int number, siginfo_t *info, void *context)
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
    guard.on_trap();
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

void thal_os_survive_divisions(void *function, void (*on_trap)(void))
{
    struct sigaction action = {.sa_sigaction = on_signal, .sa_flags = SA_SIGINFO};
    pthread_mutex_lock(&guard.lock);
    if (!guard.code_size && dl_iterate_phdr(find_code, function)) {
        guard.on_trap = on_trap;
        sigaction(SIGFPE, &action, &guard.previous);
    }
    pthread_mutex_unlock(&guard.lock);
}
#else
void thal_os_survive_divisions(void *function, void (*on_trap)(void))
{
    (void)function;
    (void)on_trap;
}
#endif
