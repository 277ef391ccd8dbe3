// The JIT's runtime in a Python process: first calls, and what `jit/client/ffi/runtime.py` asks of it.
#include "first_call.h"

// Reaching any other kind may call `malloc`.
#define THREAD_LOCAL __thread __attribute__((tls_model("initial-exec")))

// The frame of the innermost call from Python.
__attribute__((used)) static THREAD_LOCAL void *volatile innermost_entry;
void abandon_call(void *entry) __attribute__((noreturn, visibility("hidden")));

// What that call is to run, where it cannot be an argument of `rabbet_enter`.
__attribute__((used)) static THREAD_LOCAL const void *entry_of_thread;
const void **rabbet_entry_of_thread(void) { return &entry_of_thread; }

#include "arch_library.h"

void __register_frame_info(const void *frames, void *record);
void *__deregister_frame_info(const void *frames);
int __cxa_thread_atexit_impl(void (*)(void *), void *, void *library);
void *malloc(size_t), free(void *), abort(void) __attribute__((noreturn));
extern char __ehdr_start[];

// No table of addresses goes with a first call: the client has sent them already.
static const char *table_start(void) { return 0; }
static const char *table_end(void) { return 0; }

static void add_frames(struct chunk *chunk) {
  save_vectors();
  __register_frame_info((void *)chunk->frames, chunk->unwinders_own);
  restore_vectors();
}

// How many threads have a failure waiting. While it is zero, a call from Python need not check its thread's.
int rabbet_failures;
static THREAD_LOCAL const char *failure;
// Whether a failed first call may jump back to `rabbet_enter`. It must not jump over a callback's Python frames.
int (*rabbet_may_abandon)(void);

static void fail(const char *cause, uint64_t mask) {
  restore_signals(mask);
  if (innermost_entry && rabbet_may_abandon()) {
    if (!failure) __atomic_add_fetch(&rabbet_failures, 1, __ATOMIC_RELAXED);
    failure = cause;
    abandon_call(innermost_entry);
  }
  say(cause);
  abort();
}

// A callback has raised KeyboardInterrupt or the like. The call from Python ends where it would make the next one.
static THREAD_LOCAL int is_interrupted;
void rabbet_set_interrupted(int interrupted) { is_interrupted = interrupted; }

static void pass_gate(void) {
  if (!is_interrupted || !innermost_entry) return;
  is_interrupted = 0;
  abandon_call(innermost_entry);
}

const char *rabbet_take_failure(void) {
  const char *cause = failure;
  if (cause) __atomic_sub_fetch(&rabbet_failures, 1, __ATOMIC_RELAXED);
  failure = 0;
  return cause;
}

const char *rabbet_fetch(const struct home *home, uintptr_t stub) {
  uint64_t mask = block_signals();
  const char *cause = fetch(home, stub, WANTS_OPTIMIZED, mask);
  restore_signals(mask);
  return cause;
}

const char *rabbet_install(const char *message, size_t size) {
  long chunk = new_pages(0, size, 0);
  if (chunk < 0) return "there is no memory to map compiled code";
  copy((void *)chunk, message, size);
  uint64_t mask = block_signals();
  const char *cause = install((struct chunk *)chunk, 0);
  restore_signals(mask);
  return cause;
}

static void unmap(struct chunk *chunk) {
  if (chunk->frames) __deregister_frame_info((void *)chunk->frames);
  if (chunk->debug_size) {
    struct debug_entry *entry = &chunk->debug;
    *(entry->previous ? &entry->previous->next : &__rabbet_debug_list->first) = entry->next;
    if (entry->next) entry->next->previous = entry->previous;
    tell_debugger(REMOVED, entry);
  }
  SYSTEM(munmap, chunk->address, chunk->size);
  SYSTEM(munmap, chunk, content_of(chunk) - (char *)chunk);
}

// All of an owner's chunks, or else only the code behind the stub at this offset.
void rabbet_uninstall(uint64_t owner, uint64_t stub) {
  uint64_t mask = block_signals();
  take_lock();
  for (struct chunk **link = &chunks, *chunk; (chunk = *link);)
    if (chunk->owner == owner && (!stub || (chunk->jump_count && chunk->jumps[0].stub == stub))) {
      *link = chunk->next;
      unmap(chunk);
    } else {
      link = &chunk->next;
    }
  drop_lock();
  restore_signals(mask);
}

long rabbet_write_jump(uintptr_t code, uintptr_t target) {
  uint64_t mask = block_signals();
  take_lock();
  long status = allow_writes(code, 1);
  if (!status) write_jump(code, target);
  allow_writes(code, 0);
  drop_lock();
  restore_signals(mask);
  return status;
}

// A pending destructor of a thread-local. Its thread may outlive its unit, so it must be possible to cancel it.
struct farewell { struct farewell *next, **link; void (*destructor)(void *); void *object, *thread; uintptr_t unit; };
static struct farewell *farewells;

static void with_lock(void (*action)(struct farewell *), struct farewell *farewell) {
  uint64_t mask = block_signals();
  take_lock();
  action(farewell);
  drop_lock();
  restore_signals(mask);
}

static void enlist(struct farewell *farewell) {
  if ((farewell->next = farewells)) farewells->link = &farewell->next;
  *(farewell->link = &farewells) = farewell;
}

static void strike(struct farewell *farewell) {
  if (farewell->link && (*farewell->link = farewell->next)) farewell->next->link = farewell->link;
  farewell->link = 0;
}

static void at_end_of_thread(void *pending) {
  struct farewell *farewell = pending;
  int is_due = farewell->link != 0;
  with_lock(strike, farewell);
  if (is_due) farewell->destructor(farewell->object);
  free(farewell);
}

int rabbet_thread_atexit(void (*destructor)(void *), void *object, uintptr_t unit) {
  struct farewell *farewell = malloc(sizeof *farewell);
  if (!farewell) return -1;
  farewell->destructor = destructor;
  farewell->object = object;
  farewell->thread = &failure;
  farewell->unit = unit;
  with_lock(enlist, farewell);
  return __cxa_thread_atexit_impl(at_end_of_thread, farewell, __ehdr_start);
}

// Cancels the unit's pending destructors up to the next one of this thread, which it copies into `wanted`.
static void take_next(struct farewell *wanted) {
  wanted->destructor = 0;
  for (struct farewell *farewell = farewells; farewell && !wanted->destructor; farewell = farewell->next)
    if (farewell->unit == wanted->unit) {
      if (farewell->thread == &failure) wanted->destructor = farewell->destructor, wanted->object = farewell->object;
      strike(farewell);
    }
}

// As `exit` does, destroy this thread's objects and no other's.
void rabbet_destroy_thread_locals(uintptr_t unit) {
  struct farewell next;
  next.unit = unit;
  while (with_lock(take_next, &next), next.destructor) next.destructor(next.object);
}
