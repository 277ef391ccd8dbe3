// A continuation catches, throws through the quick frame, and destroys that frame's objects once.
static int destroyed;
struct Guard { ~Guard() { destroyed++; } };
__attribute__((noinline)) int risky(long n) { if (n % 5000 == 4999) throw n; return 1; }
__attribute__((noinline)) void work() {
  Guard guard;
  void *first = here();
  int one = risky(0);
  for (long n = 0, after = 0; after < 20000; n++, after += here() != first) try {
      CHECK(risky(n) == one);
    } catch (long thrown) {
      CHECK(thrown == n);
    }
  throw 1.5;
}
int main() {
  try { work(); } catch (double) { CHECK(destroyed == 1), puts("moved"); }
}
