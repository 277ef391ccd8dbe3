// Hot locations: recording a trace from one into memory, and handing that to the program's compiler.
// `twins/transform/hot_points.py` writes the code that counts, and that enters what the compiler has made.

// A location is recorded again, ever more seldom: if it has got no code, or if that is left and entered all the time.
enum { UNWATCHED = 1000, MOST_RECORDS = 1 << 20, BACKING_OFF = 8 };

static rabbet_compiler compiler;
static uint32_t hot_after, points_to_record;
// Counts the compilers that have gone, and their code with them.
static volatile uint32_t era;

WEAK void rabbet_trace_on_hot(rabbet_compiler compile, uint32_t hot, uint32_t length) {
  hot_after = hot < INT32_MAX ? hot : INT32_MAX, points_to_record = length;
  if (!compile) era++;
  __atomic_store_n(&compiler, compile, __ATOMIC_RELEASE);
}

static void begin_recording(struct rabbet_location *location, uint32_t point, struct module *module) {
  long mapped = SYSTEM(mmap, 0, MOST_RECORDS * sizeof(uint32_t), PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
  if (mapped < 0) return;
  uint32_t *first = (uint32_t *)mapped;
  self.recording = (struct recording){first, first, first + MOST_RECORDS, location, module, point, points_to_record};
  rabbet_trace_start();
  note(POINT, point, module), note(LOCATION, (uintptr_t)location, module);
}

static void finish_recording(void) {
  struct recording done = self.recording;
  rabbet_trace_stop();
  self.recording.first = 0;
  struct rabbet_recording shown = {done.first, done.next - done.first, done.module->table, done.module->table_size};
  rabbet_compiler compile = __atomic_load_n(&compiler, __ATOMIC_ACQUIRE);
  int saved_errno = errno;
  uint64_t mask = block_signals();  // A handler might jump out of the compiler.
  enter_callback(__builtin_frame_address(0));
  rabbet_compiled code = compile ? compile(&shown) : 0;
  self.flag &= ~IN_CALLBACK, errno = saved_errno;
  SYSTEM(munmap, done.first, MOST_RECORDS * sizeof(uint32_t));
  if (code) {
    done.location->point = done.point, done.location->module = done.module, done.location->countdown = 0;
    __atomic_store_n(&done.location->code, code, __ATOMIC_RELEASE);
  }
  restore_signals(mask);
}

// Returns whether the thread goes on tracing, and so must enter no code.
static bool record_point(struct rabbet_location *location, uint32_t point, struct module *module) {
  if (is_on()) {
    note(POINT, point, module), note(LOCATION, (uintptr_t)location, module);
    bool is_last = self.recording.first && location && self.recording.points_left-- <= 1;
    if (!is_last) return true;
  }
  if (self.recording.first && !(self.flag & PAUSED)) finish_recording();
  return false;
}

// The first time, this only starts the count.
static void become_hot(struct rabbet_location *location, uint32_t point, struct module *module) {
  uint32_t waited = location->wait;
  location->wait = !waited ? hot_after | 1 : waited < INT32_MAX / BACKING_OFF ? waited * BACKING_OFF : INT32_MAX;
  location->entries = 0;
  if (!location->code) location->countdown = location->wait;
  if (!waited) return;
  // A recording that has been paused for this whole loop ends here, with what it has.
  if (self.recording.first) finish_recording();
  if (!(self.flag & FLIPPED) && !(toggles & 1)) begin_recording(location, point, module);
}

// The untraced body calls this when a location has counted down, and the traced one always. It returns code to enter.
WEAK rabbet_compiled __rabbet_trace_hot(struct rabbet_location *location, uint32_t point, struct module *module, uint32_t is_traced) {
  if (is_traced) end_pause();
  else location->countdown = 0;
  if (record_point(location, point, module) || !location) return 0;
  if (location->era != era) location->code = 0, location->wait = 0, location->era = era;

  rabbet_compiled code = __atomic_load_n(&location->code, __ATOMIC_ACQUIRE);
  if (code && (location->point != point || location->module != module)) return 0;
  if (is_traced || (code && ++location->entries < location->wait)) return code;
  if (compiler && !(self.flag & IN_CALLBACK)) return become_hot(location, point, module), (rabbet_compiled)0;
  if (!code) location->countdown = UNWATCHED;
  return code;
}
