// What the JIT's runtime needs of the processor. `../stubs.py` writes the stubs that lead here.
enum { STUB_RETURN = 0, HOME_RETURN = 0, JUMP_BYTES = 4, ROOM_BEFORE_A_JUMP = 20 };
static const uint32_t NOP = 0xD503201F, BTI_C = 0xD503245F, BRANCH = 0x14000000, LOAD_X16 = 0x58000010, BR_X16 = 0xD61F0200;

static void copy(void *to, const void *from, size_t size) {
  typedef uint64_t unaligned __attribute__((aligned(1), may_alias));
  size_t at = 0;
  for (; at + 8 <= size; at += 8) *(volatile unaligned *)((char *)to + at) = *(const unaligned *)((const char *)from + at);
  for (; at < size; at++) ((volatile char *)to)[at] = ((const char *)from)[at];
}

// Calls a function in a child that shares our memory but not our descriptors, and that `wait` does not see.
static long call_in_child(void (*function)(void *), void *argument) {
  register long child __asm__("x0") = CLONE_VM | CLONE_VFORK, same_stack __asm__("x1") = 0, call __asm__("x8") = SYS_clone;
  __asm__ volatile("svc #0; cbnz x0, 1f; mov x0, %[argument]; blr %[function]; mov x8, %[exit]; svc #0; 1:"
                   : "+&r"(child)
                   : "r"(same_stack), "r"(call), [argument] "r"(argument), [function] "r"(function), [exit] "i"(SYS_exit)
                   : "memory");
  return child;
}

// Fills the room ahead of the code with `.quad target; ldr x16, that; br x16`. Returns the address of the `ldr`.
// A thread that is in there already gets the old target or the new, since the two instructions stay as they are.
static uintptr_t write_long_jump(uintptr_t code, uintptr_t target) {
  uintptr_t address = (code - 16) & -8, load = code - 8;
  __atomic_store_n((uint64_t *)address, target, __ATOMIC_RELEASE);
  uint32_t *instructions = (uint32_t *)load;
  if (instructions[1] != BR_X16) instructions[0] = LOAD_X16 | ((address - load) / 4 & 0x7FFFF) << 5, instructions[1] = BR_X16;
  publish_code(load, 8);
  return load;
}

// One store of a `b` or a `nop` over either, which the architecture allows while other threads run there.
static void write_jump(uintptr_t code, uintptr_t target) {
  uint32_t *place = (uint32_t *)code + (*(uint32_t *)code == BTI_C), jump = NOP;
  if (target != code + JUMP_BYTES) {
    int64_t distance = target - (uintptr_t)place;
    if (distance < -(1 << 27) || distance >= 1 << 27) distance = write_long_jump(code, target) - (uintptr_t)place;
    jump = BRANCH | (distance / 4 & 0x3FFFFFF);
  }
  __atomic_store_n(place, jump, __ATOMIC_RELEASE);
  update_instruction_caches((uintptr_t)place, sizeof *place);
}

static uintptr_t target_of(uintptr_t stub) {
  if (*(uint32_t *)stub == NOP) return stub + JUMP_BYTES;
  uintptr_t target = stub + ((int32_t)(*(uint32_t *)stub << 6) >> 4);
  return target == stub - 8 ? *(uint64_t *)((stub - 16) & -8) : target;
}

// The lock is held. A core that still sees the `nop` asks once more, and finds the code installed.
static void aim_stub_unless_aimed(uintptr_t stub, uintptr_t target) {
  if (*(uint32_t *)stub == NOP) write_jump(stub, target);
}

// A stub has put its address into x17, and jumped to its home, which has jumped here. All that may hold an argument
// survives, in any convention: we leave the vector registers alone.
__asm__(".pushsection .text; .p2align 2\n"
        ".globl __rabbet_first_call; .type __rabbet_first_call, @function; __rabbet_first_call:\n"
        "  .cfi_startproc\n"
        "  stp x29, x30, [sp, #-160]!; .cfi_def_cfa_offset 160; .cfi_offset x29, -160; .cfi_offset x30, -152\n"
        "  mov x29, sp\n"
        "  .irp n, 0, 1, 2, 3, 4, 5, 6, 7, 8, 9, 10, 11, 12, 13, 14, 15; str x\\n, [sp, #16 + 8 * \\n]; .endr\n"
        "  str x18, [sp, #144]\n"
        "  ldrsw x0, [x17, #12]; add x0, x0, x17; mov x1, x17\n"
        "  bl on_first_call\n"
        "  mov x16, x0\n"
        "  .irp n, 0, 1, 2, 3, 4, 5, 6, 7, 8, 9, 10, 11, 12, 13, 14, 15; ldr x\\n, [sp, #16 + 8 * \\n]; .endr\n"
        "  ldr x18, [sp, #144]\n"
        "  ldp x29, x30, [sp], #160; .cfi_def_cfa_offset 0; .cfi_restore x29; .cfi_restore x30\n"
        "  br x16\n"
        "  .cfi_endproc; .size __rabbet_first_call, . - __rabbet_first_call\n"
        ".popsection");
