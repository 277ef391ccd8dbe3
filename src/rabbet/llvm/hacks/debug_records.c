// Rewriting the lines of debug info in bitcode, without LLVM. `debug/stand_ins.py` says what for.
//
// The numbers of blocks and records, and the places of operands, are those of our own LLVM's writer. Offsets into the
// file are not mended but dropped, with the summary and the hash: the reader needs none of them.

#include "bitstream_editor.h"

enum { INFO_BLOCK = 0, MODULE_BLOCK = 8, CONSTANTS_BLOCK = 11, FUNCTION_BLOCK = 12, OFFSETS_BLOCK = 14, METADATA_BLOCK = 15 };
enum { USE_LISTS_BLOCK = 18, THIN_SUMMARY_BLOCK = 20, FULL_SUMMARY_BLOCK = 24, KNOWN_BLOCKS = 32 };
enum { TRIPLE = 2, GLOBAL = 7, OFFSET_OF_OFFSETS = 13, HASH = 17, INSTRUCTION_LOCATION = 35, GLOBAL_INITIALIZER = 4 };
enum { INTEGER = 4 };
enum {
  LIST = 3, NAME = 4, KIND = 6, LOCATION = 7, NAMED_LIST = 10, FILE = 16, DERIVED = 17, COMPOSITE = 18, UNIT = 20,
  SUBPROGRAM = 21, LEXICAL_BLOCK = 22, LEXICAL_BLOCK_FILE = 23, NAMESPACE = 24, GLOBAL_VARIABLE = 27,
  LOCAL_VARIABLE = 28, IMPORT = 31, STRINGS = 35, GLOBAL_ATTACHMENT = 36, INDEX_OFFSET = 38, INDEX = 39, LABEL = 40,
  KNOWN_RECORDS
};
enum { TYPE_TAG = 1, TYPE_FLAGS = 10, TYPE_ELEMENTS = 11, TYPE_RUNTIME = 12, TYPE_VTABLE = 13, TYPE_TEMPLATE = 14 };
enum { SUBPROGRAM_BODY_LINE = 7, FILE_DIRECTORY = 2, FILE_CHECKSUM_KIND = 3, FILE_CHECKSUM = 4 };
enum {
  UNIT_LANGUAGE = 1, UNIT_FILE = 2, UNIT_SPLIT_NAME = 7, UNIT_EMISSION = 8, UNIT_ENUMS = 9, UNIT_TYPES = 10,
  UNIT_GLOBALS = 12, UNIT_IMPORTS = 13, UNIT_SPLIT_ID = 14, UNIT_MACROS = 15, UNIT_NAME_TABLES = 18
};
enum { IS_DECLARATION = 1 << 2, MD5 = 1, FULL_DEBUG = 1, NO_TABLES = 2 };
enum { CLASS_TAG = 0x02, ENUM_TAG = 0x04, STRUCT_TAG = 0x13, TYPEDEF_TAG = 0x16, UNION_TAG = 0x17 };

// Where each kind of record has these operands. Zero where it has none, or none that matters here. A file's
// scope is its directory.
static const struct {
  u8 line, file, scope, name;
} LAYOUTS[KNOWN_RECORDS] = {
    [LOCATION] = {1},           [FILE] = {0, 0, 2, 1},      [DERIVED] = {4, 3, 5, 2},      [COMPOSITE] = {4, 3, 5, 2},
    [SUBPROGRAM] = {5, 4},      [LEXICAL_BLOCK] = {3, 2},   [LEXICAL_BLOCK_FILE] = {0, 2}, [NAMESPACE] = {0, 0, 1},
    [GLOBAL_VARIABLE] = {5, 4}, [LOCAL_VARIABLE] = {4, 3},  [IMPORT] = {4, 6},             [LABEL] = {4, 3},
};

// These are also in `debug/stand_ins.py`.
enum { FIRST_STAND_IN = 1 << 24, PAGE = 1 << 10 };
typedef enum { HIDE, HIDE_FOR_TYPES, NORMALIZE, SHIFT } Goal;
typedef enum { DONE, DAMAGED, HAS_SPLIT_UNIT, HAS_MACROS, HAS_NAME_TABLES } Status;

