// The 15 problems of PolyBench/GPU, written from their mathematics in that suite's plain style: a thread for each
// element of the result, which it sums in memory. Matrices are square, and sizes are arguments of the kernels.
// With -DFIXED the host knows the sizes. Otherwise it divides them by its first argument, as it does by N with -DFIXED=N.
#include "timing.cuh"

#define X (int)(blockIdx.x * blockDim.x + threadIdx.x)
#define Y (int)(blockIdx.y * blockDim.y + threadIdx.y)
#define LINE(n) ((n) + 255) / 256, 256
#define PLANE(n) dim3(((n) + 31) / 32, ((n) + 7) / 8), dim3(32, 8)

namespace convolution_2d {
__global__ void convolve(float *out, const float *in, int n) {
    int i = Y, j = X, at = i * n + j;
    if (i < 1 || j < 1 || i >= n - 1 || j >= n - 1) return;
    out[at] = 0.3f * in[at - n - 1] + 0.1f * in[at - n] - 0.7f * in[at - n + 1] - 0.2f * in[at - 1] + 0.9f * in[at] +
              0.4f * in[at + 1] + 0.6f * in[at + n - 1] - 0.5f * in[at + n] + 0.8f * in[at + n + 1];
}

void run(int n) {
    float *in = filled(n * n), *out = filled(n * n);
    measure("convolution_2d", out, n * n, [=] { convolve<<<PLANE(n)>>>(out, in, n); });
}
}

namespace convolution_3d {
__global__ void convolve(float *out, const float *in, int n, int i) {
    int j = Y, k = X, plane = n * n, at = i * plane + j * n + k;
    if (j < 1 || k < 1 || j >= n - 1 || k >= n - 1) return;
    const float *below = in + at - plane, *here = in + at, *above = in + at + plane;
    out[at] = 2 * below[-n - 1] - 3 * below[-n + 1] + 5 * below[0] + 4 * below[n - 1] - 6 * below[n + 1] +
              7 * here[-n] - 8 * here[-1] + 9 * here[0] + 2 * here[1] - 4 * here[n] + 3 * above[-n - 1] +
              6 * above[-n + 1] - 5 * above[0] + 8 * above[n - 1] - 7 * above[n + 1];
}

void run(int n) {
    float *in = filled(n * n * n), *out = filled(n * n * n);
    measure("convolution_3d", out, n * n * n, [=] {
        for (int i = 1; i < n - 1; i++) convolve<<<PLANE(n)>>>(out, in, n, i);
    });
}
}

// C = alpha A B + beta C
namespace gemm {
__global__ void multiply(float *c, const float *a, const float *b, int n, float alpha, float beta) {
    int i = Y, j = X;
    if (i >= n || j >= n) return;
    c[i * n + j] *= beta;
    for (int k = 0; k < n; k++) c[i * n + j] += alpha * a[i * n + k] * b[k * n + j];
}

void run(int n) {
    float *a = filled(n * n), *b = filled(n * n), *c = filled(n * n);
    measure("gemm", c, n * n, [=] { multiply<<<PLANE(n)>>>(c, a, b, n, 1.5f, 0.75f); });
}
}

// D = alpha A B C + beta D
namespace two_products {
__global__ void first(float *ab, const float *a, const float *b, int n, float alpha) {
    int i = Y, j = X;
    if (i >= n || j >= n) return;
    ab[i * n + j] = 0;
    for (int k = 0; k < n; k++) ab[i * n + j] += alpha * a[i * n + k] * b[k * n + j];
}

__global__ void second(float *d, const float *ab, const float *c, int n, float beta) {
    int i = Y, j = X;
    if (i >= n || j >= n) return;
    d[i * n + j] *= beta;
    for (int k = 0; k < n; k++) d[i * n + j] += ab[i * n + k] * c[k * n + j];
}

void run(int n) {
    float *a = filled(n * n), *b = filled(n * n), *c = filled(n * n), *d = filled(n * n), *ab = filled(n * n);
    measure("two_products", d, n * n, [=] {
        first<<<PLANE(n)>>>(ab, a, b, n, 1.5f);
        second<<<PLANE(n)>>>(d, ab, c, n, 0.75f);
    });
}
}

