// The runtime for the counters of LLVM's profile-guided optimization, in the place of compiler-rt's. That one either
// writes at exit, or keeps no targets of indirect calls. `llvm/hacks/raw_profile.py` knows the same records.
#include "live_counts.h"

enum { COUNTS_IR = 2, SITE_BITS = 14, VALUE_BITS = 30, UNKNOWN_TARGET = (1 << VALUE_BITS) - 1 };

extern HIDDEN const char __start___llvm_prf_data[];
extern HIDDEN const uint64_t __llvm_profile_raw_version;
IN_WHOLE_PAGES("__llvm_prf_cnts,\"awR\",@progbits");

// Version 11 of the raw format added a word ahead of the function's address.
static uint64_t added_words(void) { return &__llvm_profile_raw_version && (uint32_t)__llvm_profile_raw_version >= 11; }
static uint64_t record_bytes(void) { return 8 * (8 + added_words()); }

static void count_value(uint64_t value, const char *record, uint32_t site) {
  uint32_t offset = record - __start___llvm_prf_data;
  uint64_t number = 1 + (added_words() ? offset / 72 : offset / 64);
  if (site >> SITE_BITS || number >> (64 - SITE_BITS - VALUE_BITS)) return;
  uint64_t key = (number << SITE_BITS | site) << VALUE_BITS | value;
  for (struct pair *pair = pairs + (key * HASH_FACTOR >> hash_shift); pair < pairs_end; pair++) {
    uint64_t found = __atomic_load_n(&pair->key, __ATOMIC_RELAXED);
    if (found == key || (!found && (__atomic_compare_exchange_n(&pair->key, &found, key, 0, __ATOMIC_RELAXED, __ATOMIC_RELAXED) || found == key))) {
      pair->count++;
      return;
    }
  }
}

HIDDEN void __llvm_profile_instrument_target(uint64_t target, const char *record, uint32_t site) {
  uint64_t offset = target - (uintptr_t)__ehdr_start, end_of_code = (char *)pairs - __ehdr_start;
  count_value(offset < end_of_code && offset < UNKNOWN_TARGET ? offset : UNKNOWN_TARGET, record, site);
}

// LLVM tells apart each size up to 8, each power of two up to 512, and the ranges between and above them.
HIDDEN void __llvm_profile_instrument_memop(uint64_t size, const char *record, uint32_t site) {
  int is_exact = size <= 8 || !(size & (size - 1));
  count_value(size > 512 ? 513 : is_exact ? size : (1ul << (63 - __builtin_clzl(size))) + 1, record, site);
}

// With each function's address as an offset, which is the same in every run.
static struct span copy_of_records(struct span records) {
  long copy = size_of(records) ? SYSTEM(mmap, 0, size_of(records), PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0) : 0;
  if (copy < 0) return records;
  volatile uint64_t *words = (uint64_t *)copy;
  for (uint64_t at = 0; at < size_of(records) / 8; at++) {
    uint64_t word = ((const uint64_t *)records.start)[at], offset = word - (uintptr_t)__ehdr_start;
    int is_address = at % (record_bytes() / 8) == 4 + added_words();
    words[at] = !is_address ? word : offset < (uint64_t)((char *)pairs - __ehdr_start) ? offset : 0;
  }
  return (struct span){(char *)copy, (char *)copy + size_of(records)};
}

// Runs before the program's own constructors, whose priorities start at 101.
__attribute__((constructor(1))) static void start(int count, char **arguments, char **environment) {
  const char *version = (const char *)&__llvm_profile_raw_version;
  program.kind = COUNTS_IR;
  program.regions[0] = SECTION(__llvm_prf_cnts);
  program.pieces[0] = contents[0] = (struct span){version, version ? version + 8 : 0};
  program.pieces[1] = SECTION(__llvm_prf_data), contents[1] = copy_of_records(program.pieces[1]);
  program.pieces[2] = contents[2] = SECTION(__llvm_prf_names);
  start_counting(2 * size_of(contents[1]) / record_bytes(), environment);
}
