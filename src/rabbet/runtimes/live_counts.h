// Keeps a program's or library's counters in a shared mapping of its profile, so that they survive `_exit`, `exec` and
// any signal. `layout/profile/live.py` reads them, and `docs/tuning.md` has the format.
//
// Increments are not atomic, so processes that run at once must not share counters. Each takes a slot in the file, by a
// lock that lasts as long as its mapping. A later process takes the same slot again, and counts on from there.
#include <asm/errno.h>
#include <asm/fcntl.h>
#include <asm/stat.h>
#include <linux/mman.h>

#include "system_calls.h"

#define HIDDEN __attribute__((visibility("hidden"), weak))
#define SPELLED(number) #number
#define SPELLED_OUT(macro) SPELLED(macro)
// The runtime is linked last, so this makes a section of counters start and end on a page boundary.
#define IN_WHOLE_PAGES(section) __asm__(".pushsection " section "; .balign " SPELLED_OUT(LARGEST_PAGE) "; .popsection")

extern HIDDEN const char __ehdr_start[];
// Not `pthread_atfork`, which a program may define.
int __register_atfork(void (*)(void), void (*)(void), void (*)(void), void *);
extern HIDDEN void *__dso_handle;

enum { LONGEST_PATH = 4096, REGIONS = 3, PIECES = 3, MOST_PAIRS = 1 << 18, HEADER_BYTES = 16, FROM_START = 0 };
static const uint64_t PROGRAM = 0x6d6172676f7270, SLOT = 0x746f6c73, END = 0x646e65;  // "program", "slot" and "end"
static const union { char text[16]; uint64_t words[2]; } head = {.text = {"RABBET PROFILE 2"}};

// A hash table of what indirect calls have reached. The includer makes the keys, of offsets from `__ehdr_start`.
struct pair { uint64_t key, count; };
#define HASH_FACTOR 0x9E3779B97F4A7C15
__attribute__((used)) static _Alignas(LARGEST_PAGE) struct pair pairs[MOST_PAIRS];
// Only its start is in use, and in the file.
__attribute__((used)) static struct pair *volatile pairs_end = pairs + 2;
__attribute__((used)) static volatile uint64_t hash_shift = 63;

