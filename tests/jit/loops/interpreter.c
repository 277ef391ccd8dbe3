// Computed gotos, whose labels differ from tier to tier.
volatile unsigned char program[] = {0, 1, 0, 2, 3};
int main(void) {
  static const void *const labels[] = {&&add, &&subtract, &&check, &&again};
  long total = 0, rounds = 0, at = 0, after = 0;
  void *first = here();
#define NEXT goto *labels[program[at++]]
  NEXT;
add: total += 5; NEXT;
subtract: total -= 3; NEXT;
check: rounds++, CHECK(total == 7 * rounds); NEXT;
again:
  at = 0;
  if ((after += here() != first) < 100) NEXT;
  puts("moved");
}
