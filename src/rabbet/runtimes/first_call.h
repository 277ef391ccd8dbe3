// A first call: asking the JIT's server for a function's code, and mapping it. `jit/protocol/wire.py` is the other end.
//
// This runs on the caller's thread, wherever that is: in a signal handler, on a small stack, in a forked child, or
// inside the program's own `malloc`. So it makes nothing but system calls, and holds no descriptor between requests.
#include <asm/errno.h>
#include <linux/mman.h>
#include <linux/sched.h>
#include <linux/wait.h>

#include "system_calls.h"
#include "arch_first_call.h"

enum { UNIX_SOCKET = 1, STREAM_CLOSED_ON_EXEC = 1 | 02000000, NO_SIGPIPE = 0x4000, WHOLE = 0x100, SET_MASK = 2 };
enum { READABLE = 1, IGNORED = 1, TICK_NANOSECONDS = 50000000, TICKS_BETWEEN_LOOKS = 1000 };

struct home {  // The start of a block of stubs: their call of the runtime, and how to reach the server.
  char code[16];
  struct { uint16_t family; char name[22]; } server;
  struct request { uint64_t password[2], instance; uint32_t stub, want; uint64_t table_size; } request;
  uint64_t countersign[2];
};

enum { WANTS_ANY_CODE, WANTS_OPTIMIZED, WANTS_UPGRADE, WANTS_NEWS, WANTS_EXIT };

// What quick code has of the runtime, and the runtime of quick code. See `tiers.h`.
struct hook { uintptr_t (*tick)(const struct hook *, uint64_t *frame, uint32_t exit); struct chunk *chunk; };
struct tier {
  const struct home *home;
  int32_t ticks_left, is_upgraded;
  uint16_t awaited_exit, exit_reminders;
  uint32_t looks;
  uintptr_t continuation, shallowest, deepest;
  uintptr_t stacked;  // The sum of its frames, over the calls that were deeper than any before.
  uint64_t next_reminder, next_exit_reminder;
};
static uintptr_t tick(const struct hook *, uint64_t *, uint32_t);

// gdb's interface for JITs.
struct debug_entry { struct debug_entry *next, *previous; const char *object; uint64_t size; };
struct debug_list { uint32_t version, action; struct debug_entry *changed, *first; } __jit_debug_descriptor = {1};
struct debug_list *__rabbet_debug_list = &__jit_debug_descriptor;
__attribute__((noinline)) void __jit_debug_register_code(void);
enum { ADDED = 1, REMOVED };

// Linked code or data. The server's message stays in memory, as the record of the mapping.
struct chunk {
  struct debug_entry debug;
  struct chunk *next;
  uint64_t unwinders_own[8];
  struct tier tier;
  uint64_t countersign[2], message_size, owner, page_size, address, size, writable, writable_size, frames;
  uint64_t hook, jump_count, debug_size, content_size;
  uint32_t exit, is_pack;
  struct { uintptr_t stub, target; } jumps[];  // `stub` is an offset from the home.
  // The debug object follows, and then the content. Without a size, the content is an error's text.
};

static void add_frames(struct chunk *);
static void fail(const char *cause, uint64_t mask) __attribute__((noreturn));
static const char *table_start(void), *table_end(void);
// The stub of a home with this instance is never aimed. It leads to a callback, whose address is the password.
#define GATE (-1ul)
static void pass_gate(void);

static struct chunk *chunks;
static uintptr_t being_installed;
// Alone on its page, which a forked child finds zeroed: the thread that held the lock is not there.
static _Alignas(LARGEST_PAGE) struct { int held; char rest[LARGEST_PAGE - sizeof(int)]; } lock;
// The kernel's, as each message gives it: the C library cannot be asked from here.
static uintptr_t page_size;

static uint64_t block_signals(void) {
  uint64_t all = -1, mask;
  SYSTEM(rt_sigprocmask, SET_MASK, &all, &mask, sizeof mask);
  return mask;
}

static void restore_signals(uint64_t mask) { SYSTEM(rt_sigprocmask, SET_MASK, &mask, 0, sizeof mask); }

static void take_lock(void) {
  SYSTEM(madvise, &lock, sizeof lock, MADV_WIPEONFORK);
  const long microseconds_50[2] = {0, 50000};
  while (__atomic_exchange_n(&lock.held, 1, __ATOMIC_ACQUIRE)) SYSTEM(nanosleep, microseconds_50);
}

static void drop_lock(void) { __atomic_store_n(&lock.held, 0, __ATOMIC_RELEASE); }

static long new_pages(uintptr_t address, size_t size, int flags) {
  return SYSTEM(mmap, address, size, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS | flags, -1, 0);
}

static long allow_writes(uintptr_t code, int allowed) {
  uintptr_t start = (code - ROOM_BEFORE_A_JUMP) & -page_size;
  return SYSTEM(mprotect, start, code + 8 - start, PROT_READ | PROT_EXEC | (allowed ? PROT_WRITE : 0));
}

