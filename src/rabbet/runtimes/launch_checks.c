// Asks a device's runtime, at a launch, whether the kernel's pointers are in different allocations. Where it cannot tell,
// the answer is no. See `offload/transform/launch_checks.py`.
//
// This joins the program as IR, for any target, and so includes no header of the system's.
#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

#define SHARED(variable) __atomic_load_n(&variable, __ATOMIC_RELAXED)
#define SHARE(variable, value) __atomic_store_n(&variable, value, __ATOMIC_RELAXED)

// For CUDA the subject is the pointer, and for OpenMP its index in the launch's lists.
struct row { uint64_t subject, flags; };
enum { IS_WRITTEN = 1, MAY_GO_BACK = 2 };

struct range { uint64_t start, size; };

static bool overlap(struct range a, struct range b) { return a.start < b.start + b.size && b.start < a.start + a.size; }

void *dlopen(const char *, int), *dlsym(void *, const char *);
enum { IF_LOADED = 1 | 4 }; // RTLD_LAZY | RTLD_NOLOAD

// CUpointer_attribute, of `cuda.h`.
enum { IS_MANAGED = 8, IS_IPC_CAPABLE = 10, RANGE_START = 11, RANGE_SIZE = 12, POOL = 17 };
typedef int GetAttributes(unsigned count, const int *attributes, void **results, uint64_t pointer);

// Code that counts from 1, or has a halo, may pass a pointer from a little ahead of its array.
enum { FARTHEST_AHEAD = 1 << 20 };

// Empty unless it is from cudaMalloc, cudaMallocManaged or a pool. Other memory can be mapped at two addresses.
static struct range allocation_at(uint64_t pointer, GetAttributes *get) {
  static const int attributes[] = {RANGE_START, RANGE_SIZE, IS_IPC_CAPABLE, IS_MANAGED, POOL};
  uint64_t found[5] = {0};
  void *results[] = {found, found + 1, found + 2, found + 3, found + 4};
  bool is_known = !get(5, attributes, results, pointer) && (found[2] || found[3] || found[4]);
  return (struct range){found[0], is_known ? found[1] : 0};
}

// A pointer to the very start of an allocation is taken to mean that one, or else the end of the one before.
static bool may_reach(struct row row, struct range own, struct range other) {
  if (overlap(own, other)) return true;
  if (row.subject == own.start) return row.flags & MAY_GO_BACK && row.subject == other.start + other.size;
  return other.start - row.subject <= FARTHEST_AHEAD;
}

// The driver is asked, since a query of the runtime's could change what cudaGetLastError returns.
int __rabbet_are_allocated_apart(const struct row *rows, unsigned count) {
  static GetAttributes *known;
  GetAttributes *get = SHARED(known);
  if (!get) {
    void *driver = dlopen("libcuda.so.1", IF_LOADED);
    if (!driver || !(get = (GetAttributes *)dlsym(driver, "cuPointerGetAttributes"))) return false;
    SHARE(known, get);
  }
  struct range ranges[count];
  for (unsigned i = 0; i < count; i++) {
    if (!rows[i].subject) continue;
    if (!(ranges[i] = allocation_at(rows[i].subject, get)).size) return false;
    for (unsigned j = 0; j < i; j++)
      if (rows[j].subject && (rows[i].flags | rows[j].flags) & IS_WRITTEN &&
          (may_reach(rows[i], ranges[i], ranges[j]) || may_reach(rows[j], ranges[j], ranges[i])))
        return false;
  }
  return true;
}

// The starts of `struct dl_phdr_info` and `Elf64_Phdr`.
struct segment { uint32_t kind, flags; uint64_t offset, address, unused[4]; };
struct loaded { uint64_t base; const char *name; const struct segment *segments; uint16_t count; uint64_t loads; };
enum { DYNAMIC_SEGMENT = 2, STRINGS_TAG = 5, STRINGS_SIZE_TAG = 10 };

int dl_iterate_phdr(int (*)(struct loaded *, size_t, void *), void *);
void *memmem(const void *, size_t, const void *, size_t);
char *strstr(const char *, const char *);

static int count_loads(struct loaded *object, size_t size, void *result) { return *(uint64_t *)result = object->loads, 1; }

static int names_associate(struct loaded *object, size_t size, void *unused) {
  static const char name[] = "omp_target_associate_ptr";
  uint64_t strings = 0, bytes = 0;
  for (const struct segment *each = object->segments; each < object->segments + object->count; each++)
    for (const uint64_t *tag = (void *)(object->base + each->address); each->kind == DYNAMIC_SEGMENT && *tag; tag += 2) {
      if (*tag == STRINGS_TAG) strings = tag[1] < object->base ? object->base + tag[1] : tag[1];
      if (*tag == STRINGS_SIZE_TAG) bytes = tag[1];
    }
  return !strstr(object->name, "libomptarget") && memmem((void *)strings, bytes, name, sizeof name);
}

// With omp_target_associate_ptr, two mappings may be the same memory, and the runtime does not say which.
static bool may_have_associated(void) {
  static uint64_t searched_at;
  static bool is_named;
  uint64_t loads;
  dl_iterate_phdr(count_loads, &loads);
  if (__atomic_load_n(&searched_at, __ATOMIC_ACQUIRE) != loads) {
    if (dl_iterate_phdr(names_associate, 0)) SHARE(is_named, true);
    __atomic_store_n(&searched_at, loads, __ATOMIC_RELEASE);
  }
  return SHARED(is_named);
}

// The start of libomptarget's `KernelArgsTy`.
struct launch { uint32_t version, count; void **bases; uint64_t *starts, *sizes, *types; void *names, *mappers; };
enum { LITERAL = 0x100, ATTACH = 0x4000, DEFAULT_DEVICE = -1 };

int omp_get_default_device(void), omp_get_num_devices(void);
void *omp_get_mapped_ptr(const void *, int device);

static bool overlaps_another(const struct launch *launch, uint64_t own) {
  struct range section = {launch->starts[own], launch->sizes[own]};
  for (uint64_t at = 0; at < launch->count; at++)
    if (at != own && !(launch->types[at] & (LITERAL | ATTACH)) &&
        overlap(section, (struct range){launch->starts[at], launch->sizes[at]}))
      return true;
  return false;
}

// A section that is not on the device yet gets new memory. Pointers into one that is all move by the same distance.
int __rabbet_are_mapped_apart(const struct row *rows, unsigned count, int64_t device, const struct launch *launch) {
  if (device == DEFAULT_DEVICE) device = omp_get_default_device();
  if (launch->mappers || device < 0 || device >= omp_get_num_devices()) return false;
  uint64_t distances[count];
  bool is_present[count], any_is_present = false;
  for (unsigned i = 0; i < count; i++) {
    uint64_t at = rows[i].subject, start = launch->starts[at];
    uint64_t on_device = start ? (uint64_t)omp_get_mapped_ptr((void *)start, device) : 0;
    distances[i] = on_device - start, any_is_present |= is_present[i] = on_device;
    if (start && !on_device && !launch->sizes[at]) return false;
    if (rows[i].flags & IS_WRITTEN && overlaps_another(launch, at)) return false;
    for (unsigned j = 0; j < i && is_present[i]; j++)
      if (is_present[j] && (rows[i].flags | rows[j].flags) & IS_WRITTEN && distances[i] == distances[j]) return false;
  }
  return !any_is_present || !may_have_associated();
}
