// A first call on a stack of 1 KiB, with a guard page below it. errno survives it.
#include <errno.h>
#include <stdio.h>
#include <sys/mman.h>
#include <ucontext.h>
static volatile int result, *volatile error;
__attribute__((noinline)) static int inner(int x) { return x * 6 + *error; }
static void outer(void) { *error = 12; result = inner(result); }
int main(void) {
  char *pages = mmap(0, 8192, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
  mprotect(pages, 4096, PROT_NONE);
  ucontext_t back, there;
  getcontext(&there);
  there.uc_stack = (stack_t){.ss_sp = pages + 4096, .ss_size = 1024};
  there.uc_link = &back;
  makecontext(&there, outer, 0);
  result = 5, error = &errno;
  swapcontext(&back, &there);
  printf("%d\n", result);
}
