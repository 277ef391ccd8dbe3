// Loops that wait for memory. The arguments are a loop's name, the binary logarithm of its data's size, and its rounds.
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#define LOOP __attribute__((noinline)) uint64_t

enum { KEYS = 1 << 21, ROW = 16, COLUMNS = 1 << 10 };

static uint64_t *data, size;
static uint32_t *keys;

static uint64_t mixed(uint64_t key) {
  key = (key ^ key >> 15) * 0x9E3779B97F4A7C15u;
  return (key ^ key >> 29) * 0xBF58476D1CE4E5B9u >> 20;
}

// A hash join's probes, with open addressing.
LOOP join(void) {
  uint64_t found = 0;
  for (int i = 0; i < KEYS; i++) {
    uint64_t slot = mixed(keys[i]) & (size - 1);
    while (data[slot] & 1) slot = (slot + 1) & (size - 1), found++;
    found += data[slot] >> 40;
  }
  return found;
}

// So short that the processor overlaps its misses by itself.
LOOP histogram(void) {
  for (int i = 0; i < KEYS; i++) data[keys[i]] += 2;
  return data[0];
}

// A sparse matrix times a vector.
LOOP sparse(void) {
  uint64_t total = 0;
  for (int start = 0, end; start < KEYS - ROW; start = end) {
    double sum = 0;
    end = start + 1 + keys[start] % ROW;
    for (int i = start; i < end; i++) sum += (int64_t)data[keys[i]] * 1e-9;
    total += sum;
  }
  return total;
}

// A matrix, column by column.
LOOP columns(void) {
  uint64_t total = 0, width = COLUMNS + 24, height = size / width;
  for (uint64_t column = 0; column * height < KEYS; column++)
    for (uint64_t row = 0; row < height; row++) total = mixed(total + data[row * width + column * 8 % COLUMNS]);
  return total;
}

// The processor foresees this one's addresses, and nothing can foresee the next one's.
LOOP stream(void) {
  uint64_t total = 0;
  for (uint64_t i = 0; i < size; i++) total += data[i];
  return total;
}

LOOP chase(void) {
  uint64_t at = 0;
  for (int i = 0; i < KEYS / 4; i++) at = (data[at] + i) & (size - 1);
  return at;
}

int main(int count, char **words) {
  static const struct { const char *name; uint64_t (*run)(void); } loops[] = {
      {"join", join}, {"histogram", histogram}, {"sparse", sparse}, {"columns", columns}, {"stream", stream}, {"chase", chase}};
  size = 1ull << atoi(words[2]);
  data = malloc(size * sizeof *data), keys = malloc(KEYS * sizeof *keys);
  for (uint64_t i = 0; i < size; i++) data[i] = mixed(i);
  for (int i = 0; i < KEYS; i++) keys[i] = mixed(~i) & (size - 1);
  for (size_t at = 0; at < sizeof loops / sizeof *loops; at++) {
    uint64_t total = 0;
    if (strcmp(words[1], "all") && strcmp(words[1], loops[at].name)) continue;
    for (int round = atoi(words[3]); round; round--) total += loops[at].run();
    printf("%s %llu\n", loops[at].name, (unsigned long long)total);
  }
}
