// Times launches on the GPU. Each measurement prints a line: its name, milliseconds, and the result's norm and hash.
#pragma once
#include <algorithm>
#include <cmath>
#include <cstdio>
#include <cstdlib>
#include <cstring>
#include <vector>

static void check(cudaError_t status) {
    if (status != cudaSuccess) fprintf(stderr, "%s\n", cudaGetErrorString(status)), exit(1);
}

// With numbers from -0.5 to 0.5: on zeros a GPU runs faster, and wrong indices do not show.
static void randomize(float *memory, size_t count) {
    static unsigned long state = 1;
    std::vector<float> values(count);
    for (float &value : values) value = ((state = state * 6364136223846793005 + 1) >> 40) / 16777216.f - 0.5f;
    check(cudaMemcpy(memory, values.data(), count * sizeof(float), cudaMemcpyHostToDevice));
}

static float *filled(size_t count) {
    float *memory;
    check(cudaMalloc(&memory, count * sizeof(float)));
    randomize(memory, count);
    return memory;
}

struct Digest {
    double norm;
    unsigned long hash;
};

static Digest digest_of(const float *memory, size_t count) {
    std::vector<float> values(count);
    check(cudaMemcpy(values.data(), memory, count * sizeof(float), cudaMemcpyDeviceToHost));
    Digest digest = {};
    for (float value : values) {
        unsigned bits;
        memcpy(&bits, &value, sizeof bits);
        digest.norm += (double)value * value, digest.hash = digest.hash * 1099511628211 + bits;
    }
    return {sqrt(digest.norm), digest.hash};
}

// The first round gives the result and warms up. The median of the others counts: up to 25, within a fifth of a second.
template <class Launches> void measure(const char *name, const float *result, size_t count, Launches launch) {
    int rounds = 25;
    float times[26];
    Digest digest;
    cudaEvent_t start, end;
    check(cudaEventCreate(&start)), check(cudaEventCreate(&end));
    for (int round = 0; round <= rounds; round++) {
        check(cudaEventRecord(start));
        launch();
        check(cudaGetLastError()), check(cudaEventRecord(end)), check(cudaEventSynchronize(end));
        check(cudaEventElapsedTime(&times[round], start, end));
        if (!round) digest = digest_of(result, count), rounds = std::clamp<int>(200 / times[0], 1, rounds);
    }
    std::sort(times + 1, times + 1 + rounds);
    printf("%s %g %.9g %lx\n", name, times[1 + rounds / 2], digest.norm, digest.hash);
}
