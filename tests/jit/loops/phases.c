// One frame with two long loops, variable arguments, and a structure for its result.
#include <stdarg.h>
struct big { long a, b, c; };
__attribute__((noinline)) struct big wait(struct big given, ...) {
  va_list more;
  va_start(more, given);
  void *first = here();
  long rounds = 0;
  while (here() == first) rounds++, given.b++;
  for (long n = 0; n < 1000; n++) given.c += here() != first;
  return (struct big){va_arg(more, long), given.b - rounds, given.c};
}
int main(void) {
  struct big result = wait((struct big){1, 2, 3}, 7l);
  CHECK(result.a == 7 && result.b == 2 && result.c == 1003);
  puts("moved");
}
