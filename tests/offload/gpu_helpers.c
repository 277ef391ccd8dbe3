// What cpu_runtime.c has beside the runtime, for a real GPU.
#include <stdio.h>
#include <stdlib.h>

int cudaMemcpy(void *, const void *, size_t, int kind);

static void copy(void *to, const void *from, int count) {
    int status = cudaMemcpy(to, from, count * sizeof(int), 4);
    if (status) fprintf(stderr, "CUDA error %d\n", status), exit(99);
}

void fill(int *memory, int count, int seed) {
    int values[count];
    for (int i = 0; i < count; i++) values[i] = (i * 7 + seed) % 23;
    copy(memory, values, count);
}

void show(const int *memory, int count) {
    int values[count];
    copy(values, memory, count);
    for (int i = 0; i < count; i++) printf("%d%c", values[i], i + 1 < count ? ' ' : '\n');
}

void *hidden(const void *pointer) { return (void *)pointer; }