static char *debug_object_of(struct chunk *chunk) { return (char *)&chunk->jumps[chunk->jump_count]; }
static char *content_of(struct chunk *chunk) { return debug_object_of(chunk) + chunk->debug_size; }

void __jit_debug_register_code(void) { __asm__ volatile("" : : : "memory"); }

static void tell_debugger(int action, struct debug_entry *entry) {
  __rabbet_debug_list->action = action;
  __rabbet_debug_list->changed = entry;
  __jit_debug_register_code();
}

static void add_debug_object(struct chunk *chunk) {
  struct debug_entry *entry = &chunk->debug;
  entry->object = debug_object_of(chunk);
  entry->size = chunk->debug_size;
  if ((entry->next = __rabbet_debug_list->first)) entry->next->previous = entry;
  __rabbet_debug_list->first = entry;
  tell_debugger(ADDED, entry);
}

static int is_installed(const struct chunk *chunk) {
  for (const struct chunk *other = chunks; other; other = other->next)
    if (other->address == chunk->address) return other->owner == chunk->owner;
  return 0;
}

// Returns 1 if it is mapped now, 0 if another thread was first, or minus an error's number.
static long map(struct chunk *chunk) {
  // A child that was forked in the middle of this finds the pages half filled, and maps over them.
  int placement = being_installed == chunk->address ? MAP_FIXED : MAP_FIXED_NOREPLACE;
  long mapped = new_pages(chunk->address, chunk->size, placement);
  if (mapped != (long)chunk->address) return is_installed(chunk) ? 0 : mapped < 0 ? mapped : -EEXIST;
  being_installed = chunk->address;
  copy((void *)mapped, content_of(chunk), chunk->content_size);
  if (chunk->hook) ((struct hook *)chunk->hook)->tick = tick, ((struct hook *)chunk->hook)->chunk = chunk;
  // Constants are executable too, so that adjacent mappings merge: a process may have only 65,530.
  long status = SYSTEM(mprotect, mapped, chunk->size, PROT_READ | PROT_EXEC);
  if (!status && chunk->writable_size)
    status = SYSTEM(mprotect, chunk->writable, chunk->writable_size, PROT_READ | PROT_WRITE);
  if (status) return status;
  publish_code(mapped, chunk->content_size);
  if (chunk->frames) add_frames(chunk);
  if (chunk->debug_size) add_debug_object(chunk);
  chunk->next = chunks;
  chunks = chunk;
  being_installed = 0;
  return 1;
}

// A chunk that has been mapped stays as its record, without its content.
static void release_message(struct chunk *chunk, int is_kept) {
  uintptr_t end = (uintptr_t)chunk + chunk->message_size;
  uintptr_t unneeded = is_kept ? ((uintptr_t)content_of(chunk) + page_size - 1) & -page_size : (uintptr_t)chunk;
  if (unneeded < end) SYSTEM(munmap, unneeded, end - unneeded);
}

// Takes ownership of the message. Signals must be blocked. Returns the cause of a failure.
static const char *install(struct chunk *chunk, const struct home *home) {
  take_lock();
  page_size = chunk->page_size;
  chunk->tier.home = home, chunk->tier.ticks_left = TICKS_BETWEEN_LOOKS;
  long status = map(chunk);
  int is_kept = status == 1;
  for (uint64_t at = 0; at < chunk->jump_count && status >= 0; at++) {
    uintptr_t stub = (uintptr_t)home + chunk->jumps[at].stub;
    if ((status = allow_writes(stub, 1))) break;
    aim_stub_unless_aimed(stub, chunk->jumps[at].target);
    allow_writes(stub, 0);
  }
  release_message(chunk, is_kept);
  drop_lock();
  return status >= 0         ? 0
         : status == -ENOMEM ? "there is no memory to map compiled code"
         : status == -EEXIST ? "something else is mapped where the JIT puts its code"
                             : "the system does not let this process map executable memory";
}

static int transfer(long call, long socket, const void *start, long size, int flags) {
  for (long done, data = (long)start; size; data += done, size -= done)
    if ((done = system_call(call, socket, data, size, flags, 0, 0)) <= 0) return 0;
  return 1;
}

// Delivers the pending signals that `mask` lets in and that run no code. Returns whether others wait for a handler.
static int deliver_unhandled_signals(uint64_t mask) {
  uint64_t pending = 0, unhandled = 0, action[4];
  SYSTEM(rt_sigpending, &pending, sizeof pending);
  pending &= ~mask;
  for (int bit = 0; bit < 64; bit++)
    if (pending >> bit & 1 && !SYSTEM(rt_sigaction, bit + 1, 0, action, sizeof mask) && action[0] <= IGNORED)
      unhandled |= 1ul << bit;
  if (unhandled) restore_signals(~unhandled), block_signals();
  return pending != unhandled;
}

