// Stands between cargo and rustc; or, where there is a socket beside it, between rustc and its linker.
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

static char *taken_from_environment(const char *name) {
  char *value = strdup(getenv(name) ? getenv(name) : "");
  unsetenv(name);
  return value;
}

// `command.py` says what these variables mean. rustc gets the environment that it would have had without us.
static int wrap_rustc(int count, char **arguments) {
  char *rabbet = taken_from_environment("RABBET_CARGO"), *name = taken_from_environment("RABBET_CARGO_COMMAND");
  char *users = taken_from_environment("RABBET_CARGO_WRAPPER"), *hint = taken_from_environment("RABBET_CARGO_HINT");
  char *displaced = taken_from_environment("RABBET_CARGO_DISPLACED");
  if (*displaced) putenv(displaced);
  else unsetenv("RUSTC_WRAPPER");

  for (char **argument = arguments + 1; *rabbet && *argument; argument++) {
    if (may_ask_for_lto(*argument)) {
      char *start[] = {rabbet, "--wrap-rustc", name, arguments[0], users};
      char **command = memcpy(calloc(count + 5, sizeof *command), start, sizeof start);
      memcpy(command + 5, arguments + 1, (count - 1) * sizeof *command);
      return become(command);
    }
  }
  if (*hint && is_optimized_program(arguments)) {
    // A mere note does not go through cargo, which would repeat it later, also without us.
    if (starts_with(hint, "rabbet: warning")) dprintf(STDERR_FILENO, "%s\n", hint);
    else dprintf(open("/dev/tty", O_WRONLY | O_CLOEXEC), "\r\033[K%s\n", hint);
  }
  arguments[0] = users;
  return become(*users ? arguments : arguments + 1);
}

// Sends our arguments to the socket beside us, and runs the command that comes back. Each word ends with a zero.
static int stand_in_for_linker(int directory, char **arguments) {
  // A socket's address is too short for most paths.
  struct sockaddr_un address = {.sun_family = AF_UNIX};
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
  int directory = open(dirname(strdup(arguments[0])), O_PATH | O_CLOEXEC);
  return faccessat(directory, ".socket", F_OK, 0) ? wrap_rustc(count, arguments) : stand_in_for_linker(directory, arguments);
}
