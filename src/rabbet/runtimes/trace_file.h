// The trace file, which `twins/trace/reader.py` reads.
//
// Each thread writes straight into a mapped chunk of it, so a crash loses nothing. No descriptor stays open, since the
// program would see it. All but claiming a slot runs with signals blocked.
#include <asm/errno.h>
#include <asm/fcntl.h>
#include <asm/stat.h>
#include <linux/mman.h>

// The file is made of pages of this size, whatever the kernel's are.
enum { PAGE = 4096, PLACES = 16, LONGEST_PATH = 4096, TABLE = 1, BLOCKS = 2, FILE_SIZE_LIMIT = 1 };

// The file's first page. Forked children share its mapping.
static struct head { char magic[16]; uint64_t size; uint32_t has_exited, records, threads; uint64_t creator; } *head;
struct chunk { uint32_t kind, subject; uint64_t size; };

// Shared with forked children too, so that all agree on the file when it is made only after the fork.
static struct family { int lock; long inode; char path[LONGEST_PATH + 32]; } *family;

// A cursor has the next slot's address in its low bits, and above them the slots that are left, less one. So one
// instruction claims a slot and tells whether there was one, whatever a signal handler does next.
enum { SLOT_BITS = ADDRESS_BITS - 2, LARGEST_CHUNK = 4 << (63 - SLOT_BITS) };
static const int64_t STEP = 1 - (1l << SLOT_BITS);
static inline uint32_t *slot_of(int64_t cursor) { return (uint32_t *)((uint64_t)cursor << (64 - SLOT_BITS) >> (62 - SLOT_BITS)); }

// A mapping starts at a multiple of the kernel's page, and so may have the end of other chunks ahead of its own.
enum { MOST_AHEAD = LARGEST_PAGE - PAGE, PLACE_BYTES = LARGEST_CHUNK + (MOST_AHEAD ? LARGEST_PAGE : 0) };

static char path[LONGEST_PATH + 32];
static long inode, owner;
static int table_lock;
static bool has_failed;

static char *append_text(char *to, const char *text, const char *start) {
  while (*text && to < start + LONGEST_PATH) *to++ = *text++;
  *to = 0;
  return to;
}

static void complain(const char *cause, const char *subject) {
  static char message[LONGEST_PATH + 1];
  char *end = append_text(append_text(message, "rabbet: warning: ", message), cause, message);
  if (subject) end = append_text(append_text(append_text(end, " '", message), subject, message), "'", message);
  *end++ = '\n';
  SYSTEM(write, 2, message, end - message);
}

static bool fail(const char *cause) {
  if (!__atomic_exchange_n(&has_failed, true, __ATOMIC_SEQ_CST)) complain(cause, path);
  return false;
}

static uint64_t block_signals(void) {
  uint64_t all = -1, before;
  SYSTEM(rt_sigprocmask, SIG_SETMASK, &all, &before, sizeof all);
  return before;
}

static void restore_signals(uint64_t mask) { SYSTEM(rt_sigprocmask, SIG_SETMASK, &mask, 0, sizeof mask); }

// Makes the path absolute, since the program may change its directory later.
static void name_file(const char *name) {
  long length = name && *name == '/' ? 0 : SYSTEM(getcwd, path, LONGEST_PATH);
  append_text(length > 0 ? append_text(path + length - 1, "/", path) : path, name ? name : "rabbet.trace", path);
}

static void add_process_to_name(void) {
  char digits[12] = {0}, *first = digits + sizeof digits - 1, *end = path;
  for (long number = SYSTEM(getpid, 0); number; number /= 10) *--first = '0' + number % 10;
  *--first = '.';
  while (*end) end++;
  append_text(end, first, end);
}

// Writing to a hole in a full disk would be SIGBUS, and passing the limit SIGXFSZ.
static bool reserve(long file, uint64_t offset, uint64_t size) {
  uint64_t limits[2];
  if (!SYSTEM(getrlimit, FILE_SIZE_LIMIT, limits) && offset + size > limits[0]) return false;
  long status = SYSTEM(fallocate, file, 0, offset, size);
  return status == -EOPNOTSUPP ? SYSTEM(pwrite64, file, "", 1, offset + size - 1) == 1 : !status;
}

static void found_family(void) {
  long mapped = SYSTEM(mmap, 0, sizeof *family, PROT_READ | PROT_WRITE, MAP_SHARED | MAP_ANONYMOUS, -1, 0);
  family = mapped < 0 ? 0 : (void *)mapped;
}

// The process's number and the time of its start, which `exec` keeps. Zero if they cannot be read.
static uint64_t own_identity(void) {
  static char status[512];
  long file = SYSTEM(openat, HERE, "/proc/self/stat", O_RDONLY | O_CLOEXEC), size = SYSTEM(read, file, status, sizeof status - 1);
  SYSTEM(close, file);
  uint64_t started = 0, field = 0;
  for (long at = 0; at < size; at++)
    if (status[at] == ')') field = 2, started = 0;
    else if (status[at] == ' ') field++;
    else if (field == 22) started = 10 * started + status[at] - '0';
  return started ? started << 22 | SYSTEM(getpid, 0) : 0;
}

// Whether another process, such as our parent, is tracing to the file, or this one did before an `exec`.
static bool is_taken(long file, uint64_t identity) {
  struct head found;
  if (SYSTEM(flock, file, LOCK_EX | LOCK_NB) == -EAGAIN) return true;
  return SYSTEM(pread64, file, &found, sizeof found, 0) == sizeof found && identity &&
         ((volatile struct head *)&found)->creator == identity;
}

