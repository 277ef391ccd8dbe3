// Reading LLVM's bitstream container, and making a copy of it with a few operands changed.
//
// The copy trails the reading. Nothing is written until an edit is asked for: all bits up to that place are then
// copied as they are, and the edit follows. So reading alone changes nothing, and a block can be read twice. An edit
// may change the number of bits, so wherever the format pads to a word, the copy must catch up and pad anew.
//
// Any input is safe. Past its end, or after nonsense, `is_damaged` is set and every number reads as zero.

#include "../../system/buffer.h"

enum { END_BLOCK, ENTER_BLOCK, DEFINE_ABBREVIATION, PLAIN_RECORD, FIRST_ABBREVIATION };
enum { LITERAL, FIXED, VARIABLE, ARRAY, CHAR6, BLOB };
enum { PLAIN_CHUNK = 6, KEPT_OPERANDS = 24 };

typedef struct {
  const u8 *input;
  u64 position, end; // In bits, as is every place in the input.
  u64 copied;        // What lies before this has been copied or dropped.
  Buffer output;
  u64 pending; // Bits that do not fill a word of the output yet.
  u32 pending_count;
  bool is_damaged;
} Stream;

typedef struct {
  u64 encoding, value;
} Encoding;

// The encodings of all abbreviations, one after another, and the index at which each abbreviation ends.
typedef struct {
  Buffer encodings, ends;
} Abbreviations;

typedef struct {
  u32 id, width;
  u64 header, padding, end; // Where its header starts, where that is padded, and where the block ends.
  u64 length_at;            // Of its length, in the output.
  Abbreviations abbreviations;
} Block;

typedef struct {
  u64 value, start, end;
  u32 chunk; // Zero unless it is of variable length. Only then does any value fit in its place.
} Operand;

typedef struct {
  u64 start, count, code;
  Operand operands[KEPT_OPERANDS]; // The first few.
  u64 blob_padding, blob, blob_size; // The last two are in bytes. `blob_padding` is zero if there is no blob.
} Record;

static u64 give_up(Stream *stream) {
  stream->is_damaged = true;
  stream->position = stream->end;
  return 0;
}

// At least 57 bits from this place on.
static u64 peek(const Stream *stream, u64 place) {
  u64 bits = 0, left = stream->end / 8 - place / 8;
  if (left >= 8) __builtin_memcpy(&bits, stream->input + place / 8, 8);
  else __builtin_memcpy(&bits, stream->input + place / 8, left);
  return bits >> place % 8;
}

OUT_OF_LINE static u64 read_fixed(Stream *stream, u32 width) {
  if (stream->position + width > stream->end) return give_up(stream);
  stream->position += width;
  return peek(stream, stream->position - width) & ((1ull << width) - 1);
}

// Chunks of `width` bits, whose top bit says that another follows.
OUT_OF_LINE static u64 read_variable(Stream *stream, u32 width) {
  u64 value = 0, more = 1ull << (width - 1), position = stream->position;
  for (u32 shift = 0; shift < 64 && position + width <= stream->end; shift += width - 1) {
    u64 chunk = peek(stream, position);
    position += width;
    value |= (chunk & (more - 1)) << shift;
    if (!(chunk & more)) {
      stream->position = position;
      return value;
    }
  }
  return give_up(stream);
}

static u64 padded(u64 place) { return (place + 31) & ~31ull; }

static void skip_to(Stream *stream, u64 place) {
  if (place > stream->end || place < stream->position) give_up(stream);
  else stream->position = place;
}

OUT_OF_LINE static void write_fixed(Stream *stream, u64 value, u32 width) {
  stream->pending |= value << stream->pending_count;
  stream->pending_count += width;
  if (stream->pending_count >= 32) {
    __builtin_memcpy(extend(&stream->output, 4), &stream->pending, 4);
    stream->pending >>= 32;
    stream->pending_count -= 32;
  }
}

OUT_OF_LINE static void write_variable(Stream *stream, u64 value, u32 width) {
  u64 more = 1ull << (width - 1);
  for (; value >= more; value >>= width - 1) write_fixed(stream, (value & (more - 1)) | more, width);
  write_fixed(stream, value, width);
}

OUT_OF_LINE static void copy_up_to(Stream *stream, u64 place) {
  if (place < stream->copied || place > stream->end) give_up(stream);
  if (stream->is_damaged) return;
  if (!stream->pending_count && stream->copied % 32 == 0) {
    u64 words = (place - stream->copied) / 32;
    append(&stream->output, stream->input + stream->copied / 8, 4 * words);
    stream->copied += 32 * words;
  }
  while (stream->copied < place) {
    u32 width = place - stream->copied < 32 ? place - stream->copied : 32;
    write_fixed(stream, peek(stream, stream->copied) & ((1ull << width) - 1), width);
    stream->copied += width;
  }
}

static void drop(Stream *stream, u64 start, u64 end) {
  copy_up_to(stream, start);
  stream->copied = end;
}

OUT_OF_LINE static void pad_anew(Stream *stream, u64 padding) {
  drop(stream, padding, padded(padding));
  if (stream->pending_count) write_fixed(stream, 0, 32 - stream->pending_count);
}

// Zero for one that the record lacks.
OUT_OF_LINE static u64 operand(const Record *record, u32 index) {
  return index < record->count ? record->operands[index].value : 0;
}

