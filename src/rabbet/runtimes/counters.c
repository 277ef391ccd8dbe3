// Adds an instrumented program's or library's counters to its profile as it ends. `layout/profile/file.py` reads that.
//
// The file is replaced whole, under a lock, so that several processes may end at once and a crash loses nothing.
#include <asm/errno.h>
#include <asm/fcntl.h>
#include <asm/stat.h>
#include <linux/mman.h>

#include "system_calls.h"

#define HIDDEN __attribute__((visibility("hidden"), weak))
extern HIDDEN uint64_t __start_rabbet_counters[], __stop_rabbet_counters[];
extern HIDDEN const uint64_t __start_rabbet_schemas[], __stop_rabbet_schemas[];
extern HIDDEN const struct label { int32_t address, counter; } __start_rabbet_labels[], __stop_rabbet_labels[];
// A label gives an address the number of a counter. A cell says where one target of an indirect jump is counted.
// Each field of both is an offset from its own address, so that none needs a dynamic relocation.
extern HIDDEN const struct cell { int32_t table, target, function, counter; } __start_rabbet_cells[], __stop_rabbet_cells[];
// Through an integer, or the compiler would take the result for a part of the constant table, and drop stores to it.
#define FOLLOW(field) ((char *)((uintptr_t)&(field) + (field)))
// Not `pthread_atfork`, which a program may define.
int __register_atfork(void (*)(void), void (*)(void), void (*)(void), void *);
extern HIDDEN void *__dso_handle;

enum { SLOTS = 1 << 18, LONGEST_PATH = 4096, HEAD_WORDS = 2 };
static const union { char text[16]; uint64_t words[HEAD_WORDS]; } head = {.text = {"RABBET PROFILE 1"}};
static const uint64_t COUNTERS = 0x737265746e756f63, END = 0x646e65;  // "counters" and "end"

// A hash table of indirect calls. A key is the low 32 bits of the call's address, and those of its target.
struct slot { uint64_t key, value; };
__attribute__((used)) static struct slot indirect[SLOTS];
#include "arch_counters.h"

static char path[LONGEST_PATH], staged[LONGEST_PATH];

static char *append(char *to, const char *text, const char *start) {
  while (*text && to < start + LONGEST_PATH - 1) *to++ = *text++;
  *to = 0;
  return to;
}

static void complain(const char *cause) {
  static char message[LONGEST_PATH];
  char *end = append(message, "rabbet: warning: this run's counts are lost: ", message);
  end = append(append(append(append(end, cause, message), " '", message), path, message), "'\n", message);
  SYSTEM(write, 2, message, end - message);
}

static uint64_t *value_of(struct slot *table, uint64_t key, int adds) {
  uint64_t at = key * HASH_FACTOR >> 46;
  for (int tries = 0; tries < SLOTS; tries++, at = (at + 1) % SLOTS)
    if (table[at].key == key || !table[at].key) {
      if (adds) table[at].key = key;
      return table[at].key ? &table[at].value : 0;
    }
  return 0;
}

static void add(struct slot *table, uint64_t key, uint64_t count) {
  uint64_t *value = value_of(table, key, 1);
  if (value) *value += count;
}

// Addresses differ from run to run, so in the file an indirect call has the numbers of its two labels.
static void add_indirect(struct slot *merged, struct slot *numbers) {
  for (const struct label *label = __start_rabbet_labels; label < __stop_rabbet_labels; label++) {
    uint32_t address = (uintptr_t)FOLLOW(label->address);
    uint64_t *number = value_of(numbers, address | 1ul << 32, 1);
    if (number) *number = (uint64_t *)FOLLOW(label->counter) - __start_rabbet_counters;
  }
  for (struct slot *slot = indirect; slot < indirect + SLOTS; slot++) {
    uint64_t *site = slot->key ? value_of(numbers, slot->key >> 32 | 1ul << 32, 0) : 0;
    uint64_t *target = site ? value_of(numbers, (uint32_t)slot->key | 1ul << 32, 0) : 0;
    if (target) add(merged, *site << 32 | *target, slot->value);
  }
}

static void gather_jumps(void) {
  typedef uint64_t unaligned __attribute__((aligned(1)));
  for (const struct cell *cell = __start_rabbet_cells; cell < __stop_rabbet_cells; cell++) {
    unaligned *count = (unaligned *)(FOLLOW(cell->table) + (FOLLOW(cell->target) - FOLLOW(cell->function)));
    if (*count) *(uint64_t *)FOLLOW(cell->counter) += *count, *count = 0;
  }
}

static uint64_t *put(uint64_t *to, const volatile uint64_t *from, uint64_t count) {
  while (count--) *to++ = *from++;
  return to;
}

static int is_ours(const uint64_t *section, uint64_t words) {
  uint64_t size = __stop_rabbet_schemas - __start_rabbet_schemas, count = __stop_rabbet_counters - __start_rabbet_counters;
  if (section[0] != COUNTERS || words < 2 + size + count || section[2] != 8 * size || section[3] != count) return 0;
  for (uint64_t at = 0; at < size; at++)
    if (section[4 + at] != __start_rabbet_schemas[at]) return 0;
  return 1;
}

