// A table holds the distances between labels, of which one is hot and one is cold.
#include <stdio.h>
volatile int sink;
__attribute__((noinline)) int run(int which) {
  static const int distances[] = {&&often - &&often, &&seldom - &&often};
  goto *(&&often + distances[which]);
seldom:
  puts("seldom");
  return 2;
often:
  return ++sink;
}
int main(int count, char **words) {
  for (int i = 0; i < 100; i++) run(count > 1);
  printf("%d\n", sink);
}
