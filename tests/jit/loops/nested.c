// Values of every kind live across an inner loop, and the outer one defines some of them anew.
typedef float four __attribute__((vector_size(16)));
volatile long three = 3;
int main(void) {
  long room[4] = {three}, *volatile escaped = room, total = 0, rounds = 0;
  long double real = three;
  four lanes = {three};
  __int128 wide = (__int128)three << 70;
  void *first = here();
  for (int after = 0; after < 3; rounds++) {
    long step = rounds * three, count = 1000 * three;
    for (long n = 0; n < count; n++) total += step + (here() == 0), room[1]++;
    CHECK(total == 9000 * rounds * (rounds + 1) / 2 && escaped[1] == 3000 * (rounds + 1) && escaped == room);
    real += 1, lanes += 0, wide += 1;
    after += here() != first;
  }
  CHECK(real == 3 + rounds && lanes[0] == 3 && wide == ((__int128)3 << 70) + rounds);
  puts("moved");
}
