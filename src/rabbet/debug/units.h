// Part of dwarf.c: `.debug_info` and `.debug_abbrev`, by chapter 7 of the DWARF 5 standard.

enum {
  TAG_ARRAY = 0x01, TAG_CLASS = 0x02, TAG_ENUM = 0x04, TAG_PARAMETER = 0x05, TAG_POINTER = 0x0F, TAG_REFERENCE = 0x10,
  TAG_STRUCT = 0x13, TAG_FUNCTION_TYPE = 0x15, TAG_UNION = 0x17, TAG_ELLIPSIS = 0x18, TAG_MEMBER_POINTER = 0x1F,
  TAG_SUBRANGE = 0x21, TAG_BASE_TYPE = 0x24, TAG_CONST = 0x26, TAG_TEMPLATE_TYPE = 0x2F,
  TAG_TEMPLATE_VALUE = 0x30, TAG_VOLATILE = 0x35, TAG_RESTRICT = 0x37, TAG_NAMESPACE = 0x39, TAG_IMPORTED_UNIT = 0x3D,
  TAG_RVALUE_REFERENCE = 0x42, TAG_TEMPLATE_TEMPLATE = 0x4106, TAG_TEMPLATE_PACK = 0x4107
};
enum {
  AT_NAME = 0x03, AT_LINE_TABLE = 0x10, AT_IMPORT = 0x18, AT_FILE = 0x3A, AT_LINE = 0x3B, AT_DECLARATION = 0x3C,
  AT_CALL_LINE = 0x59, AT_EXPORTS_SYMBOLS = 0x89, AT_SEQUENCE = 0x3E0C
};
enum {
  FORM_BLOCK2 = 0x03, FORM_BLOCK4 = 0x04, FORM_DATA2 = 0x05, FORM_DATA4 = 0x06, FORM_STRING = 0x08, FORM_BLOCK = 0x09,
  FORM_BLOCK1 = 0x0A, FORM_DATA1 = 0x0B, FORM_SIGNED = 0x0D, FORM_UNSIGNED = 0x0F, FORM_FAR_REFERENCE = 0x10,
  FORM_NEAR_REFERENCE = 0x13, FORM_EXPRESSION = 0x18, FORM_PRESENT = 0x19, FORM_STRING_INDEX = 0x1A,
  FORM_ADDRESS_INDEX = 0x1B, FORM_IMPLICIT = 0x21, FORM_LOCATIONS_INDEX = 0x22, FORM_RANGES_INDEX = 0x23,
  FORM_ADDRESS_AND_OFFSET = 0x2001
};
enum { COMPILE_UNIT = 1 };

// The sizes of the forms that have a fixed one: addresses, constants, flags, offsets, and indices of both.
static const u8 FORM_SIZES[] = {
    [0x01] = 8, [0x05] = 2, [0x06] = 4, [0x07] = 8, [0x0B] = 1, [0x0C] = 1, [0x0E] = 4, [0x10] = 4, [0x13] = 4, [0x17] = 4,
    [0x1E] = 16, [0x1F] = 4, [0x25] = 1, [0x26] = 2, [0x27] = 3, [0x28] = 4, [0x29] = 1, [0x2A] = 2, [0x2B] = 3, [0x2C] = 4,
};

typedef struct {
  u32 name, form;
  i64 constant;
} Attribute;

typedef struct {
  u32 tag, first_attribute, attribute_count;
  bool has_children, keeps_code;
  u32 variants; // The latest of the new abbreviations that were made from it, or zero.
} OldAbbreviation;

typedef struct {
  u32 start, size;  // Of its spelling, without its code.
  u32 next_variant;
} NewAbbreviation;

typedef struct {
  u32 offset, new_offset;
  u32 code, tag;
  u32 parent, end;     // Indices. Its descendants follow it, up to `end`.
  u32 first_reference; // Its references run up to the next entry's first.
  u32 line;
  bool is_pinned, is_referred_to, is_needed, has_needed_child;
  const Meaning *meaning; // Of its line.
} Entry;

