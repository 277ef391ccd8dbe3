// What tracing needs of the processor: claiming a slot, and the call that a patchpoint becomes.

// The kernel gives a program addresses of 48 bits, unless it asks for more.
enum { ADDRESS_BITS = 48, PATCH_BYTES = 20 };

// A signal between the exclusive load and its store makes the store fail, so a handler gets another slot. Returns the
// cursor as it was.
static inline int64_t advance(int64_t *cursor, int64_t step) { return __atomic_fetch_add(cursor, step, __ATOMIC_RELAXED); }

// By DWARF's numbers, from the AADWARF64: x0 to x30 and sp, and then v0 to v31.
static bool is_saved(uint16_t reg) { return reg < 32 || (reg >= 64 && reg < 96); }

// A patchpoint is a call to the compiler, so nothing needs restoring. Its record is in x16.
// The frame has a word for each DWARF number up to v31's.
__asm__(".pushsection .text; .p2align 2; .arch_extension fp\n"
        ".type patched_call, @function; patched_call: .cfi_startproc\n"
        "  sub sp, sp, #768; .cfi_def_cfa_offset 768\n"
        "  .irp n, 0, 1, 2, 3, 4, 5, 6, 7, 8, 9, 10, 11, 12, 13, 14, 15, 16, 17, 18, 19, 20, 21, 22, 23, 24, 25, 26, 27, 28, 29, 30\n"
        "    str x\\n, [sp, #8 * \\n]; str d\\n, [sp, #8 * (64 + \\n)]\n"
        "  .endr\n"
        "  .cfi_offset x30, 8 * 30 - 768\n"
        "  add x17, sp, #768; str x17, [sp, #8 * 31]; str d31, [sp, #8 * 95]\n"
        "  mov x0, x16; mov x1, sp; bl at_patchpoint\n"
        "  ldr x30, [sp, #8 * 30]; add sp, sp, #768; .cfi_def_cfa_offset 0; .cfi_restore x30\n"
        "  ret\n"
        ".cfi_endproc; .size patched_call, . - patched_call\n"
        ".popsection");
__attribute__((visibility("hidden"))) void patched_call(void);

static bool is_near(const void *code, const void *target) {
  int64_t distance = (const char *)target - (const char *)code;
  return distance == (int32_t)distance;
}

static bool may_patch(const uint8_t *code, const struct record *record) {
  for (int at = 0; at < PATCH_BYTES; at += 4)
    if (*(const uint32_t *)(code + at) != 0xD503201F) return false;
  return is_near(code, record) && is_near(code, patched_call);
}

// Writes `adrp` and `add`.
static void write_address(uint32_t *code, uint32_t reg, const void *target) {
  uint64_t pages = ((uintptr_t)target >> 12) - ((uintptr_t)code >> 12);
  code[0] = 0x90000000 | (pages & 3) << 29 | (pages >> 2 & 0x7FFFF) << 5 | reg;
  code[1] = 0x91000000 | ((uintptr_t)target & 0xFFF) << 10 | reg << 5 | reg;
}

// A `bl` would reach only 128 MiB. The call ends in `blr x17`.
static void write_call(uint8_t *code, const struct record *record) {
  uint32_t *instructions = (uint32_t *)code;
  write_address(instructions, 16, record);
  write_address(instructions + 2, 17, patched_call);
  instructions[4] = 0xD63F0220;
}
