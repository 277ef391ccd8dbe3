// A hot function is upgraded under the feet of several threads, and in a forked child too.
#include <pthread.h>
#include <sys/wait.h>
#include <unistd.h>
__attribute__((noinline)) void *place(void) { void *volatile found = here(); return found; }
static void *quick;
static void *wait_for_upgrade(void *unused) {
  void *first = here();
  while (place() == quick || here() == first) continue;
  return 0;
}
int main(void) {
  quick = place();
  if (!fork()) wait_for_upgrade(0), _exit(5);
  pthread_t thread;
  pthread_create(&thread, 0, wait_for_upgrade, 0);
  while (place() == quick) continue;
  int status;
  wait(&status);
  CHECK(WEXITSTATUS(status) == 5);
  puts("moved");
}