// A reference that is written before its target's offset is known.
typedef struct {
  u32 place, target, unit_start, relocation;
} Fixup;

typedef struct {
  Sections *sections;
  Buffer moved_tables;
  Copier copier;
  Buffer attributes, old_abbreviations, new_abbreviations, spellings;
  Buffer entries, references, pending, fixups, body;
  u32 last_code, import_code;
} Units;

static Entry *entry_at(Units *units, u32 index) { return ITEMS(Entry, units->entries) + index; }
static OldAbbreviation *old_abbreviation(Units *units, u32 code) { return ITEMS(OldAbbreviation, units->old_abbreviations) + code; }
static bool is_reference(u32 form) { return form == FORM_NEAR_REFERENCE || form == FORM_FAR_REFERENCE; }
static bool is_composite(u32 tag) { return tag == TAG_CLASS || tag == TAG_ENUM || tag == TAG_STRUCT || tag == TAG_UNION; }
static bool is_defined_elsewhere(const Entry *entry) { return entry->meaning && entry->meaning->definition; }

// LLVM numbers them from 1, in one table for all units.
OUT_OF_LINE static bool read_abbreviations(Units *units) {
  Reader reader = {units->sections->old_abbreviations.data, 0, units->sections->old_abbreviations.size};
  append_zeros(&units->old_abbreviations, sizeof(OldAbbreviation));
  for (u64 code; (code = read_leb128(&reader, false));) {
    if (code != COUNT(OldAbbreviation, units->old_abbreviations)) return false;
    OldAbbreviation old = {read_leb128(&reader, false), COUNT(Attribute, units->attributes)};
    old.has_children = read_fixed(&reader, 1);
    for (;; old.attribute_count++) {
      Attribute attribute = {read_leb128(&reader, false)};
      if (!(attribute.form = read_leb128(&reader, false))) break;
      if (attribute.form == FORM_IMPLICIT) attribute.constant = read_leb128(&reader, true);
      if (attribute.name == AT_SEQUENCE) return false;
      append(&units->attributes, &attribute, sizeof attribute);
    }
    append(&units->old_abbreviations, &old, sizeof old);
  }
  return !reader.has_failed && reader.position == reader.size;
}

// Returns the value if it has four bytes, as stand-ins and references do. Any other is only skipped.
OUT_OF_LINE static u32 read_value(Reader *reader, u32 form) {
  u32 size = form < sizeof FORM_SIZES ? FORM_SIZES[form] : 0;
  if (size == 4) return read_fixed(reader, 4);
  switch (form) {
  case FORM_BLOCK1: skip(reader, read_fixed(reader, 1)); break;
  case FORM_BLOCK2: skip(reader, read_fixed(reader, 2)); break;
  case FORM_BLOCK4: skip(reader, read_fixed(reader, 4)); break;
  case FORM_BLOCK: case FORM_EXPRESSION: skip(reader, read_leb128(reader, false)); break;
  case FORM_STRING: while (read_fixed(reader, 1)) {} break;
  case FORM_PRESENT: case FORM_IMPLICIT: break;
  case FORM_ADDRESS_AND_OFFSET: read_leb128(reader, false), skip(reader, 4); break;
  case FORM_SIGNED: case FORM_UNSIGNED: case FORM_STRING_INDEX: case FORM_ADDRESS_INDEX: case FORM_LOCATIONS_INDEX:
  case FORM_RANGES_INDEX: read_leb128(reader, false); break;
  default: size ? skip(reader, size) : (void)fail(reader);
  }
  return 0;
}

// Returns where the unit ends.
OUT_OF_LINE static u64 read_unit_header(Reader *reader) {
  u32 version;
  u64 end = read_start(reader, &version);
  if (version == 5 && read_fixed(reader, 1) != COMPILE_UNIT) fail(reader);
  skip(reader, version == 4 ? 4 : 0); // The offset of the abbreviations.
  if (read_fixed(reader, 1) != 8) fail(reader);
  skip(reader, version == 5 ? 4 : 0);
  return end;
}

