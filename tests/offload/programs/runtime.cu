// The runtime's other ways to allocate, to launch, and to ask about a kernel.
#include <cooperative_groups.h>

#include "common.cuh"

template <int> __global__ void add(int *out, const int *in, int n, int by) {
    if (INDEX < n) out[INDEX] += in[INDEX] * by;
}

__global__ void reverse(int *values, int n) {
    extern __shared__ int staged[];
    for (int i = threadIdx.x; i < n; i += blockDim.x) staged[i] = values[i];
    __syncthreads();
    for (int i = threadIdx.x; i < n; i += blockDim.x) values[i] = staged[n - 1 - i];
}

__global__ void rotate(int *values, int *spare, int n, int steps) {
    for (int step = 0; step < steps; step++) {
        spare[INDEX] = values[(INDEX + 300) % n];
        cooperative_groups::this_grid().sync();
        values[INDEX] = spare[(INDEX + 500) % n] + 1;
        cooperative_groups::this_grid().sync();
    }
}

__global__ void look_up(int *out, cudaTextureObject_t texture) { out[INDEX] += tex1Dfetch<int>(texture, 255 - INDEX); }

int main(int argc, char **) {
    int n = 4096, *a = filled(8 * n, 1), *b = filled(8 * n, 2), *pooled, *managed, *pinned;
    cudaStream_t streams[4];
    for (int i = 0; i < 4; i++) {
        CHECK(cudaStreamCreate(&streams[i]));
        add<0><<<n / 256, 256, 0, streams[i]>>>(a + i * n, b + i * n, n, i);
    }
    show("streams", a, 4 * n);

    cudaGraph_t graph;
    cudaGraphExec_t instance;
    CHECK(cudaStreamBeginCapture(streams[0], cudaStreamCaptureModeGlobal));
    add<1><<<16, 256, 0, streams[0]>>>(a, b, 4000, 3);
    add<1><<<32, 128, 0, streams[0]>>>(b, a, 3000, argc);
    CHECK(cudaStreamEndCapture(streams[0], &graph));
    CHECK(cudaGraphInstantiate(&instance, graph));
    for (int i = 0; i < 3; i++) CHECK(cudaGraphLaunch(instance, streams[0]));
    show("graph", b, n);

    CHECK(cudaMallocAsync(&pooled, 4 * n, streams[1]));
    CHECK(cudaMemsetAsync(pooled, 1, 4 * n, streams[1]));
    CHECK(cudaMallocManaged(&managed, 4 * n));
    CHECK(cudaMallocHost(&pinned, 4 * n));
    for (int i = 0; i < n; i++) managed[i] = i, pinned[i] = -i;
    add<2><<<16, 256, 0, streams[1]>>>(managed, pooled, n, 2);
    add<2><<<16, 256, 0, streams[1]>>>(pinned, managed, n, 5);
    show("allocators", pinned, n);

    int grid, block;
    CHECK(cudaOccupancyMaxPotentialBlockSize(&grid, &block, add<3>));
    add<3><<<(n + block - 1) / block, block>>>(a, b, n, 7);
    printf("block %d\n", block), show("occupancy", a, n);

    CHECK(cudaFuncSetAttribute(reverse, cudaFuncAttributeMaxDynamicSharedMemorySize, 60000));
    reverse<<<1, 256, 60000>>>(a, 15000);
    show("large shared memory", a, 15000);

    int steps = 9;
    void *arguments[] = {&a, &b, &n, &steps};
    CHECK(cudaLaunchCooperativeKernel((void *)rotate, n / 256, 256, arguments));
    show("cooperative", a, n);

    cudaLaunchConfig_t configuration = {16, 256};
    CHECK(cudaLaunchKernelEx(&configuration, add<4>, a, (const int *)b, n, 2));
    add<4><<<16, 256>>>(b, a, n, 4);
    show("extended launch", b, n);

    cudaResourceDesc resource = {cudaResourceTypeLinear};
    resource.res.linear = {b, cudaCreateChannelDesc<int>(), 1024};
    cudaTextureDesc reading = {};
    cudaTextureObject_t texture;
    CHECK(cudaCreateTextureObject(&texture, &resource, &reading, nullptr));
    look_up<<<1, 256>>>(a, texture);
    show("texture", a, 256);

    // A launch that fails must fail alike, and one that follows must work.
    add<5><<<1, 2000>>>(a, b, n, 1);
    puts(cudaGetErrorName(cudaGetLastError()));
    add<5><<<0, 32>>>(a, b, n, 1);
    puts(cudaGetErrorName(cudaGetLastError()));
    add<6><<<1, 2000 * argc>>>(a, b, n, 1);
    puts(cudaGetErrorName(cudaGetLastError()));
    add<7><<<1, 32, 99999>>>(a, b, n, 1);
    puts(cudaGetErrorName(cudaGetLastError()));
    add<5><<<1, 32>>>(a, b, n, 1);
    show("after errors", a, n);
}
