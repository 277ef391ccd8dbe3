// What tracing needs of the processor: claiming a slot, and making patchpoints call the user's handler.
#pragma weak rabbet_patchpoint_handler

// In one instruction, so that a signal handler gets another slot. Returns the cursor as it was.
static inline int64_t advance(int64_t *cursor, int64_t step) {
  __asm__ volatile("xadd %0, %1" : "+r"(step), "+m"(*cursor));
  return step;
}

// LLVM's stack map, version 3.
struct map { uint8_t version, reserved[3]; uint32_t function_count, constant_count, record_count; };
struct mapped_function { uint64_t address, frame_size, record_count; };
struct location { uint8_t kind, reserved; uint16_t size, reg, unused; int32_t offset; };
struct record { uint64_t id; uint32_t offset; uint16_t reserved, location_count; struct location locations[]; };
enum { IN_REGISTER = 1, DIRECT, INDIRECT, SMALL_CONSTANT, POOLED_CONSTANT };
enum { STACK_MAP_VERSION = 3, IS_NO_PATCHPOINT = 2, PATCH_BYTES = 15 };
// DWARF's numbers, from the x86-64 psABI.
enum { XMM15 = 32, XMM16 = 67, XMM31 = 82 };

struct point { struct rabbet_patchpoint shown; const uint64_t *constants; };

// The stack maps of this program or library.
static const struct map *maps[256];

static const uint64_t *constants_of(const struct map *map) {
  return (const uint64_t *)((const struct mapped_function *)(map + 1) + map->function_count);
}

WEAK void __rabbet_trace_handle(const struct rabbet_patchpoint *point);

__attribute__((used)) static void at_patchpoint(const struct record *record, const uint64_t *registers) {
  const struct map *own = 0;
  for (const struct map **map = maps; *map; map++)
    if ((void *)*map < (void *)record && *map > own) own = *map;
  struct point point = {{record->id, record->location_count, record, registers}, constants_of(own)};
  __rabbet_trace_handle(&point.shown);
}

// A patchpoint is a call to the compiler, so nothing needs restoring. Its record is in r11.
// The frame has a word for each DWARF number up to xmm31's. Only code that uses AVX-512 comes in by the first entry.
__asm__(".pushsection .text\n"
        ".type patched_call_avx512, @function; patched_call_avx512: .cfi_startproc\n"
        "  sub $664, %rsp; .cfi_adjust_cfa_offset 664\n"
        "  .irp n, 16, 17, 18, 19, 20, 21, 22, 23, 24, 25, 26, 27, 28, 29, 30, 31\n"
        "    vmovq %xmm\\n, 8 * (67 + \\n - 16)(%rsp)\n"
        "  .endr\n"
        "  jmp .Lhas_frame\n"
        ".cfi_endproc; .size patched_call_avx512, . - patched_call_avx512\n"
        ".type patched_call, @function; patched_call: .cfi_startproc\n"
        "  sub $664, %rsp; .cfi_adjust_cfa_offset 664\n"
        ".Lhas_frame:\n"
        "  .set at, 0\n"
        "  .irp r, ax, dx, cx, bx, si, di, bp, sp, 8, 9, 10, 11, 12, 13, 14, 15, ax\n"
        "    mov %r\\r, at(%rsp); .set at, at + 8\n"
        "  .endr\n"
        "  .irp n, 0, 1, 2, 3, 4, 5, 6, 7, 8, 9, 10, 11, 12, 13, 14, 15\n"
        "    movq %xmm\\n, at(%rsp); .set at, at + 8\n"
        "  .endr\n"
        "  addq $672, 56(%rsp)\n"
        "  mov %r11, %rdi; mov %rsp, %rsi; call at_patchpoint\n"
        "  add $664, %rsp; .cfi_adjust_cfa_offset -664\n"
        "  ret\n"
        ".cfi_endproc; .size patched_call, . - patched_call\n"
        ".popsection");
