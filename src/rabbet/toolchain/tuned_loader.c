// Gives libLLVM mimalloc in the place of the C library's allocator, and leaves the rest of the process alone.
//
// This becomes a shared library that depends on both. When it is opened with RTLD_DEEPBIND, libLLVM finds these
// definitions first, from its very first constructor on. LD_PRELOAD would need a new process, and reach its children.
// They are all the functions that libLLVM imports and whose results it frees.

#include <stddef.h>

void *mi_malloc(size_t size);
void *mi_calloc(size_t count, size_t size);
void *mi_realloc(void *block, size_t size);
void *mi_aligned_alloc(size_t alignment, size_t size);
char *mi_strdup(const char *text);
void mi_free(void *block);

void *malloc(size_t size) { return mi_malloc(size); }
void *calloc(size_t count, size_t size) { return mi_calloc(count, size); }
void *realloc(void *block, size_t size) { return mi_realloc(block, size); }
void *aligned_alloc(size_t alignment, size_t size) { return mi_aligned_alloc(alignment, size); }
char *strdup(const char *text) { return mi_strdup(text); }
void free(void *block) { mi_free(block); }
