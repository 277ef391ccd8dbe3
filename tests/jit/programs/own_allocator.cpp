// The libraries call the program's own malloc and operator new, from before main on.
#include <cstdio>
#include <cstring>
#include <stdexcept>
#include <string>
alignas(16) static char heap[1 << 22];
static size_t used, news;
extern "C" {
void *malloc(size_t size) { return used += (size + 31) & -16, heap + used - ((size + 15) & -16); }
void free(void *) {}
void *calloc(size_t count, size_t size) { return heap + (used += 16, used += (count * size + 15) & -16, used - ((count * size + 15) & -16)); }
void *realloc(void *old, size_t size) { return old ? memmove(malloc(size), old, size) : malloc(size); }
}
void *operator new(size_t size) { return news++, malloc(size); }
void operator delete(void *) noexcept {}
[[clang::optnone]] static bool is_ours(const void *block) { return block >= heap && block < heap + sizeof heap; }
[[gnu::noinline]] static void complain() { throw std::runtime_error("a message too long to be kept in place"); }
int main() {
  try {
    complain();
  } catch (const std::exception &error) {
    printf("%d %d %d\n", is_ours(error.what()), is_ours(&error), news > 0);
  }
}
