// Exceptions, cancellation and backtraces cross a library's frames, and those of functions compiled on the way.
#include <cstdio>
#include <cstdlib>
#include <execinfo.h>
#include <pthread.h>
struct Noisy { const char *name; ~Noisy() { printf("~%s ", name); } };
[[gnu::noinline]] static int compare(const void *, const void *) { Noisy noisy{"compare"}; throw 7; }
[[gnu::noinline]] static void leave() { Noisy noisy{"leave"}; pthread_exit(nullptr); }
[[gnu::noinline]] static int depth(int more) {
  void *frames[64];
  volatile int found = more ? depth(more - 1) : backtrace(frames, 64);
  return found;
}
int main() {
  int numbers[] = {2, 1};
  void (*volatile sort)(void *, size_t, size_t, int (*)(const void *, const void *)) = qsort;
  try { sort(numbers, 2, sizeof *numbers, compare); } catch (int thrown) { printf("caught %d ", thrown); }
  pthread_t thread;
  pthread_create(&thread, nullptr, [](void *) -> void * { Noisy noisy{"thread"}; leave(); return nullptr; }, nullptr);
  pthread_join(thread, nullptr);
  printf("%d\n", depth(5) - depth(0));
}