// Edits must come in the order of the input.
OUT_OF_LINE static void replace(Stream *stream, const Record *record, u32 index, u64 value) {
  const Operand *old = &record->operands[index];
  if (operand(record, index) == value) return;
  if (index >= record->count || !old->chunk) give_up(stream);
  if (stream->is_damaged) return;
  drop(stream, old->start, old->end);
  write_variable(stream, value, old->chunk);
}

OUT_OF_LINE static u64 read_scalar(Stream *stream, Encoding how) {
  if (how.encoding == VARIABLE) return read_variable(stream, how.value);
  if (how.encoding == FIXED || how.encoding == CHAR6) return read_fixed(stream, how.value);
  return how.encoding == LITERAL ? how.value : give_up(stream);
}

OUT_OF_LINE static void read_operands(Stream *stream, Record *record, Encoding how, u64 count) {
  if (count > stream->end - stream->position + 1) give_up(stream);
  for (; count && !stream->is_damaged; count--, record->count++) {
    u64 start = stream->position;
    u64 value = how.encoding == VARIABLE ? read_variable(stream, how.value) : read_scalar(stream, how);
    if (record->count < KEPT_OPERANDS)
      record->operands[record->count] = (Operand){value, start, stream->position, how.encoding == VARIABLE ? how.value : 0};
  }
}

static void read_abbreviated(Stream *stream, Record *record, const Encoding *how, const Encoding *end) {
  record->code = read_scalar(stream, *how++);
  for (; how < end; how++) {
    if (how->encoding == BLOB) {
      record->blob_size = read_variable(stream, PLAIN_CHUNK);
      record->blob_padding = stream->position;
      record->blob = padded(stream->position) / 8;
      if (record->blob_size > stream->end) give_up(stream);
      skip_to(stream, padded(8 * (record->blob + record->blob_size)));
    } else if (how->encoding == ARRAY && how + 1 < end) {
      read_operands(stream, record, *++how, read_variable(stream, PLAIN_CHUNK));
    } else {
      read_operands(stream, record, *how, 1);
    }
  }
}

OUT_OF_LINE static void read_abbreviation(Stream *stream, Abbreviations *known) {
  u64 count = read_variable(stream, 5);
  if (!count) give_up(stream);
  for (; count && !stream->is_damaged; count--) {
    Encoding how = {read_fixed(stream, 1) ? LITERAL : read_fixed(stream, 3), 6};
    if (how.encoding <= VARIABLE) how.value = read_variable(stream, how.encoding == LITERAL ? 8 : 5);
    if (how.encoding != LITERAL && !how.value) how.encoding = LITERAL;
    if (how.encoding != LITERAL && how.value > 32) give_up(stream);
    if (how.encoding == VARIABLE && how.value < 2) give_up(stream);
    append(&known->encodings, &how, sizeof how);
  }
  PUSH(u64, known->ends, COUNT(Encoding, known->encodings));
}

OUT_OF_LINE static void forget(Abbreviations *known) {
  release(&known->encodings);
  release(&known->ends);
}

// Reads the next entry of a block, and says which kind it is: any record counts as PLAIN_RECORD. An abbreviation is
// added to `defined`. Of an inner block, only the header is read.
OUT_OF_LINE static u32 read_entry(Stream *stream, const Block *block, Abbreviations *defined, Record *record, Block *inner) {
  record->start = stream->position;
  record->count = record->blob_padding = 0;
  u64 kind = read_fixed(stream, block->width);
  if (kind == ENTER_BLOCK) {
    *inner = (Block){.header = record->start, .id = read_variable(stream, 8)};
    inner->width = read_variable(stream, 4);
    skip_to(stream, padded(inner->padding = stream->position));
    inner->end = 32 * read_fixed(stream, 32);
    inner->end += stream->position;
    if (inner->width < 2 || inner->width > 32 || inner->end > block->end) give_up(stream);
  } else if (kind == DEFINE_ABBREVIATION) {
    read_abbreviation(stream, defined);
  } else if (kind == PLAIN_RECORD) {
    record->code = read_variable(stream, PLAIN_CHUNK);
    read_operands(stream, record, (Encoding){VARIABLE, PLAIN_CHUNK}, read_variable(stream, PLAIN_CHUNK));
  } else if (kind != END_BLOCK) {
    const Abbreviations *known = &block->abbreviations;
    const u64 *ends = ITEMS(u64, known->ends), index = kind - FIRST_ABBREVIATION;
    const Encoding *all = ITEMS(Encoding, known->encodings);
    if (index >= COUNT(u64, known->ends)) return give_up(stream);
    read_abbreviated(stream, record, all + (index ? ends[index - 1] : 0), all + ends[index]);
    kind = PLAIN_RECORD;
  }
  return stream->is_damaged ? END_BLOCK : kind;
}

// For a block whose header has just been read: it is copied whole, or dropped, or entered to be edited.
OUT_OF_LINE static void keep_block(Stream *stream, const Block *block) {
  pad_anew(stream, block->padding);
  skip_to(stream, block->end);
}

OUT_OF_LINE static void drop_block(Stream *stream, const Block *block) {
  drop(stream, block->header, block->end);
  skip_to(stream, block->end);
}

static void enter_block(Stream *stream, Block *block) {
  pad_anew(stream, block->padding);
  block->length_at = stream->output.size;
}

// Once its END_BLOCK has been read.
static void leave_block(Stream *stream, const Block *block) {
  pad_anew(stream, stream->position);
  if (padded(stream->position) != block->end) give_up(stream);
  if (stream->is_damaged) return;
  stream->position = block->end;
  u32 words = (stream->output.size - block->length_at) / 4 - 1;
  __builtin_memcpy(stream->output.data + block->length_at, &words, 4);
}
