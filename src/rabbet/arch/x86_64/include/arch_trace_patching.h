// What tracing needs of the processor: claiming a slot, and the call that a patchpoint becomes.

// The kernel gives a program addresses of 47 bits, unless it asks for more.
enum { ADDRESS_BITS = 47, PATCH_BYTES = 15 };

// In one instruction, so that a signal handler gets another slot. Returns the cursor as it was.
static inline int64_t advance(int64_t *cursor, int64_t step) {
  __asm__ volatile("xadd %0, %1" : "+r"(step), "+m"(*cursor));
  return step;
}

// DWARF's numbers, from the x86-64 psABI.
enum { XMM15 = 32, XMM16 = 67, XMM31 = 82 };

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
static bool is_saved(uint16_t reg) { return reg <= XMM15 || is_avx512(reg); }

static bool needs_avx512(const struct record *record) {
  for (const struct location *at = record->locations; at < record->locations + record->location_count; at++)
    if (at->kind == IN_REGISTER && is_avx512(at->reg)) return true;
  return false;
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

static int64_t distance_of_call(const uint8_t *code, const struct record *record) {
  return (uint8_t *)(needs_avx512(record) ? patched_call_avx512 : patched_call) - code - PATCH_BYTES;
}

static bool may_patch(const uint8_t *code, const struct record *record) {
  return is_reserved(code) && distance_of_call(code, record) == (int32_t)distance_of_call(code, record);
}

// Writes `movabs $record, %r11; call patched_call`.
static void write_call(uint8_t *code, const struct record *record) {
  struct __attribute__((packed)) { uint16_t move; const void *record; uint8_t call; int32_t distance; } *call = (void *)code;
  call->move = 0xbb49, call->record = record, call->call = 0xe8, call->distance = distance_of_call(code, record);
}