struct span { const char *start, *end; };
#define SECTION(name) \
  ({ extern HIDDEN const char __start_##name[], __stop_##name[]; (struct span){__start_##name, __stop_##name}; })
// The regions are the counters, with the hash table last. The pieces say what they mean.
struct program { uint64_t kind; struct span regions[REGIONS], pieces[PIECES]; };
static struct program program;
static struct span contents[PIECES];  // What goes into the file for each piece.
static uint64_t program_id;

// `rabbet tune` writes its own path over this one, since a server may clear its environment.
static volatile char default_path[LONGEST_PATH] = "rabbet.profile\0<the default path>";
static char path[LONGEST_PATH];

static char *append(char *to, const volatile char *text, const char *start) {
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

static uint64_t size_of(struct span span) { return span.end - span.start; }
static uint64_t rounded(uint64_t size, uint64_t unit) { return (size + unit - 1) & -unit; }

// Its kind, and then each span's offset and size.
enum { DESCRIPTION_WORDS = 1 + 2 * (REGIONS + PIECES) };
static void describe(uint64_t *words) {
  *words++ = program.kind;
  for (int at = 0; at < REGIONS + PIECES; at++) {
    struct span span = at < REGIONS ? program.regions[at] : program.pieces[at - REGIONS];
    *words++ = size_of(span) ? span.start - __ehdr_start : 0, *words++ = size_of(span);
  }
}

static uint64_t hashed(uint64_t hash, struct span span) {
  typedef uint64_t unaligned __attribute__((aligned(1)));
  for (const char *at = span.start; at < span.end; hash ^= hash >> 32)
    if (at + 8 <= span.end) hash = (hash ^ *(const unaligned *)at) * HASH_FACTOR, at += 8;
    else hash = (hash ^ *at++) * HASH_FACTOR;
  return hash;
}

static long lock_byte(long file, uint64_t offset, int command, int type) {
  struct flock range = {.l_type = type, .l_whence = FROM_START, .l_start = offset, .l_len = 1};
  long status;
  while ((status = SYSTEM(fcntl, file, command, &range)) == -EINTR) continue;
  return status;
}

// Going past this limit would raise SIGXFSZ.
static int is_within_limit(uint64_t file_size) {
  enum { FILE_SIZE_LIMIT = 1 };
  uint64_t limits[2];
  return SYSTEM(prlimit64, 0, FILE_SIZE_LIMIT, 0, limits) || file_size <= limits[0];
}

static int write_at(long file, const void *start, uint64_t size, uint64_t offset) {
  if (!is_within_limit(offset + size)) return 0;
  for (long done; size; start = (const char *)start + done, size -= done, offset += done)
    if ((done = SYSTEM(pwrite64, file, start, size, offset)) <= 0) return 0;
  return 1;
}

// A new section comes into being as its header takes the place of the file's end, so a crash leaves the file whole.
static int commit(long file, uint64_t *end, uint64_t tag, uint64_t size) {
  const uint64_t last[2] = {END, 0}, header[3] = {tag, size, program_id};
  uint64_t start = *end;
  *end += HEADER_BYTES + size;
  return write_at(file, last, sizeof last, *end) && write_at(file, header + 2, 8, start + HEADER_BYTES) &&
         write_at(file, header, HEADER_BYTES, start);
}

static int add_program(long file, uint64_t *end) {
  uint64_t words[DESCRIPTION_WORDS], payload = *end + HEADER_BYTES, size = 8 + sizeof words;
  describe(words);
  if (!write_at(file, words, sizeof words, payload + 8)) return 0;
  for (int at = 0; at < PIECES; size += rounded(size_of(contents[at++]), 8))
    if (!write_at(file, contents[at].start, size_of(contents[at]), payload + size)) return 0;
  return commit(file, end, PROGRAM, size);
}

static uint64_t slot_bytes(void) {
  uint64_t size = 0;
  for (int at = 0; at < REGIONS; at++) size += size_of(program.regions[at]);
  return size;
}

// Returns the offset of its counters, or 0.
static uint64_t add_slot(long file, uint64_t end) {
  uint64_t start = rounded(end + HEADER_BYTES + 8, LARGEST_PAGE);
  if (!is_within_limit(start + slot_bytes() + HEADER_BYTES)) return 0;
  // On a full disk, a store to a hole in the file would end the program.
  long status = SYSTEM(fallocate, file, 0, start, slot_bytes());
  if (status && status != -EOPNOTSUPP) return 0;
  lock_byte(file, start, F_OFD_SETLK, F_WRLCK);
  return commit(file, &end, SLOT, start + slot_bytes() - end - HEADER_BYTES) ? start : 0;
}

// Returns the offset of counters that are now ours, or 0 and the cause. The file's first byte is locked.
static uint64_t take_slot(long file, const char **cause) {
  enum { TYPE = 0170000, REGULAR = 0100000 };
  const uint64_t empty[4] = {head.words[0], head.words[1], END, 0};
  uint64_t header[3], end = sizeof head;
  struct stat status;
  *cause = "cannot write";
  if (SYSTEM(fstat, file, &status) || (status.st_mode & TYPE) != REGULAR) return 0;
  if (!status.st_size && !write_at(file, empty, sizeof empty, 0)) return 0;
  *cause = "there is something other than a whole profile in";
  if (SYSTEM(pread64, file, header, sizeof head, 0) != sizeof head || header[0] != head.words[0]) return 0;
  int is_version_1 = header[1] == head.words[1] - (1ul << 56), is_described = 0;
  if (!is_version_1 && header[1] != head.words[1]) return 0;
  for (;; end += HEADER_BYTES + rounded(header[1], 8)) {
    if (SYSTEM(pread64, file, header, sizeof header, end) < HEADER_BYTES || header[1] >> 48) return 0;
    if (header[0] == END) break;
    is_described |= header[0] == PROGRAM && header[2] == program_id;
    if (header[0] == SLOT && header[2] == program_id && header[1] > slot_bytes()) {
      uint64_t start = end + HEADER_BYTES + header[1] - slot_bytes();
      if (start + slot_bytes() > (uint64_t)status.st_size) return 0;
      if (lock_byte(file, start, F_OFD_SETLK, F_WRLCK) != -EAGAIN) return start;
    }
  }
  *cause = "cannot write";
  // Behind the end may be what a process was adding as it was killed.
  if (SYSTEM(ftruncate, file, end + HEADER_BYTES) || (is_version_1 && !write_at(file, &head, sizeof head, 0))) return 0;
  return is_described || add_program(file, &end) ? add_slot(file, end) : 0;
}

// What ran before the first constructor, such as an ifunc's resolver, has counted in the program's own memory.
static void add_early_counts(struct span region, long file, uint64_t offset) {
  for (const volatile uint64_t *at = (const uint64_t *)region.start; (const char *)at < region.end; at++, offset += 8) {
    uint64_t sum;
    if (*at && SYSTEM(pread64, file, &sum, 8, offset) == 8) sum += *at, write_at(file, &sum, 8, offset);
  }
}

// Returns the cause of a failure.
static const char *map_counters(int is_first) {
  long file = SYSTEM(openat, HERE, path, O_RDWR | O_CREAT | O_CLOEXEC | O_NONBLOCK | O_NOCTTY, 0666);
  if (file < 0) return "cannot open";
  const char *cause;
  lock_byte(file, 0, F_OFD_SETLKW, F_WRLCK);
  uint64_t offset = take_slot(file, &cause);
  lock_byte(file, 0, F_OFD_SETLK, F_UNLCK);
  // A mapping that fails may have removed the old one, so this finds out first whether the file system can do it.
  long trial = offset ? SYSTEM(mmap, 0, slot_bytes(), PROT_READ | PROT_WRITE, MAP_SHARED, file, offset) : 0;
  if (offset) cause = trial < 0 ? "cannot map" : 0;
  if (!cause) SYSTEM(munmap, trial, slot_bytes());
  for (int at = 0; !cause && at < REGIONS; offset += size_of(program.regions[at++])) {
    struct span region = program.regions[at];
    if (is_first && at < REGIONS - 1) add_early_counts(region, file, offset);
    if (size_of(region)) SYSTEM(mmap, region.start, size_of(region), PROT_READ | PROT_WRITE, MAP_SHARED | MAP_FIXED, file, offset);
  }
  SYSTEM(close, file);
  return cause;
}

// A child that gets no slot of its own counts on in its parent's, as one of `vfork` or `clone` does.
static void map_for_child(void) { map_counters(0); }

// Now, since the program may change its directory and its environment later.
static void find_path(char **environment) {
  const volatile char *name = default_path;
  for (; environment && *environment; environment++) {
    const char *entry = *environment, *wanted = "RABBET_PROFILE=";
    while (*wanted && *wanted == *entry) wanted++, entry++;
    if (!*wanted && *entry) name = entry;
  }
  long length = *name == '/' ? 0 : SYSTEM(getcwd, path, LONGEST_PATH - 1);
  append(length > 0 ? append(path + length - 1, "/", path) : path, name, path);
}

// `program` and `contents` have been filled in, but for the hash table. `places` is how many can call or be called.
static void start_counting(uint64_t places, char **environment) {
  // A small program may call everything from everywhere, and a large one does not.
  uint64_t wanted = places * places / 2 < MOST_PAIRS / 4 ? places * places / 2 : MOST_PAIRS / 4, bits = 12;
  while (1ul << bits < MOST_PAIRS && (1ul << bits < wanted || 1ul << bits < 16 * places)) bits++;
  pairs_end = pairs + (1ul << bits), hash_shift = 64 - bits;
  program.regions[REGIONS - 1] = (struct span){(char *)pairs, (char *)pairs_end};

  uint64_t words[DESCRIPTION_WORDS];
  describe(words);
  program_id = hashed(0, (struct span){(char *)words, (char *)(words + DESCRIPTION_WORDS)});
  for (int at = 0; at < PIECES; at++) program_id = hashed(program_id, contents[at]);

  find_path(environment);
  for (int at = 0; at < REGIONS; at++)
    if (size_of(program.regions[at]) && ((uintptr_t)program.regions[at].start | (uintptr_t)program.regions[at].end) % LARGEST_PAGE)
      return complain("the linker has put other data among the counters, which cannot then be kept in");
  const char *cause = map_counters(1);
  if (cause) complain(cause);
  else __register_atfork(0, 0, map_for_child, __dso_handle);
}