typedef struct {
  Buffer bitcode, triple;
  Buffer lines;     // The real line of each token, without gaps. For NORMALIZE, the token of each stand-in.
  Buffer pages;     // For each page of tokens, the index of its first in `lines`.
  Buffer checksums; // For each: its offset in the output; and offset and size, in the input, of file and directory.
  Buffer held;      // A function's index, a token of its code, and that line, wherever it also has the line as a constant.
  Buffer root;      // The directory that has got a stand-in, if any has.
  u64 shared;       // The first so many tokens each stand for one shared type.
} Results;

// A string or a node. Operands refer to these by number, from 1.
typedef struct {
  u32 code, line, file, scope, name;
  u32 serial;                      // Unlike its number, no other function's node has the same.
  u32 start, size, start_in_output; // Of a string.
  bool may_be_shared, is_declaration, is_path;
  u32 own_token;
} Node;

typedef struct {
  u64 key;
  u32 value;
} Slot;

typedef struct {
  Stream stream;
  Goal goal;
  Status status;
  u32 offset;
  const Buffer *root_stand_in;
  Results *results;
  Abbreviations inherited[KNOWN_BLOCKS];
  Buffer nodes;
  u32 serials, next_token, units, first_file, language, functions;
  bool has_unlike_units;
  Buffer slots;
  u64 slots_used;
} Job;

// The value under a key, which must not be zero. A new key's value is zero.
OUT_OF_LINE static u32 *lookup(Job *job, u64 key) {
  if (2 * job->slots_used >= COUNT(Slot, job->slots)) {
    Buffer old = job->slots;
    job->slots = (Buffer){0};
    job->slots_used = 0;
    append_zeros(&job->slots, old.size ? 4 * old.size : 256 * sizeof(Slot));
    for (u64 at = 0; at < COUNT(Slot, old); at++)
      if (ITEMS(Slot, old)[at].key) *lookup(job, ITEMS(Slot, old)[at].key) = ITEMS(Slot, old)[at].value;
    release(&old);
  }
  Slot *slots = ITEMS(Slot, job->slots);
  u64 mask = COUNT(Slot, job->slots) - 1, at = (key ^ key >> 29) * 0x9E3779B97F4A7C15 >> 32 & mask;
  while (slots[at].key && slots[at].key != key) at = (at + 1) & mask;
  job->slots_used += !slots[at].key;
  slots[at].key = key;
  return &slots[at].value;
}

// Node 0 is blank, and stands for null and for any number out of range.
OUT_OF_LINE static Node *node_at(Job *job, u64 number) {
  return ITEMS(Node, job->nodes) + (number < COUNT(Node, job->nodes) ? number : 0);
}

static bool is_hiding(const Job *job) { return job->goal == HIDE || job->goal == HIDE_FOR_TYPES; }

OUT_OF_LINE static u32 new_token(Job *job, u32 line) {
  if (job->next_token % PAGE == 0) PUSH(u32, job->results->pages, COUNT(u32, job->results->lines));
  PUSH(u32, job->results->lines, line);
  if (job->next_token >= 1u << 31) give_up(&job->stream);
  return FIRST_STAND_IN + job->next_token++;
}

static void start_page(Job *job) { job->next_token = (job->next_token + PAGE - 1) / PAGE * PAGE; }

// Returns the token, or zero if it has given none.
OUT_OF_LINE static u32 rewrite_line(Job *job, const Record *record, u32 index, u64 file) {
  u32 line = operand(record, index);
  if (is_hiding(job) ? !line : line < FIRST_STAND_IN) return 0;
  if (job->goal == SHIFT) return replace(&job->stream, record, index, line + job->offset), 0;
  // Passes compare lines, so the same line of the same file must have the same token.
  u32 *token = lookup(job, (is_hiding(job) ? (u64)node_at(job, file)->serial << 32 : 0) | line);
  if (!*token) *token = new_token(job, line);
  replace(&job->stream, record, index, *token);
  return *token;
}

// The last function, counted from 1, that has had this number among its constants.
static u32 *holder_of(Job *job, u32 number) { return lookup(job, 1ull << 62 | number); }

