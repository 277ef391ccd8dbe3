// System calls without the C library.
#include <stddef.h>
#include <stdint.h>
#include <sys/syscall.h>

// The program may define `read` or `mmap` itself, and must find `errno` as it left it. A failure is minus its number.
__attribute__((noinline)) static long system_call(long number, long a, long b, long c, long d, long e, long f) {
  register long r10 __asm__("r10") = d, r8 __asm__("r8") = e, r9 __asm__("r9") = f;
  __asm__ volatile("syscall"
                   : "+a"(number)
                   : "D"(a), "S"(b), "d"(c), "r"(r10), "r"(r8), "r"(r9)
                   : "rcx", "r11", "memory");
  return number;
}

#define FIRST_SEVEN(n, a, b, c, d, e, f, ...) n, (long)(a), (long)(b), (long)(c), (long)(d), (long)(e), (long)(f)
#define SYSTEM(name, ...) system_call(FIRST_SEVEN(SYS_##name, __VA_ARGS__, 0, 0, 0, 0, 0, 0))