// G = (A B) (C D)
namespace three_products {
__global__ void multiply(float *out, const float *left, const float *right, int n) {
    int i = Y, j = X;
    if (i >= n || j >= n) return;
    out[i * n + j] = 0;
    for (int k = 0; k < n; k++) out[i * n + j] += left[i * n + k] * right[k * n + j];
}

void run(int n) {
    float *a = filled(n * n), *b = filled(n * n), *c = filled(n * n), *d = filled(n * n);
    float *ab = filled(n * n), *cd = filled(n * n), *g = filled(n * n);
    measure("three_products", g, n * n, [=] {
        multiply<<<PLANE(n)>>>(ab, a, b, n);
        multiply<<<PLANE(n)>>>(cd, c, d, n);
        multiply<<<PLANE(n)>>>(g, ab, cd, n);
    });
}
}

// y = A' (A x)
namespace atax {
__global__ void by_rows(float *ax, const float *a, const float *x, int n) {
    int i = X;
    if (i >= n) return;
    ax[i] = 0;
    for (int j = 0; j < n; j++) ax[i] += a[i * n + j] * x[j];
}

__global__ void by_columns(float *y, const float *a, const float *ax, int n) {
    int j = X;
    if (j >= n) return;
    y[j] = 0;
    for (int i = 0; i < n; i++) y[j] += a[i * n + j] * ax[i];
}

void run(int n) {
    float *a = filled(n * n), *x = filled(n), *y = filled(n), *ax = filled(n);
    measure("atax", y, n, [=] {
        by_rows<<<LINE(n)>>>(ax, a, x, n);
        by_columns<<<LINE(n)>>>(y, a, ax, n);
    });
}
}

// s = A' r and q = A p
namespace bicg {
__global__ void by_columns(float *s, const float *a, const float *r, int n) {
    int j = X;
    if (j >= n) return;
    s[j] = 0;
    for (int i = 0; i < n; i++) s[j] += r[i] * a[i * n + j];
}

__global__ void by_rows(float *q, const float *a, const float *p, int n) {
    int i = X;
    if (i >= n) return;
    q[i] = 0;
    for (int j = 0; j < n; j++) q[i] += a[i * n + j] * p[j];
}

void run(int n) {
    float *a = filled(n * n), *r = filled(n), *p = filled(n), *s = filled(n), *q = filled(n);
    measure("bicg", q, n, [=] {
        by_columns<<<LINE(n)>>>(s, a, r, n);
        by_rows<<<LINE(n)>>>(q, a, p, n);
    });
}
}

// x += A y and u += A' v
namespace mvt {
__global__ void by_rows(float *x, const float *a, const float *y, int n) {
    int i = X;
    if (i >= n) return;
    for (int j = 0; j < n; j++) x[i] += a[i * n + j] * y[j];
}

__global__ void by_columns(float *u, const float *a, const float *v, int n) {
    int i = X;
    if (i >= n) return;
    for (int j = 0; j < n; j++) u[i] += a[j * n + i] * v[j];
}

void run(int n) {
    float *a = filled(n * n), *x = filled(n), *y = filled(n), *u = filled(n), *v = filled(n);
    measure("mvt", u, n, [=] {
        by_rows<<<LINE(n)>>>(x, a, y, n);
        by_columns<<<LINE(n)>>>(u, a, v, n);
    });
}
}

// y = alpha A x + beta B x
namespace gesummv {
__global__ void sum(float *y, float *ax, const float *a, const float *b, const float *x, int n, float alpha, float beta) {
    int i = X;
    if (i >= n) return;
    ax[i] = y[i] = 0;
    for (int j = 0; j < n; j++) {
        ax[i] += a[i * n + j] * x[j];
        y[i] += b[i * n + j] * x[j];
    }
    y[i] = alpha * ax[i] + beta * y[i];
}

void run(int n) {
    float *a = filled(n * n), *b = filled(n * n), *x = filled(n), *y = filled(n), *ax = filled(n);
    measure("gesummv", y, n, [=] { sum<<<LINE(n)>>>(y, ax, a, b, x, n, 1.5f, 0.75f); });
}
}

