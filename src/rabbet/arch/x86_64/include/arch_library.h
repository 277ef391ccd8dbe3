// What the JIT's runtime needs of the processor in a Python process alone.
#include <cpuid.h>

// `rabbet_enter` calls a function of any signature, in a frame that a failed first call can return from.
// It has that signature with a structure in front: {target, size of the arguments on the stack, two spare words}.
// So large a structure takes no register, and all other arguments lie where the target expects them, once copied.
__asm__(".pushsection .text\n"
        ".globl rabbet_enter; .type rabbet_enter, @function; rabbet_enter:\n"
        "  .cfi_startproc\n"
        "  push %rbp; .cfi_def_cfa_offset 16; .cfi_offset %rbp, -16\n"
        "  mov %rsp, %rbp; .cfi_def_cfa_register %rbp\n"
        "  .irp r, rbx, r12, r13, r14, r15; push %\\r; .endr\n"
        "  mov innermost_entry@gottpoff(%rip), %r10\n"
        "  push %fs:(%r10); mov %rbp, %fs:(%r10)\n"
        "  mov 24(%rbp), %r10; jmp 2f\n"
        "1: push 48(%rbp,%r10)\n"
        "2: sub $8, %r10; jnc 1b\n"
        "  call *16(%rbp)\n"
        "3: lea -48(%rbp), %rsp\n"
        "  mov innermost_entry@gottpoff(%rip), %r10; pop %fs:(%r10)\n"
        "  .irp r, r15, r14, r13, r12, rbx; pop %\\r; .endr\n"
        "  pop %rbp; .cfi_def_cfa %rsp, 8\n"
        "  ret\n"
        "  .cfi_endproc; .size rabbet_enter, . - rabbet_enter\n"
        "abandon_call: mov %rdi, %rbp; jmp 3b\n"
        ".popsection");

// Other people's code may use vector registers, which hold a first call's arguments. The lock guards this place.
static _Alignas(64) char vectors[4096];
enum { UP_TO_AVX512 = 0xE7 };
static int has_xsave;

__attribute__((constructor)) static void ask_processor(void) {
  unsigned a, b, features, d;
  __cpuid(1, a, b, features, d);
  has_xsave = features & bit_OSXSAVE;
}

static void save_vectors(void) {
  if (has_xsave) __asm__ volatile("xsave %0" : "+m"(vectors) : "a"(UP_TO_AVX512), "d"(0));
  else __asm__ volatile("fxsave %0" : "=m"(vectors));
}

static void restore_vectors(void) {
  if (has_xsave) __asm__ volatile("xrstor %0" : : "m"(vectors), "a"(UP_TO_AVX512), "d"(0));
  else __asm__ volatile("fxrstor %0" : : "m"(vectors));
}
