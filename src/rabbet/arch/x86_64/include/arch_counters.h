// Counts an indirect call. Its target has been pushed, and our return address stands for its place.
// Only the flags are lost. A slot is claimed atomically, so threads may lose a count but never mix two up.
#define HASH_FACTOR 0x9E3779B97F4A7C15
__asm__(".pushsection .text\n"
        ".globl __rabbet_count_indirect; .hidden __rabbet_count_indirect\n"
        ".type __rabbet_count_indirect, @function; __rabbet_count_indirect:\n"
        "  push %rax; push %rcx; push %rdx\n"
        "  mov 24(%rsp), %edx; shl $32, %rdx; mov 32(%rsp), %eax; or %rax, %rdx\n"
        "  movabs $0x9E3779B97F4A7C15, %rcx; imul %rdx, %rcx; shr $46, %rcx; shl $4, %rcx\n"
        "  lea indirect(%rip), %rax; add %rax, %rcx\n"
        "1: cmp %rdx, (%rcx); jne 3f\n"
        "  incq 8(%rcx)\n"
        "2: pop %rdx; pop %rcx; pop %rax\n"
        "  ret $8\n"
        "3: cmpq $0, (%rcx); jne 4f\n"
        "  xor %eax, %eax; lock cmpxchg %rdx, (%rcx); jmp 1b\n"
        "4: add $16, %rcx; lea indirect+(16<<18)(%rip), %rax; cmp %rax, %rcx; jb 1b\n"
        "  jmp 2b\n"
        ".size __rabbet_count_indirect, . - __rabbet_count_indirect\n"
        ".popsection");
