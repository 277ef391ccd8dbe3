// One function's assembly defines a label for others, and the module's defines a macro and a constant.
#include <stdio.h>
#ifdef __aarch64__
__asm__(".macro answer register\n mov \\register, #ANSWER\n.endm\n.set ANSWER, 42");
#else
__asm__(".macro answer register\n movq $ANSWER, \\register\n.endm\n.set ANSWER, 42");
#endif
extern const int tucked_away __attribute__((visibility("hidden")));
__attribute__((noinline, used)) void hide(void) {
  __asm__ volatile(".pushsection .rodata\n.balign 4\ntucked_away: .long 7\n.popsection");
}
__attribute__((noinline)) int from_c(void) { return tucked_away; }
__attribute__((noinline)) int from_asm(void) {
  int value;
#ifdef __aarch64__
  __asm__("adrp %x0, tucked_away; ldr %w0, [%x0, :lo12:tucked_away]" : "=r"(value));
#else
  __asm__("movl tucked_away(%%rip), %0" : "=r"(value));
#endif
  return value;
}
__attribute__((noinline)) int from_macro(void) {
  long value;
  __asm__("answer %0" : "=r"(value));
  return value;
}
int main(void) { printf("%d %d %d\n", from_c(), from_asm(), from_macro()); }
