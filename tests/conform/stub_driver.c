// A libcuda.so.1 for an H100 that computes nothing. It holds each call to what CUDA's driver reference requires of it,
// and prints what it was given. A broken rule is printed as "broke: RULE", and the call fails as the driver's would.
//
// STUB_FAULT makes every launch fault. STUB_OLD makes the compiler refuse all PTX. STUB_STRUCT says that the kernel's
// one argument is the struct of the test that sets it, and STUB_TMA that its arguments are a TMA probe's.
#define _GNU_SOURCE
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

enum {
  INVALID_VALUE = 1, NOT_INITIALIZED = 3, INVALID_DEVICE = 101, INVALID_CONTEXT = 201, INVALID_PTX = 218,
  UNSUPPORTED_PTX_VERSION = 222, INVALID_HANDLE = 400, NOT_FOUND = 500, MISALIGNED_ADDRESS = 716,
  COOPERATIVE_LAUNCH_TOO_LARGE = 720, INVALID_CLUSTER_SIZE = 912
};
enum { SMS = 132, SHARED_BY_DEFAULT = 48 << 10, MOST_SHARED = 227 << 10, MOST_ALLOCATIONS = 256 };

#define SAY(...) (printf(__VA_ARGS__), putchar('\n'), fflush(stdout), 0)
#define REQUIRE(rule, error) \
  if (!(rule)) return SAY("broke: %s in %s", #rule, __func__), error
#define NEEDS_CONTEXT \
  REQUIRE(current == &primary, INVALID_CONTEXT); \
  REQUIRE(!has_faulted, MISALIGNED_ADDRESS)

static int is_initialised, has_faulted, primary;
static void *current;
static struct { char *start; size_t size; } allocations[MOST_ALLOCATIONS];
static struct { char *text, *entry; int shared, large_clusters; } loaded;  // the one module, with its one function

static int is_allocated(char *at, size_t size) {
  for (int i = 0; i < MOST_ALLOCATIONS; i++)
    if (at && at >= allocations[i].start && at + size <= allocations[i].start + allocations[i].size) return 1;
  return 0;
}

// Devices and contexts

static int unknown(void) { return SAY("broke: the stub lacks this call"), INVALID_VALUE; }

static int init(unsigned flags) {
  REQUIRE(flags == 0, INVALID_VALUE);
  return is_initialised = 1, 0;
}

static int version(int *v) { return *v = 13000, 0; }

static int get_device(int *device, int ordinal) {
  REQUIRE(is_initialised, NOT_INITIALIZED);
  REQUIRE(ordinal == 0, INVALID_DEVICE);
  return *device = 0;
}

static int attribute(int *v, int which, int device) {
  REQUIRE(is_initialised && device == 0, INVALID_DEVICE);
  REQUIRE(which == 75 || which == 76, INVALID_VALUE);  // the compute capability
  return *v = which == 75 ? 9 : 0, 0;
}

static int name(char *text, int size, int device) {
  REQUIRE(is_initialised && device == 0, INVALID_DEVICE);
  return snprintf(text, size, "Stub"), 0;
}

static int retain(void **context, int device) {
  REQUIRE(is_initialised && device == 0, INVALID_DEVICE);
  return *context = &primary, 0;
}

static int set_current(void *context) {
  REQUIRE(context == &primary, INVALID_CONTEXT);
  return current = context, 0;
}

static int synchronize(void) {
  NEEDS_CONTEXT;
  return (has_faulted = getenv("STUB_FAULT") != 0) ? MISALIGNED_ADDRESS : 0;
}

// Memory

static int allocate(char **at, size_t size) {
  NEEDS_CONTEXT;
  REQUIRE(size > 0, INVALID_VALUE);
  int slot = 0;
  while (slot < MOST_ALLOCATIONS && allocations[slot].start) slot++;
  REQUIRE(slot < MOST_ALLOCATIONS, INVALID_VALUE);  // a leak
  allocations[slot].size = size;
  return *at = allocations[slot].start = aligned_alloc(256, (size + 255) & ~(size_t)255), 0;
}

static int release(char *at) {
  NEEDS_CONTEXT;
  int slot = 0;
  while (slot < MOST_ALLOCATIONS && allocations[slot].start != at) slot++;
  REQUIRE(at && slot < MOST_ALLOCATIONS, INVALID_VALUE);
  return free(at), allocations[slot].start = 0, allocations[slot].size = 0;
}

static int to_device(char *to, char *from, size_t size) {
  NEEDS_CONTEXT;
  REQUIRE(from && is_allocated(to, size), INVALID_VALUE);
  return memcpy(to, from, size), 0;
}

static int to_host(char *to, char *from, size_t size) {
  NEEDS_CONTEXT;
  REQUIRE(to && is_allocated(from, size), INVALID_VALUE);
  return memcpy(to, from, size), 0;
}

// Modules

static int load(void **module, char *text, unsigned count, int *options, void **values) {
  NEEDS_CONTEXT;
  REQUIRE(!loaded.text, INVALID_VALUE);  // a leak
  void *settings[7] = {0};               // 3 and 5 are the logs, 4 and 6 their sizes
  for (unsigned i = 0; i < count; i++) {
    REQUIRE(options[i] >= 3 && options[i] <= 6 && values[i], INVALID_VALUE);
    settings[options[i]] = values[i];
  }
  REQUIRE(!settings[3] == !settings[4] && !settings[5] == !settings[6], INVALID_VALUE);
  char *version = strstr(text, ".version "), *target = strstr(text, ".target sm_");
  REQUIRE(version && target && atoi(target + 11) <= 90, INVALID_PTX);
  if (getenv("STUB_OLD") || atof(version + 9) > 9.0) {
    snprintf(settings[5], (size_t)settings[6], "ptxas fatal: Unsupported %.12s", version);
    return UNSUPPORTED_PTX_VERSION;
  }
  if (strstr(text, "wgmma")) snprintf(settings[3], (size_t)settings[4], "ptxas info: a remark");
  loaded.text = strdup(text), loaded.entry = 0, loaded.shared = SHARED_BY_DEFAULT, loaded.large_clusters = 0;
  return *module = &loaded, SAY("load %.8s", version);
}

static int unload(void *module) {
  NEEDS_CONTEXT;
  REQUIRE(module == &loaded && loaded.text, INVALID_HANDLE);
  return free(loaded.text), loaded.text = loaded.entry = 0, 0;
}

static int function(void **f, void *module, char *entry) {
  NEEDS_CONTEXT;
  REQUIRE(module == &loaded && loaded.text, INVALID_HANDLE);
  char heading[4096];
  snprintf(heading, sizeof heading, ".entry %s(", entry);
  REQUIRE(loaded.entry = strstr(loaded.text, heading), NOT_FOUND);
  return *f = &loaded.entry, SAY("entry %s", entry);
}

static int set(void *f, int which, int value) {
  NEEDS_CONTEXT;
  REQUIRE(f == &loaded.entry && loaded.entry, INVALID_HANDLE);
  REQUIRE((which == 8 && value >= 0 && value <= MOST_SHARED) || which == 14, INVALID_VALUE);
  *(which == 8 ? &loaded.shared : &loaded.large_clusters) = value;
  return SAY("attribute %d = %d", which, value);
}

// Tensor maps

static const int ELEMENT_BITS[] = {8, 16, 32, 32, 64, 64, 16, 32, 64, 16, 32, 32, 32, 4, 8, 8};  // in shared memory

// What both encoders require. `inner` is the number of elements in a row of the box.
static int check_map(unsigned char *map, int type, int rank, char *data, uint64_t *sizes, uint64_t *strides,
                     uint32_t inner, uint32_t *steps, int interleave, int swizzle, int promotion, int fill) {
  NEEDS_CONTEXT;
  REQUIRE((uintptr_t)map % 64 == 0, INVALID_VALUE);
  REQUIRE(type >= 0 && type <= 12, INVALID_VALUE);        // the packed types are Blackwell's
  REQUIRE(swizzle >= 0 && swizzle <= 3, INVALID_VALUE);  // and so are the other swizzles
  REQUIRE(interleave >= 0 && interleave <= 2 && promotion >= 0 && promotion <= 3, INVALID_VALUE);
  REQUIRE(fill == 0 || (fill == 1 && type >= 6), INVALID_VALUE);
  REQUIRE(rank >= (interleave ? 3 : 1) && rank <= 5, INVALID_VALUE);
  REQUIRE(sizes && strides && steps, INVALID_VALUE);
  int alignment = interleave == 2 ? 32 : 16, row_bytes = inner * ELEMENT_BITS[type] / 8;
  REQUIRE(is_allocated(data, 1) && (uintptr_t)data % alignment == 0, INVALID_VALUE);
  REQUIRE(interleave != 2 || swizzle == 1, INVALID_VALUE);
  REQUIRE(interleave || row_bytes % 16 == 0, INVALID_VALUE);
  REQUIRE(interleave || !swizzle || row_bytes <= 16 << swizzle, INVALID_VALUE);
  uint64_t covered = sizes[0] * ELEMENT_BITS[type] / 8;
  for (int i = 0; i < rank; i++) {
    REQUIRE(sizes[i] >= 1 && sizes[i] <= 1ull << 32 && steps[i] >= 1 && steps[i] <= 8, INVALID_VALUE);
    if (i == 0) continue;
    REQUIRE(strides[i - 1] % alignment == 0 && strides[i - 1] < 1ull << 40, INVALID_VALUE);
    REQUIRE(strides[i - 1] >= covered, INVALID_VALUE);
    covered = strides[i - 1] * sizes[i];
  }
  for (int i = 0; i < 128; i++) map[i] = i;
  return 0;
}

static int encode(unsigned char *map, int type, int rank, char *data, uint64_t *sizes, uint64_t *strides, uint32_t *box,
                  uint32_t *steps, int interleave, int swizzle, int promotion, int fill) {
  for (int i = 0; i < rank && i < 5; i++) REQUIRE(box[i] >= 1 && box[i] <= 256, INVALID_VALUE);
  int error = check_map(map, type, rank, data, sizes, strides, box[0], steps, interleave, swizzle, promotion, fill);
  if (error || rank < 2) return error;
  return SAY("map type %d rank %d data %d sizes %lu %lu stride %lu box %u %u steps %u %u modes %d %d %d %d", type, rank,
             ((uint16_t *)data)[5], sizes[0], sizes[1], strides[0], box[0], box[1], steps[0], steps[1], interleave,
             swizzle, promotion, fill);
}

static int encode_im2col(unsigned char *map, int type, int rank, char *data, uint64_t *sizes, uint64_t *strides,
                         int *lower, int *upper, uint32_t channels, uint32_t pixels, uint32_t *steps, int interleave,
                         int swizzle, int promotion, int fill) {
  REQUIRE(rank >= 3 && rank <= 5, INVALID_VALUE);
  REQUIRE(channels >= 1 && channels <= 256 && pixels >= 1 && pixels <= 1024, INVALID_VALUE);
  int limit = rank == 3 ? 32768 : rank == 4 ? 128 : 16;
  for (int i = 0; i < rank - 2; i++) {
    REQUIRE(lower[i] >= -limit && lower[i] < limit && upper[i] >= -limit && upper[i] < limit, INVALID_VALUE);
    REQUIRE((int64_t)sizes[i + 1] + upper[i] - lower[i] > 0, INVALID_VALUE);
  }
  return check_map(map, type, rank, data, sizes, strides, channels, steps, interleave, swizzle, promotion, fill);
}

// Launches

struct attribute { int id, padding, value[16]; };
struct config { unsigned grid[3], block[3], shared; void *stream; struct attribute *attributes; int count; };

// Reads a directive of the entry, such as ".maxntid 128, 1, 1". Gives the product of its numbers, or 0 without it.
static unsigned directive(const char *word, unsigned sizes[3]) {
  char *found = strstr(loaded.entry, word);
  if (!found || found > strchr(loaded.entry, '{')) return 0;
  sizes[1] = sizes[2] = 1;
  sscanf(found + strlen(word), " %u, %u, %u", sizes, sizes + 1, sizes + 2);
  return sizes[0] * sizes[1] * sizes[2];
}

static int check_shape(struct config *c) {
  unsigned threads = c->block[0] * c->block[1] * c->block[2], sizes[3], cluster[3] = {1, 1, 1};
  REQUIRE(threads >= 1 && threads <= 1024 && c->block[2] <= 64, INVALID_VALUE);
  REQUIRE(c->grid[0] >= 1 && c->grid[0] < 1u << 31 && c->grid[1] - 1 < 65535 && c->grid[2] - 1 < 65535, INVALID_VALUE);
  REQUIRE(!directive(".maxntid", sizes) || threads <= sizes[0] * sizes[1] * sizes[2], INVALID_VALUE);
  REQUIRE(!directive(".reqntid", sizes) || !memcmp(sizes, c->block, sizeof sizes), INVALID_VALUE);
  REQUIRE(c->shared <= loaded.shared && !c->stream, INVALID_VALUE);
  int has_own_cluster = directive(".reqnctapercluster", cluster);
  for (struct attribute *x = c->attributes; x < c->attributes + c->count; x++) {
    REQUIRE(x->id == 2 || x->id == 4, INVALID_VALUE);  // cooperative, or a cluster's shape
    if (x->id == 2) REQUIRE(c->grid[0] * c->grid[1] * c->grid[2] <= SMS, COOPERATIVE_LAUNCH_TOO_LARGE);
    if (x->id == 4) REQUIRE(!has_own_cluster || !memcmp(cluster, x->value, sizeof cluster), INVALID_CLUSTER_SIZE);
    if (x->id == 4) memcpy(cluster, x->value, sizeof cluster);
    (void)SAY("launch attribute %d = %d %d %d", x->id, x->value[0], x->value[1], x->value[2]);
  }
  REQUIRE(cluster[0] * cluster[1] * cluster[2] <= (loaded.large_clusters ? 16 : 8), INVALID_CLUSTER_SIZE);
  for (int i = 0; i < 3; i++) REQUIRE(cluster[i] && c->grid[i] % cluster[i] == 0, INVALID_CLUSTER_SIZE);
  return 0;
}

static int launch(struct config *c, void *f, void **args, void **extra) {
  NEEDS_CONTEXT;
  REQUIRE(f == &loaded.entry && loaded.entry, INVALID_HANDLE);
  REQUIRE(!extra && (c->attributes || !c->count), INVALID_VALUE);
  int error = check_shape(c), count = 0;
  if (error) return error;
  for (char *at = loaded.entry; (at = strstr(at + 1, ".param")) && at < strchr(loaded.entry, ')'); count++)
    REQUIRE(args && args[count], INVALID_VALUE);
  printf("launch %d %d %d, %d %d %d, %d, ", c->grid[0], c->grid[1], c->grid[2], c->block[0], c->block[1], c->block[2], c->shared);
  if (getenv("STUB_STRUCT")) {
    struct { uint32_t *out; unsigned char plain[56], map[128]; } *fields = args[0];
    fields->out[1] = 77;
    return SAY("plain %d..%d, map %d..%d", fields->plain[0], fields->plain[55], fields->map[0], fields->map[127]);
  }
  if (!getenv("STUB_TMA")) return SAY("%d arguments", count);
  unsigned char *map = args[3];
  (*(uint32_t **)args[2])[1] = 77;
  return SAY("map %d..%d", map[0], map[127]);
}

int cuGetProcAddress_v2(const char *symbol, void **found, int cuda, uint64_t flags, int *status) {
  struct { const char *symbol; void *code; } table[] = {
      {"cuInit", init}, {"cuDriverGetVersion", version}, {"cuGetProcAddress", cuGetProcAddress_v2},
      {"cuDeviceGet", get_device}, {"cuDeviceGetAttribute", attribute}, {"cuDeviceGetName", name},
      {"cuDevicePrimaryCtxRetain", retain}, {"cuCtxSetCurrent", set_current}, {"cuCtxSynchronize", synchronize},
      {"cuMemAlloc", allocate}, {"cuMemFree", release}, {"cuMemcpyHtoD", to_device}, {"cuMemcpyDtoH", to_host},
      {"cuModuleLoadDataEx", load}, {"cuModuleUnload", unload}, {"cuModuleGetFunction", function},
      {"cuFuncSetAttribute", set}, {"cuTensorMapEncodeTiled", encode}, {"cuTensorMapEncodeIm2col", encode_im2col},
      {"cuLaunchKernelEx", launch}};
  *found = unknown;
  for (size_t i = 0; i < sizeof table / sizeof *table; i++)
    if (!strcmp(symbol, table[i].symbol)) *found = table[i].code;
  if (status) *status = 0;
  return 0;
}
