// System calls without the C library. The program may define `read` or `mmap` itself, and must find `errno` as it left
// it. A failure is minus its number.
#include <stddef.h>
#include <stdint.h>
#include <sys/syscall.h>

#include "../arch/own_headers.h"
#include OF_ARCHITECTURE(arch_system_calls.h)

#define FIRST_SEVEN(n, a, b, c, d, e, f, ...) n, (long)(a), (long)(b), (long)(c), (long)(d), (long)(e), (long)(f)
#define SYSTEM(name, ...) system_call(FIRST_SEVEN(SYS_##name, __VA_ARGS__, 0, 0, 0, 0, 0, 0))

// For the calls that take a directory and a path. Newer architectures have no others.
enum { HERE = -100 };