static void read_attributes(Units *units, Reader *reader, Entry *entry, u32 unit_start) {
  const OldAbbreviation *old = old_abbreviation(units, entry->code);
  for (u32 at = 0; at < old->attribute_count; at++) {
    Attribute attribute = ITEMS(Attribute, units->attributes)[old->first_attribute + at];
    u64 start = reader->position;
    u32 value = read_value(reader, attribute.form);
    if (attribute.form == FORM_NEAR_REFERENCE) PUSH(u32, units->references, unit_start + value);
    if (attribute.form == FORM_FAR_REFERENCE) {
      Buffer all = units->sections->old_info_relocations;
      u64 index = search(all, sizeof(Relocation) / 4, start);
      if (index >= COUNT(Relocation, all) || ITEMS(Relocation, all)[index].offset != start) fail(reader);
      else PUSH(u32, units->references, ITEMS(Relocation, all)[index].addend);
    }
    if (attribute.name == AT_LINE && (entry->meaning = meaning_of(units->sections, reader, value))) entry->line = value;
  }
  // A hollow type whose definition is missing would pass for an empty one.
  if (entry->meaning && entry->meaning->symbol && !entry->meaning->definition && is_composite(entry->tag)) fail(reader);
}

OUT_OF_LINE static void read_unit(Units *units, Reader *reader) {
  u32 start = reader->position, parent = NONE;
  u64 end = read_unit_header(reader);
  bool is_pinned = true;
  do {
    u32 index = COUNT(Entry, units->entries);
    Entry entry = {reader->position, .parent = parent, .end = index + 1, .first_reference = COUNT(u32, units->references)};
    u64 code = read_leb128(reader, false);
    if (code >= COUNT(OldAbbreviation, units->old_abbreviations) || (!code && parent == NONE)) fail(reader);
    if (reader->has_failed) return;
    if (!code) {
      entry_at(units, parent)->end = index;
      parent = entry_at(units, parent)->parent;
      continue;
    }
    OldAbbreviation *old = old_abbreviation(units, entry.code = code);
    entry.tag = old->tag;
    entry.is_pinned = is_pinned &= parent == NONE || old->tag == TAG_BASE_TYPE;
    old->keeps_code |= is_pinned;
    read_attributes(units, reader, &entry, start);
    append(&units->entries, &entry, sizeof entry);
    if (old->has_children) parent = index;
  } while (parent != NONE);
  if (reader->position != end) fail(reader);
}

// From offsets to indices.
static bool resolve_references(Units *units) {
  for (u64 at = 0; at < COUNT(u32, units->references); at++) {
    u32 *reference = ITEMS(u32, units->references) + at;
    u64 index = search(units->entries, sizeof(Entry) / 4, *reference);
    if (index >= COUNT(Entry, units->entries) || entry_at(units, index)->offset != *reference) return false;
    entry_at(units, *reference = index)->is_referred_to = true;
  }
  return true;
}

static bool describes_parent(u32 tag) {
  return tag == TAG_PARAMETER || tag == TAG_ELLIPSIS || tag == TAG_SUBRANGE || tag == TAG_TEMPLATE_TYPE ||
         tag == TAG_TEMPLATE_VALUE || tag == TAG_TEMPLATE_TEMPLATE || tag == TAG_TEMPLATE_PACK;
}

// All but what is defined elsewhere, and what may be here only for the sake of that.
static bool is_needed_anyway(const Entry *entry, u32 index) {
  if (entry->is_pinned) return true;
  switch (entry->tag) {
  case TAG_ARRAY: case TAG_POINTER: case TAG_REFERENCE: case TAG_RVALUE_REFERENCE: case TAG_MEMBER_POINTER:
  case TAG_FUNCTION_TYPE: case TAG_BASE_TYPE: case TAG_CONST: case TAG_VOLATILE: case TAG_RESTRICT:
    return !entry->is_referred_to;
  case TAG_NAMESPACE: return entry->end == index + 1;
  default: return !is_defined_elsewhere(entry) && !describes_parent(entry->tag);
  }
}