static void rewrite_location(Job *job, const Record *record) {
  u32 line = operand(record, 0), token = rewrite_line(job, record, 0, node_at(job, operand(record, 2))->file);
  u32 held[] = {job->functions - 1, token, line};
  if (token && job->goal == HIDE && *holder_of(job, line) == job->functions) append(&job->results->held, held, sizeof held);
}

static bool defines_node(u64 code) {
  return code != NAME && code != KIND && code != NAMED_LIST && code != STRINGS && code != GLOBAL_ATTACHMENT &&
         code != INDEX_OFFSET && code != INDEX;
}

// The blob has the strings' sizes, and then their text.
static void note_strings(Job *job, const Record *record) {
  u64 start = operand(record, 1);
  if (!record->blob_padding || start > record->blob_size) return (void)give_up(&job->stream);
  Stream sizes = {.input = job->stream.input + record->blob, .end = 8 * start};
  for (u64 count = operand(record, 0); count; count--) {
    u64 size = read_variable(&sizes, PLAIN_CHUNK);
    if (sizes.is_damaged || size > record->blob_size - start) return (void)give_up(&job->stream);
    PUSH(Node, job->nodes, STRINGS, .start = record->blob + start, .size = size);
    start += size;
  }
}

static void note_unit(Job *job, const Record *record) {
  if (operand(record, UNIT_SPLIT_NAME) || operand(record, UNIT_SPLIT_ID)) job->status = HAS_SPLIT_UNIT;
  if (operand(record, UNIT_MACROS)) job->status = HAS_MACROS;
  if (operand(record, UNIT_NAME_TABLES) != NO_TABLES) job->status = HAS_NAME_TABLES;
  if (!job->units++) job->language = operand(record, UNIT_LANGUAGE), job->first_file = operand(record, UNIT_FILE);
  job->has_unlike_units |= operand(record, UNIT_LANGUAGE) != job->language || operand(record, UNIT_EMISSION) != FULL_DEBUG;
}

static void note_node(Job *job, const Record *record) {
  Node node = {record->code < KNOWN_RECORDS ? record->code : 0, .serial = ++job->serials};
  if (LAYOUTS[node.code].line) node.line = operand(record, LAYOUTS[node.code].line);
  if (LAYOUTS[node.code].file) node.file = operand(record, LAYOUTS[node.code].file);
  if (LAYOUTS[node.code].scope) node.scope = operand(record, LAYOUTS[node.code].scope);
  if (LAYOUTS[node.code].name) node.name = operand(record, LAYOUTS[node.code].name);
  u64 tag = operand(record, TYPE_TAG);
  if (node.code == COMPOSITE) {
    bool is_plain = tag == CLASS_TAG || tag == ENUM_TAG || tag == STRUCT_TAG || tag == UNION_TAG;
    node.is_declaration = operand(record, TYPE_FLAGS) & IS_DECLARATION;
    node.may_be_shared = is_plain && !node.is_declaration && !operand(record, TYPE_RUNTIME);
  }
  if (node.code == DERIVED) node.may_be_shared = tag == TYPEDEF_TAG;
  if (node.code == UNIT) note_unit(job, record);
  if (node.code == FILE) node_at(job, node.name)->is_path = node_at(job, node.scope)->is_path = true;
  // DWARF has no line without a file, and the line is what tells a shared node in the object.
  node.may_be_shared &= node.file != 0;
  append(&job->nodes, &node, sizeof node);
}

// A node may refer to a later one, so a block of metadata is read once before it is edited.
OUT_OF_LINE static void note_nodes(Job *job, Block *block) {
  Stream *stream = &job->stream;
  u64 start = stream->position, encodings = block->abbreviations.encodings.size, ends = block->abbreviations.ends.size;
  Record record;
  Block inner;
  for (u32 kind; (kind = read_entry(stream, block, &block->abbreviations, &record, &inner)) != END_BLOCK;) {
    if (kind == ENTER_BLOCK) give_up(stream);
    if (kind == PLAIN_RECORD && record.code == STRINGS) note_strings(job, &record);
    if (kind == PLAIN_RECORD && defines_node(record.code)) note_node(job, &record);
  }
  block->abbreviations.encodings.size = encodings;
  block->abbreviations.ends.size = ends;
  if (!stream->is_damaged) stream->position = start;
}

