// Decides which threads trace, and records their blocks. `twins/transform/hooks.py` writes the calls that lead here.
//
// Each program and library has a copy. All that is not static can be interposed, so a process uses only the first.
#include <errno.h>
#include <pthread.h>
#include <signal.h>
#include <stdbool.h>

#include "include/rabbet_trace.h"
#include "system_calls.h"

#define WEAK __attribute__((weak))
#pragma weak rabbet_tracer
extern char **environ;

enum { TABLE_VERSION = 2, GAP = 1, USUAL_STACK = 8 << 20 };

struct module {
  uint32_t version, function_count, table_size;
  uint32_t function_base;   // One more than the functions of the modules before it. Zero until it is added.
  uint32_t first_record;    // Zero until its table is in the file.
  const uint32_t *first_blocks;
  const char *table;
};

// A thread traces if the signal has come an odd number of times, and the reverse if its own flag is FLIPPED.
static volatile uint32_t toggles = 2;
enum { FLIPPED = 1, IN_CALLBACK = 2, PAUSED = 4 };
// A trace that goes to memory, for the program's compiler. It has only the records of one module.
struct recording {
  uint32_t *first, *next, *end;
  struct rabbet_location *location;
  struct module *module;
  uint32_t point, points_left;
};
static __thread __attribute__((tls_model("initial-exec"))) struct thread {
  int64_t cursor;
  uint32_t recording_since;  // Equal to `toggles` while records can go straight to the cursor.
  uint32_t paused_since;
  volatile uint8_t flag;
  uint8_t deferrals;
  uint32_t number, chunk_size, chunk_count;
  char *window, *callback_frame;
  struct recording recording;
} self;
// Twinned code reads these. The first is twice the number of flipped threads, plus one after an odd number of signals,
// and so zero while no thread traces. The second is the offset of `self.flag` from the thread pointer.
WEAK uint32_t __rabbet_trace_wanted;
WEAK int64_t __rabbet_trace_flag_offset;
// `rabbet.JIT` sets it, since this library cannot see what its units define.
WEAK void (*__rabbet_trace_tracer)(uint32_t, uint32_t) = rabbet_tracer;
#define tracer __rabbet_trace_tracer
static pthread_key_t thread_key;
static bool has_begun;
static int toggling_signal;

#include "stack_maps.h"
#include OF_ARCHITECTURE(arch_trace_patching.h)
#include "trace_file.h"
#include "trace_patching.h"
#include "trace_dispatch.h"

WEAK void __rabbet_trace_add(struct module *module);

static void enter_callback(char *frame) { self.callback_frame = frame, self.flag |= IN_CALLBACK; }

// A signal handler may jump out of a callback. We then find ourselves above it on the stack.
static void forget_abandoned_callback(char *frame) {
  if (self.flag & IN_CALLBACK && (uintptr_t)(frame - self.callback_frame) < USUAL_STACK) self.flag &= ~IN_CALLBACK;
}

static bool is_on(void) { return (self.flag ^ (toggles & 1)) == 1; }

static void end_pause(void) {
  if (self.flag & PAUSED) self.flag &= ~PAUSED, self.recording_since = self.paused_since;
}

// A block's record counts from its table's first, which is known only once that is in the file.
static void put_slowly(uint32_t record, bool is_block, struct module *module) {
  uint32_t now = toggles;
  if (self.recording.first) {
    if (module != self.recording.module) return;
    if (self.recording.next < self.recording.end) *self.recording.next++ = record + is_block * (GAP + 1);
    else rabbet_trace_stop(), self.recording.location->countdown = 0;
  } else if (!has_failed) {
    uint64_t mask = block_signals();
    if (add_table(module) && (self.recording_since == now || append(GAP)) && append(record + is_block * module->first_record))
      self.recording_since = now;
    restore_signals(mask);
  } else {
    self.recording_since = 0;
  }
}

__attribute__((preserve_most, noinline)) static bool record_slowly(uint32_t function, uint32_t block, struct module *module) {
  forget_abandoned_callback(__builtin_frame_address(0));
  end_pause();
  if (!is_on()) return false;
  if (tracer && !self.recording.first) {
    if (!module->function_base) __rabbet_trace_add(module);  // A library's constructor may call it before its own.
    enter_callback(__builtin_frame_address(0));
    tracer(module->function_base - 1 + function, block);
    self.flag &= ~IN_CALLBACK;
  } else {
    put_slowly(module->first_blocks[function] + block, true, module);
  }
  return true;
}

WEAK __attribute__((preserve_most)) bool __rabbet_trace_block(uint32_t function, uint32_t block, struct module *module) {
  if (__builtin_expect(self.recording_since == toggles && module->first_record, 1)) {
    int64_t claimed = advance(&self.cursor, STEP);
    if (__builtin_expect(claimed >= 0, 1))
      return *slot_of(claimed) = module->first_record + module->first_blocks[function] + block, true;
  }
  return record_slowly(function, block, module);
}

static void publish_flag(void) { __rabbet_trace_flag_offset = (char *)&self.flag - (char *)__builtin_thread_pointer(); }

static void set_flipped(bool is_flipped) {
  forget_abandoned_callback(__builtin_frame_address(0));
  end_pause();
  if ((self.flag & FLIPPED) == is_flipped) return;
  publish_flag();
  self.flag ^= FLIPPED, self.recording_since = 0;
  __atomic_add_fetch(&__rabbet_trace_wanted, is_flipped ? 2 : -2, __ATOMIC_SEQ_CST);
  update_dispatch(0, 0);
  if (has_begun) pthread_setspecific(thread_key, &self);
}

