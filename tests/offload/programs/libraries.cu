// Thrust and CUB choose their kernels by asking the runtime about them, and their blocks talk to each other.
#include <cub/cub.cuh>
#include <thrust/copy.h>
#include <thrust/device_vector.h>
#include <thrust/sequence.h>
#include <thrust/sort.h>

#include "common.cuh"

__global__ void block_sums(int *out, const int *in) {
    using Reduce = cub::BlockReduce<int, 128>;
    __shared__ Reduce::TempStorage storage;
    int sum = Reduce(storage).Sum(in[INDEX]);
    if (!threadIdx.x) out[blockIdx.x] = sum;
}

struct Scramble { __host__ __device__ int operator()(int x) const { return x * 2654435761u >> 12; } };
struct IsOdd { __host__ __device__ bool operator()(int x) const { return x & 1; } };

int main() {
    const int n = 1 << 20;
    thrust::device_vector<int> keys(n), odd(n);
    thrust::sequence(keys.begin(), keys.end());
    thrust::transform(keys.begin(), keys.end(), keys.begin(), Scramble());
    int count = thrust::copy_if(keys.begin(), keys.end(), odd.begin(), IsOdd()) - odd.begin();
    show("copy_if", odd.data().get(), count);
    thrust::sort(keys.begin(), keys.end());
    show("sort", keys.data().get(), n);
    printf("reduce %ld\n", thrust::reduce(keys.begin(), keys.end(), 0L));

    int *in = filled(n, 1), *out = filled(n, 2);
    block_sums<<<n / 128, 128>>>(out, in);
    show("block_sums", out, n);
    void *space = nullptr;
    size_t bytes;
    CHECK(cub::DeviceScan::InclusiveSum(space, bytes, in, out, n));
    CHECK(cudaMalloc(&space, bytes));
    CHECK(cub::DeviceScan::InclusiveSum(space, bytes, in, out, n));
    show("scan", out, n);
}
