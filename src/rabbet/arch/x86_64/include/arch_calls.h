// Calling `rabbet_enter` from C. See `arch_library.h`.
#define ENTER(result, type, entry, types, values) result = ((type(*)(struct entry, types))rabbet_enter)(entry, values)
