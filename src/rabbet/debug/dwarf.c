// Writing real lines into an object's DWARF, and turning its hollow types into references to their definitions.
//
// A stand-in is larger than a real line, so both sections are written anew. The line table is a program for a state
// machine: it is run, and each row is encoded again. In `.debug_info`, the entries are read into an array, those that
// are still needed are marked, and these are written out with new abbreviations:
//
//     variable "p", line 16777219, type --.            variable "p", line 12, type --.
//     pointer, type --.   <---------------'     =>     pointer, type --.  <----------'
//     struct "s", line 16777216 (hollow)                               '--> debug.types + 0x2e, in another object
//
// Expressions refer to base types by offset too. LLVM puts those first in their unit, so they are left where they are
// and no expression has to be read. Only 32-bit DWARF 4 and 5 in 64-bit, little-endian objects is known here. On
// anything else, and on nonsense, the functions return false.

#include "../system/buffer.h"

enum { FIRST_STAND_IN = 1 << 24, PAGE = 1 << 10, NONE = 0xFFFFFFFF };

typedef struct {
  u64 offset;
  u32 type, symbol;
  i64 addend;
} Relocation;

// What a stand-in means.
typedef struct {
  u32 line;
  u32 symbol;     // For a shared node, the symbol at the start of its module's definitions. Otherwise zero.
  u32 definition; // Its offset from there, or zero if it has none.
  u32 unit;       // That of the definitions' unit.
} Meaning;

typedef struct {
  const u8 *data;
  u64 position, size;
  bool has_failed;
} Reader;

// The caller gives those up to `relocation_type`, and releases the others.
typedef struct {
  Buffer meanings, old_lines, old_line_relocations, old_info, old_info_relocations, old_abbreviations;
  u64 relocation_type; // For 32 bits of a symbol's address.
  Buffer lines, line_relocations, info, info_relocations, abbreviations;
  Buffer moved_units; // The old and the new offset of each unit.
  Buffer places;      // A stand-in's index, and the offset of an entry that is declared on that line.
} Sections;

// Appends the meaning of each of a cutout's stand-ins. `definitions` begins with the offset of their unit.
bool add_meanings(Buffer *meanings, Buffer *tokens, Buffer *pages, Buffer *lines, Buffer *definitions, u32 symbol) {
  for (u64 at = 0; at < COUNT(u32, *tokens); at++) {
    u32 token = ITEMS(u32, *tokens)[at] - FIRST_STAND_IN;
    if (token / PAGE >= COUNT(u32, *pages)) return false;
    u64 index = (u64)ITEMS(u32, *pages)[token / PAGE] + token % PAGE;
    if (index >= COUNT(u32, *lines)) return false;
    const u32 line = ITEMS(u32, *lines)[index], *offsets = ITEMS(u32, *definitions);
    if (token + 1ull < COUNT(u32, *definitions)) PUSH(Meaning, *meanings, line, symbol, offsets[token + 1], offsets[0]);
    else PUSH(Meaning, *meanings, line);
  }
  return true;
}

static u64 fail(Reader *reader) {
  reader->has_failed = true;
  reader->position = reader->size;
  return 0;
}

OUT_OF_LINE static void skip(Reader *reader, u64 size) {
  if (size > reader->size - reader->position) fail(reader);
  else reader->position += size;
}

OUT_OF_LINE static u64 read_fixed(Reader *reader, u32 size) {
  if (size > reader->size - reader->position) return fail(reader);
  u64 value = 0;
  for (u32 at = 0; at < size; at++) value |= (u64)reader->data[reader->position++] << 8 * at;
  return value;
}

OUT_OF_LINE static u64 read_leb128(Reader *reader, bool is_signed) {
  u64 value = 0;
  for (u32 shift = 0; shift < 64 && reader->position < reader->size; shift += 7) {
    u8 byte = reader->data[reader->position++];
    value |= (u64)(byte & 0x7F) << shift;
    if (byte < 0x80) return is_signed && byte & 0x40 && shift < 57 ? value | ~0ull << (shift + 7) : value;
  }
  return fail(reader);
}

OUT_OF_LINE static void write_fixed(Buffer *buffer, u64 value, u32 size) { append(buffer, &value, size); }

OUT_OF_LINE static void write_leb128(Buffer *buffer, i64 value, bool is_signed) {
  for (; is_signed ? value < -0x40 || value >= 0x40 : value >= 0x80; value >>= 7) write_fixed(buffer, value | 0x80, 1);
  write_fixed(buffer, value & 0x7F, 1);
}

static void patch(Buffer *buffer, u64 offset, u32 value) { __builtin_memcpy(buffer->data + offset, &value, 4); }

// A table of lines and a unit both begin with their length and their version. Returns where it ends.
OUT_OF_LINE static u64 read_start(Reader *reader, u32 *version) {
  u64 length = read_fixed(reader, 4), end = reader->position + length;
  *version = read_fixed(reader, 2);
  if (end > reader->size || *version < 4 || *version > 5) fail(reader);
  return end;
}

// Assembly text may have lines of its own, which are real. Those have no meaning.
OUT_OF_LINE static const Meaning *meaning_of(const Sections *sections, Reader *reader, u64 line) {
  if (line < FIRST_STAND_IN) return 0;
  if (line - FIRST_STAND_IN >= COUNT(Meaning, sections->meanings)) return (void *)fail(reader);
  return ITEMS(Meaning, sections->meanings) + (line - FIRST_STAND_IN);
}

// The index of the first item that does not start with a lower number. Each item is as large as `stride` numbers.
OUT_OF_LINE static u64 search(Buffer sorted, u32 stride, u64 wanted) {
  u64 low = 0, high = COUNT(u32, sorted) / stride;
  while (low < high) {
    u64 middle = (low + high) / 2;
    if (ITEMS(u32, sorted)[middle * stride] < wanted) low = middle + 1;
    else high = middle;
  }
  return low;
}

// Copies bytes from an old section to a new one, each with its relocation.
typedef struct {
  Reader reader;
  const Relocation *next, *last;
  Buffer *output, *relocations;
} Copier;

static Copier copier_of(Buffer old, Buffer relocations, Buffer *output, Buffer *new_relocations) {
  const Relocation *first = ITEMS(Relocation, relocations);
  Copier copier = {{old.data, 0, old.size}, first, first + COUNT(Relocation, relocations), output, new_relocations};
  for (const Relocation *each = first; each + 1 < copier.last; each++)
    if (each[0].offset >= each[1].offset) fail(&copier.reader);
  return copier;
}

// From `start` up to where the reader is. Returns the last relocation that it has copied, if any.
OUT_OF_LINE static Relocation *copy_from(Copier *copier, u64 start) {
  Relocation *copy = 0;
  for (; copier->next < copier->last && copier->next->offset < copier->reader.position; copier->next++) {
    if (copier->next->offset < start) continue;
    *(copy = extend(copier->relocations, sizeof *copy)) = *copier->next;
    copy->offset += copier->output->size - start;
  }
  if (start < copier->reader.position) append(copier->output, copier->reader.data + start, copier->reader.position - start);
  return copy;
}

#include "line_tables.h"
#include "units.h"

bool restore_dwarf(Sections *sections) {
  Buffer moved_tables = {0};
  bool has_worked = rewrite_line_tables(sections, &moved_tables) && rewrite_units(sections, moved_tables);
  release(&moved_tables);
  return has_worked;
}
