// Children make first calls, also while threads make theirs, and after the parent has gone. wait() sees only them.
#include <errno.h>
#include <pthread.h>
#include <stdio.h>
#include <sys/wait.h>
#include <unistd.h>
#define STEP(n) __attribute__((noinline)) static int step##n(void) { return n; }
#define TEN(M, d) M(d##0) M(d##1) M(d##2) M(d##3) M(d##4) M(d##5) M(d##6) M(d##7) M(d##8) M(d##9)
#define NAME(n) step##n,
TEN(STEP, 1) TEN(STEP, 2) STEP(99)
static int (*volatile steps[])(void) = {TEN(NAME, 1) TEN(NAME, 2) step99};
static void *call_all(void *unused) { for (int i = 0; i < 20; i++) steps[i](); return 0; }
int main(void) {
  printf("%d ", wait(0) == -1 && errno == ECHILD);
  pthread_t thread;
  pthread_create(&thread, 0, call_all, 0);
  int total = 0, status;
  for (int i = 0; i < 20; i++)
    if (!fork()) _exit(steps[i]() + steps[19 - i]());
  while (wait(&status) > 0) total += WEXITSTATUS(status);
  pthread_join(thread, 0);
  printf("%d\n", total);
  fflush(stdout);
  pid_t parent = getpid();
  if (fork()) return 3;
  while (getppid() == parent) usleep(1000);
  usleep(300000);
  printf("orphan %d\n", steps[20]());
}
