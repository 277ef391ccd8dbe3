// As much of CUDA and HIP as the tests need, so that they run without a toolkit.
#define __global__ __attribute__((global))
#define __device__ __attribute__((device))
#define __host__ __attribute__((host))
#define __shared__ __attribute__((shared))
#define __constant__ __attribute__((constant))

typedef unsigned long size_t;
struct dim3 {
    unsigned x, y, z;
    constexpr dim3(unsigned x = 1, unsigned y = 1, unsigned z = 1) : x(x), y(y), z(z) {}
};

#ifdef __HIP__
#define cudaMalloc hipMalloc
#define cudaLaunchKernel hipLaunchKernel
#define __cudaPushCallConfiguration __hipPushCallConfiguration
#define THREAD __builtin_amdgcn_workitem_id_x()
#define BLOCK __builtin_amdgcn_workgroup_id_x()
#define THREADS __builtin_amdgcn_workgroup_size_x()
#else
#define THREAD __nvvm_read_ptx_sreg_tid_x()
#define BLOCK __nvvm_read_ptx_sreg_ctaid_x()
#define THREADS __nvvm_read_ptx_sreg_ntid_x()
#define BLOCKS __nvvm_read_ptx_sreg_nctaid_x()
#endif
#define INDEX (BLOCK * THREADS + THREAD)

extern "C" {
unsigned __cudaPushCallConfiguration(dim3, dim3, size_t = 0, void * = 0);
int cudaLaunchKernel(const void *, dim3, dim3, void **, size_t, void *);
int cudaMalloc(void **, size_t);
int cudaFree(void *);
int cudaMemcpyToSymbol(const void *, const void *, size_t, size_t = 0, int = 4);
int cudaFuncSetAttribute(const void *, int, int);
int cudaGraphKernelNodeGetParams(void *, void *);
int printf(const char *, ...);

// Of cpu_runtime.c.
void fill(int *, int count, int seed);
void show(const int *, int count);
void *hidden(const void *);
}

template <class T> int cudaMalloc(T **pointer, size_t size) { return cudaMalloc((void **)pointer, size); }

static inline int *filled(int seed) {
    int *memory;
    cudaMalloc(&memory, 256 * sizeof(int));
    fill(memory, 256, seed);
    return memory;
}
