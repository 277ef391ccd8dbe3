// A library in the usual style: every operation for every type, chosen through a launcher.
#pragma once

struct Add { template <class T> __device__ T operator()(T a, T b) const { return a + b; } };
struct Multiply { template <class T> __device__ T operator()(T a, T b) const { return a * b; } };
struct Divide { template <class T> __device__ T operator()(T a, T b) const { return a / b; } };
struct Larger { template <class T> __device__ T operator()(T a, T b) const { return a > b ? a : b; } };

template <class T> struct Tensor {
    T *data;
    int rows, columns, stride;
};

// Combines each row with a vector.
template <class T, class Operation> __global__ void broadcast(Tensor<T> out, Tensor<T> in, const T *row) {
    int i = blockIdx.x * blockDim.x + threadIdx.x;
    if (i >= out.rows * out.columns) return;
    int r = i / out.columns, c = i % out.columns;
    out.data[r * out.stride + c] = Operation()(in.data[r * in.stride + c], row[c]);
}

template <class T, class Operation> void apply(Tensor<T> out, Tensor<T> in, const T *row) {
    broadcast<T, Operation><<<(out.rows * out.columns + 255) / 256, 256>>>(out, in, row);
}

#define INSTANTIATE(T)                                                  \
    template void apply<T, Add>(Tensor<T>, Tensor<T>, const T *);      \
    template void apply<T, Multiply>(Tensor<T>, Tensor<T>, const T *); \
    template void apply<T, Divide>(Tensor<T>, Tensor<T>, const T *);   \
    template void apply<T, Larger>(Tensor<T>, Tensor<T>, const T *);
INSTANTIATE(int)
INSTANTIATE(float)
INSTANTIATE(double)
