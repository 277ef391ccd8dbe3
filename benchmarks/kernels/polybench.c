// The problems of polybench.cu for OpenMP: the outermost loop of each kernel is shared out, and sums are made in memory.
// `polybench NAME DIVISOR` runs one, and prints its seconds and a hash of its result.
// With -DFIXED the host knows the sizes. Otherwise it divides them by DIVISOR.
#include <math.h>
#include <omp.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#define EACH(i, from, to) for (int i = from; i < to; i++)
#define OFFLOAD _Pragma("omp target teams distribute parallel for")

// Numbers from -0.5 to 0.5, which stay on the device.
static float *filled(int count) {
    static unsigned long state = 1;
    float *values = malloc(count * sizeof(float));
    EACH(i, 0, count) values[i] = ((state = state * 6364136223846793005 + 1) >> 40) / 16777216.f - 0.5f;
#pragma omp target enter data map(to : values[0 : count])
    return values;
}

static void report(const float *result, int count, double seconds) {
    unsigned long hash = 0;
#pragma omp target update from(result[0 : count])
    EACH(i, 0, count) {
        unsigned bits;
        memcpy(&bits, result + i, sizeof bits);
        hash = hash * 1099511628211 + bits;
    }
    printf("%g %lx\n", seconds, hash);
}

// An empty region first starts the device and its threads.
#define MEASURE(result, count, rounds, launches) \
    OFFLOAD EACH(i, 0, 64); \
    double start = omp_get_wtime(); \
    EACH(round, 0, rounds) { launches } \
    report(result, count, omp_get_wtime() - start)

static void convolution_2d_convolve(float *out, const float *in, int n) {
    OFFLOAD EACH(i, 1, n - 1) EACH(j, 1, n - 1) {
        int at = i * n + j;
        out[at] = 0.3f * in[at - n - 1] + 0.1f * in[at - n] - 0.7f * in[at - n + 1] - 0.2f * in[at - 1] + 0.9f * in[at] +
                  0.4f * in[at + 1] + 0.6f * in[at + n - 1] - 0.5f * in[at + n] + 0.8f * in[at + n + 1];
    }
}

static void convolution_2d(int n) {
    float *in = filled(n * n), *out = filled(n * n);
    MEASURE(out, n * n, 100, convolution_2d_convolve(out, in, n););
}

static void convolution_3d_convolve(float *out, const float *in, int n) {
    OFFLOAD EACH(i, 1, n - 1) EACH(j, 1, n - 1) EACH(k, 1, n - 1) {
        int plane = n * n, at = i * plane + j * n + k;
        const float *below = in + at - plane, *here = in + at, *above = in + at + plane;
        out[at] = 2 * below[-n - 1] - 3 * below[-n + 1] + 5 * below[0] + 4 * below[n - 1] - 6 * below[n + 1] +
                  7 * here[-n] - 8 * here[-1] + 9 * here[0] + 2 * here[1] - 4 * here[n] + 3 * above[-n - 1] +
                  6 * above[-n + 1] - 5 * above[0] + 8 * above[n - 1] - 7 * above[n + 1];
    }
}

static void convolution_3d(int n) {
    float *in = filled(n * n * n), *out = filled(n * n * n);
    MEASURE(out, n * n * n, 30, convolution_3d_convolve(out, in, n););
}

// C = alpha A B + beta C
static void gemm_multiply(float *c, const float *a, const float *b, int n, float alpha, float beta) {
    OFFLOAD EACH(i, 0, n) EACH(j, 0, n) {
        c[i * n + j] *= beta;
        EACH(k, 0, n) c[i * n + j] += alpha * a[i * n + k] * b[k * n + j];
    }
}

static void gemm(int n) {
    float *a = filled(n * n), *b = filled(n * n), *c = filled(n * n);
    MEASURE(c, n * n, 2, gemm_multiply(c, a, b, n, 1.5f, 0.75f););
}

