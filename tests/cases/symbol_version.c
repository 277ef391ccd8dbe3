// glibc. Every part must call the old fmemopen, which refuses an empty buffer.
#include <stdio.h>
#ifdef __aarch64__
__asm__(".symver fmemopen, fmemopen@GLIBC_2.17");
#else
__asm__(".symver fmemopen, fmemopen@GLIBC_2.2.5");
#endif
__attribute__((noinline)) int north(void) { return fmemopen("n", 0, "r") == NULL; }
__attribute__((noinline)) int south(void) { return fmemopen("s", 0, "r") == NULL; }
__attribute__((noinline)) int east(void) { return fmemopen("e", 0, "r") == NULL; }
int main(void) { printf("%d %d %d\n", north(), south(), east()); }
