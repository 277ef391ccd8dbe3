// Counts an indirect call. Its target has been pushed, and our return address stands for its place.
// Only the flags are lost. A pair is claimed atomically, so threads may lose a count but never mix two up.
// A key is the offsets of both from `__ehdr_start`. A target in another library has none, and is not counted.
__asm__(".pushsection .text\n"
        ".globl __rabbet_count_indirect; .hidden __rabbet_count_indirect\n"
        ".type __rabbet_count_indirect, @function; __rabbet_count_indirect:\n"
        "  push %rax; push %rcx; push %rdx\n"
        "  mov 32(%rsp), %rax; lea pairs(%rip), %rcx; cmp %rcx, %rax; jae 2f\n"
        "  lea __ehdr_start(%rip), %rcx; sub %rcx, %rax; jb 2f\n"
        "  mov 24(%rsp), %rdx; sub %rcx, %rdx; shl $32, %rdx; or %rax, %rdx\n"
        "  movabs $" SPELLED_OUT(HASH_FACTOR) ", %rax; imul %rdx, %rax\n"
        "  mov hash_shift(%rip), %ecx; shr %cl, %rax; shl $4, %rax\n"
        "  lea pairs(%rip), %rcx; add %rax, %rcx\n"
        "1: cmp %rdx, (%rcx); jne 3f\n"
        "  incq 8(%rcx)\n"
        "2: pop %rdx; pop %rcx; pop %rax\n"
        "  ret $8\n"
        "3: cmpq $0, (%rcx); jne 4f\n"
        "  xor %eax, %eax; lock cmpxchg %rdx, (%rcx); jmp 1b\n"
        "4: add $16, %rcx; cmp pairs_end(%rip), %rcx; jb 1b\n"
        "  jmp 2b\n"
        ".size __rabbet_count_indirect, . - __rabbet_count_indirect\n"
        ".popsection");
