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

struct attribute { int id, padding, value[16]; };
struct config { int grid[3], block[3], shared; void *stream; struct attribute *attributes; int count; };

// The kernel has either the arguments of a TMA probe, or one struct. STUB_STRUCT says that it is the latter.
static int launch(struct config *c, void *f, void **args, void **extra) {
  for (struct attribute *x = c->attributes; x < c->attributes + c->count; x++)
    (void)SAY("launch attribute %d = %d %d %d", x->id, x->value[0], x->value[1], x->value[2]);
  printf("launch %d %d %d, %d %d %d, %d, ", c->grid[0], c->grid[1], c->grid[2], c->block[0], c->block[1], c->block[2], c->shared);
  if (getenv("STUB_STRUCT")) {
    struct { uint32_t *out; unsigned char plain[56], map[128]; } *fields = args[0];
    fields->out[1] = 77;
    return SAY("plain %d..%d, map %d..%d", fields->plain[0], fields->plain[55], fields->map[0], fields->map[127]);
  }
  unsigned char *map = args[3];
  (*(uint32_t **)args[2])[1] = 77;
  return SAY("map %d..%d", map[0], map[127]);
}

int cuGetProcAddress_v2(const char *symbol, void **found, int cuda, uint64_t flags, int *status) {
  struct { const char *symbol; void *code; } table[] = {
      {"cuDriverGetVersion", version}, {"cuDeviceGetAttribute", attribute}, {"cuDeviceGetName", name},
      {"cuMemAlloc", allocate}, {"cuMemcpyHtoD", copy}, {"cuMemcpyDtoH", copy}, {"cuModuleLoadData", load},
      {"cuModuleGetFunction", function}, {"cuFuncSetAttribute", set}, {"cuCtxSynchronize", synchronize},
      {"cuTensorMapEncodeTiled", encode}, {"cuLaunchKernelEx", launch}};
  *found = nothing;
  for (size_t i = 0; i < sizeof table / sizeof *table; i++)
    if (!strcmp(symbol, table[i].symbol)) *found = table[i].code;
  return 0;
}
