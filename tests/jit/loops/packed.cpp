// Hot functions end up side by side. Their addresses stay, and exceptions pass through them.
static void *places[12], *volatile addresses[12];
template <int N> __attribute__((noinline)) int link(int n) {
  places[N] = here();
  if constexpr (N) {
    addresses[N] = (void *)link<N - 1>;
    return link<N - 1>(n) + 1;
  }
  if (n < 0) throw n;
  return n;
}
int main() {
  link<11>(0);
  void *first = addresses[5];
  while (places[4] != places[5] && places[5] != places[6]) CHECK(link<11>(1) == 12 && addresses[5] == first);
  try { link<11>(-3); } catch (int thrown) { CHECK(thrown == -3 && addresses[5] == first), puts("moved"); }
}
