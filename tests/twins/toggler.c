// Toggles any program's tracing at every few calls of the allocator, and so from nested calls, and reproducibly.
#include <rabbet_trace.h>

void *__libc_realloc(void *, size_t);

void *realloc(void *block, size_t size) {
  static __thread unsigned calls;
  if (++calls % 16 == 0) rabbet_trace_start();
  if (calls % 16 == 3) rabbet_trace_stop();
  return __libc_realloc(block, size);
}
