/* Tracing a program that `rabbet twin` has made. `rabbet build` and `rabbet run` find this header, and add the runtime.
   For other compilers, `rabbet trace --include-dir` prints its directory. */
#ifndef RABBET_TRACE_H
#define RABBET_TRACE_H

#include <stddef.h>
#include <stdint.h>

#ifdef __cplusplus
extern "C" {
#endif

/* For the calling thread. They do not nest. */
__attribute__((nothrow)) void rabbet_trace_start(void);
__attribute__((nothrow)) void rabbet_trace_stop(void);

/* Marks a place where the running frame may change version. It does nothing in a program that is not twinned. */
__attribute__((nothrow)) void rabbet_control_point(void);

/* If the program defines it, it gets each block in the place of the trace file. What it calls is not traced. */
void rabbet_tracer(uint32_t function, uint32_t block);

/* For a tracing JIT: see docs/tracing-jit.md. In a program that is not twinned, these marks do nothing. */
typedef int32_t (*rabbet_compiled)(void *frame);

/* One for each place of the interpreted program where a loop may begin. It starts as zeros, and belongs to the runtime. */
struct rabbet_location { int32_t countdown; uint32_t wait, entries, point, era; const void *module; rabbet_compiled code; };

/* A control point that counts, and enters compiled code. The location may be null. */
__attribute__((nothrow)) void rabbet_control_point_at(struct rabbet_location *location);

/* They return their argument. A trace records it, and compiled code takes it for a constant, behind a guard. */
__attribute__((nothrow)) uint64_t rabbet_promote(uint64_t value);
__attribute__((nothrow)) void *rabbet_promote_pointer(const void *pointer);

/* Nothing is traced within such a function. A pure one also promises the same result whenever its arguments are the same. */
#define RABBET_OPAQUE __attribute__((annotate("rabbet-opaque"), noinline))
#define RABBET_PURE __attribute__((annotate("rabbet-pure"), noinline))

/* It lasts until the compiler returns. In Python, `rabbet.Trace.from_recording` takes its address. */
struct rabbet_recording { const uint32_t *records; size_t count; const void *table; size_t table_size; };
typedef rabbet_compiled (*rabbet_compiler)(const struct rabbet_recording *recording);

/* Once a location has been reached `hot` times, the thread records until it has passed `length` more, and calls `compile`.
   That returns the code for the first location, or null. Each further recording there waits eight times as long.
   A null `compile` makes all locations forget their code, which may then be freed once no thread is in it. */
__attribute__((nothrow)) void rabbet_trace_on_hot(rabbet_compiler compile, uint32_t hot, uint32_t length);

/* With --stackmaps. */
struct rabbet_patchpoint {
  uint64_t id;               /* Odd in the traced version. */
  uint32_t live_count;
  const void *record;        /* Its record in LLVM's stack map. */
  const uint64_t *registers; /* As they were there, by DWARF number. x86-64: 0 to 15, and the low halves of xmm0 to xmm15
                                as 17 to 32; those of xmm16 to xmm31 are 67 to 82, if the record names one of them.
                                AArch64: x0 to x30 and sp as 0 to 31, and the low halves of v0 to v31 as 64 to 95. */
};

/* If the program defines it, each patchpoint calls it. */
void rabbet_patchpoint_handler(const struct rabbet_patchpoint *point);

/* The bits of a live value, in the order of the table's `live`. Above its type's width, they mean nothing.
   A value that is neither a pointer, a float, a double nor an integer of up to 64 bits comes as its address. */
__attribute__((nothrow)) uint64_t rabbet_live_value(const struct rabbet_patchpoint *point, uint32_t index);

#ifdef __cplusplus
}
#endif
#endif
