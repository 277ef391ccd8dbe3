// x86-64 glibc. Every part must call the old realpath, which refuses a null buffer.
#include <stdio.h>
#include <stdlib.h>
__asm__(".symver realpath, realpath@GLIBC_2.2.5");
__attribute__((noinline)) int north(void) { return realpath("/", NULL) == NULL; }
__attribute__((noinline)) int south(void) { return realpath(".", NULL) == NULL; }
__attribute__((noinline)) int east(void) { return realpath("..", NULL) == NULL; }
int main(void) { printf("%d %d %d\n", north(), south(), east()); }
