// What the JIT's runtime needs of the processor. `../stubs.py` writes the stubs that lead here.
enum { STUB_RETURN = 10, HOME_RETURN = 6, JUMP_BYTES = 5, ROOM_BEFORE_A_JUMP = 0 };

static void copy(void *to, const void *from, size_t size) {
  __asm__ volatile("rep movsb" : "+D"(to), "+S"(from), "+c"(size) : : "memory");
}

// Calls a function in a child that shares our memory but not our descriptors, and that `wait` does not see.
static long call_in_child(void (*function)(void *), void *argument) {
  long child = SYS_clone, flags = CLONE_VM | CLONE_VFORK, same_stack = 0;
  __asm__ volatile("syscall; test %%rax, %%rax; jnz 1f;"
                   "sub $128, %%rsp; and $-16, %%rsp; mov %%rdx, %%rdi; call *%%rbx;"
                   "mov %[exit], %%eax; syscall; 1:"
                   : "+a"(child)
                   : "D"(flags), "S"(same_stack), "d"(argument), "b"(function), [exit] "i"(SYS_exit)
                   : "rcx", "r11", "memory");
  return child;
}

// A stub starts with a jump to the next instruction. Other threads see its old distance or its new one.
static void aim_stub_unless_aimed(uintptr_t stub, uintptr_t target) {
  int32_t unaimed = 0;
  __asm__ volatile("lock cmpxchgl %2, (%1)"
                   : "+a"(unaimed)
                   : "r"(stub + 1), "r"((int32_t)(target - stub - JUMP_BYTES))
                   : "memory");
}

static uintptr_t target_of(uintptr_t stub) { return stub + JUMP_BYTES + ((int64_t)(*(uint64_t *)stub << 24) >> 32); }

// One store, so that a thread which runs there sees the old instruction or the new.
static inline void write_jump(uintptr_t code, uintptr_t target) {
  uint64_t distance = (uint32_t)(target - code - JUMP_BYTES), *word = (uint64_t *)code;
  __atomic_store_n(word, (*word & -1ul << 8 * JUMP_BYTES) | distance << 8 | 0xE9, __ATOMIC_SEQ_CST);
}

// A stub has called its home, which has called here. All that may hold an argument survives, in any convention.
__asm__(".pushsection .text\n"
        ".globl __rabbet_first_call; .type __rabbet_first_call, @function; __rabbet_first_call:\n"
        "  .cfi_startproc; .cfi_def_cfa_offset 24\n"
        "  push %rbp; .cfi_def_cfa_offset 32; .cfi_offset %rbp, -32\n"
        "  mov %rsp, %rbp; .cfi_def_cfa_register %rbp\n"
        "  .irp r, rax, rcx, rdx, rsi, rdi, r8, r9, r10, r11; push %\\r; .endr\n"
        "  and $-16, %rsp\n"
        "  mov 8(%rbp), %rdi; mov 16(%rbp), %rsi\n"
        "  call on_first_call\n"
        "  mov %rax, 16(%rbp)\n"
        "  lea -72(%rbp), %rsp\n"
        "  .irp r, r11, r10, r9, r8, rdi, rsi, rdx, rcx, rax; pop %\\r; .endr\n"
        "  pop %rbp; .cfi_def_cfa %rsp, 24; .cfi_restore %rbp\n"
        "  add $8, %rsp; .cfi_def_cfa_offset 16\n"
        "  ret\n"
        "  .cfi_endproc; .size __rabbet_first_call, . - __rabbet_first_call\n"
        ".popsection");