OUT_OF_LINE static void need(Units *units, u32 index) {
  Entry *entry = entry_at(units, index);
  if (entry->is_needed) return;
  entry->is_needed = true;
  PUSH(u32, units->pending, index);
}

OUT_OF_LINE static void mark_needed(Units *units) {
  u32 count = COUNT(Entry, units->entries);
  for (u32 index = 0; index < count; index++)
    if (is_needed_anyway(entry_at(units, index), index)) need(units, index);
  for (u64 done = 0; done < COUNT(u32, units->pending); done++) {
    u32 index = ITEMS(u32, units->pending)[done];
    const Entry *entry = entry_at(units, index);
    if (entry->parent != NONE) {
      entry_at(units, entry->parent)->has_needed_child = true;
      need(units, entry->parent);
    }
    for (u32 child = index + 1; child < entry->end; child = entry_at(units, child)->end)
      if (describes_parent(entry_at(units, child)->tag)) need(units, child);
    u32 last = index + 1 < count ? entry[1].first_reference : COUNT(u32, units->references);
    for (u32 at = entry->first_reference; at < last; at++) {
      u32 target = ITEMS(u32, units->references)[at];
      if (!is_defined_elsewhere(entry_at(units, target))) need(units, target);
    }
  }
}

// Takes the spelling that has been written from `start` on, and returns its code.
OUT_OF_LINE static u32 code_for(Units *units, u32 start, u32 *variants, u32 pinned_code) {
  NewAbbreviation wanted = {start, units->spellings.size - start, *variants};
  for (u32 code = *variants; code;) {
    NewAbbreviation known = ITEMS(NewAbbreviation, units->new_abbreviations)[code];
    if (known.size == wanted.size && !__builtin_memcmp(units->spellings.data + known.start, units->spellings.data + start, known.size)) {
      units->spellings.size = start;
      return code;
    }
    code = known.next_variant;
  }
  u32 code = *variants ? 0 : pinned_code;
  while (!code) {
    code = ++units->last_code;
    if (code < COUNT(OldAbbreviation, units->old_abbreviations) && old_abbreviation(units, code)->keeps_code) code = 0;
  }
  while (COUNT(NewAbbreviation, units->new_abbreviations) <= code) append_zeros(&units->new_abbreviations, sizeof wanted);
  ITEMS(NewAbbreviation, units->new_abbreviations)[code] = wanted;
  return *variants = code;
}

OUT_OF_LINE static void spell(Units *units, u32 first, u32 second) {
  write_leb128(&units->spellings, first, false);
  write_leb128(&units->spellings, second, false);
}

OUT_OF_LINE static u32 write_far_reference(Units *units, u32 symbol, u32 offset) {
  PUSH(Relocation, *units->copier.relocations, units->body.size, units->sections->relocation_type, symbol, offset);
  write_fixed(&units->body, 0, 4);
  return FORM_FAR_REFERENCE;
}

// These return the form of what they write.
static u32 write_line(Units *units, u32 line) {
  write_fixed(&units->body, line, line >> 16 ? 4 : line >> 8 ? 2 : 1);
  return line >> 16 ? FORM_DATA4 : line >> 8 ? FORM_DATA2 : FORM_DATA1;
}

static u32 write_reference(Units *units, u32 form, u64 start, u32 target, u32 unit_start) {
  const Meaning *meaning = entry_at(units, target)->meaning;
  if (is_defined_elsewhere(entry_at(units, target))) return write_far_reference(units, meaning->symbol, meaning->definition);
  u32 relocation = form == FORM_FAR_REFERENCE ? COUNT(Relocation, *units->copier.relocations) : NONE;
  PUSH(Fixup, units->fixups, units->body.size, target, unit_start, relocation);
  if (!copy_from(&units->copier, start) && form == FORM_FAR_REFERENCE) fail(&units->copier.reader);
  return form;
}

