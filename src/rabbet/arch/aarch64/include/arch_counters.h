// Counts an indirect call. Its target is on top of the stack, and our return address stands for its place.
// Only x16 and x17 are lost. A slot is claimed atomically, so threads may lose a count but never mix two up.
// The assembly spells this factor again, and takes the table to have 1 << 18 slots.
#define HASH_FACTOR 0x9E3779B97F4A7C15
__asm__(".pushsection .text; .p2align 2\n"
        ".globl __rabbet_count_indirect; .hidden __rabbet_count_indirect\n"
        ".type __rabbet_count_indirect, @function; __rabbet_count_indirect:\n"
        "  stp x0, x1, [sp, #-32]!; stp x2, x3, [sp, #16]\n"
        "  ldr w0, [sp, #32]; bfi x0, x30, #32, #32\n"
        "  mov x1, #0x7C15; movk x1, #0x7F4A, lsl #16; movk x1, #0x79B9, lsl #32; movk x1, #0x9E37, lsl #48\n"
        "  mul x1, x1, x0; lsr x1, x1, #46\n"
        "  adrp x2, indirect; add x2, x2, :lo12:indirect\n"
        "1: add x3, x2, x1, lsl #4; ldr x16, [x3]; eor x17, x16, x0; cbnz x17, 3f\n"
        "  ldr x16, [x3, #8]; add x16, x16, #1; str x16, [x3, #8]\n"
        "2: ldp x2, x3, [sp, #16]; ldp x0, x1, [sp], #32\n"
        "  ret\n"
        "3: cbnz x16, 4f\n"
        "  ldxr x16, [x3]; cbnz x16, 1b; stxr w17, x0, [x3]; b 1b\n"
        "4: add x1, x1, #1; tbz x1, #18, 1b\n"
        "  b 2b\n"
        ".size __rabbet_count_indirect, . - __rabbet_count_indirect\n"
        ".popsection");
