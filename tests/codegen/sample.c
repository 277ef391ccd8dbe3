// Something for each option of the optimizer and the code generator to act on. It is both C and C++.
#ifdef __cplusplus
extern "C" {
#endif
int memcmp(const void *, const void *, unsigned long);
double sqrt(double);
void sink(void *, long);
extern __thread int outside;
#ifdef __cplusplus
}
#endif

__thread int inside = 3;
int zeros[100], ones[4] = {1, 1, 1, 1};
__attribute__((section("named"))) int first = 1, second = 2;
void (*taken)(void *, long) = sink;

__attribute__((constructor)) static void start(void) { sink(zeros, inside + outside); }
int same(const char *a, const char *b) { return memcmp(a, b, 12) == 0; }
double norm(double x, double y) { double square = x * x; return sqrt(square + y * y); }
void scale(float *__restrict to, float *from, int n) { for (int i = 0; i < n; i++) to[i] = from[i] * 3 + 1; }
void pair(double *__restrict to, double *from) { to[0] = from[0] / 3; to[1] = from[1] / 3; }
void stop(void) { __builtin_unreachable(); }

long choose(int which, long value) {
  struct { long low, high; char text[40]; } local = {value, value * 2, "text"};
  switch (which) {
  case 0: sink(&local, 7); break;
  case 1: sink(ones, value); break;
  case 2: for (int i = 0; i < 4; i++) sink(0, i); break;
  case 3: __asm__ volatile("nop"); break;
  case 4: return __builtin_popcountl(value);
  }
  return local.high;
}

#if defined(__cplusplus) && defined(__cpp_exceptions)
struct Guard { virtual ~Guard() { sink(this, 0); } } guard;
template <class T> T attempt(T value) { Guard own; try { sink(0, value); } catch (int code) { return code; } throw value; }
long use(long value) { return attempt(value); }
#endif