// C = alpha A A' + beta C
namespace syrk {
__global__ void update(float *c, const float *a, int n, float alpha, float beta) {
    int i = Y, j = X;
    if (i >= n || j >= n) return;
    c[i * n + j] *= beta;
    for (int k = 0; k < n; k++) c[i * n + j] += alpha * a[i * n + k] * a[j * n + k];
}

void run(int n) {
    float *a = filled(n * n), *c = filled(n * n);
    measure("syrk", c, n * n, [=] { update<<<PLANE(n)>>>(c, a, n, 1.5f, 0.75f); });
}
}

// C = alpha (A B' + B A') + beta C
namespace syr2k {
__global__ void update(float *c, const float *a, const float *b, int n, float alpha, float beta) {
    int i = Y, j = X;
    if (i >= n || j >= n) return;
    c[i * n + j] *= beta;
    for (int k = 0; k < n; k++) c[i * n + j] += alpha * (a[i * n + k] * b[j * n + k] + b[i * n + k] * a[j * n + k]);
}

void run(int n) {
    float *a = filled(n * n), *b = filled(n * n), *c = filled(n * n);
    measure("syr2k", c, n * n, [=] { update<<<PLANE(n)>>>(c, a, b, n, 1.5f, 0.75f); });
}
}

// Of the columns of `data`.
namespace covariance {
__global__ void means(float *mean, const float *data, int n) {
    int j = X;
    if (j >= n) return;
    mean[j] = 0;
    for (int i = 0; i < n; i++) mean[j] += data[i * n + j];
    mean[j] /= n;
}

__global__ void center(float *data, const float *mean, int n) {
    if (Y < n && X < n) data[Y * n + X] -= mean[X];
}

__global__ void products(float *out, const float *data, int n) {
    int j = X;
    if (j >= n) return;
    for (int k = j; k < n; k++) {
        out[j * n + k] = 0;
        for (int i = 0; i < n; i++) out[j * n + k] += data[i * n + j] * data[i * n + k];
        out[k * n + j] = out[j * n + k] /= n - 1;
    }
}

void run(int n) {
    float *data = filled(n * n), *mean = filled(n), *out = filled(n * n);
    measure("covariance", out, n * n, [=] {
        means<<<LINE(n)>>>(mean, data, n);
        center<<<PLANE(n)>>>(data, mean, n);
        products<<<LINE(n)>>>(out, data, n);
    });
}
}

namespace correlation {
__global__ void means(float *mean, const float *data, int n) {
    int j = X;
    if (j >= n) return;
    mean[j] = 0;
    for (int i = 0; i < n; i++) mean[j] += data[i * n + j];
    mean[j] /= n;
}

__global__ void deviations(float *deviation, const float *mean, const float *data, int n) {
    int j = X;
    if (j >= n) return;
    deviation[j] = 0;
    for (int i = 0; i < n; i++) deviation[j] += (data[i * n + j] - mean[j]) * (data[i * n + j] - mean[j]);
    deviation[j] = sqrtf(deviation[j] / n);
}

__global__ void normalize(float *data, const float *mean, const float *deviation, int n) {
    if (Y < n && X < n) data[Y * n + X] = (data[Y * n + X] - mean[X]) / (sqrtf(n) * deviation[X]);
}

__global__ void products(float *out, const float *data, int n) {
    int j = X;
    if (j >= n) return;
    out[j * n + j] = 1;
    for (int k = j + 1; k < n; k++) {
        out[j * n + k] = 0;
        for (int i = 0; i < n; i++) out[j * n + k] += data[i * n + j] * data[i * n + k];
        out[k * n + j] = out[j * n + k];
    }
}

void run(int n) {
    float *data = filled(n * n), *mean = filled(n), *deviation = filled(n), *out = filled(n * n);
    measure("correlation", out, n * n, [=] {
        means<<<LINE(n)>>>(mean, data, n);
        deviations<<<LINE(n)>>>(deviation, mean, data, n);
        normalize<<<PLANE(n)>>>(data, mean, deviation, n);
        products<<<LINE(n)>>>(out, data, n);
    });
}
}

