// Part of dwarf.c: `.debug_line`, by section 6.2 of the DWARF 5 standard.

enum { EXTENDED, COPY, ADVANCE_ADDRESS, ADVANCE_LINE, ADD_CONSTANT_ADDRESS = 8, ADVANCE_FIXED = 9 };
enum { END_SEQUENCE = 1, SET_DISCRIMINATOR = 4 };

// How a table packs a step of the line and one of the address into a single opcode.
typedef struct {
  i64 least_line_step, line_steps, first_opcode;
} Packing;

static u64 address_step_of(Packing packing, u32 opcode) { return (opcode - packing.first_opcode) / packing.line_steps; }

OUT_OF_LINE static void write_address_step(Buffer *output, Packing packing, u64 step) {
  if (!step) return;
  bool is_constant = step == address_step_of(packing, 255);
  write_fixed(output, is_constant ? ADD_CONSTANT_ADDRESS : ADVANCE_ADDRESS, 1);
  if (!is_constant) write_leb128(output, step, false);
}

OUT_OF_LINE static void write_row(Buffer *output, Packing packing, i64 line_step, u64 address_step) {
  if (line_step < packing.least_line_step || line_step >= packing.least_line_step + packing.line_steps) {
    write_fixed(output, ADVANCE_LINE, 1);
    write_leb128(output, line_step, true);
    line_step = 0;
  }
  u64 opcode = packing.first_opcode + line_step - packing.least_line_step;
  u64 room = (255 - opcode) / packing.line_steps, constant = address_step_of(packing, 255);
  if (address_step > room) {
    u64 ahead = address_step >= constant && address_step - constant <= room ? constant : address_step;
    write_address_step(output, packing, ahead);
    address_step -= ahead;
  }
  write_fixed(output, line_step || address_step ? opcode + address_step * packing.line_steps : COPY, 1);
}

static void rewrite_program(Sections *sections, Copier *copier, u64 end, Packing packing, const u8 *operand_counts) {
  Reader *reader = &copier->reader;
  u32 line = 1, written_line = 1;
  u64 address_step = 0; // Not yet written.
  while (reader->position < end && !reader->has_failed) {
    u64 start = reader->position;
    u32 opcode = read_fixed(reader, 1);
    if (opcode >= packing.first_opcode || opcode == COPY) {
      if (opcode != COPY) {
        line += packing.least_line_step + (opcode - packing.first_opcode) % packing.line_steps;
        address_step += address_step_of(packing, opcode);
      }
      const Meaning *meaning = meaning_of(sections, reader, line);
      u32 real_line = meaning ? meaning->line : line;
      write_row(copier->output, packing, (i64)real_line - written_line, address_step);
      written_line = real_line;
      address_step = 0;
    } else if (opcode == ADVANCE_LINE) {
      line += read_leb128(reader, true);
    } else if (opcode == ADVANCE_ADDRESS) {
      address_step += read_leb128(reader, false);
    } else if (opcode == ADD_CONSTANT_ADDRESS) {
      address_step += address_step_of(packing, 255);
    } else if (opcode == EXTENDED) {
      u64 size = read_leb128(reader, false), kind = read_fixed(reader, 1);
      skip(reader, size - 1);
      if (kind != SET_DISCRIMINATOR) {
        write_address_step(copier->output, packing, address_step);
        address_step = 0;
      }
      if (kind == END_SEQUENCE) line = written_line = 1;
      copy_from(copier, start);
    } else {
      if (opcode == ADVANCE_FIXED) skip(reader, 2);
      else for (u32 count = operand_counts[opcode - 1]; count; count--) read_leb128(reader, false);
      copy_from(copier, start);
    }
  }
}

// Copies a header that ends at `end`, without the filler behind a directory: see `directories.py`.
static void copy_header(Copier *copier, u64 start, u64 end, bool has_paths) {
  static const u8 FILLER[16] = {1, 1, 1, 1, 1, 1, 1, 1, 1, 1, 1, 1, 1, 1, 1, 1};
  Reader *reader = &copier->reader;
  for (; has_paths && reader->position + sizeof FILLER <= end; reader->position++) {
    if (__builtin_memcmp(reader->data + reader->position, FILLER, sizeof FILLER)) continue;
    copy_from(copier, start);
    while (reader->position < end && reader->data[reader->position] == FILLER[0]) reader->position++;
    start = reader->position;
  }
  reader->position = end;
  copy_from(copier, start);
}

// `moved` gets the old and the new offset of each table.
OUT_OF_LINE static bool rewrite_line_tables(Sections *sections, Buffer *moved) {
  Buffer *output = &sections->lines;
  Copier copier = copier_of(sections->old_lines, sections->old_line_relocations, output, &sections->line_relocations);
  Reader *reader = &copier.reader;
  while (reader->position < reader->size) {
    u32 offsets[] = {reader->position, output->size}, version;
    append(moved, offsets, sizeof offsets);
    u64 end = read_start(reader, &version);
    skip(reader, version == 5 ? 2 : 0); // The sizes of an address and of a segment.
    u64 program = read_fixed(reader, 4);
    u64 header = offsets[1] + reader->position - offsets[0];
    program += reader->position;
    skip(reader, 3); // What concerns only addresses and statements.
    Packing packing = {(signed char)read_fixed(reader, 1)};
    packing.line_steps = read_fixed(reader, 1);
    packing.first_opcode = read_fixed(reader, 1);
    bool packs_no_step = packing.least_line_step <= 0 && packing.least_line_step + packing.line_steps > 0;
    if (!packs_no_step || packing.first_opcode <= ADVANCE_FIXED || packing.first_opcode + packing.line_steps > 256) return false;
    if (reader->has_failed || program > end || reader->position + packing.first_opcode > program) return false;
    const u8 *operand_counts = reader->data + reader->position;
    copy_header(&copier, offsets[0], program, version == 4);
    patch(output, header - 4, output->size - header);
    rewrite_program(sections, &copier, end, packing, operand_counts);
    patch(output, offsets[1], output->size - offsets[1] - 4);
  }
  return !reader->has_failed && sections->line_relocations.size == sections->old_line_relocations.size;
}
