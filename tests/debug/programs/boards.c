#include "boards.h"

int printf(const char *, ...), puts(const char *);

static struct rack rack = {.count = 1};
board plank = {4, OAK, 2, &rack};

__attribute__((noinline)) static long scale(char narrow, long factor) {
  long widened = (unsigned char)narrow;
  return factor + 1;
}

__attribute__((noinline)) int measure(board *board, int extra) {
  static volatile int calls = 40;
  struct note { length width; int total; } note = {board->width, 0};
  for (int i = 0; i < extra; i++)
    note.total += wider(board, i + calls);
  calls++;
  __asm__ volatile("" ::: "memory");
  return note.total; // Stop here.
}

#line 70000
__attribute__((noinline)) int count(struct rack *rack) {
  if (rack->count > 5) goto full;
  return wider(&plank, rack->count);
full:
  return puts("full");
}

#line 300
int main(int argc, char **argv) {
  printf("%d %d %ld\n", measure(&plank, argc + 1), count(&rack), scale(argc, argc));
  return 0;
}