WEAK void rabbet_trace_start(void) { set_flipped(!(toggles & 1)); }
WEAK void rabbet_trace_stop(void) { set_flipped(toggles & 1); }
WEAK void rabbet_control_point(void) {}

#include "trace_values.h"
#include "trace_hot.h"

static void toggle(int signal) {
  __atomic_add_fetch(&toggles, 1, __ATOMIC_SEQ_CST);
  __atomic_xor_fetch(&__rabbet_trace_wanted, 1, __ATOMIC_SEQ_CST);
  update_dispatch(0, 0);
}

static void end_thread(void *unused) {
  // Go last, so that the program's own thread destructors are traced: pthreads runs up to four rounds of them.
  if (self.deferrals++ < 2 && !pthread_setspecific(thread_key, &self)) return;
  if (!(toggles & 1)) set_flipped(false);
  if (self.recording.first) SYSTEM(munmap, self.recording.first, MOST_RECORDS * sizeof(uint32_t)), self.recording.first = 0;
  release_window();
}

static void begin_child(void) {
  release_window();
  self.number = self.chunk_size = 0;
  mend_dispatch_in_child();
}

static const char *after(const char *prefix, const char *text) {
  while (*prefix && *prefix == *text) prefix++, text++;
  return *prefix ? 0 : text;
}

static const char *setting(const char *name_and_equals) {
  for (char **entry = environ; entry && *entry; entry++) {
    const char *value = after(name_and_equals, *entry);
    if (value) return *value ? value : 0;
  }
  return 0;
}

// Zero for one that is unknown.
static int signal_named(const char *name) {
  static const char names[][7] = {[SIGHUP] = "HUP",   [SIGINT] = "INT",   [SIGQUIT] = "QUIT", [SIGUSR1] = "USR1",
                                  [SIGUSR2] = "USR2", [SIGALRM] = "ALRM", [SIGTERM] = "TERM", [SIGURG] = "URG",
                                  [SIGPROF] = "PROF", [SIGIO] = "IO",     [SIGPWR] = "PWR",   [SIGWINCH] = "WINCH",
                                  [SIGVTALRM] = "VTALRM"};
  const char *rest, *plain = after("SIG", name) ? name + 3 : name;
  for (int number = 0; number < sizeof names / sizeof *names; number++)
    if (*names[number] && (rest = after(names[number], plain)) && !*rest) return number;
  int number = 0;
  while (*name >= '0' && *name <= '9' && number < 100) number = 10 * number + *name++ - '0';
  return *name ? 0 : number;
}

static void begin(void) {
  const char *signal = setting("RABBET_TRACE_SIGNAL="), *start = setting("RABBET_TRACE_START=");
  publish_flag();
  name_file(setting("RABBET_TRACE="));
  found_family();
  has_begun = !pthread_key_create(&thread_key, end_thread);
  pthread_atfork(0, 0, begin_child);
  static const struct sigaction action = {.sa_handler = toggle, .sa_flags = SA_RESTART};
  if (signal && (!(toggling_signal = signal_named(signal)) || sigaction(toggling_signal, &action, 0)))
    complain("RABBET_TRACE_SIGNAL takes a signal that can be caught, such as USR1, not", signal);
  if (start && ((*start >= '1' && *start <= '9') || (*start | 32) == 't' || (*start | 32) == 'y' || after("on", start)))
    toggle(0);
}

// Each twinned module's constructor calls this, so it runs under the loader's lock.
WEAK void __rabbet_trace_add(struct module *module) {
  static uint32_t function_count, module_count;
  if (module->version > TABLE_VERSION) complain("upgrade Rabbet: a module was twinned by a newer one", 0), __builtin_trap();
  if (module->function_base) return;
  if (!module_count++) begin();
  module->function_base = function_count + 1, function_count += module->function_count;
  if (setting("RABBET_TRACE=") && !tracer) add_table(module);
}

WEAK void __rabbet_trace_handle(const struct rabbet_patchpoint *point) {
  forget_abandoned_callback(__builtin_frame_address(0));
  uint8_t flag = self.flag;
  if (flag & IN_CALLBACK) return;
  uint32_t since = self.recording_since;
  enter_callback(__builtin_frame_address(0)), self.recording_since = 0;
  rabbet_patchpoint_handler(point);
  self.flag &= ~IN_CALLBACK, self.recording_since = self.flag == flag ? since : 0;
}

// For a JIT that closes, while its process goes on. Its trace is whole then, and the next may take the file.
WEAK void __rabbet_trace_close(void) {
  release_window();
  if (!head) return;
  if (owner == SYSTEM(getpid, 0)) head->has_exited = !has_failed, head->creator = 0;
  SYSTEM(munmap, head, PAGE);
  head = 0, has_failed = true;
}

// After the program's own destructors, whose priorities start at 101. If this is a library, it may now be unloaded.
__attribute__((destructor(1))) static void finish(void) {
  static const struct sigaction ignore = {.sa_handler = SIG_IGN};
  struct sigaction current;
  if (head && owner == SYSTEM(getpid, 0)) head->has_exited = !has_failed;
  if (has_begun) has_begun = false, pthread_key_delete(thread_key);
  if (toggling_signal && !sigaction(toggling_signal, 0, &current) && current.sa_handler == toggle)
    sigaction(toggling_signal, &ignore, 0);
}