// Maxwell's equations on a staggered grid, driven along its first row.
namespace fdtd {
__global__ void step_ey(float *ey, const float *hz, const float *source, int n, int time) {
    int i = Y, j = X, at = i * n + j;
    if (i < n && j < n) ey[at] = i ? ey[at] - 0.5f * (hz[at] - hz[at - n]) : source[time];
}

__global__ void step_ex(float *ex, const float *hz, int n) {
    int i = Y, j = X, at = i * n + j;
    if (i < n && j > 0 && j < n) ex[at] -= 0.5f * (hz[at] - hz[at - 1]);
}

__global__ void step_hz(float *hz, const float *ex, const float *ey, int n) {
    int i = Y, j = X, at = i * n + j;
    if (i < n - 1 && j < n - 1) hz[at] -= 0.7f * (ex[at + 1] - ex[at] + ey[at + n] - ey[at]);
}

void run(int n, int steps) {
    float *ex = filled(n * n), *ey = filled(n * n), *hz = filled(n * n), *source = filled(steps);
    measure("fdtd", hz, n * n, [=] {
        for (int time = 0; time < steps; time++) {
            step_ey<<<PLANE(n)>>>(ey, hz, source, n, time);
            step_ex<<<PLANE(n)>>>(ex, hz, n);
            step_hz<<<PLANE(n)>>>(hz, ex, ey, n);
        }
    });
}
}

// A = Q R, a column at a time.
namespace gram_schmidt {
__global__ void length(float *r, const float *a, int n, int k) {
    if (X) return;
    float sum = 0;
    for (int i = 0; i < n; i++) sum += a[i * n + k] * a[i * n + k];
    r[k * n + k] = sqrtf(sum);
}

__global__ void normalize(float *q, const float *a, const float *r, int n, int k) {
    if (X < n) q[X * n + k] = a[X * n + k] / r[k * n + k];
}

__global__ void project(float *a, float *r, const float *q, int n, int k) {
    int j = X;
    if (j <= k || j >= n) return;
    r[k * n + j] = 0;
    for (int i = 0; i < n; i++) r[k * n + j] += q[i * n + k] * a[i * n + j];
    for (int i = 0; i < n; i++) a[i * n + j] -= q[i * n + k] * r[k * n + j];
}

void run(int n) {
    float *a = filled(n * n), *q = filled(n * n), *r = filled(n * n);
    measure("gram_schmidt", r, n * n, [=] {
        for (int k = 0; k < n; k++) {
            length<<<1, 256>>>(r, a, n, k);
            normalize<<<LINE(n)>>>(q, a, r, n, k);
            project<<<LINE(n)>>>(a, r, q, n, k);
        }
    });
}
}

int main(int argc, char **argv) {
#ifdef FIXED
    const int divisor = FIXED;
#else
    const int divisor = argc > 1 ? atoi(argv[1]) : 1;
#endif
    convolution_2d::run(4096 / divisor);
    convolution_3d::run(256 / divisor);
    gemm::run(512 / divisor);
    two_products::run(1024 / divisor);
    three_products::run(512 / divisor);
    atax::run(4096 / divisor);
    bicg::run(4096 / divisor);
    mvt::run(4096 / divisor);
    gesummv::run(4096 / divisor);
    syrk::run(1024 / divisor);
    syr2k::run(1024 / divisor);
    covariance::run(1024 / divisor);
    correlation::run(1024 / divisor);
    fdtd::run(2048 / divisor, 500 / divisor);
    gram_schmidt::run(1024 / divisor);
}
