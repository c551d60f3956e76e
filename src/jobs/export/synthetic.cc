#include "jobs/export/synthetic.h"

#include <algorithm>
#include <cmath>
#include <map>

#include "core/statistics.h"
#include "generate/values.h"
#include "jobs/shrink/cutting.h"

namespace optape {
namespace {

constexpr double kMasked = -65504;

bool is_private(const TensorValue& tensor) {
  return tensor.data.defined() &&
         (!is_integral(tensor.dtype) || holds_codes(tensor.dtype));
}

// Masks, NaN and infinities stay where they are.
void randomise(TensorValue& tensor, const Statistics& like, uint64_t seed) {
  const Tensor values =
      tensor.data.to(is_complex(tensor.dtype) ? DType::kC128 : DType::kF64)
          .clone();
  const Tensor reals = values.as_real();
  const int64_t parts = is_complex(tensor.dtype) ? 2 : 1;
  for (int64_t i = 0; i < reals.numel(); ++i) {
    double& x = reals.data<double>()[i];
    if (!std::isfinite(x) || x <= kMasked || std::isnan(like.mean)) continue;
    // Drawing by the place in the buffer keeps views of it consistent.
    int64_t place = tensor.offset;
    int64_t rest = i / parts;
    for (size_t axis = tensor.shape.size(); axis-- > 0;
         rest /= tensor.shape[axis])
      place += rest % tensor.shape[axis] * tensor.strides[axis];
    x = std::clamp(
        like.mean + like.deviation * Distribution::normal().element(
                                         seed, place * parts + i % parts),
        like.min, like.max);
    if (is_integral(tensor.dtype)) x = std::round(x);
  }
  set_elements(tensor, values);
}

Statistics statistics_without_mask(const Tensor& tensor) {
  const Tensor values = tensor.as_real().to(DType::kF64).clone();
  for (int64_t i = 0; i < values.numel(); ++i) {
    if (values.data<double>()[i] <= kMasked) values.data<double>()[i] = NAN;
  }
  return statistics_of(values);
}

Call randomised(Call call, uint64_t seed) {
  call.drop_reference_for_these_values();
  std::map<uint64_t, Statistics> statistics;
  uint64_t unknown = 0;
  for (Argument& argument : call.arguments) {
    for_each_leaf(argument.value, [&](Value& leaf) {
      auto* tensor = leaf.get_if<TensorValue>();
      if (tensor == nullptr || !is_private(*tensor)) return;
      const uint64_t storage =
          tensor->storage != 0 ? tensor->storage : ++unknown;
      if (is_packed(tensor->dtype))
        return set_elements(*tensor, random_blocks(tensor->dtype, tensor->shape,
                                                   storage + (seed << 56)));
      if (!statistics.contains(storage))
        statistics[storage] = statistics_without_mask(tensor->data);
      randomise(*tensor, statistics[storage], storage + (seed << 56));
    });
  }
  return call;
}

}  // namespace

Call make_synthetic(Verifier& verifier, const std::string& engine_name,
                    const Call& call) {
  constexpr uint64_t kSeeds = 5;
  const std::unique_ptr<Engine> engine =
      make_engine(engine_name, verifier.engine_context());
  const Trial original = try_call(verifier, *engine, call);
  if (!original.has_failed())
    throw Error(
        "--synthetic: call {} does not fail on the engine {}; name the one "
        "that it fails on with --engine",
        call.id, engine_name);
  for (uint64_t seed = 0; seed < kSeeds; ++seed) {
    const Call variant = randomised(call, seed);
    const Trial trial = try_call(verifier, *engine, variant);
    if (trial.fails_like(original)) return as_tried(variant, trial);
  }
  throw Error(
      "--synthetic: call {} does not fail on {} sets of random data, so it "
      "needs its own values; `optape shrink` may leave few of them",
      call.id, kSeeds);
}

}  // namespace optape