static u32 write_table_offset(Units *units, u32 form, u64 start) {
  Relocation *relocation = copy_from(&units->copier, start);
  u64 index = relocation ? 2 * search(units->moved_tables, 2, relocation->addend) : NONE;
  const u32 *moved = ITEMS(u32, units->moved_tables);
  if (index >= COUNT(u32, units->moved_tables) || moved[index] != relocation->addend) return fail(&units->copier.reader);
  relocation->addend = moved[index + 1];
  return form;
}

// An entry's code depends on its forms, and precedes its values. So those go into `body` first, and are placed here.
OUT_OF_LINE static void place_body(Units *units, u32 code, u64 first_relocation, u64 first_fixup) {
  Buffer *output = &units->sections->info, *relocations = units->copier.relocations;
  write_leb128(output, code, false);
  for (u64 at = first_relocation; at < COUNT(Relocation, *relocations); at++) ITEMS(Relocation, *relocations)[at].offset += output->size;
  for (u64 at = first_fixup; at < COUNT(Fixup, units->fixups); at++) ITEMS(Fixup, units->fixups)[at].place += output->size;
  append(output, units->body.data, units->body.size);
  units->body.size = 0;
}

OUT_OF_LINE static void write_entry(Units *units, Entry *entry, bool has_children, u32 unit_start) {
  Reader *reader = &units->copier.reader;
  OldAbbreviation *old = old_abbreviation(units, entry->code);
  const Attribute *attribute = ITEMS(Attribute, units->attributes) + old->first_attribute, *end = attribute + old->attribute_count;
  const u32 *reference = ITEMS(u32, units->references) + entry->first_reference;
  u64 spelling = units->spellings.size, first_fixup = COUNT(Fixup, units->fixups);
  u64 first_relocation = COUNT(Relocation, *units->copier.relocations);
  // A hollow type that is still here is the scope of a method's declaration, or of a type that is not shared.
  bool is_only_a_scope = is_defined_elsewhere(entry) && is_composite(entry->tag);
  bool has_no_place = entry->meaning && !entry->meaning->line; // Only its token gave it one.

  reader->position = entry->offset;
  read_leb128(reader, false);
  spell(units, entry->tag, has_children);
  for (; attribute < end && !reader->has_failed; reference += is_reference(attribute++->form)) {
    u64 start = reader->position;
    u32 name = attribute->name, form = attribute->form, value = read_value(reader, form);
    if (is_only_a_scope && name != AT_NAME && name != AT_EXPORTS_SYMBOLS) continue;
    if (has_no_place && (name == AT_FILE || name == AT_LINE)) continue;
    const Meaning *meaning = name == AT_LINE || name == AT_CALL_LINE ? meaning_of(units->sections, reader, value) : 0;
    if (is_reference(form)) form = write_reference(units, form, start, *reference, unit_start);
    else if (meaning) form = write_line(units, meaning->line);
    else if (name == AT_LINE_TABLE) form = write_table_offset(units, form, start);
    else copy_from(&units->copier, start);
    spell(units, name, form);
    if (form == FORM_IMPLICIT) write_leb128(&units->spellings, attribute->constant, true);
  }
  if (is_only_a_scope) spell(units, AT_DECLARATION, FORM_PRESENT);
  entry->new_offset = units->sections->info.size;
  place_body(units, code_for(units, spelling, &old->variants, old->keeps_code ? entry->code : 0), first_relocation, first_fixup);
  u32 place[] = {entry->line - FIRST_STAND_IN, entry->new_offset};
  if (entry->meaning) append(&units->sections->places, place, sizeof place);
}

// With this, a debugger that is given a type's name looks among these definitions before any other module's.
static void write_import(Units *units, const Meaning *meaning) {
  u64 spelling = units->spellings.size, first_relocation = COUNT(Relocation, *units->copier.relocations);
  spell(units, TAG_IMPORTED_UNIT, false);
  spell(units, AT_IMPORT, write_far_reference(units, meaning->symbol, meaning->unit));
  place_body(units, code_for(units, spelling, &units->import_code, 0), first_relocation, COUNT(Fixup, units->fixups));
}

