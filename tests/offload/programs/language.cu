// What device code may do beside loads and stores.
#include <cassert>

#include "common.cuh"

__constant__ int weights[4];
__device__ int tickets;

__global__ void weigh(int *out, const int *in) { out[INDEX] = in[INDEX] * weights[INDEX % 4]; }

__global__ void warps(int *out, const int *in) {
    int sum = in[INDEX];
    for (int distance = 16; distance; distance /= 2) sum += __shfl_xor_sync(~0u, sum, distance);
    out[INDEX] = sum + __popc(__ballot_sync(~0u, in[INDEX] & 1));
}

// With a wrong `noalias`, the first and the last access to `values` are merged across the barrier.
__global__ void neighbours_in_a_warp(int *values, int *out) {
    int before = values[INDEX];
    __syncwarp();
    values[INDEX ^ 1] = before + 1;
    __syncwarp();
    out[INDEX] = values[INDEX] - before;
}

__global__ void neighbours_in_a_block(int *values, int *out) {
    int before = values[INDEX];
    int odd = __syncthreads_count(before & 1);
    values[INDEX ^ 64] = before + odd;
    __syncthreads_or(odd);
    out[INDEX] = values[INDEX] - before;
}

__global__ void last_block_sums(int *sums, const int *in) {
    if (threadIdx.x) return;
    sums[blockIdx.x] = in[blockIdx.x] * 3;
    __threadfence();
    if (atomicAdd(&tickets, 1) == gridDim.x - 1)
        for (int i = 1; i < gridDim.x; i++) sums[0] += ((volatile int *)sums)[i];
}

__global__ void histogram(int *bins, const int *in, int n) {
    for (int i = INDEX; i < n; i += gridDim.x * blockDim.x) atomicAdd(&bins[in[i] & 15], 1);
}

struct Shape { __device__ virtual int area(int side) const { return side * side; } __device__ virtual ~Shape() {} };
struct Triangle : Shape { __device__ int area(int side) const override { return side * side / 2; } };
__device__ int fibonacci(int n) { return n < 2 ? n : fibonacci(n - 1) + fibonacci(n - 2); }
__device__ int twice(int n) { return 2 * n; }
__device__ int (*functions[])(int) = {fibonacci, twice};

__global__ void calls(int *out, const int *in, int limit) {
    Shape *shape = in[INDEX] & 1 ? new Shape : new Triangle;
    out[INDEX] = shape->area(in[INDEX] & 255) + functions[INDEX & 1](INDEX % limit);
    delete shape;
}

__global__ void mathematics(int *out, double step, float by) { out[INDEX] = 1e4 * sin(INDEX * step) + powf(by, INDEX % 9); }

// As it stands it fits a block of 1,024 threads; unrolled, it would not.
__global__ void crowded(int *out, const int *in, int taps, int rounds) {
    int sum = 0;
    for (int round = 0; round < rounds; round++)
        for (int i = 0; i < taps; i++) sum = sum * 3 + in[INDEX + i] * (round + i);
    out[INDEX] = sum;
}

// Even as it stands, it fits only a block of 512.
__global__ void hungry(int *out, const int *in, int rounds) {
    unsigned state[90];
#pragma unroll
    for (int i = 0; i < 90; i++) state[i] = in[INDEX + i];
    for (int round = 0; round < rounds; round++)
#pragma unroll
        for (int i = 0; i < 90; i++) state[i] = state[i] * 5 + state[(i + 37) % 90];
#pragma unroll
    for (int i = 0; i < 90; i++) out[INDEX] ^= state[i];
}

__global__ void __launch_bounds__(64) bounded(int *out, int value) { out[INDEX] = value; }
__global__ void talk(const char *word, int number, double half) { printf("%d %d %.1f\n", !word, number, half); }
__global__ void insist(int value) { assert(value > 9); }

int main(int argc, char **) {
    int *a = filled(4096, 1), *b = filled(4096, 2), given[] = {1, 2, 3, argc};
    CHECK(cudaMemcpyToSymbol(weights, given, sizeof given));
    weigh<<<4, 256>>>(a, b), show("constants", a, 4096);
    warps<<<4, 256>>>(b, a), show("warps", b, 4096);
    neighbours_in_a_warp<<<4, 256>>>(a, b), show("a warp's barrier", b, 4096);
    neighbours_in_a_block<<<4, 256>>>(a, b), show("a block's barriers", b, 4096);
    last_block_sums<<<300, 32>>>(a, b), show("fence", a, 300);
    CHECK(cudaMemcpyFromSymbol(given, tickets, sizeof(int)));
    histogram<<<3, 128>>>(b, a, 4000), show("atomics", b, 16);
    calls<<<2, 32>>>(a, b, 12), show("calls", a, 64);
    mathematics<<<2, 32>>>(a, 1e5, 2), show("mathematics", a, 64);
    crowded<<<2, 1024>>>(a, b, 100, argc + 9), show("crowded", a, 2048);
    crowded<<<2, 1024 * argc>>>(b, a, 90, argc + 9), show("crowded", b, 2048);
    hungry<<<2, 512 * argc>>>(a, b, argc + 9), show("hungry", a, 1024);
    bounded<<<1, 64>>>(a, given[0]), show("bounds", a, 128);
    bounded<<<1, 128>>>(a, 5);
    puts(cudaGetErrorName(cudaGetLastError()));
    talk<<<1, 1>>>(nullptr, 7, 0.5), show("printf", a, 128);
    insist<<<1, 1>>>(3);
    puts(cudaGetErrorName(cudaDeviceSynchronize()));
}
