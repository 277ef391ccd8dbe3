// x86-64. Assembly makes one undefined symbol weak for C, and C makes another weak for assembly.
#include <stdio.h>
__asm__(".weak only_weak_in_asm");
extern char only_weak_in_asm[];
__attribute__((weak)) extern char only_weak_in_c[];
__attribute__((noinline)) void *first(void) { return only_weak_in_asm; }
__attribute__((noinline)) void *second(void) { return only_weak_in_c; }
__attribute__((noinline)) void *third(void) {
  void *address;
  __asm__("movq only_weak_in_c@GOTPCREL(%%rip), %0" : "=r"(address));
  return address;
}
int main(void) {
  void *volatile addresses[] = {first(), second(), third()};
  printf("%p %p %p\n", addresses[0], addresses[1], addresses[2]);
}