// A debugger finds a type by its name in the unit where it has stopped. Types that differ must not meet in one unit.
static void keep_namesakes_apart(Job *job) {
  for (u32 number = 1, count = COUNT(Node, job->nodes); number < 2 * count; number++) {
    Node *node = node_at(job, number % count);
    if (!node->may_be_shared || !node->name) continue;
    u32 *first = lookup(job, 1ull << 63 | (u64)(node->code == COMPOSITE) << 62 | (u64)node->scope << 31 | node->name);
    if (!*first) *first = number % count;
    Node *other = node_at(job, *first);
    if (other->file != node->file || other->line != node->line || !other->may_be_shared)
      other->may_be_shared = node->may_be_shared = false;
  }
}

// Not if it lies within a function, or within a type that stays whole in the parts.
static bool is_in_shared_scope(Job *job, const Node *node) {
  for (u32 depth = 0; depth < 256; depth++) {
    if (!node->scope) return true;
    node = node_at(job, node->scope);
    if (node->code == FILE || node->code == UNIT) return true;
    if (node->code != NAMESPACE && !(node->code == COMPOSITE && (node->may_be_shared || node->is_declaration))) break;
  }
  return false;
}

// Only among the module's own nodes: those in a function's block have no other user. The declarations of methods stay
// in the parts too, since gdb 13 does not find an inlined method whose declaration lies in another unit.
OUT_OF_LINE static void choose_shared(Job *job) {
  if (job->has_unlike_units || !job->units) return;
  if (job->units > 1) keep_namesakes_apart(job);
  for (u32 number = 1; number < COUNT(Node, job->nodes); number++) {
    Node *node = node_at(job, number);
    if (node->may_be_shared && is_in_shared_scope(job, node)) node->own_token = new_token(job, node->line);
  }
  job->results->shared = job->next_token;
}

// The first unit lists the shared types, in a list that follows all other nodes. No unit lists anything else.
static void rewrite_unit_for_types(Job *job, const Record *record) {
  replace(&job->stream, record, UNIT_ENUMS, 0);
  replace(&job->stream, record, UNIT_TYPES, job->units ? COUNT(Node, job->nodes) : 0);
  replace(&job->stream, record, UNIT_GLOBALS, 0);
  replace(&job->stream, record, UNIT_IMPORTS, 0);
  job->units = 0;
}

OUT_OF_LINE static void write_list_of_types(Job *job, const Block *block, u64 place) {
  Buffer types = {0};
  for (u32 number = 1; number < COUNT(Node, job->nodes); number++)
    if (node_at(job, number)->own_token) PUSH(u32, types, number);
  copy_up_to(&job->stream, place);
  write_fixed(&job->stream, PLAIN_RECORD, block->width);
  write_variable(&job->stream, LIST, PLAIN_CHUNK);
  write_variable(&job->stream, COUNT(u32, types), PLAIN_CHUNK);
  for (u64 at = 0; at < COUNT(u32, types); at++) write_variable(&job->stream, ITEMS(u32, types)[at], PLAIN_CHUNK);
  release(&types);
}

static void hollow_out(Job *job, const Record *record, const Node *type) {
  const Node *name = node_at(job, type->name);
  replace(&job->stream, record, TYPE_ELEMENTS, 0);
  replace(&job->stream, record, TYPE_VTABLE, 0);
  // With `-gsimple-template-names`, only its parameters tell a template's instances apart.
  if (__builtin_memchr(job->stream.input + name->start, '<', name->size)) replace(&job->stream, record, TYPE_TEMPLATE, 0);
}

static void note_checksum(Job *job, const Record *record, const Node *file) {
  const Node *checksum = node_at(job, operand(record, FILE_CHECKSUM));
  const Node *name = node_at(job, file->name), *directory = node_at(job, operand(record, FILE_DIRECTORY));
  u32 places[] = {checksum->start_in_output, name->start, name->size, directory->start, directory->size};
  if (operand(record, FILE_CHECKSUM_KIND) == MD5 && checksum->size == 32 && checksum->start_in_output)
    append(&job->results->checksums, places, sizeof places);
}

