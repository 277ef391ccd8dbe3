// x86-64. Inline assembly names statics whose names libc has too, so a renamed one would bind there unnoticed.
#include <stdio.h>
__attribute__((used)) static int daylight = 40;
__attribute__((used, noinline)) static int rand(void) { return 2; }
__attribute__((noinline)) void bump(void) { ++daylight; }
__attribute__((noinline)) int peek(void) {
  int value;
  __asm__ volatile("movl daylight(%%rip), %0 # héllo" : "=r"(value) : : "memory");
  return value;
}
__attribute__((noinline)) int call(void) {
  int (*function)(void);
  __asm__("leaq rand(%%rip), %0" : "=r"(function));
  return function();
}
int main(void) { bump(); printf("%d %d\n", peek(), call()); }
