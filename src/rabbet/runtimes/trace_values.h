// What a trace records beside blocks, and pausing it for a call. `twins/records.py` reads those records.

enum { PROMOTED, RESULT, LOCATION, RETURNED, POINT };
enum { IS_NO_BLOCK = 1u << 31, KIND_SHIFT = 28, IS_LAST_PIECE = 1 << 27, PIECE_BITS = 22 };

static void put(uint32_t record, struct module *module) {
  if (self.recording_since == toggles && module->first_record) {
    int64_t claimed = advance(&self.cursor, STEP);
    if (claimed >= 0) return (void)(*slot_of(claimed) = record);
  }
  if (is_on() && (!tracer || self.recording.first)) put_slowly(record, 0, module);
}

static void note(uint32_t kind, uint64_t value, struct module *module) {
  uint32_t tag = IS_NO_BLOCK | kind << KIND_SHIFT, piece = (1 << PIECE_BITS) - 1;
  if (kind > LOCATION) return put(tag | value, module);
  put(tag | (value & piece), module);
  put(tag | (value >> PIECE_BITS & piece), module);
  put(tag | IS_LAST_PIECE | value >> 2 * PIECE_BITS, module);
}

WEAK __attribute__((preserve_most)) void __rabbet_trace_note(uint32_t kind, uint64_t value, struct module *module) {
  end_pause();
  note(kind, value, module);
}

// Ahead of a call that is not to be traced: always, or only if this recording is for a compiler, which could not inline it.
// All that it calls then runs untraced. So the next record is of this frame or one above, also after an exception.
WEAK __attribute__((preserve_most)) void __rabbet_trace_pause(uint32_t always) {
  if (!is_on() || !(always || self.recording.first)) return;
  self.paused_since = self.recording_since, self.recording_since = 0, self.flag |= PAUSED;
}

// A program that is not twinned calls these.
WEAK uint64_t rabbet_promote(uint64_t value) { return value; }
WEAK void *rabbet_promote_pointer(const void *pointer) { return (void *)pointer; }
WEAK void rabbet_control_point_at(struct rabbet_location *location) {}