// The mapping holds the file's `flock` after the descriptor is closed.
static bool map_head(bool is_new) {
  long flags = O_RDWR | O_CLOEXEC | O_NONBLOCK | (is_new ? O_CREAT : 0), file = SYSTEM(openat, HERE, path, flags, 0666), mapped = -1;
  uint64_t identity = own_identity();
  if (file >= 0 && is_taken(file, identity) && is_new) {
    SYSTEM(close, file);
    add_process_to_name();
    file = SYSTEM(openat, HERE, path, flags, 0666);
  }
  struct stat status;
  if (file >= 0 && !SYSTEM(fstat, file, &status) &&
      (is_new ? !SYSTEM(ftruncate, file, 0) && reserve(file, 0, PAGE) : status.st_ino == family->inode && status.st_size >= PAGE))
    mapped = SYSTEM(mmap, 0, PAGE, PROT_READ | PROT_WRITE, MAP_SHARED, file, 0);
  if (file >= 0) SYSTEM(close, file);
  if (mapped < 0) return fail("nothing is traced: cannot write the regular file");
  head = (void *)mapped, inode = status.st_ino, owner = SYSTEM(getpid, 0), head->has_exited = 0;
  if (is_new) {
    append_text(head->magic, "RABBET TRACE 2\n", head->magic);
    head->size = PAGE, head->records = GAP + 1, head->creator = identity;
  }
  return true;
}

static bool open_file(void) {
  if (!family) return map_head(true);
  while (__atomic_exchange_n(&family->lock, 1, __ATOMIC_ACQUIRE)) SYSTEM(sched_yield, 0);
  if (family->inode) append_text(path, family->path, path);
  if (map_head(!family->inode)) append_text(family->path, path, family->path), family->inode = inode;
  __atomic_store_n(&family->lock, 0, __ATOMIC_RELEASE);
  return head;
}

// Maps a new chunk, from `*start` on if that is not null. It is set to where the mapping starts.
static struct chunk *add_chunk(char **start, uint64_t size) {
  struct stat status;
  long file = SYSTEM(openat, HERE, path, O_RDWR | O_CLOEXEC | O_NONBLOCK), mapped = -1;
  uint64_t offset = __atomic_fetch_add(&head->size, size, __ATOMIC_SEQ_CST), ahead = offset % LARGEST_PAGE;
  if (file >= 0 && !SYSTEM(fstat, file, &status) && status.st_ino == inode && reserve(file, offset, size))
    mapped = SYSTEM(mmap, *start, ahead + size, PROT_READ | PROT_WRITE, MAP_SHARED | (*start ? MAP_FIXED : 0), file, offset - ahead);
  if (file >= 0) SYSTEM(close, file);
  if (mapped < 0) return fail("the trace ends here: cannot add to"), (struct chunk *)0;
  return (struct chunk *)((*start = (char *)mapped) + ahead);
}

static void write_table(struct module *module) {
  uint64_t size = (sizeof(struct chunk) + module->table_size + PAGE - 1) & -PAGE;
  char *start = 0;
  struct chunk *chunk = head || open_file() ? add_chunk(&start, size) : 0;
  if (!chunk) return;
  chunk->size = module->table_size;
  chunk->subject = __atomic_fetch_add(&head->records, module->first_blocks[module->function_count], __ATOMIC_SEQ_CST);
  for (uint32_t at = 0; at < module->table_size; at++) ((volatile char *)(chunk + 1))[at] = module->table[at];
  chunk->kind = TABLE;
  __atomic_store_n(&module->first_record, chunk->subject, __ATOMIC_RELEASE);
  SYSTEM(munmap, start, (char *)chunk + size - start);
}

static bool add_table(struct module *module) {
  if (module->first_record) return true;
  while (__atomic_exchange_n(&table_lock, 1, __ATOMIC_ACQUIRE)) SYSTEM(sched_yield, 0);
  if (!module->first_record && !has_failed) write_table(module);
  __atomic_store_n(&table_lock, 0, __ATOMIC_RELEASE);
  return module->first_record;
}

// A thread maps its chunks, each larger than the last, at the PLACES of its window in turn. So a slot that was claimed
// just before a signal is still mapped when the handler returns, even if the handler has filled that chunk.
static bool append(uint32_t record) {
  if (!self.window || self.cursor < 0) {
    self.cursor = -1;
    if (!self.window) {
      long reserved = SYSTEM(mmap, 0, PLACES * PLACE_BYTES, PROT_NONE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
      if (reserved < 0) return fail("the trace ends here: there is no memory for");
      self.window = (char *)reserved;
      if (has_begun) pthread_setspecific(thread_key, &self);
    }
    if (!self.chunk_size) self.number = __atomic_fetch_add(&head->threads, 1, __ATOMIC_SEQ_CST);
    SYSTEM(madvise, self.window + self.chunk_count % PLACES * PLACE_BYTES, MOST_AHEAD + self.chunk_size, MADV_DONTNEED);
    self.chunk_size = !self.chunk_size ? PAGE : self.chunk_size < LARGEST_CHUNK ? 2 * self.chunk_size : LARGEST_CHUNK;
    char *place = self.window + ++self.chunk_count % PLACES * PLACE_BYTES;
    struct chunk *chunk = add_chunk(&place, self.chunk_size);
    if (!chunk) return false;
    chunk->subject = self.number, chunk->size = self.chunk_size - sizeof *chunk, chunk->kind = BLOCKS;
    self.cursor = (chunk->size / sizeof record - 1) << SLOT_BITS | (uintptr_t)(chunk + 1) / sizeof record;
  }
  *slot_of(self.cursor) = record, self.cursor += STEP;
  return true;
}

static void release_window(void) {
  uint64_t mask = block_signals();
  if (self.window) SYSTEM(munmap, self.window, PLACES * PLACE_BYTES);
  self.window = 0, self.cursor = -1, self.recording_since = 0;
  restore_signals(mask);
}
