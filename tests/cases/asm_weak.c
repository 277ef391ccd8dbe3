// Assembly makes one undefined symbol weak for C, and C makes another weak for assembly.
#include <stdio.h>
__asm__(".weak only_weak_in_asm");
extern char only_weak_in_asm[];
__attribute__((weak)) extern char only_weak_in_c[];
__attribute__((noinline)) void *first(void) { return only_weak_in_asm; }
__attribute__((noinline)) void *second(void) { return only_weak_in_c; }
__attribute__((noinline)) void *third(void) {
  void *address;
#ifdef __aarch64__
  __asm__("adrp %0, :got:only_weak_in_c; ldr %0, [%0, #:got_lo12:only_weak_in_c]" : "=r"(address));
#else
  __asm__("movq only_weak_in_c@GOTPCREL(%%rip), %0" : "=r"(address));
#endif
  return address;
}
int main(void) {
  void *volatile addresses[] = {first(), second(), third()};
  printf("%p %p %p\n", addresses[0], addresses[1], addresses[2]);
}
