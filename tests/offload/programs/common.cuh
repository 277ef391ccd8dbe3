#include <cstdio>
#include <cstdlib>
#include <vector>

#define CHECK(call) \
    if (cudaError_t status = (call)) printf("line %d: %s\n", __LINE__, cudaGetErrorName(status)), exit(1)
#define INDEX (int)(blockIdx.x * blockDim.x + threadIdx.x)

static int *filled(int count, int seed) {
    std::vector<int> values(count);
    for (int i = 0; i < count; i++) values[i] = (i * 7 + seed) % 23;
    int *memory;
    CHECK(cudaMalloc(&memory, count * sizeof(int)));
    CHECK(cudaMemcpy(memory, values.data(), count * sizeof(int), cudaMemcpyDefault));
    return memory;
}

static void show(const char *what, const int *memory, int count) {
    std::vector<int> values(count);
    CHECK(cudaGetLastError());
    CHECK(cudaDeviceSynchronize());
    CHECK(cudaMemcpy(values.data(), memory, count * sizeof(int), cudaMemcpyDefault));
    unsigned long hash = 0;
    for (int value : values) hash = hash * 1099511628211 + value;
    printf("%s %d %lx\n", what, values[0], hash);
}
