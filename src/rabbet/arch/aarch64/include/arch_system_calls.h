// Asking the kernel, and telling the processor of new code.
__attribute__((noinline)) static long system_call(long number, long a, long b, long c, long d, long e, long f) {
  register long x0 __asm__("x0") = a, x1 __asm__("x1") = b, x2 __asm__("x2") = c, x3 __asm__("x3") = d;
  register long x4 __asm__("x4") = e, x5 __asm__("x5") = f, x8 __asm__("x8") = number;
  __asm__ volatile("svc #0" : "+r"(x0) : "r"(x1), "r"(x2), "r"(x3), "r"(x4), "r"(x5), "r"(x8) : "memory");
  return x0;
}

// The steps are those of the Arm ARM's "Concurrent modification and execution of instructions". CTR_EL0 has the sizes
// of the caches' lines, and says which of the steps this processor can do without.
static inline void update_instruction_caches(uintptr_t start, size_t size) {
  enum { DATA_NEEDS_NO_CLEANING = 1 << 28, CODE_NEEDS_NO_INVALIDATING = 1 << 29 };
  uint64_t caches;
  __asm__ volatile("mrs %0, ctr_el0" : "=r"(caches));
  uintptr_t data_line = 4 << (caches >> 16 & 15), code_line = 4 << (caches & 15), end = start + size;
  for (uintptr_t at = start & -data_line; at < end && !(caches & DATA_NEEDS_NO_CLEANING); at += data_line)
    __asm__ volatile("dc cvau, %0" : : "r"(at) : "memory");
  __asm__ volatile("dsb ish" : : : "memory");
  for (uintptr_t at = start & -code_line; at < end && !(caches & CODE_NEEDS_NO_INVALIDATING); at += code_line)
    __asm__ volatile("ic ivau, %0" : : "r"(at) : "memory");
  __asm__ volatile("dsb ish; isb" : : : "memory");
}

// Before anything leads to new code. Every other core must also drop what it has fetched ahead, and `membarrier` has it
// do that. A process registers once, and a forked child may have to again. Linux has had both since 4.16.
static inline void publish_code(uintptr_t start, size_t size) {
  enum { SYNCHRONIZE_CORES = 1 << 5, REGISTER_FOR_THAT = 1 << 6 };
  update_instruction_caches(start, size);
  if (system_call(SYS_membarrier, SYNCHRONIZE_CORES, 0, 0, 0, 0, 0) &&
      !system_call(SYS_membarrier, REGISTER_FOR_THAT, 0, 0, 0, 0, 0))
    system_call(SYS_membarrier, SYNCHRONIZE_CORES, 0, 0, 0, 0, 0);
}
