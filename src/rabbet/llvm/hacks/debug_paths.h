// Part of debug_records.c: a stand-in for the directory of the checkout. `debug/directories.py` says what for.

enum { LEAST_FILLER = 16 };

static const u8 *text_of(const Job *job, const Node *string) { return job->stream.input + string->start; }

static bool lies_in(const Job *job, const Node *path, const u8 *directory, u64 size) {
  if (path->code != STRINGS || path->size < size || __builtin_memcmp(text_of(job, path), directory, size)) return false;
  return path->size == size || text_of(job, path)[size] == '/';
}

// Where the first unit was compiled; or the directory above that holds its source too, as in a build with CMake.
OUT_OF_LINE static void choose_root(Job *job) {
  const Node *file = node_at(job, job->first_file), *source = node_at(job, file->name);
  const Node *directory = node_at(job, file->scope);
  const u8 *text = text_of(job, directory);
  if (file->code != FILE || directory->code != STRINGS || directory->size < 2 || text[0] != '/') return;
  u64 size = directory->size;
  while (size && !(lies_in(job, directory, text, size) && lies_in(job, source, text, size))) size--;
  if (!size) size = directory->size;
  if (size + LEAST_FILLER <= job->root_stand_in->size) append(&job->results->root, text, size);
}

// How many of its first bytes the stand-in replaces.
static u64 hidden_part_of(const Job *job, const Node *string) {
  const Buffer *root = &job->results->root;
  return string->is_path && root->size && lies_in(job, string, root->data, root->size) ? root->size : 0;
}

// Writes the record's blob anew: the strings' sizes, and then their text. Returns the number after the last string's.
OUT_OF_LINE static u64 rewrite_strings(Job *job, const Record *record, u64 first) {
  Stream *stream = &job->stream, blob = {0};
  u64 end = first + operand(record, 0);
  if (stream->is_damaged || record->count != 2 || end > COUNT(Node, job->nodes)) return give_up(stream);
  for (const Node *string = node_at(job, first); string < node_at(job, 0) + end; string++) {
    u64 hidden = hidden_part_of(job, string);
    write_variable(&blob, string->size + (hidden ? job->root_stand_in->size - hidden : 0), PLAIN_CHUNK);
  }
  if (blob.pending_count) write_fixed(&blob, 0, 32 - blob.pending_count);
  replace(stream, record, 1, blob.output.size);
  for (Node *string = node_at(job, first); string < node_at(job, 0) + end; string++) {
    u64 hidden = hidden_part_of(job, string);
    string->start_in_output = blob.output.size;
    if (hidden) append(&blob.output, job->root_stand_in->data, job->root_stand_in->size);
    append(&blob.output, text_of(job, string) + hidden, string->size - hidden);
  }
  drop(stream, record->operands[1].end, stream->position);
  write_variable(stream, blob.output.size, PLAIN_CHUNK);
  if (stream->pending_count) write_fixed(stream, 0, 32 - stream->pending_count);
  for (u64 number = first; number < end; number++) node_at(job, number)->start_in_output += stream->output.size;
  append_zeros(&blob.output, -blob.output.size % 4);
  append(&stream->output, blob.output.data, blob.output.size);
  release(&blob.output);
  return end;
}
