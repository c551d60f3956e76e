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

// A threshold that the user gives is the whole rule, unless they add to it.
double relative_part(DType dtype, const Tolerances& tolerances) {
  const Words& given = tolerances.given_flags;
  return contains(given,
                  fmt::format("expected_{}_threshold", name_of(dtype))) &&
                 !contains(given, "expected_rtol")
             ? 0
             : tolerances.relative;
}

bool is_close(double actual, double expected, double threshold, double relative,
              const Tolerances& tolerances) {
  if (actual == expected || (std::isnan(actual) && std::isnan(expected)))
    return true;
  if (!std::isfinite(expected) || !std::isfinite(actual)) return false;
  const double size = std::abs(expected);
  const double allowed = tolerances.mode == "absolute" ? threshold
                         : tolerances.mode == "relative"
                             ? threshold * size
                             : threshold + relative * size;
  return std::abs(actual - expected) <= allowed;
}

const std::byte* element(const Array& array, int64_t i) {
  return array.bytes.data() + i * array.type.element.bits / 8;
}

double number_in(const Array& array, int64_t i) {
  double value = 0;
  convert(array.type.element.dtype, element(array, i), 1, DType::kF64, &value,
          1, 1);
  return value;
}

std::optional<int64_t> first_difference(const Array& actual,
                                        const Array& expected,
                                        const Tolerances& tolerances) {
  const ElementType& type = expected.type.element;
  const std::optional<double> threshold = threshold_for(type.dtype, tolerances);
  const int64_t count = element_count(expected.type.shape);
  const double relative = relative_part(type.dtype, tolerances);
  for (int64_t i = 0; i < count; ++i) {
    const bool is_equal =
        type.bits < 8 ? format_element(actual, i) == format_element(expected, i)
                      : std::memcmp(element(actual, i), element(expected, i),
                                    type.bits / 8) == 0;
    if (!is_equal &&
        !(threshold && is_close(number_in(actual, i), number_in(expected, i),
                                *threshold, relative, tolerances))) {
      return i;
    }
  }
  return std::nullopt;
}

// As IREE prints two elements, but with more digits where those look the same.
std::pair<std::string, std::string> told_apart(const Array& a, const Array& b,
                                               int64_t i) {
  std::pair texts = {format_element(a, i), format_element(b, i)};
  if (texts.first != texts.second) return texts;
  const auto in_full = [i](const Array& array) {
    const double value = number_in(array, i);
    uint64_t bits = 0;
    std::memcpy(&bits, element(array, i), array.type.element.bits / 8);
    if (std::isnan(value)) return fmt::format("NAN with the bits {:X}", bits);
    return array.type.element.dtype == DType::kF64
               ? fmt::format("{}", value)
               : fmt::format("{}", static_cast<float>(value));
  };
  return {in_full(a), in_full(b)};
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
    const auto [ours, theirs] = told_apart(actual, expected, *at);
    clause =
        fmt::format("element at index {} ({}) does not match the expected ({})",
                    *at, ours, theirs);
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
  std::pair texts = {result.format(1), expected.format(1)};
  if (texts.first == texts.second)
    texts = told_apart(actual, expected.array, 0);
  return fmt::format("{} does not match the expected {}", texts.first,
                     texts.second);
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
