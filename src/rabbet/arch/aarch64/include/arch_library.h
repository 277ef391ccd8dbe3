// What the JIT's runtime needs of the processor in a Python process alone.

// `rabbet_enter` calls a function of any signature, in a frame that a failed first call can return from.
// Any further argument would move the others, so `entry_of_thread` leads to {target, size of the arguments on the stack}.
__asm__(".pushsection .text; .p2align 2; .arch_extension fp\n"
        ".macro thread_local name\n"
        "  mrs x9, tpidr_el0; adrp x10, :gottprel:\\name; ldr x10, [x10, :gottprel_lo12:\\name]; add x9, x9, x10\n"
        ".endm\n"
        ".globl rabbet_enter; .type rabbet_enter, @function; rabbet_enter:\n"
        "  .cfi_startproc\n"
        "  stp x29, x30, [sp, #-176]!; mov x29, sp\n"
        "  .cfi_def_cfa x29, 176; .cfi_offset x29, -176; .cfi_offset x30, -168\n"
        "  .irp n, 19, 20, 21, 22, 23, 24, 25, 26, 27, 28; str x\\n, [sp, #8 * (\\n - 17)]; .endr\n"
        "  .irp n, 8, 9, 10, 11, 12, 13, 14, 15; str d\\n, [sp, #8 * (\\n + 4)]; .endr\n"
        "  thread_local innermost_entry; ldr x10, [x9]; str x10, [sp, #160]; str x29, [x9]\n"
        "  thread_local entry_of_thread; ldr x9, [x9]; ldp x16, x9, [x9]\n"
        "  add x10, sp, #176; b 2f\n"
        "1: add x11, x10, x9; ldp x11, x12, [x11]; stp x11, x12, [sp, #-16]!\n"
        "2: subs x9, x9, #16; b.hs 1b\n"
        "  blr x16\n"
        "3: mov sp, x29\n"
        "  thread_local innermost_entry; ldr x10, [sp, #160]; str x10, [x9]\n"
        "  .irp n, 19, 20, 21, 22, 23, 24, 25, 26, 27, 28; ldr x\\n, [sp, #8 * (\\n - 17)]; .endr\n"
        "  .irp n, 8, 9, 10, 11, 12, 13, 14, 15; ldr d\\n, [sp, #8 * (\\n + 4)]; .endr\n"
        "  ldp x29, x30, [sp], #176; .cfi_def_cfa sp, 0; .cfi_restore x29; .cfi_restore x30\n"
        "  ret\n"
        "  .cfi_endproc; .size rabbet_enter, . - rabbet_enter\n"
        "abandon_call: mov x29, x0; b 3b\n"
        ".popsection");

// Other people's code may use vector registers, which hold a first call's arguments. The lock guards this place.
static _Alignas(16) char vectors[32 * 16];

#define ALL_VECTORS(move) \
  __asm__ volatile(".arch_extension fp\n" \
                   ".irp n, 0, 1, 2, 3, 4, 5, 6, 7, 8, 9, 10, 11, 12, 13, 14, 15, 16, 17, 18, 19, 20, 21, 22, 23, 24, " \
                   "25, 26, 27, 28, 29, 30, 31; " move " q\\n, [%0, #16 * \\n]; .endr" : : "r"(vectors) : "memory")

static void save_vectors(void) { ALL_VECTORS("str"); }
static void restore_vectors(void) { ALL_VECTORS("ldr"); }
