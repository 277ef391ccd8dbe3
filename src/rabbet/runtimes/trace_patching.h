// Making patchpoints call the user's handler, and reading their live values.
#include <sys/auxv.h>

#pragma weak rabbet_patchpoint_handler

struct point { struct rabbet_patchpoint shown; const uint64_t *constants; };

// The stack maps of this program or library.
static const struct map *maps[256];

static const uint64_t *constants_of(const struct map *map) {
  return (const uint64_t *)((const struct mapped_function *)(map + 1) + map->function_count);
}

WEAK void __rabbet_trace_handle(const struct rabbet_patchpoint *point);

__attribute__((used)) static void at_patchpoint(const struct record *record, const uint64_t *registers) {
  const struct map *own = 0;
  for (const struct map **map = maps; *map; map++)
    if ((void *)*map < (void *)record && *map > own) own = *map;
  struct point point = {{record->id, record->location_count, record, registers}, constants_of(own)};
  __rabbet_trace_handle(&point.shown);
}

WEAK uint64_t rabbet_live_value(const struct rabbet_patchpoint *point, uint32_t index) {
  if (index >= point->live_count) return 0;
  const struct location *at = &((const struct record *)point->record)->locations[index];
  if (at->kind == SMALL_CONSTANT) return at->offset;
  if (at->kind == POOLED_CONSTANT) return ((const struct point *)point)->constants[at->offset];
  if (!is_saved(at->reg)) return 0;
  uint64_t value = 0, base = point->registers[at->reg];
  if (at->kind != INDIRECT) return at->kind == DIRECT ? base + at->offset : base >> at->offset;
  for (int byte = at->size < 8 ? at->size : 8; byte--;) value = value << 8 | ((const uint8_t *)base)[at->offset + byte];
  return value;
}

static const struct record *next_record(const struct record *record) {
  const uint16_t *live_outs = (const uint16_t *)(((uintptr_t)(record->locations + record->location_count) + 7) & -8);
  return (const struct record *)(((uintptr_t)(live_outs + 2 + 2 * live_outs[1]) + 7) & -8);
}

static bool patch(uint8_t *code, const struct record *record) {
  // The linker may have chosen another module's definition of the function.
  if (!may_patch(code, record)) return true;
  uintptr_t page = (uintptr_t)code & -getauxval(AT_PAGESZ), size = (uintptr_t)code + PATCH_BYTES - page;
  if (SYSTEM(mprotect, page, size, PROT_READ | PROT_WRITE | PROT_EXEC)) return false;
  write_call(code, record);
  publish_code((uintptr_t)code, PATCH_BYTES);
  return !SYSTEM(mprotect, page, size, PROT_READ | PROT_EXEC);
}

__attribute__((visibility("hidden"), weak)) void __rabbet_trace_patch(const struct map *map) {
  static uint32_t count;
  if (!rabbet_patchpoint_handler || map->version != STACK_MAP_VERSION) return;
  if (count + 1 == sizeof maps / sizeof *maps) return complain("too many modules have patchpoints", 0);
  maps[count++] = map;
  const struct mapped_function *function = (const void *)(map + 1);
  const struct record *record = (const void *)(constants_of(map) + map->constant_count);
  for (uint32_t functions = map->function_count; functions--; function++)
    for (uint64_t records = function->record_count; records--; record = next_record(record))
      if (!(record->id & IS_NO_PATCHPOINT) && !patch((uint8_t *)function->address + record->offset, record))
        return complain("the patchpoints' handler is not called: this system lets no program change its code", 0);
}