struct exchange {
  const struct home *home;
  uint32_t stub, want;
  uint64_t mask;      // The caller's signal mask.
  uint64_t patience;  // How many ticks a signal's handler must wait.
  struct chunk *reply;
  long socket;
  int is_interrupted;
};

// Compiling can take minutes, and signals cannot wait that long.
static int await_reply(struct exchange *exchange) {
  for (uint64_t ticks = 1; !exchange->is_interrupted; ticks++) {
    struct { int socket; short wanted, found; } watch = {exchange->socket, READABLE, 0};
    long tick[2] = {0, TICK_NANOSECONDS};
    if (SYSTEM(ppoll, &watch, 1, tick)) return 1;
    exchange->is_interrupted = deliver_unhandled_signals(exchange->mask) && ticks >= exchange->patience;
  }
  return 0;
}

static void ask(struct exchange *exchange) {
  const struct home *home = exchange->home;
  long socket = exchange->socket = SYSTEM(socket, UNIX_SOCKET, STREAM_CLOSED_ON_EXEC, 0);
  if (socket < 0) return;
  struct request request;
  copy(&request, &home->request, sizeof request);
  request.stub = exchange->stub, request.want = exchange->want;
  request.table_size = table_end() - table_start();
  struct chunk head;
  head.message_size = 0;
  long reply;
  if (!SYSTEM(connect, socket, &home->server, sizeof home->server) &&
      transfer(SYS_sendto, socket, &request, sizeof request, NO_SIGPIPE) &&
      transfer(SYS_sendto, socket, table_start(), request.table_size, NO_SIGPIPE) && await_reply(exchange) &&
      transfer(SYS_recvfrom, socket, &head, sizeof head, WHOLE) &&
      // Check that this is our server: any process may take the socket's name once it is free.
      head.countersign[0] == home->countersign[0] && head.countersign[1] == home->countersign[1] &&
      (reply = new_pages(0, head.message_size, 0)) > 0) {
    copy((void *)reply, &head, sizeof head);
    if (transfer(SYS_recvfrom, socket, (char *)reply + sizeof head, head.message_size - sizeof head, WHOLE))
      exchange->reply = (struct chunk *)reply;
  }
  SYSTEM(close, socket);
}

static void ask_with_a_spare_descriptor(void *exchange) {
  ((struct exchange *)exchange)->mask = -1;  // This child's signals are not the program's.
  SYSTEM(close, 0);
  ask(exchange);
}

// Signals must be blocked, and `mask` is what it was before. `stub` is an offset from the home.
static struct chunk *request(const struct home *home, uint32_t stub, uint32_t want, uint64_t mask) {
  struct exchange exchange = {home, stub, want, mask, 1, 0, 0, 0};
  // A handler may fork or never return, so it runs between requests, with nothing held. The server compiles on.
  // Patience grows, or a periodic timer could interrupt every request.
  for (ask(&exchange); exchange.is_interrupted; ask(&exchange)) {
    restore_signals(mask), block_signals();
    exchange.is_interrupted = 0;
    exchange.patience *= 2;
  }
  // Out of descriptors, ask from a child: the program's code for that error is usually not compiled yet.
  long child = exchange.socket == -EMFILE && want <= WANTS_OPTIMIZED ? call_in_child(ask_with_a_spare_descriptor, &exchange) : 0;
  if (child > 0) SYSTEM(wait4, child, 0, __WCLONE, 0);
  return exchange.reply;
}

// Returns the cause of a failure.
static const char *fetch(const struct home *home, uintptr_t stub, uint32_t want, uint64_t mask) {
  struct chunk *reply = request(home, stub - (uintptr_t)home, want, mask);
  if (!reply)
    return "a function must be compiled, but the JIT's server cannot be reached; if it was not killed, the process "
           "has shut itself off, and must be compiled beforehand (--eager, or eager=True)";
  return reply->size ? install(reply, home) : content_of(reply);
}

#include "tiers.h"

// Returns where to continue: at the stub, which now jumps to the code.
__attribute__((used)) static uintptr_t on_first_call(const char *in_home, uintptr_t in_stub) {
  const struct home *home = (const struct home *)(in_home - HOME_RETURN);
  if (home->request.instance == GATE) return pass_gate(), home->request.password[0];
  uint64_t mask = block_signals();
  const char *cause = fetch(home, in_stub - STUB_RETURN, WANTS_ANY_CODE, mask);
  if (cause) fail(cause, mask);
  restore_signals(mask);
  return in_stub - STUB_RETURN;
}

static void say(const char *cause) {
  const char *end = cause;
  while (*end) end++;
  const struct { const char *text; size_t size; } pieces[] = {{"rabbet: error: ", 15}, {cause, end - cause}, {"\n", 1}};
  SYSTEM(writev, 2, pieces, 3);
}