#include "debug_paths.h"

// `number` is that of the node that the record defines, or of its first string. Returns the next one.
OUT_OF_LINE static u64 rewrite_metadata(Job *job, const Record *record, u64 number) {
  u64 code = record->code;
  if (code == INDEX_OFFSET || code == INDEX) drop(&job->stream, record->start, job->stream.position);
  if (code == STRINGS && is_hiding(job)) return rewrite_strings(job, record, number);
  if (!defines_node(code)) return number;

  const Node *node = node_at(job, number);
  u32 line = code < KNOWN_RECORDS ? LAYOUTS[code].line : 0;
  // Alone among these records, a location numbers its scope from 0.
  u64 file = code == LOCATION ? node_at(job, operand(record, 3) + 1)->file : node->file;
  if (node->own_token) replace(&job->stream, record, line, node->own_token);
  else if (line) rewrite_line(job, record, line, file);
  if (code == SUBPROGRAM) rewrite_line(job, record, SUBPROGRAM_BODY_LINE, file);
  if (code == COMPOSITE && node->own_token && job->goal == HIDE) hollow_out(job, record, node);
  if (code == UNIT && job->goal == HIDE_FOR_TYPES) rewrite_unit_for_types(job, record);
  if (code == FILE && is_hiding(job)) note_checksum(job, record, node);
  return number + 1;
}

static void rewrite_module_record(Job *job, const Record *record) {
  if (record->code == OFFSET_OF_OFFSETS || record->code == HASH) drop(&job->stream, record->start, job->stream.position);
  // An initializer may hold the address of a basic block, which the reader would look for.
  if (record->code == GLOBAL && job->goal == HIDE_FOR_TYPES) replace(&job->stream, record, GLOBAL_INITIALIZER, 0);
  for (u32 at = 0; record->code == TRIPLE && at < KEPT_OPERANDS && at < record->count; at++)
    PUSH(u8, job->results->triple, operand(record, at));
}

// This block defines abbreviations for all blocks of other kinds.
OUT_OF_LINE static void read_info_block(Job *job, Block *block) {
  Abbreviations *defined = &block->abbreviations;
  Record record;
  Block inner;
  for (u32 kind; (kind = read_entry(&job->stream, block, defined, &record, &inner)) != END_BLOCK;) {
    if (kind == ENTER_BLOCK || (kind == PLAIN_RECORD && operand(&record, 0) >= KNOWN_BLOCKS)) give_up(&job->stream);
    else if (kind == PLAIN_RECORD) defined = &job->inherited[operand(&record, 0)];
  }
  forget(&block->abbreviations);
}

static bool is_dropped(const Job *job, u32 id) {
  if (job->goal == HIDE_FOR_TYPES && (id == FUNCTION_BLOCK || id == USE_LISTS_BLOCK)) return true;
  return id == OFFSETS_BLOCK || id == THIN_SUMMARY_BLOCK || id == FULL_SUMMARY_BLOCK;
}

OUT_OF_LINE static void inherit_abbreviations(Job *job, Block *block) {
  const Abbreviations *inherited = &job->inherited[block->id];
  append(&block->abbreviations.encodings, inherited->encodings.data, inherited->encodings.size);
  append(&block->abbreviations.ends, inherited->ends.data, inherited->ends.size);
}

// A function's. The lowest bit of an integer is its sign.
OUT_OF_LINE static void read_constants(Job *job, Block *block) {
  Record record;
  Block inner;
  inherit_abbreviations(job, block);
  for (u32 kind; (kind = read_entry(&job->stream, block, &block->abbreviations, &record, &inner)) != END_BLOCK;) {
    if (kind == ENTER_BLOCK) give_up(&job->stream);
    if (kind == PLAIN_RECORD && record.code == INTEGER && operand(&record, 0) % 2 == 0)
      *holder_of(job, operand(&record, 0) / 2) = job->functions;
  }
  forget(&block->abbreviations);
}

