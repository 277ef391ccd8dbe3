// Nothing depends on where the kernel puts things, and large variables are fine.
#include <stdio.h>
#include <sys/mman.h>
static char large[1 << 30];
static int counter;
__attribute__((noinline)) static void later(void) {
  int (*volatile put)(const char *, FILE *) = fputs;
  large[sizeof large - 1 - counter++]++;
  put(((volatile char *)large)[sizeof large - 1] ? "far\n" : "lost\n", stdout);
}
int main(void) {
  mmap(0, 8ul << 30, PROT_NONE, MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE, -1, 0);
  later();
}
