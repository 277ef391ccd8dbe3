// A stand-in for libamdhip64. It runs nothing, but says for which targets each launched kernel has code.
#define _GNU_SOURCE
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

typedef struct { unsigned x, y, z; } dim3;
struct entry { uint64_t offset, size, name_size; char name[]; } __attribute__((packed));

static struct { const void *handle; const char *bundle, *name; } kernels[64];
static int count;
static dim3 pushed;

const void *__hipRegisterFatBinary(const char *const *wrapper) { return wrapper[1]; }
void __hipRegisterFunction(const char *bundle, const void *handle, const char *name) {
    kernels[count].handle = handle, kernels[count].bundle = bundle, kernels[count++].name = name;
}
#define IGNORED(name) void name(void) {}
IGNORED(__hipUnregisterFatBinary) IGNORED(__hipRegisterVar) IGNORED(__hipRegisterManagedVar) IGNORED(fill)
IGNORED(__hipRegisterSurface) IGNORED(__hipRegisterTexture)

int hipMalloc(void **pointer, size_t size) { return !(*pointer = malloc(size)); }
int __hipPushCallConfiguration(dim3 grid, dim3 block) { return pushed = block, 0; }
int __hipPopCallConfiguration(dim3 *grid, dim3 *block) { return *grid = *block = pushed, 0; }

int hipLaunchKernel(const void *handle, dim3 grid, dim3 block) {
    int at = 0;
    while (kernels[at].handle != handle) if (++at == count) exit(99);
    const char *bundle = kernels[at].bundle, *next = bundle + 32;
    char descriptor[256];
    int size = snprintf(descriptor, sizeof descriptor, "%s.kd", kernels[at].name) + 1;
    printf("%u threads:", block.x);
    for (uint64_t left = *(const uint64_t *)(bundle + 24); left--;) {
        const struct entry *each = (const void *)next;
        const char *target = memmem(each->name, each->name_size, "gfx", 3);
        next = each->name + each->name_size;
        if (memmem(bundle + each->offset, each->size, descriptor, size)) printf(" %.*s", (int)(next - target), target);
    }
    return puts("") < 0;
}