// For the module, a function, or the metadata of either.
OUT_OF_LINE static void rewrite_block(Job *job, Block *block, u32 outer_id) {
  Stream *stream = &job->stream;
  inherit_abbreviations(job, block);
  enter_block(stream, block);
  u64 first_node = COUNT(Node, job->nodes), number = first_node;
  bool has_shared_nodes = block->id == METADATA_BLOCK && outer_id == MODULE_BLOCK && is_hiding(job);
  if (block->id == METADATA_BLOCK && is_hiding(job)) note_nodes(job, block);
  if (has_shared_nodes && job->next_token) give_up(stream);
  if (has_shared_nodes) choose_shared(job), choose_root(job);

  Record record;
  Block inner;
  for (u32 kind; (kind = read_entry(stream, block, &block->abbreviations, &record, &inner)) != END_BLOCK;) {
    if (kind == PLAIN_RECORD) {
      bool is_written_anew = block->id == METADATA_BLOCK && record.code == STRINGS && is_hiding(job);
      if (record.blob_padding && !is_written_anew) pad_anew(stream, record.blob_padding);
      if (block->id == METADATA_BLOCK) number = rewrite_metadata(job, &record, number);
      else if (block->id == MODULE_BLOCK) rewrite_module_record(job, &record);
      else if (record.code == INSTRUCTION_LOCATION) rewrite_location(job, &record);
    } else if (kind != ENTER_BLOCK) {
      continue;
    } else if (block->id == MODULE_BLOCK && is_dropped(job, inner.id)) {
      drop_block(stream, &inner);
    } else if (block->id == MODULE_BLOCK && inner.id == FUNCTION_BLOCK) {
      // On pages of its own, a function's tokens do not move when an earlier one gains a line.
      if (is_hiding(job)) start_page(job);
      u32 first_token = job->next_token;
      job->functions++;
      rewrite_block(job, &inner, block->id);
      if (is_hiding(job) && job->next_token == first_token) new_token(job, 0);
    } else if (block->id != METADATA_BLOCK && inner.id == METADATA_BLOCK) {
      rewrite_block(job, &inner, block->id);
    } else {
      if (inner.id == INFO_BLOCK) read_info_block(job, &inner);
      if (inner.id == CONSTANTS_BLOCK && block->id == FUNCTION_BLOCK && job->goal == HIDE) read_constants(job, &inner);
      keep_block(stream, &inner);
    }
  }
  if (has_shared_nodes && job->goal == HIDE_FOR_TYPES) write_list_of_types(job, block, record.start);
  if (block->id == FUNCTION_BLOCK) job->nodes.size = first_node * sizeof(Node);
  leave_block(stream, block);
  forget(&block->abbreviations);
}

// `offset` is added to the stand-ins by SHIFT, and is the first one's index for NORMALIZE. The caller releases the results.
Status rewrite_lines(const u8 *bitcode, u64 size, Goal goal, u32 offset, const Buffer *root_stand_in, Results *results) {
  Job job = {{bitcode, .end = 8 * size}, goal, DONE, offset, root_stand_in, results};
  Stream *stream = &job.stream;
  if (goal == NORMALIZE) job.next_token = offset;
  append_zeros(&job.nodes, sizeof(Node));
  Block file = {.width = 2, .end = stream->end}, inner;
  Record record;
  u32 modules = 0;
  if (read_fixed(stream, 32) != 0xDEC04342 || size % 4 || size >> 32) give_up(stream);
  while (stream->position < stream->end) {
    if (read_entry(stream, &file, &file.abbreviations, &record, &inner) != ENTER_BLOCK) give_up(stream);
    else if (inner.id == MODULE_BLOCK && !modules++) rewrite_block(&job, &inner, 0);
    else keep_block(stream, &inner);
  }
  copy_up_to(stream, stream->end);
  results->bitcode = stream->output;
  for (u32 id = 0; id < KNOWN_BLOCKS; id++) forget(&job.inherited[id]);
  forget(&file.abbreviations);
  release(&job.nodes);
  release(&job.slots);
  return stream->is_damaged || modules != 1 ? DAMAGED : job.status;
}
