// The runtime of `--instrument`, for the counters that `arch/counting.py` has put into the machine code.
#include "live_counts.h"

#include "arch_counters.h"

enum { COUNTS_BLOCKS = 1, LABEL_BYTES = 8 };

IN_WHOLE_PAGES("rabbet_counters,\"awR\",@nobits");
IN_WHOLE_PAGES("rabbet_jumps,\"awR\",@nobits");

// Runs before the program's own constructors, whose priorities start at 101.
__attribute__((constructor(1))) static void start(int count, char **arguments, char **environment) {
  program.kind = COUNTS_BLOCKS;
  program.regions[0] = SECTION(rabbet_counters);
  program.regions[1] = SECTION(rabbet_jumps);
  program.pieces[0] = contents[0] = SECTION(rabbet_schemas);
  program.pieces[1] = contents[1] = SECTION(rabbet_labels);
  program.pieces[2] = contents[2] = SECTION(rabbet_cells);
  start_counting(size_of(contents[1]) / LABEL_BYTES, environment);
}
