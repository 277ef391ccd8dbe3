// Inline assembly names statics whose names libc has too, so a renamed one would bind there unnoticed.
#include <stdio.h>
__attribute__((used)) static int daylight = 40;
__attribute__((used, noinline)) static int rand(void) { return 2; }
__attribute__((noinline)) void bump(void) { ++daylight; }
__attribute__((noinline)) int peek(void) {
  int value;
#ifdef __aarch64__
  __asm__ volatile("adrp %x0, daylight; ldr %w0, [%x0, #:lo12:daylight] // héllo" : "=r"(value) : : "memory");
#else
  __asm__ volatile("movl daylight(%%rip), %0 # héllo" : "=r"(value) : : "memory");
#endif
  return value;
}
__attribute__((noinline)) int call(void) {
  int (*function)(void);
#ifdef __aarch64__
  __asm__("adr %0, rand" : "=r"(function));
#else
  __asm__("leaq rand(%%rip), %0" : "=r"(function));
#endif
  return function();
}
int main(void) { bump(); printf("%d %d\n", peek(), call()); }
