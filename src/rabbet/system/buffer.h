// What the C helpers share: short names for integers, and a buffer that grows. They include no system header.

typedef __UINT8_TYPE__ u8;
typedef __UINT32_TYPE__ u32;
typedef __UINT64_TYPE__ u64;
typedef __INT64_TYPE__ i64;
typedef _Bool bool;
enum { false, true };

typedef struct {
  u8 *data;
  u64 size, capacity;
} Buffer;

#define ITEMS(type, buffer) ((type *)(buffer).data)
#define COUNT(type, buffer) ((buffer).size / sizeof(type))
#define PUSH(type, buffer, ...) (*(type *)extend(&(buffer), sizeof(type)) = (type){__VA_ARGS__})

// Helpers are compiled while the user waits, and inlining these everywhere would take most of that time.
#define OUT_OF_LINE __attribute__((noinline))

// Returns the new bytes, which hold anything. Pointers to the old ones are no longer valid.
OUT_OF_LINE static void *extend(Buffer *buffer, u64 size) {
  if (buffer->size + size >= buffer->capacity) {
    buffer->capacity = 2 * (buffer->size + size) + 64;
    buffer->data = __builtin_realloc(buffer->data, buffer->capacity);
    if (!buffer->data) __builtin_abort();
  }
  buffer->size += size;
  return buffer->data + buffer->size - size;
}

OUT_OF_LINE static void append(Buffer *buffer, const void *bytes, u64 size) {
  __builtin_memcpy(extend(buffer, size), bytes, size);
}

OUT_OF_LINE static void append_zeros(Buffer *buffer, u64 size) { __builtin_memset(extend(buffer, size), 0, size); }

void release(Buffer *buffer) {
  __builtin_free(buffer->data);
  *buffer = (Buffer){0};
}
