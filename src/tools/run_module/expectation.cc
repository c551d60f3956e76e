#include "tools/run_module/expectation.h"

#include <cmath>
#include <cstring>

#include "core/convert.h"
#include "core/error.h"
#include "core/text.h"
#include "formats/value_text.h"

namespace optape {
namespace {

using Form = Operand::Form;

// Nothing for a type whose bytes must be equal.
std::optional<double> threshold_for(DType dtype, const Tolerances& tolerances) {
  if (tolerances.mode == "exact") return std::nullopt;
  switch (dtype) {
    case DType::kF16:
      return tolerances.f16;
    case DType::kBF16:
      return tolerances.bf16;
    case DType::kF32:
      return tolerances.f32;
    case DType::kF64:
      return tolerances.f64;
    default:
      return std::nullopt;
  }
}

bool is_close(double actual, double expected, double threshold,
              const Tolerances& tolerances) {
  if (actual == expected || (std::isnan(actual) && std::isnan(expected)))
    return true;
  if (!std::isfinite(expected) || !std::isfinite(actual)) return false;
  const double size = std::abs(expected);
  const double allowed = tolerances.mode == "absolute" ? threshold
                         : tolerances.mode == "relative"
                             ? threshold * size
                             : threshold + tolerances.relative * size;
  return std::abs(actual - expected) <= allowed;
}

std::optional<int64_t> first_difference(const Array& actual,
                                        const Array& expected,
                                        const Tolerances& tolerances) {
  const ElementType& type = expected.type.element;
  const std::optional<double> threshold = threshold_for(type.dtype, tolerances);
  const int64_t count = element_count(expected.type.shape);
  const auto element = [&](const Array& array, int64_t i) {
    return array.bytes.data() + i * type.bits / 8;
  };
  const auto number = [&](const Array& array, int64_t i) {
    double value = 0;
    convert(type.dtype, element(array, i), 1, DType::kF64, &value, 1, 1);
    return value;
  };
  for (int64_t i = 0; i < count; ++i) {
    const bool is_equal =
        type.bits < 8 ? format_element(actual, i) == format_element(expected, i)
                      : std::memcmp(element(actual, i), element(expected, i),
                                    type.bits / 8) == 0;
    if (!is_equal &&
        !(threshold && is_close(number(actual, i), number(expected, i),
                                *threshold, tolerances))) {
      return i;
    }
  }
  return std::nullopt;
}

std::string compare_arrays(const Array& actual, const Array& expected,
                           const Tolerances& tolerances) {
  constexpr int64_t kShown = 1024;
  std::string clause;
  if (actual.type.shape != expected.type.shape ||
      !actual.type.element.matches(expected.type.element)) {
    clause = fmt::format("metadata is {}; expected that the view matches {}",
                         actual.type.name(), expected.type.name());
  } else if (const auto at = first_difference(actual, expected, tolerances)) {
    clause = fmt::format(
        "element at index {} ({}) does not match the expected ({})", *at,
        format_element(actual, *at), format_element(expected, *at));
  } else {
    return {};
  }
  return fmt::format(
      "{}; expected that the view is equal to contents of a view of {}\n"
      "  expected:\n{}\n  actual:\n{}",
      clause, expected.type.name(), format_array(expected, kShown),
      format_array(actual, kShown));
}

std::string compare(const Operand& result, const Operand& expected,
                    const Tolerances& tolerances) {
  if (expected.form == Form::kNull) return {};
  if (!result.has_elements() ||
      (result.form == Form::kScalar) != (expected.form == Form::kScalar)) {
    return fmt::format("variant types mismatch; expected {} but got {}",
                       expected.kind(), result.kind());
  }
  Array actual = result.array;
  // Bare storage has no type but the one that is expected of it.
  if (result.form == Form::kStorage &&
      actual.bytes.numel() == expected.array.bytes.numel()) {
    actual.type = expected.array.type;
  }
  std::string difference = compare_arrays(actual, expected.array, tolerances);
  if (difference.empty() || result.form != Form::kScalar) return difference;
  return fmt::format("{} does not match the expected {}", result.format(1),
                     expected.format(1));
}

}  // namespace

void Tolerances::validate() const {
  if (!contains({"approximate", "exact", "absolute", "relative"}, mode)) {
    throw UsageError(
        "--equality_mode={}: choose approximate, exact, absolute or relative",
        mode);
  }
}

std::string describe_differences(const Operands& results,
                                 const Operands& expected,
                                 const Tolerances& tolerances) {
  if (expected.size() != results.size()) {
    return fmt::format("[FAILED] expected {} list elements but {} provided\n",
                       expected.size(), results.size());
  }
  std::string text;
  for (size_t i = 0; i < results.size(); ++i) {
    const std::string difference = compare(results[i], expected[i], tolerances);
    if (!difference.empty()) {
      text += fmt::format("[FAILED] result[{}]: {}\n", i, difference);
    }
  }
  return text;
}

}  // namespace optape
