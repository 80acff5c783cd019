// `cutlass_gemm_host M N K` prints, as JSON, the launch that CUTLASS's host code plans for cutlass_gemm.cu; or
// with -DBLACKWELL, for cutlass_sm100_gemm.cu.
//
// It needs no GPU. The matrices have made-up addresses, and a stand-in for the driver fills each tensor map with a
// note of its arguments. In the output, the maps and the pointer to D are "fields", with zeros in their place.
#define CUTLASS_ENABLE_DIRECT_CUDA_DRIVER_CALL
#include <cstdio>
#include <cstdlib>
#include <cstring>

#ifdef BLACKWELL
#include "cutlass_sm100_gemm.cu"
#else
#include "cutlass_gemm.cu"
#endif

constexpr int RANK = 3;  // K, then M or N, then the batch

struct Note {
  void* address;
  cuuint64_t sizes[RANK], strides[RANK - 1];
  cuuint32_t box[RANK];
  int swizzle_bytes;
};
static_assert(sizeof(Note) <= sizeof(CUtensorMap));

void require(bool holds, const char* complaint) {
  if (holds) return;
  fprintf(stderr, "%s\n", complaint);
  exit(1);
}

CUresult cuTensorMapEncodeTiled(CUtensorMap* map, CUtensorMapDataType type, cuuint32_t rank, void* address,
                                const cuuint64_t* sizes, const cuuint64_t* strides, const cuuint32_t* box,
                                const cuuint32_t* steps, CUtensorMapInterleave interleave, CUtensorMapSwizzle swizzle,
                                CUtensorMapL2promotion, CUtensorMapFloatOOBfill fill) {
  const bool is_dense = rank == RANK && steps[0] == 1 && steps[1] == 1 && steps[2] == 1 && !interleave;
  const bool moves_halves = type == CU_TENSOR_MAP_DATA_TYPE_UINT16 || type == CU_TENSOR_MAP_DATA_TYPE_FLOAT16;
  require(is_dense && moves_halves && !fill, "A note cannot describe this tensor map.");
  const int width = swizzle == CU_TENSOR_MAP_SWIZZLE_NONE ? 0 : 16 << swizzle;
  const Note note{address, {sizes[0], sizes[1], sizes[2]}, {strides[0], strides[1]}, {box[0], box[1], box[2]}, width};
  memcpy(map, &note, sizeof note);
  return CUDA_SUCCESS;
}

// Zero a member of the struct, and give its offset.
template <class Member>
long cut_out(Gemm::Params& params, const Member& member) {
  char* const bytes = reinterpret_cast<char*>(&params);
  const long offset = reinterpret_cast<const char*>(&member) - bytes;
  memset(bytes + offset, 0, sizeof member);
  return offset;
}

// hwsim lists axes as NumPy does, which is the reverse of the driver's order.
void print_map(Gemm::Params& params, const CUtensorMap& map, const char* array, const void* address) {
  Note note;
  memcpy(&note, &map, sizeof note);
  require(note.address == address, "A tensor map does not start where its matrix does.");
  printf(R"([%ld, {"array": "%s", "swizzle": %d, )", cut_out(params, map), array, note.swizzle_bytes);
  printf(R"("box": [%u, %u, %u], )", note.box[2], note.box[1], note.box[0]);
  printf(R"("shape": [%lu, %lu, %lu], )", note.sizes[2], note.sizes[1], note.sizes[0]);
  printf(R"("strides": [%lu, %lu, %zu]}], )", note.strides[1], note.strides[0], sizeof(half_t));
}

int main(int count, char** words) {
  require(count == 4, "Pass M, N and K.");
  const int m = atoi(words[1]), n = atoi(words[2]), k = atoi(words[3]);
  const auto a = reinterpret_cast<half_t*>(0xA000000), b = reinterpret_cast<half_t*>(0xB000000);
  const auto d = reinterpret_cast<float*>(0xD000000);

  Gemm::Arguments arguments;
#ifdef BLACKWELL
  arguments.problem_shape = {m, n, k, 1};
#else
  arguments.problem_shape = {m, n, k};
#endif
  arguments.mainloop = {a, {k, {}, m * k}, b, {k, {}, n * k}};
  arguments.epilogue.ptr_D = d;
  arguments.epilogue.dD = {n, {}, m * n};
  require(Gemm::can_implement(arguments), "CUTLASS refuses these sizes.");
  static Gemm::Params params = Gemm::to_underlying_arguments(arguments, nullptr);

  const dim3 grid = Gemm::get_grid_shape(params);
  printf(R"({"grid": [%u, %u, %u], "block": %u, )", grid.x, grid.y, grid.z, Gemm::get_block_shape().x);
  printf(R"("shared": %d, "fields": [)", Gemm::SharedStorageSize);
  print_map(params, *params.mainloop.tma_load_a.get_tma_descriptor(), "a", a);
  print_map(params, *params.mainloop.tma_load_b.get_tma_descriptor(), "b.T", b);
#ifdef BLACKWELL  // these serve only a cluster shape that is chosen at the launch
  cut_out(params, *params.mainloop.tma_load_a_fallback.get_tma_descriptor());
  cut_out(params, *params.mainloop.tma_load_b_fallback.get_tma_descriptor());
#endif
  printf(R"([%ld, "d"]], "struct": ")", cut_out(params, params.epilogue.ptr_D));
  for (size_t i = 0; i < sizeof params; ++i) printf("%02x", reinterpret_cast<unsigned char*>(&params)[i]);
  puts(R"("})");
}
