// For programs that wait to be moved into optimized code.
#include <stdio.h>
#include <stdlib.h>
// Where its caller's code is. Each version of a function has its own pages.
__attribute__((noinline, optnone)) static void *here(void) { return (void *)((long)__builtin_return_address(0) & -4096); }
#define CHECK(condition) ((condition) ? (void)0 : (printf("line %d\n", __LINE__), exit(1)))