// D = alpha A B C + beta D
static void two_products_first(float *ab, const float *a, const float *b, int n, float alpha) {
    OFFLOAD EACH(i, 0, n) EACH(j, 0, n) {
        ab[i * n + j] = 0;
        EACH(k, 0, n) ab[i * n + j] += alpha * a[i * n + k] * b[k * n + j];
    }
}

static void two_products_second(float *d, const float *ab, const float *c, int n, float beta) {
    OFFLOAD EACH(i, 0, n) EACH(j, 0, n) {
        d[i * n + j] *= beta;
        EACH(k, 0, n) d[i * n + j] += ab[i * n + k] * c[k * n + j];
    }
}

static void two_products(int n) {
    float *a = filled(n * n), *b = filled(n * n), *c = filled(n * n), *d = filled(n * n), *ab = filled(n * n);
    MEASURE(d, n * n, 1, two_products_first(ab, a, b, n, 1.5f); two_products_second(d, ab, c, n, 0.75f););
}

// G = (A B) (C D)
static void three_products_multiply(float *out, const float *left, const float *right, int n) {
    OFFLOAD EACH(i, 0, n) EACH(j, 0, n) {
        out[i * n + j] = 0;
        EACH(k, 0, n) out[i * n + j] += left[i * n + k] * right[k * n + j];
    }
}

static void three_products(int n) {
    float *a = filled(n * n), *b = filled(n * n), *c = filled(n * n), *d = filled(n * n);
    float *ab = filled(n * n), *cd = filled(n * n), *g = filled(n * n);
    MEASURE(g, n * n, 1, three_products_multiply(ab, a, b, n); three_products_multiply(cd, c, d, n);
            three_products_multiply(g, ab, cd, n););
}

// y = A' (A x)
static void atax_by_rows(float *ax, const float *a, const float *x, int n) {
    OFFLOAD EACH(i, 0, n) {
        ax[i] = 0;
        EACH(j, 0, n) ax[i] += a[i * n + j] * x[j];
    }
}

static void atax_by_columns(float *y, const float *a, const float *ax, int n) {
    OFFLOAD EACH(j, 0, n) {
        y[j] = 0;
        EACH(i, 0, n) y[j] += a[i * n + j] * ax[i];
    }
}

static void atax(int n) {
    float *a = filled(n * n), *x = filled(n), *y = filled(n), *ax = filled(n);
    MEASURE(y, n, 15, atax_by_rows(ax, a, x, n); atax_by_columns(y, a, ax, n););
}

// s = A' r and q = A p
static void bicg_by_columns(float *s, const float *a, const float *r, int n) {
    OFFLOAD EACH(j, 0, n) {
        s[j] = 0;
        EACH(i, 0, n) s[j] += r[i] * a[i * n + j];
    }
}

static void bicg_by_rows(float *q, const float *a, const float *p, int n) {
    OFFLOAD EACH(i, 0, n) {
        q[i] = 0;
        EACH(j, 0, n) q[i] += a[i * n + j] * p[j];
    }
}

static void bicg(int n) {
    float *a = filled(n * n), *r = filled(n), *p = filled(n), *s = filled(n), *q = filled(n);
    MEASURE(s, n, 15, bicg_by_columns(s, a, r, n); bicg_by_rows(q, a, p, n););
}

// x += A y and u += A' v
static void mvt_by_rows(float *x, const float *a, const float *y, int n) {
    OFFLOAD EACH(i, 0, n) EACH(j, 0, n) x[i] += a[i * n + j] * y[j];
}

static void mvt_by_columns(float *u, const float *a, const float *v, int n) {
    OFFLOAD EACH(i, 0, n) EACH(j, 0, n) u[i] += a[j * n + i] * v[j];
}

static void mvt(int n) {
    float *a = filled(n * n), *x = filled(n), *y = filled(n), *u = filled(n), *v = filled(n);
    MEASURE(u, n, 15, mvt_by_rows(x, a, y, n); mvt_by_columns(u, a, v, n););
}

