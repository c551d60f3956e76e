#include "engines/cuda/blas.h"

#include <algorithm>
#include <bit>
#include <cmath>
#include <map>

#include "ops/lowering.h"

// cuBLASLt is column-major, so it is asked for the transpose: b^T a^T.

namespace optape {
namespace {

constexpr int kNotSupported = 15;
constexpr int kInvalidValue = 7;
constexpr int kWrongArchitecture = 8;
constexpr int kCompute32F = 68;
constexpr int kCompute64F = 70;
constexpr int kCompute32I = 72;
constexpr int kComputeTf32 = 77;
constexpr int kTransposeA = 3;
constexpr int kTransposeB = 4;
constexpr int kBatchCount = 5;
constexpr int kBatchOffset = 6;
constexpr int kMostWorkspace = 1;
constexpr int kReductionSchemes = 3;
constexpr uint32_t kReduceInComputeType = 2;
constexpr size_t kWorkspace = 32 << 20;

struct Heuristic {
  std::array<uint64_t, 8> algorithm;
  size_t workspace;
  std::array<int, 6> rest;
};

// cudaDataType, or -1.
int code_of(DType dtype) {
  static const std::map<DType, int> codes = {
      {DType::kF32, 0},       {DType::kF64, 1},    {DType::kF16, 2},
      {DType::kI8, 3},        {DType::kI32, 10},   {DType::kBF16, 14},
      {DType::kF8E4M3FN, 28}, {DType::kF8E5M2, 29}};
  return codes.contains(dtype) ? codes.at(dtype) : -1;
}

// A batch of dense row-major matrices, which may be the transposes.
struct Matrices {
  Tensor rows;
  bool is_transposed;
};

Matrices operand_of(const Tensor& batch, DType dtype,
                    std::optional<bool> must_transpose) {
  const Tensor flipped = batch.move_axis(1, 2);
  const bool is_transposed = must_transpose.value_or(flipped.is_contiguous() &&
                                                     !batch.is_contiguous());
  return {(is_transposed ? flipped : batch).to(dtype), is_transposed};
}

// The bits of a number in the type of the arithmetic.
uint64_t scalar_of(DType dtype, double value) {
  if (dtype == DType::kF64) return std::bit_cast<uint64_t>(value);
  return dtype == DType::kF32
             ? std::bit_cast<uint32_t>(static_cast<float>(value))
             : static_cast<uint32_t>(static_cast<int32_t>(value));
}

}  // namespace

struct Blas::Types {
  DType a;
  DType b;
  DType result;
};

template <typename... Parameters>
void Blas::check(const std::string& function, Parameters... parameters) const {
  if (const int status = library_.call("cublasLt" + function, parameters...);
      status != 0)
    throw DeviceFault("cublasLt{} failed with status {}", function, status);
}

template <typename... Parameters>
void* Blas::make(DeviceWork& work, const std::string& kind,
                 Parameters... parameters) const {
  void* object = nullptr;
  check(kind + "Create", &object, parameters...);
  work.resources.emplace_back(object, [this, kind](void* own) {
    library_.call("cublasLt" + kind + "Destroy", own);
  });
  return object;
}

template <typename Value>
void Blas::set(const std::string& kind, void* object, int attribute,
               Value value) const {
  check(kind + "SetAttribute", object, attribute, &value, sizeof value);
}

void* Blas::layout(DeviceWork& work, DType dtype, const Tensor& rows) const {
  void* layout = make(work, "MatrixLayout", code_of(dtype), rows.dim(2),
                      rows.dim(1), rows.dim(2));
  set("MatrixLayout", layout, kBatchCount, static_cast<int32_t>(rows.dim(0)));
  if (rows.dim(0) > 1)
    set("MatrixLayout", layout, kBatchOffset, rows.dim(1) * rows.dim(2));
  return layout;
}

Blas::Blas(const KernelDevice& device, const std::string& library)
    : device_(device), library_(library) {
  check("Create", &handle_);
}

std::optional<DeviceWork> Blas::try_types(const Call& call,
                                          const Types& types) const {
  const Arguments none;
  const Lowering given(call, {}, none);
  // Its kernels for bytes want K to be the last axis of both.
  const bool has_bytes = size_of(types.a) == 1;
  const Matrices a =
      operand_of(given.tensor("a"), types.a,
                 has_bytes ? std::optional(false) : std::nullopt);
  const Matrices b = operand_of(given.tensor("b"), types.b,
                                has_bytes ? std::optional(true) : std::nullopt);
  const DType scalars =
      types.result == DType::kF64 || types.result == DType::kI32 ? types.result
                                                                 : DType::kF32;
  const bool is_tf32 =
      types.a == DType::kF32 && call.numerics.has(Setting::kTf32);
  DeviceWork work;
  if (is_tf32) work.numerics = work.numerics.with(Setting::kTf32);
  if (has_bytes && is_float(types.a))
    work.numerics = work.numerics.with(Setting::kFp8Accumulator);
  void* product = make(work, "MatmulDesc",
                       scalars == DType::kF64   ? kCompute64F
                       : scalars == DType::kI32 ? kCompute32I
                       : is_tf32                ? kComputeTf32
                                                : kCompute32F,
                       code_of(scalars));
  set("MatmulDesc", product, kTransposeA, int32_t{b.is_transposed ? 1 : 0});
  set("MatmulDesc", product, kTransposeB, int32_t{a.is_transposed ? 1 : 0});
  void* preference = make(work, "MatmulPreference");
  set("MatmulPreference", preference, kMostWorkspace, uint64_t{kWorkspace});
  set("MatmulPreference", preference, kReductionSchemes, kReduceInComputeType);
  const Shape shape = concatenate(slice(given.tensor("a").shape(), 0, 2),
                                  {given.tensor("b").dim(2)});
  std::byte* output = work.add_output(device_, types.result, shape);
  void* first = layout(work, types.b, b.rows);
  void* second = layout(work, types.a, a.rows);
  void* third = layout(work, types.result, work.outputs[0].on_host);
  Heuristic best{};
  int found = 0;
  const int status =
      library_.call("cublasLtMatmulAlgoGetHeuristic", handle_, product, first,
                    second, third, third, preference, 1, &best, &found);
  if (status != 0 && status != kNotSupported && status != kInvalidValue &&
      status != kWrongArchitecture)
    throw DeviceFault("cublasLtMatmulAlgoGetHeuristic failed with status {}",
                      status);
  if (status != 0 || found == 0) return std::nullopt;
  const bool adds = given.has("addend");
  work.enqueue =
      [=, this, alpha = scalar_of(scalars, given.real("alpha", 1)),
       beta = scalar_of(scalars, adds ? given.real("beta", 1) : 0),
       left = work.upload(device_, b.rows),
       right = work.upload(device_, a.rows),
       addend =
           adds ? work.upload(device_, given.tensor("addend").to(types.result))
                : output,
       workspace =
           work.resources.emplace_back(device_.allocate(kWorkspace)).get()] {
        check("Matmul", handle_, product, &alpha, left, first, right, second,
              &beta, addend, third, output, third, best.algorithm.data(),
              workspace, kWorkspace, device_.stream());
      };
  return work;
}

DeviceWork Blas::prepare(const Call& call, DType result) const {
  const Arguments none;
  const Lowering given(call, {}, none);
  const DType a = given.tensor("a").dtype();
  const DType b = given.tensor("b").dtype();
  const DType addend =
      given.has("addend") ? given.tensor("addend").dtype() : result;
  const bool are_bytes =
      size_of(a) == 1 && size_of(b) == 1 && is_float(a) == is_float(b);
  const bool is_plain =
      given.real("alpha", 1) == 1 && given.real("beta", 1) == 1;
  std::vector<Types> choices;
  if (code_of(a) >= 0 && code_of(b) >= 0 && addend == result &&
      (is_float(a) ? (a == b && a == result && !are_bytes) ||
                         ((are_bytes || (a == b && size_of(a) == 2)) &&
                          result == DType::kF32) ||
                         (are_bytes && is_float(result) && size_of(result) == 2)
                   : are_bytes && result == DType::kI32 && is_plain))
    choices.push_back({a, b, result});
  const auto needs_f64 = [](DType dtype) {
    return dtype == DType::kF64 || (is_integral(dtype) && size_of(dtype) > 2);
  };
  const DType wide =
      is_integral(result) ||
              std::ranges::any_of(std::array{a, b, addend, result}, needs_f64)
          ? DType::kF64
          : DType::kF32;
  choices.push_back({wide, wide, wide});
  for (const Types& types : choices) {
    if (std::optional<DeviceWork> work = try_types(call, types))
      return std::move(*work);
  }
  throw Unsupported("cuBLASLt has no kernel for this product");
}

}  // namespace optape
