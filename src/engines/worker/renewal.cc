#include "engines/worker/renewal.h"

#include <algorithm>
#include <array>
#include <cmath>
#include <set>

#include "core/call_json.h"
#include "core/text.h"
#include "tape/layout.h"

namespace optape {
namespace {

// What is known of the elements of all the views of one storage. They change
// by one rule, so that views which overlap still agree.
struct Survey {
  double least = std::numeric_limits<double>::infinity();
  double most = -std::numeric_limits<double>::infinity();
  bool is_fixed = false;
  int views = 0;
};

struct Input {
  TensorValue* tensor;
  Tensor stored;  // Its elements, in stored order.
  std::shared_ptr<Survey> survey;
};

// Calls `visit` with an unsigned integer that is as wide as a real element.
template <typename Visit>
void with_bits(DType dtype, const Visit& visit) {
  const int64_t width = size_of(real_part(dtype));
  if (width == 1) visit(uint8_t{});
  if (width == 2) visit(uint16_t{});
  if (width == 4) visit(uint32_t{});
  if (width == 8) visit(uint64_t{});
}

bool must_keep_values(const Argument& argument, DType dtype) {
  const auto is_named = [name = lower_case(argument.name)](const Words& parts) {
    return std::ranges::any_of(parts, [&](const std::string& part) {
      return name.find(part) != std::string::npos;
    });
  };
  return is_context(argument) || dtype == DType::kBool ||
         dtype == DType::kF8E8M0FNU || dtype >= DType::kOpaque ||
         is_named({"mask", "attn_bias"}) ||
         (is_integral(dtype) &&
          is_named({"ind", "idx", "offset", "len", "pos", "table", "slot",
                    "seq", "target", "repeat", "size", "count", "group"}));
}

void add_to_survey(const Tensor& stored, Survey& survey) {
  const Tensor reals = stored.as_real();
  std::array<double, 4096> block;
  bool ascends = true;
  double last = -std::numeric_limits<double>::infinity();
  for (int64_t at = 0, total = reals.numel(); at < total; at += block.size()) {
    const int64_t count = std::min(std::ssize(block), total - at);
    reals.read(at, count, DType::kF64, block.data());
    for (const double x : std::span(block).first(count)) {
      survey.least = std::min(survey.least, x);
      survey.most = std::max(survey.most, x);
      ascends &= x >= last;
      last = x;
    }
  }
  ++survey.views;
  // Integers in order may be offsets, whatever their name. Beyond 2^52 a double
  // does not tell their range exactly.
  if (is_integral(stored.dtype()))
    survey.is_fixed |= (ascends && survey.least < survey.most) ||
                       std::max(-survey.least, survey.most) > 0x1p52;
}

// In the order of buffered_tensors.
std::vector<Input> survey_inputs(Arguments& arguments) {
  std::set<const TensorValue*> kept;
  for (const Argument& argument : arguments) {
    for_each_leaf(argument.value, [&](const Value& leaf) {
      const auto* tensor = leaf.get_if<TensorValue>();
      if (tensor != nullptr && must_keep_values(argument, tensor->dtype))
        kept.insert(tensor);
    });
  }
  // Beside floats or quantised bytes, wide integers are seldom the data.
  const auto is_wide_integer = [](const TensorValue* tensor) {
    return is_integral(tensor->dtype) && size_of(tensor->dtype) > 1;
  };
  const std::vector<TensorValue*> tensors = buffered_tensors(arguments);
  const bool has_other_data =
      std::ranges::any_of(tensors, [&](const TensorValue* tensor) {
        return !kept.contains(tensor) && !is_wide_integer(tensor);
      });
  std::map<std::pair<uint64_t, DType>, std::shared_ptr<Survey>> surveys;
  std::vector<Input> inputs;
  for (TensorValue* tensor : tensors) {
    std::shared_ptr<Survey>& survey = surveys[{tensor->storage, tensor->dtype}];
    if (!survey || tensor->storage == 0) survey = std::make_shared<Survey>();
    Input& input = inputs.emplace_back(Input{tensor, {}, survey});
    survey->is_fixed |=
        kept.contains(tensor) || (has_other_data && is_wide_integer(tensor));
    if (survey->is_fixed) continue;
    input.stored = StoredLayout(*tensor).gather(tensor->data);
    add_to_survey(input.stored, *survey);
  }
  return inputs;
}

template <typename Bits>
void mirror(std::span<Bits> elements, const Survey& survey) {
  auto sum = static_cast<int64_t>(survey.least + survey.most);
  // A constant has no range, and takes its neighbour towards 0 or 1.
  if (survey.least == survey.most) sum += sum > 0 ? -1 : 1;
  for (Bits& bits : elements)
    bits = static_cast<Bits>(static_cast<uint64_t>(sum) - bits);
}

template <typename Bits>
void negate_or_halve(std::span<Bits> elements, const DTypeInfo& type,
                     const Survey& survey) {
  constexpr auto kSign = static_cast<Bits>(Bits{1} << (8 * sizeof(Bits) - 1));
  // A huge negative number may stand for a mask, which must not turn positive.
  const bool is_huge =
      type.size > 1 && std::max(-survey.least, survey.most) > type.max / 4;
  if (survey.least < 0 && survey.most > 0 && !is_huge) {
    // In some 8-bit types the bits of -0 mean NaN.
    for (Bits& bits : elements) bits ^= (bits & (kSign - 1)) != 0 ? kSign : 0;
    return;
  }
  const auto step = static_cast<Bits>(Bits{1} << type.fraction_bits);
  const auto exponents = static_cast<Bits>(kSign - step);
  // No value becomes subnormal, since processors are slow on those.
  for (Bits& bits : elements) {
    const Bits exponent = bits & exponents;
    bits -= exponent > step && exponent != exponents ? step : 0;
  }
}

Tensor second_values_of(const Input& input) {
  const Survey& survey = *input.survey;
  if (survey.is_fixed || survey.least > survey.most) return {};
  const DType dtype = input.stored.dtype();
  if (!is_integral(dtype) && survey.least == 0 && survey.most == 0)
    return Tensor::full(dtype, input.stored.shape(), 0.5);
  Tensor second = input.stored.clone();
  with_bits(dtype, [&]<typename Bits>(Bits) {
    const std::span elements(second.data<Bits>(),
                             second.byte_count() / sizeof(Bits));
    if (is_integral(dtype))
      mirror(elements, survey);
    else
      negate_or_halve(elements, info(real_part(dtype)), survey);
  });
  return second;
}

// Whether two of a view's elements may lie at one address, as after `unfold`.
bool may_overlap_itself(const TensorValue& tensor) {
  std::multimap<int64_t, int64_t> sizes_by_stride;
  for (size_t axis = 0; axis < tensor.shape.size(); ++axis) {
    if (tensor.shape[axis] > 1 && tensor.strides[axis] != 0)
      sizes_by_stride.emplace(tensor.strides[axis], tensor.shape[axis]);
  }
  int64_t reach = 0;
  for (const auto& [stride, size] : sizes_by_stride) {
    if (stride <= reach) return true;
    reach += stride * (size - 1);
  }
  return false;
}

// Equal values stay equal, so an element comes out the same in every view.
void mix_by_value(const Tensor& first, const Tensor& second, uint64_t seed) {
  with_bits(first.dtype(), [&]<typename Bits>(Bits) {
    const std::span own(first.data<Bits>(), first.byte_count() / sizeof(Bits));
    for (size_t i = 0; i < own.size(); ++i) {
      if (Generator{seed ^ own[i]}.next() % 2 == 0)
        second.data<Bits>()[i] = own[i];
    }
  });
}

}  // namespace

std::vector<Tensor> second_values(const Call& call) {
  Arguments arguments = call.arguments;
  std::vector<Tensor> values;
  for (const Input& input : survey_inputs(arguments))
    values.push_back(second_values_of(input));
  return values;
}

void mix(DType dtype, int64_t size, const std::byte* first,
         const std::byte* second, std::byte* target, Generator& random) {
  with_bits(dtype, [&]<typename Bits>(Bits) {
    // The choices repeat, which saves drawing them. The period is a prime, so
    // that the rows of a matrix still differ.
    constexpr int64_t kPeriod = 1021;
    const int64_t total = size / static_cast<int64_t>(sizeof(Bits));
    std::array<Bits, kPeriod> choices;
    uint64_t drawn = 0;
    for (int64_t i = 0; i < std::min(total, kPeriod); ++i, drawn >>= 1) {
      if (i % 64 == 0) drawn = random.next();
      choices[i] = static_cast<Bits>(0 - (drawn & 1));
    }
    for (int64_t at = 0; at < total; at += kPeriod) {
      const Bits* a = reinterpret_cast<const Bits*>(first) + at;
      const Bits* b = reinterpret_cast<const Bits*>(second) + at;
      Bits* mixed = reinterpret_cast<Bits*>(target) + at;
      for (int64_t i = 0, count = std::min(kPeriod, total - at); i < count; ++i)
        mixed[i] = a[i] ^ ((a[i] ^ b[i]) & choices[i]);
    }
  });
}

std::optional<Call> with_new_values(const Call& call, Generator& random) {
  if (call.has_reference_for_these_values()) return std::nullopt;
  Call renewed = call;
  const uint64_t seed = random.next();
  bool has_changed = false;
  for (const Input& input : survey_inputs(renewed.arguments)) {
    const Tensor values = second_values_of(input);
    if (!values.defined()) continue;
    TensorValue& tensor = *input.tensor;
    if (input.survey->views > 1 || may_overlap_itself(tensor))
      mix_by_value(input.stored, values, seed);
    else
      mix(tensor.dtype, values.byte_count(), input.stored.data(), values.data(),
          values.data(), random);
    tensor.data = StoredLayout(tensor).view(values);
    tensor.fetch = nullptr;
    tensor.digest = 0;
    has_changed = true;
  }
  return has_changed ? std::optional(std::move(renewed)) : std::nullopt;
}

}  // namespace optape
