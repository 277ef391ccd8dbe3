// Calling `rabbet_enter` from C. See `arch_library.h`.
#define ENTER(result, type, entry, types, values) \
  do { \
    const void **place = rabbet_entry_of_thread(), *before = *place; \
    *place = &entry; \
    result = ((type(*)(types))rabbet_enter)(values); \
    *place = before; \
  } while (0)
