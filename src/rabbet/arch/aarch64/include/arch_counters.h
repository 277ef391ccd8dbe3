// Counts an indirect call. Its target is on top of the stack, and our return address stands for its place.
// Only x16 and x17 are lost, not the flags. A pair is claimed atomically, so threads may lose a count but never mix two up.
// A key is the offsets of both from `__ehdr_start`. A target in another library has none, and is not counted.
// The assembly spells `HASH_FACTOR` again.
__asm__(".pushsection .text; .p2align 2\n"
        ".globl __rabbet_count_indirect; .hidden __rabbet_count_indirect\n"
        ".type __rabbet_count_indirect, @function; __rabbet_count_indirect:\n"
        "  stp x0, x1, [sp, #-32]!; stp x2, x3, [sp, #16]\n"
        "  adrp x2, pairs; add x2, x2, :lo12:pairs\n"
        "  adrp x3, __ehdr_start; add x3, x3, :lo12:__ehdr_start\n"
        "  ldr x0, [sp, #32]; sub x0, x0, x3; sub x1, x2, x3; sub x16, x0, x1; orn x16, x0, x16; tbnz x16, #63, 2f\n"
        "  sub x1, x30, x3; bfi x0, x1, #32, #32\n"
        "  mov x1, #0x7C15; movk x1, #0x7F4A, lsl #16; movk x1, #0x79B9, lsl #32; movk x1, #0x9E37, lsl #48\n"
        "  adrp x3, hash_shift; ldr x3, [x3, :lo12:hash_shift]; mul x1, x1, x0; lsr x1, x1, x3\n"
        "  add x3, x2, x1, lsl #4; adrp x2, pairs_end; ldr x2, [x2, :lo12:pairs_end]\n"
        "1: ldr x16, [x3]; eor x17, x16, x0; cbnz x17, 3f\n"
        "  ldr x16, [x3, #8]; add x16, x16, #1; str x16, [x3, #8]\n"
        "2: ldp x2, x3, [sp, #16]; ldp x0, x1, [sp], #32\n"
        "  ret\n"
        "3: cbnz x16, 4f\n"
        "  ldxr x16, [x3]; cbnz x16, 1b; stxr w17, x0, [x3]; b 1b\n"
        "4: add x3, x3, #16; sub x16, x3, x2; tbnz x16, #63, 1b\n"
        "  b 2b\n"
        ".size __rabbet_count_indirect, . - __rabbet_count_indirect\n"
        ".popsection");
