// A stand-in for cudart, which runs kernels on the CPU: blocks in turn, with a thread for each of their threads.
// Device module N is the library ./device-N.so, where `launch.NAME` calls the kernel NAME with a list of arguments.
// The file `launched` gets the name of each kernel that runs.
#define _GNU_SOURCE
#include <dlfcn.h>
#include <pthread.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

typedef struct { unsigned x, y, z; } dim3;
typedef struct { dim3 grid, block; size_t shared; void *stream; } Configuration;

static struct { const void *handle; void *address; const char *name; } symbols[1024];
static int symbol_count, depth;
static Configuration stack[8], running;
static void (*kernel)(void **);
static void **arguments;
static pthread_barrier_t barrier;
static __thread dim3 thread, block;

#define READ(name, value) \
    unsigned name##_x(void) __asm__("cpu.read.ptx.sreg." #name ".x"); unsigned name##_x(void) { return value.x; } \
    unsigned name##_y(void) __asm__("cpu.read.ptx.sreg." #name ".y"); unsigned name##_y(void) { return value.y; } \
    unsigned name##_z(void) __asm__("cpu.read.ptx.sreg." #name ".z"); unsigned name##_z(void) { return value.z; }
READ(tid, thread) READ(ctaid, block) READ(ntid, running.block) READ(nctaid, running.grid)

#define ROOT(name, symbol) float name(float) __asm__("cpu.sqrt." symbol); float name(float x) { return __builtin_sqrtf(x); }
ROOT(root, "rn.f") ROOT(flushed_root, "rn.ftz.f") ROOT(rough_root, "approx.f") ROOT(rough_flushed_root, "approx.ftz.f")
int reflect(void) __asm__("cpu.reflect");
int reflect(void) { return 0; }

void synchronize(void) __asm__("cpu.barrier.cta.sync.aligned.all");
void synchronize(void) { pthread_barrier_wait(&barrier); }

static void fail(const char *what) {
    fprintf(stderr, "%s\n", what);
    exit(99);
}

static void *open_device(int number) {
    char path[32];
    snprintf(path, sizeof path, "./device-%d.so", number);
    void *library = dlopen(path, RTLD_NOW);
    if (!library) fail(dlerror());
    return library;
}

// A real binary does not say which module it is, so each symbol is taken from the first that has it.
static char any_device;

static void add(const void *handle, void *library, const char *prefix, const char *name) {
    char *symbol;
    void *address = library == &any_device ? 0 : library;
    if (asprintf(&symbol, "%s%s", prefix, name) < 0) fail("out of memory");
    if (address && !(address = dlsym(library, symbol))) fail(dlerror());
    for (int number = 0; !address; number++) address = dlsym(open_device(number), symbol);
    symbols[symbol_count].handle = handle, symbols[symbol_count].name = name;
    symbols[symbol_count++].address = address;
}

static int number_of(const void *handle) {
    for (int i = 0; i < symbol_count; i++)
        if (symbols[i].handle == handle) return i;
    fail("a handle is not registered");
    return 0;
}

static void *find(const void *handle) { return symbols[number_of(handle)].address; }

void *__cudaRegisterFatBinary(const char *const *wrapper) {
    return strncmp(wrapper[1], "rabbet", 6) ? &any_device : open_device(atoi(strchr(wrapper[1], '(') + 1));
}
void __cudaRegisterFatBinaryEnd(void *library) {}
void __cudaUnregisterFatBinary(void *library) {}
void __cudaRegisterFunction(void *library, const void *handle, const char *name) { add(handle, library, "launch.", name); }
void __cudaRegisterVar(void *library, const void *handle, const char *name) { add(handle, library, "", name); }

unsigned __cudaPushCallConfiguration(dim3 grid, dim3 block, size_t shared, void *stream) {
    stack[depth++] = (Configuration){grid, block, shared, stream};
    return 0;
}

int __cudaPopCallConfiguration(dim3 *grid, dim3 *block, size_t *shared, void **stream) {
    Configuration top = stack[--depth];
    *grid = top.grid, *block = top.block, *shared = top.shared, *stream = top.stream;
    return 0;
}

static dim3 position(unsigned long number, dim3 size) {
    return (dim3){number % size.x, number / size.x % size.y, number / size.x / size.y};
}

static void *run_thread(void *number) {
    thread = position((unsigned long)number, running.block);
    for (unsigned i = 0; i < running.grid.x * running.grid.y * running.grid.z; i++) {
        block = position(i, running.grid);
        kernel(arguments);
        synchronize();
    }
    return 0;
}

int cudaLaunchKernel(const void *handle, dim3 grid, dim3 block, void **given, size_t shared, void *stream) {
    unsigned long count = block.x * block.y * block.z;
    pthread_t threads[1024];
    if (!count || count > 1024) return 9;
    static FILE *log;
    fprintf(log = log ? log : fopen("launched", "w"), "%s\n", symbols[number_of(handle)].name);
    running = (Configuration){grid, block}, kernel = find(handle), arguments = given;
    pthread_barrier_init(&barrier, 0, count);
    for (unsigned long i = 0; i < count; i++) pthread_create(&threads[i], 0, run_thread, (void *)i);
    for (unsigned long i = 0; i < count; i++) pthread_join(threads[i], 0);
    return pthread_barrier_destroy(&barrier);
}

void *allocate(size_t);
int cudaMalloc(void **pointer, size_t size) { return !(*pointer = allocate(size)); }
int cudaMemcpy(void *to, const void *from, size_t size) { return !memcpy(to, from, size); }
int cudaEventElapsedTime(float *time) { return *time = 1000, 0; }
const char *cudaGetErrorString(void) { return "an error"; }
#define SUCCEEDS(name) int name(void) { return 0; }
SUCCEEDS(cudaFree) SUCCEEDS(cudaEventCreate) SUCCEEDS(cudaEventRecord) SUCCEEDS(cudaEventSynchronize)
SUCCEEDS(cudaGetLastError) SUCCEEDS(cudaDeviceSynchronize) SUCCEEDS(__cudaRegisterManagedVar)
SUCCEEDS(__cudaRegisterSurface) SUCCEEDS(__cudaRegisterTexture)
int cudaMemcpyToSymbol(const void *handle, const void *from, size_t size) { return !memcpy(find(handle), from, size); }
int cudaFuncSetAttribute(const void *handle, int attribute, int value) { return !find(handle); }
int cudaGraphKernelNodeGetParams(void *node, void *parameters) { return 0; }

void fill(int *values, int count, int seed) {
    for (int i = 0; i < count; i++) values[i] = (i * 7 + seed) % 23;
}

void show(const int *values, int count) {
    for (int i = 0; i < count; i++) printf("%d%c", values[i], i + 1 < count ? ' ' : '\n');
}

void *hidden(const void *pointer) { return (void *)pointer; }
