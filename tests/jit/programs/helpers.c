// Code generation calls the compiler's runtime and libm, which the IR never names.
#include <complex.h>
#include <stdio.h>
#ifdef __aarch64__
#define __float128 long double
#define __builtin_cpu_supports(name) 1
#endif
#define FIRST __attribute__((noinline))
volatile __int128 wide = (__int128)1 << 100;
volatile double real = 2.5;
FIRST static long divide(void) { return wide / (wide >> 40 | 1) + wide % 1000003 + (long)((double)wide / 1e25); }
FIRST static double power(int n) { return __builtin_powi(real, n) + __builtin_floor(real); }
FIRST static double quad(void) { __float128 x = real; return x * x / (x + 1); }
FIRST static double half(void) { volatile _Float16 x = real; return x * x; }
FIRST static double complex_product(void) { double complex z = real + real * I; return cimag(z * z / (z + 1)); }
FIRST static int has_sse2(void) { return __builtin_cpu_supports("sse2") != 0; }
int main(int count, char **words) {
  printf("%ld %g %g %g %g %d\n", divide(), power(count + 2), quad(), half(), complex_product(), has_sse2());
}
