#include "engines/offloading.h"

#include <algorithm>

#include "bindings/bindings.h"
#include "bindings/core_calls.h"
#include "core/error.h"
#include "engines/adapting.h"
#include "ops/offload.h"

namespace optape {
namespace {

// The kernel ran and failed. No binding may take that for an argument that it
// does not model.
struct KernelFailure : std::runtime_error {
  using std::runtime_error::runtime_error;
};

template <typename Change>
Call with_tensors(Call call, const Change& change) {
  for_each_tensor(call.arguments, [&](TensorValue& tensor) {
    tensor = TensorValue::of(change(tensor.data));
  });
  return call;
}

// The core ops of one call.
class Offloader : public Offload {
 public:
  Offloader(KernelSet& kernels, const Repeats& repeats, Numerics allowed)
      : kernels_(kernels), repeats_(repeats), allowed_(allowed) {}

  bool has(std::string_view op) const override {
    return std::ranges::count(kernels_.kernels(), op, &Kernel::op) > 0;
  }
  bool gives_log_sum_exp() const override {
    return kernels_.takes_every_form();
  }
  Tensor log_sum_exp() const override { return log_sum_exp_; }

  bool takes(const std::string& op,
             const std::string& argument) const override {
    return kernels_.takes_every_form() ||
           std::ranges::all_of(kernels_.kernels(), [&](const Kernel& kernel) {
             return kernel.op != op || kernel.takes(argument);
           });
  }

  Tensor run(const std::string& op, Arguments arguments, DType dtype) override {
    log_sum_exp_ = {};
    bool is_empty = false;
    for_each_tensor(arguments, [&](const TensorValue& tensor) {
      is_empty |= tensor.data.numel() == 0;
    });
    for (const Kernel& kernel : kernels_.kernels()) {
      if (kernel.op != op) continue;
      Call part;
      try {
        if (is_empty) throw Unsupported("the call has no elements");
        part.op = op;
        part.arguments = arguments;
        if (!kernels_.takes_every_form())
          part = adapt_to_kernel(kernel, arguments, dtype);
      } catch (const Unsupported& error) {
        refusal =
            fmt::format("{} has {}, but {}", kernels_.name(), op, error.what());
        continue;
      }
      Tensor result = run_part(kernel, part, dtype);
      part.outcome.results = {{TensorValue::of(result)}};
      if (log_sum_exp_.defined())
        part.outcome.results.push_back({TensorValue::of(log_sum_exp_)});
      execution.numerics = execution.numerics.with(kernel.numerics);
      execution.parts.push_back(std::move(part));
      return result;
    }
    return {};
  }

  Execution execution{{}, "optape", {}};
  std::string refusal;

 private:
  Tensor run_part(const Kernel& kernel, const Call& part, DType dtype) {
    const std::string key = dtype_key(part, dtype);
    if (kernel.dtypes.empty() && !kernel.takes_any_dtype && key != "f32") {
      execution.hint =
          fmt::format("the call is {}, and the kernel declares no dtypes", key);
    }
    try {
      return run_batches(kernel, part, dtype);
    } catch (const Unavailable&) {
      throw;
    } catch (const Unsupported& error) {
      refusal = error.what();
      throw;
    } catch (const Error& error) {
      throw KernelFailure(
          execution.hint.empty()
              ? error.what()
              : fmt::format("{} ({})", error.what(), execution.hint));
    }
  }

  Tensor run_batches(const Kernel& kernel, const Call& part, DType dtype) {
    const Shape shape = result_shape(part);
    if (part.op != "matmul") return run_once(kernel, part, dtype, "");
    const int64_t count = element_count(slice(shape, 0, -2));
    if (kernel.batched) {
      const auto stack = [&](const Tensor& tensor) {
        return tensor.rank() == 3 ? tensor
               : tensor.rank() == 2
                   ? tensor.unsqueeze(0)
                   : tensor.reshape({count, tensor.dim(-2), tensor.dim(-1)});
      };
      return run_once(kernel, with_tensors(part, stack), dtype, "")
          .reshape(shape);
    }
    Tensor result = Tensor::empty(dtype, shape);
    for (int64_t i = 0; i < count; ++i) {
      const Call one = with_tensors(
          part, [&](const Tensor& tensor) { return tensor.block(i, 2); });
      result.block(i, 2).copy_from(run_once(
          kernel, one, dtype,
          count > 1 ? fmt::format("in matrix {} of the batch, ", i) : ""));
    }
    return result;
  }

  Tensor run_once(const Kernel& kernel, Call call, DType dtype,
                  const std::string& place) {
    if (!kernel.strided)
      call = with_tensors(
          call, [](const Tensor& tensor) { return tensor.contiguous(); });
    const TensorValue wanted =
        TensorValue::without_elements(dtype, result_shape(call));
    call.outcome.results = {{wanted}};
    call.numerics = allowed_;
    const KernelOutput output = kernels_.run(kernel, call, repeats_);
    log_sum_exp_ = output.log_sum_exp;
    execution.numerics = execution.numerics.with(output.numerics);
    // The time of the call is that of all its kernels.
    execution.samples.resize(output.samples.size());
    std::ranges::transform(output.samples, execution.samples,
                           execution.samples.begin(), std::plus());
    if (!output.result.defined() || output.result.dtype() != dtype ||
        output.result.shape() != wanted.shape) {
      throw InvalidCall("the kernel returned {}, not {}",
                        output.result.defined()
                            ? to_string({TensorValue::of(output.result)})
                            : "no tensor",
                        to_string({wanted}));
    }
    // The first matrix of a batch tells enough.
    if (execution.faults.empty()) {
      for (const std::string& fault : output.faults)
        execution.faults.push_back(place + fault);
    }
    return output.result;
  }

  KernelSet& kernels_;
  Repeats repeats_;
  Numerics allowed_;
  Tensor log_sum_exp_;
};

class OffloadingEngine : public Engine {
 public:
  OffloadingEngine(std::unique_ptr<KernelSet> kernels, const Bindings& bindings)
      : kernels_(std::move(kernels)), bindings_(bindings) {}

  Execution run(const Call& call, const Repeats& repeats) override {
    Offloader offloader(*kernels_, repeats, call.numerics);
    try {
      offloader.execution.outcome = outcome_of(
          bindings_.lower(call, {Evaluator::Mode::kFast, {}, &offloader}));
    } catch (const Unsupported&) {
      offloader.execution.parts.clear();
    }
    if (call.plan) {
      offloader.execution.numerics =
          offloader.execution.numerics.with(call.numerics);
      for (Call& part : offloader.execution.parts) part.plan = call.plan;
    }
    offloader.execution.is_binding = true;
    if (!offloader.execution.parts.empty())
      return std::move(offloader.execution);
    if (!offloader.refusal.empty()) throw Unsupported("{}", offloader.refusal);
    throw Unsupported("{} has no kernel for this operator", kernels_->name());
  }

 private:
  std::unique_ptr<KernelSet> kernels_;
  const Bindings& bindings_;
};

}  // namespace

std::unique_ptr<Engine> make_offloading_engine(
    std::unique_ptr<KernelSet> kernels, const EngineContext& context) {
  return std::make_unique<OffloadingEngine>(std::move(kernels),
                                            context.bindings);
}

}  // namespace optape