// y = alpha A x + beta B x
static void gesummv_sum(float *y, float *ax, const float *a, const float *b, const float *x, int n, float alpha, float beta) {
    OFFLOAD EACH(i, 0, n) {
        ax[i] = y[i] = 0;
        EACH(j, 0, n) {
            ax[i] += a[i * n + j] * x[j];
            y[i] += b[i * n + j] * x[j];
        }
        y[i] = alpha * ax[i] + beta * y[i];
    }
}

static void gesummv(int n) {
    float *a = filled(n * n), *b = filled(n * n), *x = filled(n), *y = filled(n), *ax = filled(n);
    MEASURE(y, n, 20, gesummv_sum(y, ax, a, b, x, n, 1.5f, 0.75f););
}

// C = alpha A A' + beta C
static void syrk_update(float *c, const float *a, int n, float alpha, float beta) {
    OFFLOAD EACH(i, 0, n) EACH(j, 0, n) {
        c[i * n + j] *= beta;
        EACH(k, 0, n) c[i * n + j] += alpha * a[i * n + k] * a[j * n + k];
    }
}

static void syrk(int n) {
    float *a = filled(n * n), *c = filled(n * n);
    MEASURE(c, n * n, 2, syrk_update(c, a, n, 1.5f, 0.75f););
}

// C = alpha (A B' + B A') + beta C
static void syr2k_update(float *c, const float *a, const float *b, int n, float alpha, float beta) {
    OFFLOAD EACH(i, 0, n) EACH(j, 0, n) {
        c[i * n + j] *= beta;
        EACH(k, 0, n) c[i * n + j] += alpha * (a[i * n + k] * b[j * n + k] + b[i * n + k] * a[j * n + k]);
    }
}

static void syr2k(int n) {
    float *a = filled(n * n), *b = filled(n * n), *c = filled(n * n);
    MEASURE(c, n * n, 1, syr2k_update(c, a, b, n, 1.5f, 0.75f););
}

// Of the columns of `data`.
static void covariance_means(float *mean, const float *data, int n) {
    OFFLOAD EACH(j, 0, n) {
        mean[j] = 0;
        EACH(i, 0, n) mean[j] += data[i * n + j];
        mean[j] /= n;
    }
}

static void covariance_center(float *data, const float *mean, int n) {
    OFFLOAD EACH(i, 0, n) EACH(j, 0, n) data[i * n + j] -= mean[j];
}

static void covariance_products(float *out, const float *data, int n) {
    OFFLOAD EACH(j, 0, n) EACH(k, j, n) {
        out[j * n + k] = 0;
        EACH(i, 0, n) out[j * n + k] += data[i * n + j] * data[i * n + k];
        out[k * n + j] = out[j * n + k] /= n - 1;
    }
}

static void covariance(int n) {
    float *data = filled(n * n), *mean = filled(n), *out = filled(n * n);
    MEASURE(out, n * n, 2, covariance_means(mean, data, n); covariance_center(data, mean, n);
            covariance_products(out, data, n););
}

static void correlation_means(float *mean, const float *data, int n) {
    OFFLOAD EACH(j, 0, n) {
        mean[j] = 0;
        EACH(i, 0, n) mean[j] += data[i * n + j];
        mean[j] /= n;
    }
}

static void correlation_deviations(float *deviation, const float *mean, const float *data, int n) {
    OFFLOAD EACH(j, 0, n) {
        deviation[j] = 0;
        EACH(i, 0, n) deviation[j] += (data[i * n + j] - mean[j]) * (data[i * n + j] - mean[j]);
        deviation[j] = sqrtf(deviation[j] / n);
    }
}

static void correlation_normalize(float *data, const float *mean, const float *deviation, int n) {
    OFFLOAD EACH(i, 0, n) EACH(j, 0, n) data[i * n + j] = (data[i * n + j] - mean[j]) / (sqrtf(n) * deviation[j]);
}

static void correlation_products(float *out, const float *data, int n) {
    OFFLOAD EACH(j, 0, n) {
        out[j * n + j] = 1;
        EACH(k, j + 1, n) {
            out[j * n + k] = 0;
            EACH(i, 0, n) out[j * n + k] += data[i * n + j] * data[i * n + k];
            out[k * n + j] = out[j * n + k];
        }
    }
}

