// A server whose workers never pass through `exit`. The argument says how they end.
#include <signal.h>
#include <stdio.h>
#include <string.h>
#include <sys/wait.h>
#include <unistd.h>

enum { WORKERS = 4, REQUESTS = 300000 };
volatile long sink;
__attribute__((noinline)) void often(void) { sink += 2; }
__attribute__((noinline)) void seldom(void) { sink -= 3; }
void (*volatile handlers[])(void) = {seldom, often};

__attribute__((noinline)) void serve(const char *ending, int done) {
  for (long n = 0;; n++) {
    if (n < REQUESTS) {
      handlers[n % 10 > 0]();
      continue;
    }
    if (!strcmp(ending, "_exit")) _exit(0);
    if (!strcmp(ending, "exec")) execl("/bin/true", "true", (char *)0);
    if (write(done, "", 1) == 1) pause();
  }
}

int main(int count, char **words) {
  int done[2], workers[WORKERS], ending = !strcmp(words[1], "term") ? SIGTERM : !strcmp(words[1], "kill") ? SIGKILL : 0;
  if (pipe(done)) return 1;
  for (int n = 0; n < WORKERS; n++)
    if (!(workers[n] = fork())) serve(words[1], done[1]);
  for (int n = 0; ending && n < WORKERS; n++)
    if (read(done[0], &(char){0}, 1) != 1) return 1;
  for (int n = 0; n < WORKERS; n++) kill(workers[n], ending), waitpid(workers[n], 0, 0);
  _exit(0);
}
