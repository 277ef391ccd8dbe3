// The same shapes for OpenMP. `suite NAME N` runs one, and prints its time and a checksum.
#include <omp.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#define OFFLOAD _Pragma("omp target teams distribute parallel for")

void gemm(float *c, const float *a, const float *b, int m, int n, int k, float alpha, float beta) {
    OFFLOAD for (int row = 0; row < m; row++)
        for (int column = 0; column < n; column++) {
            c[row * n + column] *= beta;
            for (int i = 0; i < k; i++) c[row * n + column] += alpha * a[row * k + i] * b[i * n + column];
        }
}

void jacobi(float *out, const float *in, int width, int height) {
    OFFLOAD for (int y = 1; y < height - 1; y++)
        for (int at = y * width + 1; at < (y + 1) * width - 1; at++)
            out[at] = 0.2f * (in[at] + in[at - 1] + in[at + 1] + in[at - width] + in[at + width]);
}

void heat(float *out, const float *in, int nx, int ny, int nz, float rate) {
    OFFLOAD for (int z = 1; z < nz - 1; z++)
        for (int y = 1; y < ny - 1; y++)
            for (int x = 1; x < nx - 1; x++) {
                int at = (z * ny + y) * nx + x;
                float around = in[at - 1] + in[at + 1] + in[at - nx] + in[at + nx] + in[at - nx * ny] + in[at + nx * ny];
                out[at] = in[at] + rate * (around - 6 * in[at]);
            }
}

void convolution(float *out, const float *in, const float *weights, int width, int height, int radius) {
    OFFLOAD for (int y = radius; y < height - radius; y++)
        for (int x = radius; x < width - radius; x++) {
            float sum = 0;
            for (int dy = -radius; dy <= radius; dy++)
                for (int dx = -radius; dx <= radius; dx++)
                    sum += in[(y + dy) * width + x + dx] * weights[(dy + radius) * (2 * radius + 1) + dx + radius];
            out[y * width + x] = sum;
        }
}

void reduction(float *total, const float *in, int n) {
    long sum = 0;
#pragma omp target teams distribute parallel for reduction(+ : sum) map(tofrom : sum)
    for (int i = 0; i < n; i++) sum += (int)(in[i] * 100);
#pragma omp target
    total[0] = sum;
}

void matrix_vector(float *y, const float *a, const float *x, int rows, int columns) {
    OFFLOAD for (int row = 0; row < rows; row++) {
        y[row] = 0;
        for (int i = 0; i < columns; i++) y[row] += a[row * columns + i] * x[i];
    }
}

void broadcast(float *out, const float *in, const float *row, int rows, int columns) {
    OFFLOAD for (int i = 0; i < rows * columns; i++) out[i] = in[i] + row[i % columns];
}

void axpy(float *y, const float *x, float a, int n) {
    OFFLOAD for (int i = 0; i < n; i++) y[i] += a * x[i];
}

void row_sums(float *sums, const float *values, int rows, int length) {
    OFFLOAD for (int row = 0; row < rows; row++)
        for (int i = 0; i < length; i++) sums[row] += values[row * length + i];
}

static float *filled(int count, int seed) {
    float *values = malloc(count * sizeof(float));
    for (int i = 0; i < count; i++) values[i] = (i * 7 + seed) % 13 / 13.0f;
    return values;
}

#define RUN(name, times) \
    for (int round = 0; round < (strcmp(argv[1], name) ? 0 : times); round++)

int main(int argc, char **argv) {
    if (argc != 3) return 2;
    const int n = 1000;
    int count = atoi(argv[2]);
    float *a = filled(n * n, 1), *b = filled(n * n, 2), *c = filled(n * n, 3), *weights = filled(25, 4);
    double seconds;
#pragma omp target data map(a[0 : n * n], b[0 : n * n], c[0 : n * n], weights[0 : 25])
    {
        seconds = omp_get_wtime();
        RUN("gemm", 4) gemm(c, a, b, 400, 400, 400, 1.5f, 0.5f);
        RUN("jacobi", 200) jacobi(b, a, n, n), jacobi(a, b, n, n);
        RUN("heat", 200) heat(c, a, 100, 100, 100, 0.1f);
        RUN("convolution", 20) convolution(c, a, weights, n, n, 2);
        RUN("reduction", 400) reduction(weights, a, n * n);
        RUN("matrix_vector", 200) matrix_vector(c, a, b, n, n);
        RUN("broadcast", 100) broadcast(c, a, b, n, n);
        RUN("axpy", 1500) axpy(a, a + 500 * count, 1.0f / count, 500 * count);
        RUN("row_sums", 200) row_sums(b, b + count, count - 1, count);
        seconds = omp_get_wtime() - seconds;
    }
    double checksum = weights[0];
    for (int i = 0; i < n * n; i++) checksum += (a[i] + 2 * b[i] + 3 * c[i]) * (i % 5 + 1);
    printf("%f %a\n", seconds, checksum);
}
