// Each tick makes a first call from a handler, which has probably interrupted malloc or stdio.
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/time.h>
static volatile sig_atomic_t ticks;
static volatile int sum;
#define STEP(n) __attribute__((noinline)) static void step##n(void) { sum += n; }
#define TEN(M, d) M(d##0) M(d##1) M(d##2) M(d##3) M(d##4) M(d##5) M(d##6) M(d##7) M(d##8) M(d##9)
#define NAME(n) step##n,
TEN(STEP, 1) TEN(STEP, 2) TEN(STEP, 3)
static void (*volatile steps[])(void) = {TEN(NAME, 1) TEN(NAME, 2) TEN(NAME, 3)};
static void tick(int number) { if (ticks < 30) steps[ticks](), ticks++; }
int main(void) {
  static char alternate[16 << 10];
  sigaltstack(&(stack_t){.ss_sp = alternate, .ss_size = sizeof alternate}, 0);
  sigaction(SIGVTALRM, &(struct sigaction){.sa_handler = tick, .sa_flags = SA_ONSTACK}, 0);
  setitimer(ITIMER_VIRTUAL, &(struct itimerval){{0, 500}, {0, 500}}, 0);
  FILE *nowhere = fopen("/dev/null", "w");
  while (ticks < 30) {
    void *volatile block = malloc(5000 + ticks);
    fprintf(nowhere, "%p", block);
    free(block);
  }
  printf("%d\n", sum);
}
