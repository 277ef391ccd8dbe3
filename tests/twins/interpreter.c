// A bytecode interpreter with computed goto, recursion, longjmp, variadic and indirect calls, and a callback from libc.
// Each thread runs the same bytecode, and toggles its tracing from deep in a call, at points that only the seed decides.
#include <pthread.h>
#include <rabbet_trace.h>
#include <setjmp.h>
#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>
#define APART __attribute__((noinline))

enum { PUSH, ADD, MIX, NATIVE, CALL, TRY, THROW_IF_ODD, LOOP, RETURN };
struct machine { unsigned seed, toggles, turns; long sum; jmp_buf *handler; };

APART static void maybe_toggle(struct machine *m, int depth) {
  for (int i = 0; i < depth; i++) maybe_toggle(m, i);
  if ((m->seed = m->seed * 1103515245 + 12345) >> 16 & 7) return;
  if (m->toggles++ % 2) rabbet_trace_stop(); else rabbet_trace_start();
}

APART static long total(struct machine *m, int count, ...) {
  va_list more;
  va_start(more, count);
  double sum = 0;
  while (count--) maybe_toggle(m, 0), sum += va_arg(more, int) * va_arg(more, double);
  va_end(more);
  return sum;
}

static int compare(const void *a, const void *b) { return *(long *)a < *(long *)b ? -1 : *(long *)a > *(long *)b; }

static long median(struct machine *m, long x) {
  long count = 3 + x % 3, values[count];
  for (long i = 0; i < count; i++) values[i] = x * (i + 7) % 31, maybe_toggle(m, 1);
  qsort(values, count, sizeof *values, compare);
  return values[count / 2];
}

static long weigh(struct machine *m, long x) { return total(m, 2, (int)x % 100, 0.5, 3, 1.25); }
static long (*const volatile natives[])(struct machine *, long) = {median, weigh};

static const int code[] = {PUSH, 1, MIX, NATIVE, 0, CALL, 13, TRY, 18, LOOP, 2, RETURN, 0,
                           PUSH, 5, NATIVE, 1, RETURN, MIX, CALL, 13, THROW_IF_ODD, ADD, 3, RETURN};

static long run(struct machine *m, int at, long value);

APART static long attempt(struct machine *m, int at, long value) {
  jmp_buf here, *volatile outer = m->handler;
  m->handler = &here;
  long result = setjmp(here) ? 17 : run(m, at, value);
  m->handler = outer;
  return result < 0 ? -result : result;
}

static long run(struct machine *m, int at, long value) {
  static const void *const labels[] = {&&push, &&add, &&mix, &&native, &&call, &&try, &&throw, &&loop, &&leave};
#define NEXT goto *labels[code[at++]]
  NEXT;
push: value += code[at++]; NEXT;
add: value += code[at++] * 2; NEXT;
mix: value = (value * 31 + m->sum) % 1009; maybe_toggle(m, 2); NEXT;
native: value += natives[code[at++]](m, value); NEXT;
call: value ^= run(m, code[at++], value); NEXT;
try: m->sum += attempt(m, code[at++], value); NEXT;
throw: if (value % 2) maybe_toggle(m, 1), longjmp(*m->handler, 1); NEXT;
loop: rabbet_control_point(); at = m->turns-- ? code[at] : at + 1; NEXT;
leave: return value;
}

static void *work(void *machine) {
  ((struct machine *)machine)->sum += run(machine, 0, 0);
  return 0;
}

int main(void) {
  struct machine machines[4];
  pthread_t threads[4];
  for (int i = 0; i < 4; i++) machines[i] = (struct machine){.seed = i, .turns = 600 + i};
  for (int i = 0; i < 4; i++) pthread_create(&threads[i], 0, work, &machines[i]);
  for (int i = 0; i < 4; i++) pthread_join(threads[i], 0), printf("%ld %u\n", machines[i].sum, machines[i].toggles);
}
