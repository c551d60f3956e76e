#include "bindings/functions.h"
#include "core/error.h"
#include "ops/indexing.h"
#include "ops/matmul.h"

namespace optape {
namespace {

// A scale for each row of the operand and each group of its columns.
Tensor scales_by_row(const Lowering& call, const std::string& operand,
                     const std::string& major, int64_t rows_per_block,
                     int64_t group) {
  const Shape shape = call.tensor(operand).shape();
  const Tensor given = call.tensor(operand + "_scale");
  if (rows_per_block < 0) rows_per_block = std::max<int64_t>(shape[0], 1);
  const Shape blocks = {(shape[0] + rows_per_block - 1) / rows_per_block,
                        (shape[1] + group - 1) / group};
  const Shape stored = major == "K" ? blocks : Shape{blocks[1], blocks[0]};
  const bool is_single = given.numel() == 1 && element_count(blocks) == 1;
  if (!is_float(given.dtype()) || (given.shape() != stored && !is_single))
    throw Unsupported("{}_scale as {}{}, where the blocks are {}", operand,
                      name_of(given.dtype()), to_string(given.shape()),
                      to_string(stored));
  Shape rows(shape[0]);
  for (int64_t row = 0; row < shape[0]; ++row) rows[row] = row / rows_per_block;
  return take(given.reshape(stored).move_axis(major == "K" ? 0 : 1, 0),
              positions_of_slices(blocks, 0, Tensor::from_integers(rows)));
}

}  // namespace

Estimates lower_groupwise_gemm(const Lowering& call, const std::string& major) {
  call.ignore({"mma_sm", "backend"});
  const Tensor a = call.tensor("a");
  const Tensor b = call.tensor("b");
  const Shape block = call.integers("scale_granularity_mnk", {1, 128, 128});
  if (major != "K" && major != "MN")
    throw Unsupported("scale_major_mode={}", major.empty() ? "None" : major);
  if (a.rank() != 2 || b.rank() != 2 || !is_float(a.dtype()) ||
      !is_float(b.dtype()))
    throw Unsupported("operands that are not matrices of floats");
  if (block.size() != 3 || block[0] == 0 || block[1] == 0 || block[2] == 0)
    throw Unsupported("scale_granularity_mnk={}", to_string(block));
  const int64_t group =
      block[2] < 0 ? std::max<int64_t>(a.dim(1), 1) : block[2];
  const DType asked = call.dtype("out_dtype").value_or(DType::kBF16);
  // Tensor cores sum each group of fp8 products in fewer bits than f32 has.
  Evaluator evaluator = call.evaluator();
  evaluator.numerics = evaluator.numerics.with(Setting::kFp8Accumulator);
  Estimates estimates = {matmul(
      evaluator, a, b.move_axis(0, 1),
      call.has("out") ? call.layout("out").dtype : asked,
      {.of_a = {.scale = scales_by_row(call, "a", major, block[0], group),
                .group_size = group},
       .of_b = {
           .scale =
               scales_by_row(call, "b", major, block[1], group).move_axis(0, 1),
           .group_size = group}})};
  also_into(call, "out", estimates[0], estimates);
  return estimates;
}

void add_mate_gemm(FunctionTable& table) {
  table["mate.gemm_fp8_nt_groupwise"] = {
      "(a, b, a_scale, b_scale, scale_major_mode=None, mma_sm=None, "
      "scale_granularity_mnk=None, out=None, out_dtype=None, backend='auto', "
      "output_scale=None)",
      [](const Lowering& call) {
        return lower_groupwise_gemm(call, call.text("scale_major_mode", "K"));
      }};
}

}  // namespace optape
