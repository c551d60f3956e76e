#include "ops/schema.h"

#include <algorithm>
#include <map>

#include "core/error.h"
#include "ops/functions.h"

namespace optape {
namespace {

std::map<std::string, OpSchema, std::less<>>& schemas() {
  static std::map<std::string, OpSchema, std::less<>> all;
  return all;
}

bool is_elementwise(const OpSchema* op) {
  return find_function(op->name) != nullptr && op->attributes.empty();
}

}  // namespace

bool add_op(OpSchema schema) {
  const std::string name = schema.name;
  return schemas().emplace(name, std::move(schema)).second;
}

const OpSchema* find_op(std::string_view name) {
  const auto found = schemas().find(name);
  return found == schemas().end() ? nullptr : &found->second;
}

const OpSchema& op_named(std::string_view name) {
  if (const OpSchema* op = find_op(name)) return *op;
  Words names;
  for (const OpSchema* op : all_ops()) {
    if (!is_elementwise(op)) names.push_back(op->name);
  }
  throw InvalidCall(
      "'{}' is not a core op; choose from {}, or an elementwise function such "
      "as add, exp or silu",
      name, join(names, ", "));
}

std::vector<const OpSchema*> all_ops() {
  std::vector<const OpSchema*> ops;
  for (const auto& [name, op] : schemas()) ops.push_back(&op);
  std::stable_partition(ops.begin(), ops.end(), std::not_fn(is_elementwise));
  return ops;
}

Shape shape_of_x(const Lowering& call) { return call.shape("x"); }

DType stored_type(const Lowering& call, std::string_view input) {
  const DType dtype = call.tensor(input).dtype();
  const DType stored = call.recorded_dtype().value_or(dtype);
  // Only a cast or a comparison turns floats into integers.
  return is_float(dtype) && is_integral(stored) ? dtype : stored;
}

DType arithmetic_type(const Lowering& call, std::string_view input) {
  const DType dtype = call.tensor(input).dtype();
  const DType result = stored_type(call, input);
  return is_float(dtype) && result == DType::kF64 ? dtype : result;
}

}  // namespace optape
