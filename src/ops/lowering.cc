#include "ops/lowering.h"

#include "core/error.h"
#include "kernels/parallel.h"

namespace optape {
namespace {

Tensor stored_value(const Estimate& estimate) {
  const Tensor& value = estimate.value;
  if (value.dtype() == estimate.dtype || !is_float(estimate.dtype) ||
      !is_float(value.dtype()))
    return value.to(estimate.dtype);
  Tensor stored = Tensor::empty(estimate.dtype, value.shape());
  parallel_for(value.numel(), grain_for(1), [&](int64_t begin, int64_t end) {
    value.read(begin, end - begin, estimate.dtype,
               stored.data() + begin * size_of(estimate.dtype));
  });
  return stored;
}

}  // namespace

Lowering::Lowering(const Call& call, const Evaluator& evaluator,
                   const Arguments& judged)
    : call_(call),
      evaluator_(evaluator),
      judged_(judged),
      read_(call.arguments.size()) {}

const Value& Lowering::value(std::string_view name) const {
  static const Value none;
  for (size_t i = 0; i < read_.size(); ++i) {
    if (call_.arguments[i].name != name) continue;
    read_[i] = true;
    return call_.arguments[i].value;
  }
  return none;
}

bool Lowering::has(std::string_view name) const {
  const Value* found = find_argument(call_.arguments, name);
  return found != nullptr && !found->is_none();
}

void Lowering::ignore(std::initializer_list<std::string_view> names) const {
  for (const std::string_view name : names) value(name);
}

void Lowering::reject(std::string_view name) const {
  if (!has(name)) throw Unsupported("a call without `{}`", name);
  throw Unsupported("{}={}", name, to_string(value(name)));
}

const TensorValue& Lowering::layout(std::string_view name) const {
  const auto* tensor = value(name).get_if<TensorValue>();
  if (tensor == nullptr) reject(name);
  return *tensor;
}

const Shape& Lowering::shape(std::string_view name) const {
  if (value(name).get_if<TensorValue>() == nullptr)
    throw InvalidCall("{} needs a tensor for `{}`", call_.op, name);
  return layout(name).shape;
}

Tensor Lowering::tensor(std::string_view name) const {
  Tensor result = elements_of(value(name));
  if (!result.defined()) reject(name);
  return result;
}

Tensor Lowering::optional_tensor(std::string_view name) const {
  return has(name) ? tensor(name) : Tensor();
}

std::vector<Tensor> Lowering::tensors(std::string_view name) const {
  const List* list = value(name).get_if<List>();
  if (list == nullptr) reject(name);
  std::vector<Tensor> result;
  for (const Value& item : *list) {
    result.push_back(elements_of(item));
    if (!result.back().defined() && !item.is_none()) reject(name);
  }
  return result;
}

double Lowering::real(std::string_view name) const {
  const Tensor number = tensor(name);
  if (number.numel() != 1) reject(name);
  return number.at(0);
}

double Lowering::real(std::string_view name, double otherwise) const {
  return has(name) ? real(name) : otherwise;
}

std::optional<double> Lowering::optional_real(std::string_view name) const {
  return has(name) ? std::optional(real(name)) : std::nullopt;
}

int64_t Lowering::integer(std::string_view name) const {
  const Tensor number = tensor(name);
  if (number.numel() != 1 || !is_integral(number.dtype())) reject(name);
  return number.integer_at(0);
}

int64_t Lowering::integer(std::string_view name, int64_t otherwise) const {
  return has(name) ? integer(name) : otherwise;
}

bool Lowering::flag(std::string_view name, bool otherwise) const {
  return has(name) ? integer(name) != 0 : otherwise;
}

Shape Lowering::integers(std::string_view name, Shape otherwise) const {
  if (!has(name)) return otherwise;
  const List* list = value(name).get_if<List>();
  if (list == nullptr) return {integer(name)};
  Shape result;
  for (const Value& item : *list) {
    const auto* number = item.get_if<int64_t>();
    if (number == nullptr) reject(name);
    result.push_back(*number);
  }
  return result;
}

std::string Lowering::text(std::string_view name, std::string otherwise) const {
  if (!has(name)) return otherwise;
  const auto* text = value(name).get_if<std::string>();
  if (text == nullptr) reject(name);
  return *text;
}

std::optional<DType> Lowering::dtype(std::string_view name) const {
  if (!has(name)) return std::nullopt;
  const auto* symbol = value(name).get_if<Symbol>();
  const std::optional<DType> found =
      find_dtype(symbol != nullptr ? symbol->name : text(name, ""));
  if (!found) reject(name);
  return found;
}

Tensor Lowering::judged(size_t output) const {
  return output < judged_.size() ? elements_of(judged_[output].value)
                                 : Tensor();
}

bool Lowering::ran_on_cpu() const {
  bool on_cpu = false;
  for_each_tensor(judged_, [&](const TensorValue& tensor) {
    on_cpu |= tensor.device == "cpu";
  });
  return on_cpu;
}

bool Lowering::ran_on_cuda() const {
  bool on_cuda = false;
  for_each_tensor(judged_, [&](const TensorValue& tensor) {
    on_cuda |= tensor.device.starts_with("cuda");
  });
  return on_cuda;
}

std::optional<DType> Lowering::recorded_dtype() const {
  for (const Argument& output : call_.outcome.outputs()) {
    if (const auto* tensor = output.value.get_if<TensorValue>()) {
      return tensor->dtype;
    }
  }
  return std::nullopt;
}

Outcome outcome_of(const Estimates& estimates) {
  Outcome outcome;
  for (const Estimate& estimate : estimates) {
    Value value;
    if (estimate.value.defined())
      value.content = TensorValue::of(stored_value(estimate));
    if (estimate.written.empty()) {
      outcome.results.push_back(std::move(value));
    } else if (!value.is_none()) {
      outcome.writes.push_back({estimate.written, std::move(value)});
    }
  }
  return outcome;
}

void Lowering::require_all_read() const {
  for (size_t i = 0; i < read_.size(); ++i) {
    const Argument& argument = call_.arguments[i];
    if (!read_[i] && !argument.value.is_none()) reject(argument.name);
  }
}

}  // namespace optape
