// A libcuda.so.1 with no GPU behind it, which prints what cuda-bindings passes to it.
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#define SAY(...) (printf(__VA_ARGS__), putchar('\n'), fflush(stdout), 0)

static int nothing(void) { return 0; }
static int version(int *v) { return *v = 13000, 0; }
static int attribute(int *v, int which, int device) { return *v = which == 75 ? 9 : which == 76 ? 0 : -1, 0; }
static int name(char *text, int size, int device) { return strcpy(text, "Stub"), 0; }
static int allocate(void **at, size_t size) { return *at = malloc(size), 0; }
static int copy(void *to, void *from, size_t size) { return memcpy(to, from, size), 0; }
static int load(void **module, char *text) { return SAY("load %.8s", text); }
static int function(void **f, void *module, char *entry) { return SAY("entry %s", entry); }
static int set(void *f, int which, int value) { return SAY("attribute %d = %d", which, value); }
static int synchronize(void) { return getenv("STUB_FAULT") ? 716 : 0; }

static int encode(unsigned char *map, int type, int rank, uint16_t *data, uint64_t *sizes, uint64_t *strides,
                  uint32_t *box, uint32_t *steps, int interleave, int swizzle, int promotion, int fill) {
  for (int i = 0; i < 128; i++) map[i] = i;
  return SAY("map type %d rank %d data %d sizes %lu %lu stride %lu box %u %u steps %u %u modes %d %d %d %d", type, rank,
             data[5], sizes[0], sizes[1], strides[0], box[0], box[1], steps[0], steps[1], interleave, swizzle, promotion, fill);
}

static int launch(void *f, int gx, int gy, int gz, int bx, int by, int bz, int shared, void *stream, void **args, void **extra) {
  unsigned char *map = args[3];
  (*(uint32_t **)args[2])[1] = 77;
  return SAY("launch %d %d %d, %d %d %d, %d, map %d..%d", gx, gy, gz, bx, by, bz, shared, map[0], map[127]);
}

int cuGetProcAddress_v2(const char *symbol, void **found, int cuda, uint64_t flags, int *status) {
  struct { const char *symbol; void *code; } table[] = {
      {"cuDriverGetVersion", version}, {"cuDeviceGetAttribute", attribute}, {"cuDeviceGetName", name},
      {"cuMemAlloc", allocate}, {"cuMemcpyHtoD", copy}, {"cuMemcpyDtoH", copy}, {"cuModuleLoadData", load},
      {"cuModuleGetFunction", function}, {"cuFuncSetAttribute", set}, {"cuCtxSynchronize", synchronize},
      {"cuTensorMapEncodeTiled", encode}, {"cuLaunchKernel", launch}};
  *found = nothing;
  for (size_t i = 0; i < sizeof table / sizeof *table; i++)
    if (!strcmp(symbol, table[i].symbol)) *found = table[i].code;
  return 0;
}
