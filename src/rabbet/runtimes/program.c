// The JIT's runtime in a program of `rabbet run`.
#include "first_call.h"

// No kernel has smaller pages than these.
enum { PAGE = 4096, ARENA_PAGES = 1 << 18, NEXT_LIBRARY = -1, SET_NAME = 15, PAGE_SIZE_ENTRY = 6 };
unsigned long getauxval(unsigned long);

// The address of all that compiled code may refer to, as the linker and the loader have resolved it.
extern const char __start_rabbet_table[], __stop_rabbet_table[];
static const char *table_start(void) { return __start_rabbet_table; }
static const char *table_end(void) { return __stop_rabbet_table; }

static void fail(const char *cause, uint64_t mask) {
  say(cause);
  for (;;) SYSTEM(exit_group, 1);
}

static void pass_gate(void) {}

// Registering frames with libgcc would take a lock and call `malloc`, so we answer its searches instead.
struct frame { uint32_t size, parent; int32_t start, code_size; };
struct bases { void *text, *data; uintptr_t function; };
typedef const struct frame *finder(uintptr_t, struct bases *);

// Compiled code lies just below the executable. `frames` has the `.eh_frame` for each page, counting downwards.
extern const char __ehdr_start[];
static const struct frame *frames[ARENA_PAGES];
static finder *find_in_libraries;

static uintptr_t page_number(uintptr_t address) { return ((uintptr_t)__ehdr_start - 1 - address) / PAGE; }

static void add_frames(struct chunk *chunk) {
  for (uintptr_t page = chunk->address; page < chunk->address + chunk->size; page += PAGE)
    frames[page_number(page)] = (const struct frame *)chunk->frames;
}

const struct frame *_Unwind_Find_FDE(uintptr_t address, struct bases *bases) {
  const struct frame *frame = page_number(address) < ARENA_PAGES ? frames[page_number(address)] : 0;
  for (; frame && frame->size; frame = (const struct frame *)((const char *)&frame->parent + frame->size)) {
    uintptr_t start = (uintptr_t)&frame->start + frame->start;
    if (frame->parent && address - start < (uintptr_t)frame->code_size) {
      bases->text = bases->data = 0;
      bases->function = start;
      return frame;
    }
  }
  return find_in_libraries ? find_in_libraries(address, bases) : 0;
}

// Quick code from an earlier run. Its record is a chunk that has no pages.
struct linked_in { struct hook hook; const struct home *home; uintptr_t code, stub; };
extern struct linked_in __start_rabbet_quick[], __stop_rabbet_quick[];

// Asking for upgrades has the server load LLVM, which a short run has no time for.
enum { MILLISECONDS_BEFORE_ASKING = 50 };

static void adopt_quick_code(void) {
  struct linked_in *first = __start_rabbet_quick, *end = __stop_rabbet_quick;
  if (first == end) return;
  size_t size = sizeof(struct chunk) + sizeof chunks->jumps[0];
  long records = new_pages(0, (end - first) * size, 0);
  if (records < 0) fail("there is no memory to start the program", 0);
  page_size = getauxval(PAGE_SIZE_ENTRY);
  silent_until = milliseconds() + MILLISECONDS_BEFORE_ASKING;
  uintptr_t stubs = (uintptr_t)first->home & -page_size, stubs_size = (uintptr_t)end[-1].home + end[-1].stub + 16 - stubs;
  if (SYSTEM(mprotect, stubs, stubs_size, PROT_READ | PROT_WRITE | PROT_EXEC))
    fail("the system does not let this process map executable memory", 0);
  for (struct linked_in *quick = first; quick < end; quick++, records += size) {
    struct chunk *chunk = quick->hook.chunk = (struct chunk *)records;
    quick->hook.tick = tick;
    chunk->owner = quick->home->request.instance, chunk->hook = (uintptr_t)quick;
    chunk->jumps[0].stub = quick->stub, chunk->jumps[0].target = quick->code;
    chunk->tier.home = quick->home, chunk->tier.ticks_left = TICKS_BETWEEN_LOOKS;
    chunk->next = chunks, chunks = chunk;
    write_jump((uintptr_t)quick->home + quick->stub, quick->code);
  }
  SYSTEM(mprotect, stubs, stubs_size, PROT_READ | PROT_EXEC);
}

void *dlvsym(long library, const char *name, const char *version);

static void prepare(int count, const char **arguments) {
  adopt_quick_code();
  find_in_libraries = dlvsym(NEXT_LIBRARY, "_Unwind_Find_FDE", "GCC_3.0");
  // The kernel has named the process for the descriptor that it was started from.
  const char *name = arguments[0];
  for (const char *at = name; count && *at; at++)
    if (*at == '/') name = at + 1;
  SYSTEM(prctl, SET_NAME, name);
}
__attribute__((used, section(".preinit_array"))) static void (*const before_constructors)(int, const char **) = prepare;