// `first` is the index of the unit's own entry. The reader is at its header, and ends up at the next one.
OUT_OF_LINE static void write_unit(Units *units, u32 first) {
  Buffer *output = &units->sections->info;
  Reader *reader = &units->copier.reader;
  u32 offsets[] = {reader->position, output->size};
  append(&units->sections->moved_units, offsets, sizeof offsets);
  u64 end = read_unit_header(reader);
  units->copier.output = output;
  copy_from(&units->copier, offsets[0]);
  units->copier.output = &units->body;

  const Meaning *imported = 0;
  bool has_any_child = old_abbreviation(units, entry_at(units, first)->code)->has_children;
  u32 open = first;
  for (u32 index = first; index < entry_at(units, first)->end && !reader->has_failed; index++) {
    Entry *entry = entry_at(units, index);
    if (!imported && is_defined_elsewhere(entry)) imported = entry->meaning;
    if (!entry->is_needed) continue;
    for (; open != first && open != entry->parent; open = entry_at(units, open)->parent) write_fixed(output, 0, 1);
    write_entry(units, entry, index == first ? has_any_child : entry->has_needed_child, offsets[1]);
    if (entry->has_needed_child) open = index;
    if (entry->is_pinned && entry->new_offset - offsets[1] != entry->offset - offsets[0]) fail(reader);
  }
  if (reader->has_failed) return;
  for (; open != first; open = entry_at(units, open)->parent) write_fixed(output, 0, 1);
  if (imported) write_import(units, imported);
  if (has_any_child) write_fixed(output, 0, 1);
  patch(output, offsets[1], output->size - offsets[1] - 4);
  reader->position = end;
}

static void apply_fixups(Units *units) {
  for (u64 at = 0; at < COUNT(Fixup, units->fixups); at++) {
    Fixup fixup = ITEMS(Fixup, units->fixups)[at];
    u32 offset = entry_at(units, fixup.target)->new_offset;
    if (fixup.relocation == NONE) patch(&units->sections->info, fixup.place, offset - fixup.unit_start);
    else ITEMS(Relocation, *units->copier.relocations)[fixup.relocation].addend = offset;
  }
}

static void write_abbreviations(Units *units) {
  Buffer *output = &units->sections->abbreviations;
  for (u32 code = 1; code < COUNT(NewAbbreviation, units->new_abbreviations); code++) {
    NewAbbreviation each = ITEMS(NewAbbreviation, units->new_abbreviations)[code];
    if (!each.size) continue;
    write_leb128(output, code, false);
    append(output, units->spellings.data + each.start, each.size);
    write_fixed(output, 0, 2);
  }
  write_fixed(output, 0, 1);
}

OUT_OF_LINE static bool rewrite_units(Sections *sections, Buffer moved_tables) {
  Units units = {sections, moved_tables};
  units.copier = copier_of(sections->old_info, sections->old_info_relocations, &units.body, &sections->info_relocations);
  Reader first_reading = units.copier.reader, *reader = &units.copier.reader;
  if (!read_abbreviations(&units)) fail(&first_reading);
  while (first_reading.position < first_reading.size) read_unit(&units, &first_reading);
  if (first_reading.has_failed || !resolve_references(&units)) fail(reader);
  else mark_needed(&units);
  for (u32 first = 0; first < COUNT(Entry, units.entries) && !reader->has_failed; first = entry_at(&units, first)->end)
    write_unit(&units, first);
  if (!reader->has_failed) apply_fixups(&units);
  write_abbreviations(&units);
  Buffer *owned[] = {&units.attributes, &units.old_abbreviations, &units.new_abbreviations, &units.spellings,
                     &units.entries, &units.references, &units.pending, &units.fixups, &units.body};
  for (u32 at = 0; at < sizeof owned / sizeof *owned; at++) release(owned[at]);
  return !reader->has_failed;
}
