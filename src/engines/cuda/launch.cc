#include "engines/cuda/launch.h"

#include <algorithm>

#include "core/text.h"
#include "engines/cuda/parameters.h"
#include "engines/kernel/fenced_buffer.h"
#include "ops/lowering.h"

namespace optape {
namespace {

cuda::Type type_of(DType dtype) {
  constexpr std::array kTypes = {DType::kF64, DType::kF32, DType::kF16,
                                 DType::kBF16, DType::kBool};
  const auto* found = std::ranges::find(kTypes, dtype);
  if (found == kTypes.end())
    throw Unsupported("the cuda engine's kernels take no {}", name_of(dtype));
  return static_cast<cuda::Type>(found - kTypes.begin());
}

int64_t blocks_of(int64_t count, int64_t size) {
  return (count + size - 1) / size;
}

class Launcher {
 public:
  Launcher(const KernelDevice& device, void* module, const Call& call,
           DType result)
      : device_(device),
        module_(module),
        call_(call, evaluator_, none_),
        result_(result) {}

  DeviceWork elementwise() {
#define OPTAPE_CUDA_NAME(name, formula) #name,
    const Words names = {OPTAPE_CUDA_FUNCTIONS(OPTAPE_CUDA_NAME)};
#undef OPTAPE_CUDA_NAME
    const Shape shape = call_.tensor("x").shape();
    cuda::Elementwise p{
        static_cast<cuda::Function>(std::ranges::find(names, call_.call().op) -
                                    names.begin()),
        static_cast<int>(shape.size()),
        element_count(shape),
        {},
        {input("x"), input("y"), input("z")},
        output(result_, shape)};
    std::ranges::copy(shape, p.shape);
    return finish("elementwise", blocks_of(p.count, cuda::kThreads), p);
  }

  DeviceWork rowwise(cuda::RowOp op) {
    const Shape shape = call_.tensor("x").shape();
    return finish(
        "rowwise", shape[0],
        cuda::Rowwise{op, shape[1], call_.real("eps", 0), input("x"),
                      input("weight"), input("bias"), output(result_, shape)});
  }

  DeviceWork attention() {
    const Tensor q = call_.tensor("q");
    const Tensor k = call_.tensor("k");
    const Tensor v = call_.tensor("v");
    const Shape rows = slice(q.shape(), 0, 3);
    const std::string corner = call_.text("causal", "");
    const int64_t diagonal = corner == "top_left" ? 0 : k.dim(2) - q.dim(2);
    const auto reach = [&](const char* name) {
      const int64_t all = q.dim(2) + k.dim(2);
      const int64_t window = call_.integer(name, -1);
      return window < 0 ? all : std::min(window, all);
    };
    const DType sums = result_ == DType::kF64 ? result_ : DType::kF32;
    const cuda::Attention p{
        q.dim(1),
        q.dim(1) / k.dim(1),
        q.dim(1) / v.dim(1),
        q.dim(2),
        k.dim(2),
        q.dim(3),
        v.dim(3),
        diagonal - reach("window_left"),
        diagonal + (corner.empty() ? reach("window_right") : 0),
        call_.real("scale"),
        call_.real("soft_cap", 0),
        input("q"),
        input("k"),
        input("v"),
        input("mask"),
        output(result_, concatenate(rows, {v.dim(3)})),
        output(sums, rows)};
    return finish("attention",
                  q.dim(0) * q.dim(1) *
                      blocks_of(q.dim(2), cuda::kQueriesPerBlock) *
                      blocks_of(v.dim(3), cuda::kTileBytes / size_of(sums)),
                  p);
  }

 private:
  cuda::View input(const char* name) {
    const Tensor tensor = call_.optional_tensor(name);
    if (!tensor.defined()) return {};
    if (tensor.rank() > cuda::kMostAxes)
      throw Unsupported("the cuda engine's kernels take at most {} axes",
                        cuda::kMostAxes);
    cuda::View view{work_.upload(device_, tensor), type_of(tensor.dtype()), {}};
    std::ranges::copy(tensor.strides(), view.strides);
    return view;
  }

  cuda::View output(DType dtype, const Shape& shape) {
    return {work_.add_output(device_, dtype, shape), type_of(dtype), {}};
  }

  template <typename Parameters>
  DeviceWork finish(const std::string& name, int64_t blocks,
                    Parameters parameters) {
    if (blocks > INT32_MAX)
      throw Unsupported("the call is too large for the cuda engine");
    void* kernel = device_.find_kernel(
        module_, name + (result_ == DType::kF64 ? "_f64" : "_f32"));
    work_.enqueue = [&device = device_, kernel, blocks, parameters]() mutable {
      device.launch(kernel, static_cast<unsigned>(blocks), cuda::kThreads,
                    &parameters);
    };
    return std::move(work_);
  }

  const KernelDevice& device_;
  void* module_;
  const Evaluator evaluator_;
  const Arguments none_;
  Lowering call_;
  DType result_;
  DeviceWork work_;
};

}  // namespace

std::byte* DeviceWork::upload(const KernelDevice& device,
                              const Tensor& tensor) {
  const int64_t size =
      span_of(tensor.shape(), tensor.strides()) * size_of(tensor.dtype());
  const std::shared_ptr<std::byte> memory = device.allocate(size);
  device.upload(memory.get(), tensor.data(), size);
  resources.push_back(memory);
  return memory.get();
}

std::byte* DeviceWork::add_output(const KernelDevice& device, DType dtype,
                                  const Shape& shape) {
  const Tensor on_host = Tensor::empty(dtype, shape);
  std::fill_n(on_host.data(), on_host.byte_count(), std::byte{0xFF});
  return outputs.emplace_back(Output{on_host, upload(device, on_host)})
      .on_device;
}

DeviceWork prepare_kernel(const KernelDevice& device, void* module,
                          const Call& call, DType result) {
  Launcher launcher(device, module, call, result);
  if (call.op == "attention") return launcher.attention();
  if (call.op == "softmax") return launcher.rowwise(cuda::kSoftmax);
  if (call.op == "rms_norm") return launcher.rowwise(cuda::kRmsNorm);
  if (call.op == "layer_norm") return launcher.rowwise(cuda::kLayerNorm);
  return launcher.elementwise();
}

}  // namespace optape