__attribute__((visibility("hidden"))) void patched_call(void), patched_call_avx512(void);

static bool is_avx512(uint16_t reg) { return reg >= XMM16 && reg <= XMM31; }

static bool needs_avx512(const struct record *record) {
  for (const struct location *at = record->locations; at < record->locations + record->location_count; at++)
    if (at->kind == IN_REGISTER && is_avx512(at->reg)) return true;
  return false;
}

WEAK uint64_t rabbet_live_value(const struct rabbet_patchpoint *point, uint32_t index) {
  if (index >= point->live_count) return 0;
  const struct location *at = &((const struct record *)point->record)->locations[index];
  if (at->kind == SMALL_CONSTANT) return at->offset;
  if (at->kind == POOLED_CONSTANT) return ((const struct point *)point)->constants[at->offset];
  if (at->reg > XMM15 && !is_avx512(at->reg)) return 0;
  uint64_t value = 0, base = point->registers[at->reg];
  if (at->kind != INDIRECT) return at->kind == DIRECT ? base + at->offset : base >> at->offset;
  for (int byte = at->size < 8 ? at->size : 8; byte--;) value = value << 8 | ((const uint8_t *)base)[at->offset + byte];
  return value;
}

static const struct record *next_record(const struct record *record) {
  const uint16_t *live_outs = (const uint16_t *)(((uintptr_t)(record->locations + record->location_count) + 7) & -8);
  return (const struct record *)(((uintptr_t)(live_outs + 2 + 2 * live_outs[1]) + 7) & -8);
}

static bool is_reserved(const uint8_t *code) {
  const uint8_t *at = code, *end = code + PATCH_BYTES;
  while (at < end) {
    while (*at == 0x66 || *at == 0x2e) at++;
    if (*at == 0x90) at++;
    else if (at[0] != 0x0f || at[1] != 0x1f) return false;
    // A long no-op has a memory operand: its ModRM byte says whether an index and a displacement follow.
    else at += 3 + ((at[2] & 7) == 4) + (at[2] >> 6 == 1 ? 1 : at[2] >> 6 == 2 ? 4 : 0);
  }
  return at == end;
}

// Writes `movabs $record, %r11; call patched_call`.
static bool patch(uint8_t *code, const struct record *record) {
  int64_t distance = (uint8_t *)(needs_avx512(record) ? patched_call_avx512 : patched_call) - code - PATCH_BYTES;
  // The linker may have chosen another module's definition of the function.
  if (!is_reserved(code) || distance != (int32_t)distance) return true;
  uintptr_t page = (uintptr_t)code & -PAGE, size = (uintptr_t)code + PATCH_BYTES - page;
  if (SYSTEM(mprotect, page, size, PROT_READ | PROT_WRITE | PROT_EXEC)) return false;
  struct __attribute__((packed)) { uint16_t move; const void *record; uint8_t call; int32_t distance; } *call = (void *)code;
  call->move = 0xbb49, call->record = record, call->call = 0xe8, call->distance = distance;
  return !SYSTEM(mprotect, page, size, PROT_READ | PROT_EXEC);
}

__attribute__((visibility("hidden"), weak)) void __rabbet_trace_patch(const struct map *map) {
  static uint32_t count;
  if (!rabbet_patchpoint_handler || map->version != STACK_MAP_VERSION) return;
  if (count + 1 == sizeof maps / sizeof *maps) return complain("too many modules have patchpoints", 0);
  maps[count++] = map;
  const struct mapped_function *function = (const void *)(map + 1);
  const struct record *record = (const void *)(constants_of(map) + map->constant_count);
  for (uint32_t functions = map->function_count; functions--; function++)
    for (uint64_t records = function->record_count; records--; record = next_record(record))
      if (!(record->id & IS_NO_PATCHPOINT) && !patch((uint8_t *)function->address + record->offset, record))
        return complain("the patchpoints' handler is not called: this system lets no program change its code", 0);
}
