// Kernels in the usual shapes. `axpy`, `row_sums` and `recurrences` get no number that is known before the program runs.
#include "library.cuh"
#include "timing.cuh"

__global__ void gemm(float *c, const float *a, const float *b, int m, int n, int k, float alpha, float beta) {
    int row = blockIdx.y * blockDim.y + threadIdx.y, column = blockIdx.x * blockDim.x + threadIdx.x;
    if (row >= m || column >= n) return;
    c[row * n + column] *= beta;
    for (int i = 0; i < k; i++) c[row * n + column] += alpha * a[row * k + i] * b[i * n + column];
}

__global__ void tiled_gemm(float *c, const float *a, const float *b, int n) {
    __shared__ float left[16][16], right[16][16];
    int x = threadIdx.x, y = threadIdx.y, row = blockIdx.y * 16 + y, column = blockIdx.x * 16 + x;
    float sum = 0;
    for (int start = 0; start < n; start += 16) {
        left[y][x] = row < n && start + x < n ? a[row * n + start + x] : 0;
        right[y][x] = column < n && start + y < n ? b[(start + y) * n + column] : 0;
        __syncthreads();
        for (int i = 0; i < 16; i++) sum += left[y][i] * right[i][x];
        __syncthreads();
    }
    if (row < n && column < n) c[row * n + column] = sum;
}

__global__ void jacobi(float *out, const float *in, int width, int height) {
    int x = blockIdx.x * blockDim.x + threadIdx.x, y = blockIdx.y * blockDim.y + threadIdx.y, at = y * width + x;
    if (x < 1 || y < 1 || x >= width - 1 || y >= height - 1) return;
    out[at] = 0.2f * (in[at] + in[at - 1] + in[at + 1] + in[at - width] + in[at + width]);
}

__global__ void heat(float *out, const float *in, int nx, int ny, int nz, float rate) {
    int x = blockIdx.x * blockDim.x + threadIdx.x, y = blockIdx.y * blockDim.y + threadIdx.y;
    if (x < 1 || y < 1 || x >= nx - 1 || y >= ny - 1) return;
    for (int z = 1; z < nz - 1; z++) {
        int at = (z * ny + y) * nx + x;
        float around = in[at - 1] + in[at + 1] + in[at - nx] + in[at + nx] + in[at - nx * ny] + in[at + nx * ny];
        out[at] = in[at] + rate * (around - 6 * in[at]);
    }
}

__global__ void convolution(float *out, const float *in, const float *weights, int width, int height, int radius) {
    int x = blockIdx.x * blockDim.x + threadIdx.x, y = blockIdx.y * blockDim.y + threadIdx.y;
    if (x < radius || y < radius || x >= width - radius || y >= height - radius) return;
    float sum = 0;
    for (int dy = -radius; dy <= radius; dy++)
        for (int dx = -radius; dx <= radius; dx++)
            sum += in[(y + dy) * width + x + dx] * weights[(dy + radius) * (2 * radius + 1) + dx + radius];
    out[y * width + x] = sum;
}

__global__ void reduction(float *total, const float *in, int n) {
    extern __shared__ float partial[];
    float sum = 0;
    for (int i = blockIdx.x * blockDim.x + threadIdx.x; i < n; i += gridDim.x * blockDim.x) sum += in[i];
    partial[threadIdx.x] = sum;
    for (int half = blockDim.x / 2; half; half /= 2) {
        __syncthreads();
        if (threadIdx.x < half) partial[threadIdx.x] += partial[threadIdx.x + half];
    }
    if (!threadIdx.x) atomicAdd(total, partial[0]);
}

__global__ void matrix_vector(float *y, const float *a, const float *x, int rows, int columns) {
    int row = blockIdx.x * blockDim.x + threadIdx.x;
    if (row >= rows) return;
    y[row] = 0;
    for (int i = 0; i < columns; i++) y[row] += a[row * columns + i] * x[i];
}

__global__ void axpy(float *y, const float *x, float a, int n) {
    int i = blockIdx.x * blockDim.x + threadIdx.x;
    if (i < n) y[i] += a * x[i];
}

__global__ void row_sums(float *sums, const float *values, int rows, int length) {
    int row = blockIdx.x * blockDim.x + threadIdx.x;
    if (row >= rows) return;
    for (int i = 0; i < length; i++) sums[row] += values[row * length + i];
}

// It needs more registers than a block of 1,024 threads could give it.
__global__ void recurrences(float *out, const float *in, int n, int steps) {
    int i = blockIdx.x * blockDim.x + threadIdx.x;
    if (i >= n) return;
    float state[96];
#pragma unroll
    for (int k = 0; k < 96; k++) state[k] = in[k * n + i];
    for (int step = 0; step < steps; step++)
#pragma unroll
        for (int k = 0; k < 96; k++) state[k] = fmaf(state[k], 0.5f, state[(k + 37) % 96]) * 0.66f;
#pragma unroll
    for (int k = 0; k < 96; k++) out[k * n + i] = state[k];
}

int main(int argc, char **argv) {
    constexpr int n = 4000, all = n * n;
    int count = argc > 1 ? atoi(argv[1]) : 100, threads = argc > 2 ? atoi(argv[2]) : 128;
    float *a = filled(all), *b = filled(all), *c = filled(all), *weights = filled(25);
    dim3 block(16, 16), grid((n + 15) / 16, (n + 15) / 16);
    measure("gemm", c, all, [=] { gemm<<<grid, block>>>(c, a, b, n, n, n, 1.5f, 0.5f); });
    measure("tiled_gemm", c, all, [=] { tiled_gemm<<<grid, block>>>(c, a, b, n); });
    measure("jacobi", b, all, [=] {
        float *in = c, *out = b;
        for (int step = 0; step < count; step++) {
            jacobi<<<grid, block>>>(out, in, n, n);
            std::swap(in, out);
        }
    });
    measure("heat", c, all, [=] { heat<<<dim3(25, 25), block>>>(c, a, 400, 400, 100, 0.1f); });
    measure("convolution", c, all, [=] { convolution<<<grid, block>>>(c, a, weights, n, n, 2); });
    measure("matrix_vector", c, n, [=] { matrix_vector<<<(n + 127) / 128, 128>>>(c, a, b, n, n); });
    measure("broadcast", c, all, [=] { apply<float, Add>({c, n, n, n}, {a, n, n, n}, b); });
    int half = count * 80000, rows = count * 1000, blocks = (rows + threads - 1) / threads;
    measure("axpy", a, half, [=] { axpy<<<(half + threads - 1) / threads, threads>>>(a, a + half, argc, half); });
    measure("row_sums", a, rows, [=] { row_sums<<<blocks, threads>>>(a, a + rows, rows, threads); });
    measure("recurrences", c, all, [=] { recurrences<<<blocks, threads>>>(c, a, rows, count); });
    measure("reduction", weights, 1, [=] { reduction<<<1024, 256, 256 * sizeof(float)>>>(weights, a, all); });
}
