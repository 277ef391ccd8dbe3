// Prints all that a program inherits.
#include <signal.h>
#include <stdio.h>
extern char **environ;
int main(int count, char **words) {
  for (int i = 1; i < count; i++) printf("[%s]", words[i]);
  for (char **entry = environ; *entry; entry++) puts(*entry);
  for (int c; (c = getchar()) != EOF;) putchar(c);
  sigset_t blocked;
  sigprocmask(SIG_BLOCK, 0, &blocked);
  for (int number = 1; number < 32; number++) {
    struct sigaction action;
    sigaction(number, 0, &action);
    printf("%d%d ", action.sa_handler == SIG_IGN, sigismember(&blocked, number));
  }
  fflush(stdout);
  raise(SIGPIPE);
}
