// A stand-in for libcuda.so.1. Like the real one, it may put allocations back to back.
#include <stdint.h>
#include <stdlib.h>

static _Alignas(256) char memory[64 << 20];
static struct { char *start; uint64_t size; } allocations[4096];
static int count;

void *allocate(size_t size) {
    char *start = count ? allocations[count - 1].start + (allocations[count - 1].size + 255) / 256 * 256 : memory;
    if (count == 4096 || start + size > memory + sizeof memory) abort();
    allocations[count].start = start, allocations[count++].size = size;
    return start;
}

int cuPointerGetAttributes(unsigned wanted, const int *attributes, void **results, char *pointer) {
    int at = 0;
    while (at < count && (uint64_t)(pointer - allocations[at].start) >= allocations[at].size) at++;
    for (unsigned i = 0; i < wanted; i++) {
        if (attributes[i] == 8 || attributes[i] == 10) *(int *)results[i] = attributes[i] == 10 && at < count;
        else if (attributes[i] == 11) *(char **)results[i] = allocations[at].start;
        else if (attributes[i] == 12) *(uint64_t *)results[i] = allocations[at].size;
        else if (attributes[i] == 17) *(void **)results[i] = 0;
        else return 1;
    }
    return 0;
}
