/* Cooperative threads for the emulator. */
#ifndef SC_FIBER_H
#define SC_FIBER_H

#include <stdbool.h>
#include <stddef.h>

#if defined(__x86_64__) && !defined(SC_PORTABLE_FIBERS)
typedef void *sc_registers; /* the stack pointer; the rest is saved on the stack */
#else
#include <ucontext.h>
typedef ucontext_t sc_registers;
#endif

typedef struct sc_fiber {
    sc_registers own, caller;
    void (*body)(struct sc_fiber *fiber);
    unsigned char *stack;
    size_t stack_bytes;
    bool finished;
    /* For AddressSanitizer, which must be told of each change of stack. */
    const void *caller_stack;
    size_t caller_stack_bytes;
} sc_fiber;

/* Readies `body` to run at the next resume. The stack's ends are multiples of 16. */
void sc_fiber_prepare(sc_fiber *fiber, void (*body)(sc_fiber *), unsigned char *stack, size_t stack_bytes);

/* Runs the fiber until it yields or finishes. */
void sc_fiber_resume(sc_fiber *fiber);
void sc_fiber_yield(sc_fiber *fiber);

#endif
