// The program has its descriptors to itself: it may close them all, or use them all up.
#define _GNU_SOURCE
#include <dirent.h>
#include <fcntl.h>
#include <stdio.h>
#include <sys/resource.h>
#include <unistd.h>
__attribute__((noinline)) static void report(int opened) { printf("out of descriptors after %d\n", opened); }
__attribute__((noinline)) static int count(const char *path) {
  int entries = 0;
  for (DIR *directory = opendir(path); readdir(directory);) entries++;
  return entries;
}
int main(void) {
  printf("%d descriptors, %d threads\n", count("/proc/self/fd"), count("/proc/self/task"));
  closefrom(3);
  setrlimit(RLIMIT_NOFILE, &(struct rlimit){20, 20});
  int opened = 0;
  while (open("/dev/null", O_RDONLY) >= 0) opened++;
  report(opened);
  printf("standard input is open: %d\n", fcntl(0, F_GETFD) >= 0);
}