// Writes the old file's content plus our counts to `out`, and returns the end. Null if the old file is no profile.
static uint64_t *merge(const uint64_t *old, const uint64_t *old_end, uint64_t *out, struct slot *tables) {
  uint64_t size = __stop_rabbet_schemas - __start_rabbet_schemas, count = __stop_rabbet_counters - __start_rabbet_counters;
  const uint64_t *ours = 0;
  out = put(out, head.words, HEAD_WORDS);
  if (old != old_end) {
    if (old_end - old < HEAD_WORDS + 2 || old[0] != head.words[0] || old[1] != head.words[1]) return 0;
    for (old += HEAD_WORDS; old[0] != END;) {
      uint64_t words = old[1] / 8 + (old[1] % 8 != 0);
      if (old_end - old < 4 || words > (uint64_t)(old_end - old - 4)) return 0;
      if (!ours && is_ours(old, words)) ours = old;
      else out = put(out, old, 2 + words);
      old += 2 + words;
    }
  }
  uint64_t *section = out, *counters = put(section + 4, __start_rabbet_schemas, size);
  out = put(counters, __start_rabbet_counters, count);
  add_indirect(tables, tables + SLOTS);
  if (ours) {
    const uint64_t *earlier = ours + 4 + size;
    for (uint64_t at = 0; at < count; at++) counters[at] += *earlier++;
    for (; earlier + 1 < ours + 2 + ours[1] / 8; earlier += 2) add(tables, earlier[0], earlier[1]);
  }
  for (struct slot *slot = tables; slot < tables + SLOTS; slot++)
    if (slot->key) out = put(out, &slot->key, 2);
  section[0] = COUNTERS, section[1] = 8 * (out - section - 2), section[2] = 8 * size, section[3] = count;
  *out++ = END, *out++ = 0;
  return out;
}

// Whoever had the lock before may have put a new file in this one's place.
static long open_locked(struct stat *status) {
  for (struct stat current;;) {
    long file = SYSTEM(openat, HERE, path, O_RDWR | O_CREAT | O_CLOEXEC, 0666);
    if (file < 0) return file;
    while (SYSTEM(flock, file, LOCK_EX) == -EINTR) continue;
    SYSTEM(fstat, file, status);
    if (!SYSTEM(newfstatat, HERE, path, &current) && current.st_ino == status->st_ino) return file;
    SYSTEM(close, file);
  }
}

static int write_staged(const char *start, const char *end) {
  long file = SYSTEM(openat, HERE, staged, O_WRONLY | O_CREAT | O_TRUNC | O_CLOEXEC | O_NOFOLLOW, 0666), done = 1;
  for (; file >= 0 && start < end && (done = SYSTEM(write, file, start, end - start)) > 0;) start += done;
  int is_whole = file >= 0 && !SYSTEM(close, file) && start == end && !SYSTEM(renameat, HERE, staged, HERE, path);
  if (!is_whole) SYSTEM(unlinkat, HERE, staged);
  return is_whole;
}

// Runs after the program's own destructors, whose priorities start at 101.
__attribute__((destructor(1))) static void save(void) {
  gather_jumps();
  struct stat status;
  long file = open_locked(&status);
  if (file < 0) return complain("cannot open");
  enum { TYPE = 0170000, REGULAR = 0100000 };
  size_t own = (char *)__stop_rabbet_schemas - (char *)__start_rabbet_schemas;
  own += (char *)__stop_rabbet_counters - (char *)__start_rabbet_counters;
  size_t room = 3 * sizeof indirect + status.st_size + own + 128;
  long memory = SYSTEM(mmap, 0, room, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
  long old = status.st_size ? SYSTEM(mmap, 0, status.st_size, PROT_READ, MAP_PRIVATE, file, 0) : 0;
  if ((status.st_mode & TYPE) == REGULAR && memory > 0 && old >= 0) {
    uint64_t *start = (uint64_t *)(memory + 2 * sizeof indirect);
    uint64_t *end = status.st_size % 8 ? 0 : merge((void *)old, (void *)(old + status.st_size), start, (void *)memory);
    if (!end) complain("there is something other than a whole profile in");
    else if (!write_staged((char *)start, (char *)end)) complain("cannot write");
  }
  if (memory > 0) SYSTEM(munmap, memory, room);
  if (old > 0) SYSTEM(munmap, old, status.st_size);
  SYSTEM(flock, file, LOCK_UN);
  SYSTEM(close, file);
}

// Runs in a forked child, which counts from zero: the parent will report what has been counted so far.
static void start_anew(void) {
  gather_jumps();
  for (volatile uint64_t *counter = __start_rabbet_counters; counter < __stop_rabbet_counters; counter++)
    if (*counter) *counter = 0;
  for (struct slot *slot = indirect; slot < indirect + SLOTS; slot++)
    if (slot->value) slot->value = 0;
}

// Runs at start-up, since the program may change its directory and its environment later.
__attribute__((constructor(1))) static void find_profile(int count, char **arguments, char **environment) {
  const char *name = "rabbet.profile";
  for (; environment && *environment; environment++) {
    const char *entry = *environment, *wanted = "RABBET_PROFILE=";
    while (*wanted && *wanted == *entry) wanted++, entry++;
    if (!*wanted && *entry) name = entry;
  }
  long length = *name == '/' ? 0 : SYSTEM(getcwd, path, LONGEST_PATH - 1);
  append(length > 0 ? append(path + length - 1, "/", path) : path, name, path);
  append(append(staged, path, staged), ".rabbet-new", staged);
  __register_atfork(0, 0, start_anew, __dso_handle);
}
