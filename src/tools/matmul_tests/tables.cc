#include "tools/matmul_tests/tables.h"

namespace optape {
namespace {

using Schedules = std::vector<GpuSchedule>;

// Each layout is the subgroups along M and N, then the tiles along M, N and K.
struct IntrinsicRow {
  Intrinsic intrinsic;
  std::vector<Shape> layouts;
};

Schedules of_intrinsics(int64_t subgroup_size,
                        const std::vector<IntrinsicRow>& rows) {
  Schedules schedules;
  for (const auto& [intrinsic, layouts] : rows) {
    for (const Shape& layout : layouts) {
      const Shape& size = intrinsic.size;
      schedules.push_back({intrinsic.input,
                           {layout[1] * subgroup_size, layout[0], 1},
                           {{layout[0] * layout[2] * size[0],
                             layout[1] * layout[3] * size[1], 0},
                            {0, 0, layout[4] * size[2]}},
                           intrinsic,
                           {layout[0], layout[1]}});
    }
  }
  return schedules;
}

Schedules of_spirv(int64_t depth) {
  Schedules schedules;
  for (const Shape& group : std::vector<Shape>{
           {32, 8}, {16, 8}, {64, 2}, {8, 8}, {32, 1}, {16, 2}, {32, 1}}) {
    schedules.push_back(
        {"",
         {group[0], group[1], 1},
         {{4 * group[1], 4 * group[0]}, {4, 4}, {0, 0, depth}}});
  }
  return schedules;
}

std::vector<Collection> make_collections() {
  const Schedules simt = {
      {"", {32, 8, 1}, {{32, 128, 32}}}, {"", {16, 8, 1}, {{128, 64, 8}}},
      {"", {64, 2, 1}, {{16, 256, 32}}}, {"", {8, 8, 1}, {{8, 32, 32}}},
      {"", {32, 1, 1}, {{8, 128, 4}}},   {"", {16, 2, 1}, {{16, 64, 4}}},
      {"", {32, 1, 1}, {{1, 128, 8}}}};
  const Schedules tensor_core = {{"", {64, 2, 1}, {{32, 32, 16}}},
                                 {"", {64, 2, 1}, {{64, 64, 64}}},
                                 {"", {64, 1, 1}, {{32, 32, 32}}},
                                 {"f16", {64, 2, 1}, {{128, 128, 64}}},
                                 {"f32", {64, 2, 1}, {{128, 128, 16}}}};
  const std::vector<Shape> seven = {
      {1, 1, 1, 1, 1}, {1, 1, 1, 1, 2}, {1, 1, 1, 2, 1}, {1, 1, 2, 1, 1},
      {2, 2, 1, 1, 1}, {2, 4, 2, 1, 2}, {4, 2, 4, 2, 2}};
  const std::vector<Shape> four = {
      {1, 1, 1, 1, 1}, {2, 2, 1, 1, 2}, {4, 1, 4, 1, 1}, {4, 2, 4, 2, 1}};
  const std::vector<Shape> wide = {
      {1, 1, 1, 2, 2}, {2, 2, 1, 1, 1}, {1, 4, 2, 1, 2}, {4, 2, 1, 2, 4}};
  const Schedules mfma = of_intrinsics(
      64,
      {{{"f32", {16, 16, 4}, "f32"},
        {{1, 1, 1, 1, 1},
         {1, 1, 1, 1, 2},
         {1, 1, 1, 2, 1},
         {1, 1, 2, 1, 1},
         {2, 2, 1, 1, 2}}},
       {{"f32", {16, 16, 16}, "f16"}, seven},
       {{"f32", {32, 32, 8}, "f16"}, wide},
       {{"f32", {16, 16, 16}, "bf16"}, seven},
       {{"f32", {32, 32, 8}, "bf16"}, wide},
       {{"f32", {16, 16, 32}, "f8E4M3FNUZ"}, four},
       {{"i32", {16, 16, 32}, "i8"}, four},
       {{"i32", {32, 32, 16}, "i8"},
        {{1, 1, 1, 1, 1}, {2, 2, 1, 1, 2}, {4, 1, 1, 2, 2}, {4, 2, 2, 2, 2}}}});
  const Schedules wmma =
      of_intrinsics(32, {{{"f32", {16, 16, 16}, "f16"}, seven},
                         {{"f32", {16, 16, 16}, "bf16"}, seven},
                         {{"i32", {16, 16, 16}, "i8"}, seven}});
  const auto removed = [](const std::string& name, const Schedules& schedules) {
    return Collection{name, name, name, "", schedules, 3};
  };
  const auto spirv = [](const std::string& name, const std::string& pipeline,
                        const Schedules& schedules) {
    return Collection{name, name, "SPIRV" + pipeline,
                      "#iree_gpu.spirv_pipeline<" + pipeline + ">", schedules};
  };
  const std::string distribute = "LLVMGPUVectorDistribute";
  const std::string distribute_now = "#iree_gpu.pipeline<VectorDistribute>";
  return {
      removed("LLVMGPUMatmulSimt", simt),
      removed("LLVMGPUMatmulTensorCore", tensor_core),
      removed("LLVMGPUMatmulTensorCoreMmaSync", tensor_core),
      {distribute + "MFMA", distribute, distribute, distribute_now, mfma, 0, 64,
       "MFMA", "MFMA"},
      {distribute + "WMMA", distribute, distribute, distribute_now, wmma, 0, 32,
       "WMMA", "WMMAR3"},
      spirv(
          "SPIRVCooperativeMatrixVectorize", "CooperativeMatrixVectorize",
          {{"", {64, 2, 1}, {{64, 128}, {32, 64}, {0, 0, 32}, {16, 16, 16}}}}),
      spirv("SPIRVVectorizeMali", "BaseVectorize", of_spirv(4)),
      spirv("SPIRVVectorizeNVIDIA", "BaseVectorize", of_spirv(32))};
}

}  // namespace

Shape GpuSchedule::tile() const {
  for (const Shape& level : levels) {
    if (level.size() == 3 && level[2] > 0)
      return {levels[0][0], levels[0][1], level[2]};
  }
  return {};
}

const std::vector<SuiteType>& suite_types() {
  static const std::vector<SuiteType> types = {
      {"i32", DType::kI32, {"i32"}, 8},
      {"i8", DType::kI8, {"i32"}, 2},
      {"f32", DType::kF32, {"f32"}, 8},
      {"f16", DType::kF16, {"f16", "f32"}, 4},
      // They are generated as f32.
      {"f8E4M3FNUZ", DType::kF8E4M3FNUZ, {"f32"}, 8},
      {"bf16", DType::kBF16, {"bf16", "f32"}, 2}};
  return types;
}

const std::vector<ShapeSet>& shape_sets() {
  static const std::vector<ShapeSet> sets = {
      {"small",
       {{1, 1, 1, true},
        {1, 1, 1},
        {2, 2, 2, true},
        {4, 4, 4, true},
        {8, 8, 8, true},
        {9, 9, 9, true},
        {6, 13, 3, true},
        {15, 37, 7},
        {81, 19, 41, true},
        {1, 10, 10, true},
        {1, 10, 10},
        {10, 1, 10, true},
        {10, 10, 1, true},
        {10, 10, 1}},
       {"dynamic", "static"}},
      {"large",
       {{123, 456, 789, true},
        {654, 321, 234},
        {1, 1000, 1000, true},
        {1000, 1000, 1, true},
        {1000, 1000, 1}},
       {"dynamic", "static"}},
      {"gpu_large",
       {{457, 330, 512},
        {457, 330, 514},
        {438, 330, 514},
        {540, 332, 516},
        {1000, 4, 512},
        {4, 1000, 512},
        {512, 1000, 4},
        {512, 128, 500},
        {457, 160, 512},
        {512, 330, 512}},
       {"static"}},
      {"gpu_large_aligned",
       {{512, 128, 512, true}, {512, 128, 512}},
       {"static"}}};
  return sets;
}

const std::vector<Collection>& collections() {
  static const std::vector<Collection> all = make_collections();
  return all;
}

}  // namespace optape
