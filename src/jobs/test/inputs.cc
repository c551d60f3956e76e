#include "jobs/test/inputs.h"

#include <algorithm>

#include "bindings/outputs.h"
#include "generate/values.h"

namespace optape {
namespace {

std::vector<Input> inputs_of(const Subject& subject,
                             const ReferenceFacts& facts) {
  std::vector<Input> inputs;
  for (const Argument& argument : subject.example.arguments) {
    const bool is_weight = argument.name.starts_with(kWeightPrefix);
    if ((is_context(argument) && !is_weight) ||
        contains(subject.fixed_weights, argument.name))
      continue;
    for (const auto& [name, value] : leaves_of(argument)) {
      const auto* tensor = value.get_if<TensorValue>();
      if (tensor == nullptr) continue;
      const bool has_values = tensor->data.defined() &&
                              !is_complex(tensor->dtype) &&
                              !is_packed(tensor->dtype);
      inputs.push_back(
          {.name = name,
           .example = *tensor,
           .profile = Profile(has_values ? tensor->data : Tensor::scalar(1)),
           .facts = facts.of(name),
           .is_weight = is_weight,
           .is_written = contains(subject.may_write, name) ||
                         contains(subject.may_write, argument.name)});
    }
  }
  return inputs;
}

std::map<std::string, int64_t> ranks_of(const std::vector<Input>& inputs) {
  std::map<std::string, int64_t> ranks = {{Probe::kUpstream, 0}};
  for (const Input& input : inputs)
    ranks[input.name] = std::ssize(input.example.shape);
  return ranks;
}

void set_leaf(Arguments& arguments, const std::string& name,
              const Value& value) {
  for (Argument& argument : arguments) {
    if (!name.starts_with(argument.name)) continue;
    const Arguments leaves = leaves_of(argument);
    size_t next = 0;
    for_each_leaf(argument.value, [&](Value& leaf) {
      if (leaves[next++].name == name) leaf = value;
    });
  }
}

}  // namespace

std::string Axis::key() const {
  return fmt::format("{}.shape[{}]", members[0].leaf, members[0].axis);
}

int64_t Axis::size_in(const Probe& probe) const {
  return parse_integer(probe.at(key())).value_or(base);
}

InputMaker::InputMaker(const Subject& subject, ReferenceFacts facts,
                       uint64_t seed)
    : subject_(subject),
      facts_(std::move(facts)),
      seed_(seed),
      inputs_(inputs_of(subject, facts_)),
      pins_(subject.pins, ranks_of(inputs_)) {
  for (Input& input : inputs_) classify(input);
  for (const std::string& name : subject.may_write) {
    if (find(name) == nullptr && name != Probe::kUpstream &&
        find_argument(subject.example.arguments, name) == nullptr)
      throw UsageError("may_write: there is no input `{}`", name);
  }
}

void InputMaker::classify(Input& input) const {
  Profile& profile = input.profile;
  const DType dtype = input.example.dtype;
  if (is_float(dtype) && !profile.is_discrete())
    input.kind = Input::Kind::kReal;
  if (input.facts.needs_positive && profile.lowest() >= 0)
    profile.least_allowed = 0;
  if (input.facts.is_probability && profile.lowest() >= 0 &&
      profile.highest() <= 1)
    std::tie(profile.least_allowed, profile.most_allowed) = std::pair(0, 1);
  if (const auto range = pins_.range_of(input.name))
    std::tie(profile.least_allowed, profile.most_allowed) = *range;
  Arguments known = subject_.attributes;
  std::ranges::copy(subject_.example.arguments, std::back_inserter(known));
  if (!input.facts.index && !pins_.range_of(input.name))
    input.quantised = QuantisedInput::of(input.name, input.example, known);
  // Only fp8 data has the recipes of other floats as well.
  if (input.quantised && !contains(input.quantised->recipes(), "extremes"))
    input.kind = Input::Kind::kOther;
  if (input.quantised && size_of(dtype) > 1) input.kind = Input::Kind::kOther;
  if (!holds_counts(dtype) || input.quantised) return;
  const bool may_be_offsets =
      input.example.shape.size() == 1 && profile.is_sorted();
  for (const Input& other : inputs_) {
    const Shape& shape = other.example.shape;
    const auto axis =
        std::ranges::find(shape, static_cast<int64_t>(profile.highest()));
    if (may_be_offsets && &other != &input && axis != shape.end() &&
        !input.segmented)
      input.segmented = SizeSlot{other.name, axis - shape.begin()};
  }
  if (input.segmented) input.kind = Input::Kind::kOffsets;
  if (input.facts.index &&
      profile.highest() < static_cast<double>(input.facts.index->bound))
    input.kind = Input::Kind::kIndices;
}

const Input* InputMaker::find(const std::string& name) const {
  const auto found = std::ranges::find(inputs_, name, &Input::name);
  return found == inputs_.end() ? nullptr : &*found;
}

std::optional<DType> InputMaker::main_dtype() const {
  for (const Input& input : inputs_) {
    if (is_float(input.example.dtype)) return input.example.dtype;
  }
  return std::nullopt;
}

uint64_t InputMaker::seed_for(const std::string& name,
                              const Probe& probe) const {
  uint64_t seed = seed_;
  for (const char letter : name + probe.at("draw"))
    seed = Generator{seed + static_cast<unsigned char>(letter)}.next();
  return seed;
}

std::map<std::string, Shape> InputMaker::shapes_for(const Axes& axes,
                                                    const Probe& probe) const {
  Shapes shapes;
  for (const Input& input : inputs_) shapes[input.name] = input.example.shape;
  for (const Axis& axis : axes) {
    for (const SizeSlot& slot : axis.members) {
      if (slot.axis != SizeSlot::kInteger)
        shapes[slot.leaf][slot.axis] = slot.size_for(axis.size_in(probe));
    }
  }
  return shapes;
}

TensorValue InputMaker::make(const Input& input, const Shapes& shapes,
                             const Probe& probe) const {
  const TensorValue& example = input.example;
  const Shape& shape = shapes.at(input.name);
  const std::string layout = probe.at(input.name + ".layout");
  const std::string values = probe.at(input.name + ".values");
  DType dtype = example.dtype;
  if (dtype == main_dtype())
    dtype = find_dtype(probe.at("dtype")).value_or(dtype);
  const bool is_fixed =
      pins_.holds(input.name, "values") || example.shape.empty();
  const bool is_kept = fits(input, shapes) && values.empty() &&
                       (is_fixed || probe.at("draw").empty());
  if (is_kept && layout.empty() && dtype == example.dtype) return example;

  TensorValue tensor = TensorValue::without_elements(dtype, shape);
  tensor.absent = example.absent;
  tensor.device = example.device;
  tensor.storage = static_cast<uint64_t>(&input - inputs_.data() + 1) << 40;
  tensor.strides = example.strides == row_major_strides(example.shape)
                       ? row_major_strides(shape)
                       : strides_for(example, shape, 0);
  if (!layout.empty()) lay_out(tensor, layout);
  if (!example.data.defined()) return tensor;

  const uint64_t seed = seed_for(input.name, probe);
  const auto [kind, amount] = split_once(values, ':');
  const std::set<double>& points = input.facts.thresholds;
  Tensor data = is_kept           ? example.data
                : input.quantised ? input.quantised->draw(shape, kind, seed)
                                  : Tensor();
  if (data.defined()) {
    data = data.to(dtype);
  } else if (input.kind == Input::Kind::kIndices) {
    data = draw_indices(input, shapes, kind, seed);
  } else if (input.segmented) {
    data = draw_offsets(input, shape[0], bound_of(input, shapes), seed);
  } else if (holds_counts(dtype) && !input.quantised) {
    data = draw_counts(input, shapes, kind, seed);
  } else if (is_complex(dtype)) {
    data = random_tensor(dtype, shape, Distribution::normal(), seed);
  } else {
    data = input.profile.draw(dtype, shape,
                              {kind.empty() ? "similar" : kind,
                               parse_real(amount).value_or(1),
                               {points.begin(), points.end()}},
                              seed);
  }
  set_elements(tensor, data.reshape(shape));
  return tensor;
}

Call InputMaker::forward_call(const Axes& axes, const Probe& probe) const {
  Call call = subject_.example;
  const Shapes shapes = shapes_for(axes, probe);
  for (const Input& input : inputs_) {
    set_leaf(call.arguments, input.name, {make(input, shapes, probe)});
    if (probe.at("call") == "second" && input.kind == Input::Kind::kReal &&
        !input.is_weight) {
      TensorValue earlier = make(input, shapes, probe.with("draw", "earlier"));
      earlier.storage = 0;
      call.arguments.push_back({kEarlierPrefix + input.name, {earlier}});
    }
  }
  for (const Axis& axis : axes) {
    for (const SizeSlot& slot : axis.members) {
      if (slot.axis == SizeSlot::kInteger)
        set_leaf(call.arguments, slot.leaf,
                 {slot.size_for(axis.size_in(probe))});
    }
  }
  const std::string chosen = probe.at("gradients");
  const Words wanted = chosen.empty()     ? subject_.differentiable
                       : chosen == "none" ? Words()
                                          : Words{chosen};
  if (!wanted.empty())
    call.arguments.push_back({kRequiresGrad, words_as_value(wanted)});
  return call;
}

Call InputMaker::backward_call(Call call, const Outcome& forward,
                               const Probe& probe) const {
  const std::string layout =
      probe.at(std::string(Probe::kUpstream) + ".layout");
  List gradients;
  for (const Argument& output : returned_by(forward)) {
    const auto* result = output.value.get_if<TensorValue>();
    if (result == nullptr || !is_float(result->dtype)) continue;
    TensorValue gradient =
        TensorValue::without_elements(result->dtype, result->shape);
    gradient.absent.clear();
    gradient.device = result->device;
    gradient.strides = row_major_strides(result->shape);
    if (contains(layouts_for_rank(std::ssize(result->shape)), layout))
      lay_out(gradient, layout);
    const uint64_t seed = seed_for(Probe::kUpstream + output.name, probe);
    Tensor values = random_tensor(result->dtype, result->shape,
                                  Distribution::normal(), seed);
    // One number near 0 would hide the errors of a whole pass.
    if (values.numel() == 1)
      values = random_tensor(result->dtype, result->shape,
                             Distribution::uniform(-2, -0.5), seed);
    if (probe.at(std::string(Probe::kUpstream) + ".values") == "ones")
      values = Tensor::full(result->dtype, result->shape, 1);
    set_elements(gradient, values);
    gradients.push_back({gradient});
  }
  call.op += ".backward";
  call.arguments.push_back({kUpstreams, {gradients}});
  return call;
}

}  // namespace optape
