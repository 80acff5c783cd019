// As cutlass_gemm.cu, for Blackwell: a pair of CTAs shares each tcgen05.mma, and takes further tiles from clusters that
// have not started.
#include <cutlass/epilogue/collective/collective_builder.hpp>
#include <cutlass/gemm/collective/collective_builder.hpp>
#include <cutlass/gemm/kernel/gemm_universal.hpp>

using cutlass::half_t;
using cutlass::arch::OpClassTensorOp;
using cutlass::arch::Sm100;
using cutlass::layout::ColumnMajor;
using cutlass::layout::RowMajor;
using Tile = cute::Shape<cute::_128, cute::_64, cute::_64>;
using Cluster = cute::Shape<cute::_2, cute::_1, cute::_1>;

using Epilogue = cutlass::epilogue::collective::CollectiveBuilder<
    Sm100, OpClassTensorOp, Tile, Cluster, cutlass::epilogue::collective::EpilogueTileAuto, float, float,
    void, RowMajor, 4,
    float, RowMajor, 4,
    cutlass::epilogue::NoSmemWarpSpecialized2Sm>::CollectiveOp;

using Mainloop = cutlass::gemm::collective::CollectiveBuilder<
    Sm100, OpClassTensorOp,
    half_t, RowMajor, 8,
    half_t, ColumnMajor, 8,
    float, Tile, Cluster, cutlass::gemm::collective::StageCount<3>,
    cutlass::gemm::KernelTmaWarpSpecialized2SmSm100>::CollectiveOp;

using Gemm = cutlass::gemm::kernel::GemmUniversal<cute::Shape<int, int, int, int>, Mainloop, Epilogue>;

extern "C" __global__ __launch_bounds__(Gemm::MaxThreadsPerBlock) void cutlass_sm100_gemm(
    const __grid_constant__ Gemm::Params params) {
  extern __shared__ __align__(1024) char shared[];
  Gemm{}(params, shared);
}
