#include "runtime/drivers/fiber.h"

#include <stdint.h>

/* Weak, because the kernels or the program may be built with AddressSanitizer when this library is not. */
/* NOLINTBEGIN(bugprone-reserved-identifier) */
__attribute__((weak)) void __sanitizer_start_switch_fiber(void **fake_stack, const void *stack, size_t bytes);
__attribute__((weak)) void __sanitizer_finish_switch_fiber(void *fake_stack, const void **stack,
                                                           size_t *bytes);
/* NOLINTEND(bugprone-reserved-identifier) */

#define UNINSTRUMENTED __attribute__((no_sanitize("address", "thread")))

static void run(sc_fiber *fiber);

#if defined(__x86_64__) && !defined(SC_PORTABLE_FIBERS)

/* swapcontext makes a system call for the signal mask, which makes it some twenty times slower than this. */
void sc_fiber_switch(sc_registers *save, sc_registers *load, sc_fiber *argument);
__asm__(".pushsection .text\n"
        ".globl sc_fiber_switch\n"
        ".hidden sc_fiber_switch\n"
        ".type sc_fiber_switch, @function\n"
        "sc_fiber_switch:\n"
        "  push %rbp; push %rbx; push %r12; push %r13; push %r14; push %r15\n"
        "  mov %rsp, (%rdi)\n"
        "  mov (%rsi), %rsp\n"
        "  pop %r15; pop %r14; pop %r13; pop %r12; pop %rbx; pop %rbp\n"
        "  mov %rdx, %rdi\n"
        "  pop %rax\n"
        "  jmp *%rax\n"
        ".size sc_fiber_switch, . - sc_fiber_switch\n"
        ".popsection\n");

/* The frame that sc_fiber_switch pops: six registers, where to go, and a null return address for `run`. */
static UNINSTRUMENTED void aim_at_run(sc_fiber *fiber) {
    enum { SAVED = 6, FRAME = SAVED + 2 };
    volatile uintptr_t *frame = (uintptr_t *)(fiber->stack + fiber->stack_bytes) - FRAME;
    for (int i = 0; i < FRAME; i++)
        frame[i] = i == SAVED ? (uintptr_t)run : 0;
    fiber->own = (void *)frame;
}

#else

static _Thread_local sc_fiber *starting;

static UNINSTRUMENTED void sc_fiber_switch(sc_registers *save, sc_registers *load, sc_fiber *argument) {
    starting = argument;
    swapcontext(save, load);
}

static UNINSTRUMENTED void run_starting(void) {
    run(starting);
}

static void aim_at_run(sc_fiber *fiber) {
    getcontext(&fiber->own);
    fiber->own.uc_stack = (stack_t){.ss_sp = fiber->stack, .ss_size = fiber->stack_bytes};
    makecontext(&fiber->own, run_starting, 0);
}

#endif

static UNINSTRUMENTED void run(sc_fiber *fiber) {
    if (__sanitizer_finish_switch_fiber)
        __sanitizer_finish_switch_fiber(NULL, &fiber->caller_stack, &fiber->caller_stack_bytes);
    fiber->body(fiber);
    fiber->finished = true;
    sc_fiber_yield(fiber);
}

/* NOLINTNEXTLINE(readability-non-const-parameter): the fiber writes its stack */
void sc_fiber_prepare(sc_fiber *fiber, void (*body)(sc_fiber *), unsigned char *stack, size_t stack_bytes) {
    *fiber = (sc_fiber){.body = body, .stack = stack, .stack_bytes = stack_bytes};
    aim_at_run(fiber);
}

static UNINSTRUMENTED void resume_watched(sc_fiber *fiber) {
    void *fake_stack = NULL;
    __sanitizer_start_switch_fiber(&fake_stack, fiber->stack, fiber->stack_bytes);
    sc_fiber_switch(&fiber->caller, &fiber->own, fiber);
    __sanitizer_finish_switch_fiber(fake_stack, NULL, NULL);
}

static UNINSTRUMENTED void yield_watched(sc_fiber *fiber) {
    void *fake_stack = NULL;
    __sanitizer_start_switch_fiber(fiber->finished ? NULL : &fake_stack, fiber->caller_stack,
                                   fiber->caller_stack_bytes);
    sc_fiber_switch(&fiber->own, &fiber->caller, fiber);
    __sanitizer_finish_switch_fiber(fake_stack, &fiber->caller_stack, &fiber->caller_stack_bytes);
}

/* In both, the switch is a tail call: the processor mispredicts every return that follows one. */
UNINSTRUMENTED void sc_fiber_resume(sc_fiber *fiber) {
    if (__sanitizer_start_switch_fiber && __sanitizer_finish_switch_fiber)
        resume_watched(fiber);
    else
        sc_fiber_switch(&fiber->caller, &fiber->own, fiber);
}

UNINSTRUMENTED void sc_fiber_yield(sc_fiber *fiber) {
    if (__sanitizer_start_switch_fiber && __sanitizer_finish_switch_fiber)
        yield_watched(fiber);
    else
        sc_fiber_switch(&fiber->own, &fiber->caller, fiber);
}
