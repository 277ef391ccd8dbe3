// Stands between cargo and rustc under the name `rustc-wrapper`, and under any other between rustc and its linker.
//
// It runs for every crate, so it must cost nothing and change nothing. Python takes too long to start, and a shell
// alters the environment, which `env!` can see: dash even drops `CARGO_BIN_EXE_my-tool`.

#define _GNU_SOURCE
#include <fcntl.h>
#include <libgen.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/socket.h>
#include <sys/un.h>
#include <unistd.h>

static int become(char **command) {
  execvp(command[0], command);
  perror(command[0]);
  return 127;
}

static int starts_with(const char *text, const char *start) { return strncmp(text, start, strlen(start)) == 0; }

// `rustc_line.py` looks more closely.
static int may_ask_for_lto(const char *argument) {
  if (starts_with(argument, "@")) return 1;
  const char *option = argument + (starts_with(argument, "-C") ? 2 : starts_with(argument, "--codegen=") ? 10 : 0);
  return strcmp(option, "lto") == 0 || (starts_with(option, "lto=") && strcmp(option, "lto=off") != 0);
}

static int is_optimized_program(char **arguments) {
  int is_program = 0, is_optimized = 0;
  for (; *arguments; arguments++) {
    if (starts_with(*arguments, "build_script_")) return 0;
    is_program |= strcmp(*arguments, "bin") == 0;
    is_optimized |= strcmp(*arguments, "opt-level=3") == 0;
  }
  return is_program && is_optimized;
}

static int wrap_rustc(int count, char **arguments) {
  char *rabbet = getenv("RABBET_CARGO"), *users = getenv("RABBET_CARGO_WRAPPER"), *hint = getenv("RABBET_CARGO_HINT");
  for (char **argument = arguments + 1; rabbet && *argument; argument++) {
    if (may_ask_for_lto(*argument)) {
      char **command = calloc(count + 2, sizeof *command);
      command[0] = rabbet;
      command[1] = "--wrap-rustc";
      memcpy(command + 2, arguments + 1, (count - 1) * sizeof *command);
      return become(command);
    }
  }
  if (hint && is_optimized_program(arguments)) fprintf(stderr, "%s\n", hint);
  if (!users || !*users) return become(arguments + 1);
  arguments[0] = users;
  return become(arguments);
}

// Sends our arguments to the socket beside us, and runs the command that comes back. Each word ends with a zero.
static int stand_in_for_linker(char **arguments) {
  // A socket's address is too short for most paths.
  struct sockaddr_un address = {.sun_family = AF_UNIX};
  int directory = open(dirname(arguments[0]), O_PATH | O_CLOEXEC);
  snprintf(address.sun_path, sizeof address.sun_path, "/proc/self/fd/%d/.socket", directory);
  int connection = socket(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC, 0);
  if (connect(connection, (struct sockaddr *)&address, sizeof address) != 0) return 1;
  for (char **argument = arguments + 1; *argument; argument++) dprintf(connection, "%s%c", *argument, 0);
  shutdown(connection, SHUT_WR);

  FILE *reply = fdopen(connection, "r");
  char **command = NULL;
  size_t count = 0;
  for (;; count++) {
    size_t capacity = 0;
    command = realloc(command, (count + 1) * sizeof *command);
    command[count] = NULL;
    if (getdelim(&command[count], &capacity, 0, reply) < 0) break;
  }
  command[count] = NULL;
  return count ? become(command) : 1;
}

int main(int count, char **arguments) {
  if (count < 2) return 2;
  int is_wrapper = strcmp(basename(strdup(arguments[0])), "rustc-wrapper") == 0;
  return is_wrapper ? wrap_rustc(count, arguments) : stand_in_for_linker(arguments);
}