static void correlation(int n) {
    float *data = filled(n * n), *mean = filled(n), *deviation = filled(n), *out = filled(n * n);
    MEASURE(out, n * n, 2, correlation_means(mean, data, n); correlation_deviations(deviation, mean, data, n);
            correlation_normalize(data, mean, deviation, n); correlation_products(out, data, n););
}

// Maxwell's equations on a staggered grid, driven along its first row.
static void fdtd_step_ey(float *ey, const float *hz, const float *source, int n, int time) {
    OFFLOAD EACH(i, 0, n) EACH(j, 0, n)
        ey[i * n + j] = i ? ey[i * n + j] - 0.5f * (hz[i * n + j] - hz[(i - 1) * n + j]) : source[time];
}

static void fdtd_step_ex(float *ex, const float *hz, int n) {
    OFFLOAD EACH(i, 0, n) EACH(j, 1, n) ex[i * n + j] -= 0.5f * (hz[i * n + j] - hz[i * n + j - 1]);
}

static void fdtd_step_hz(float *hz, const float *ex, const float *ey, int n) {
    OFFLOAD EACH(i, 0, n - 1) EACH(j, 0, n - 1)
        hz[i * n + j] -= 0.7f * (ex[i * n + j + 1] - ex[i * n + j] + ey[(i + 1) * n + j] - ey[i * n + j]);
}

static void fdtd(int n) {
    float *ex = filled(n * n), *ey = filled(n * n), *hz = filled(n * n), *source = filled(100);
    MEASURE(hz, n * n, 100, fdtd_step_ey(ey, hz, source, n, round); fdtd_step_ex(ex, hz, n); fdtd_step_hz(hz, ex, ey, n););
}

// A = Q R, a column at a time.
static void gram_schmidt_length(float *r, const float *a, int n, int k) {
#pragma omp target
    {
        float sum = 0;
        EACH(i, 0, n) sum += a[i * n + k] * a[i * n + k];
        r[k * n + k] = sqrtf(sum);
    }
}

static void gram_schmidt_normalize(float *q, const float *a, const float *r, int n, int k) {
    OFFLOAD EACH(i, 0, n) q[i * n + k] = a[i * n + k] / r[k * n + k];
}

static void gram_schmidt_project(float *a, float *r, const float *q, int n, int k) {
    OFFLOAD EACH(j, k + 1, n) {
        r[k * n + j] = 0;
        EACH(i, 0, n) r[k * n + j] += q[i * n + k] * a[i * n + j];
        EACH(i, 0, n) a[i * n + j] -= q[i * n + k] * r[k * n + j];
    }
}

static void gram_schmidt(int n) {
    float *a = filled(n * n), *q = filled(n * n), *r = filled(n * n);
    MEASURE(r, n * n, n, gram_schmidt_length(r, a, n, round); gram_schmidt_normalize(q, a, r, n, round);
            gram_schmidt_project(a, r, q, n, round););
}

int main(int argc, char **argv) {
#ifdef FIXED
    const int divisor = FIXED;
#else
    const int divisor = atoi(argv[2]);
#endif
#define PROBLEM(name, size) if (!strcmp(argv[1], #name)) name(size / divisor)
    PROBLEM(convolution_2d, 1000);
    PROBLEM(convolution_3d, 120);
    PROBLEM(gemm, 500);
    PROBLEM(two_products, 500);
    PROBLEM(three_products, 500);
    PROBLEM(atax, 2000);
    PROBLEM(bicg, 2000);
    PROBLEM(mvt, 2000);
    PROBLEM(gesummv, 2000);
    PROBLEM(syrk, 500);
    PROBLEM(syr2k, 500);
    PROBLEM(covariance, 500);
    PROBLEM(correlation, 500);
    PROBLEM(fdtd, 1000);
    PROBLEM(gram_schmidt, 500);
}
