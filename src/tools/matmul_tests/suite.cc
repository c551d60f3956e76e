#include "tools/matmul_tests/suite.h"

#include <algorithm>
#include <cctype>

#include "core/error.h"
#include "tools/matmul_tests/model_shapes.h"

namespace optape {
namespace {

template <typename Row>
const Row* choose(std::string_view flag, const std::string& name,
                  const std::vector<Row>& table) {
  require_choice(flag, name, names_in(table));
  return &*std::ranges::find(table, name, &Row::name);
}

MatmulShape parse_mnk(const std::string& text) {
  Words parts = split(text, ',');
  const bool accumulates = parts.size() == 4 && trim(parts[3]) == "acc";
  if (accumulates) parts.pop_back();
  Shape sizes;
  for (const std::string& part : parts)
    sizes.push_back(parse_integer(trim(part)).value_or(0));
  if (sizes.size() != 3 || std::ranges::min(sizes) < 1)
    throw UsageError("--mnk {}: write M,N,K or M,N,K,acc, with sizes from 1 up",
                     text);
  for (size_t i = 0; i < 3; ++i) {
    if (sizes[i] > INT32_MAX / sizes[(i + 1) % 3])
      throw UsageError(
          "--mnk {}: a matrix has to have fewer than 2^31 elements", text);
  }
  return {sizes[0], sizes[2], sizes[1], accumulates};
}

ShapeSet shapes_of(const SuiteOptions& options) {
  // Today's generator names custom shapes so.
  const bool has_set =
      !options.shapes.empty() && options.shapes != "custom_mnk";
  ShapeSet set = has_set ? *choose("--shapes", options.shapes, shape_sets())
                         : ShapeSet{"", {}, {"static"}};
  for (const std::string& text : options.mnk)
    set.shapes.push_back(parse_mnk(text));
  if (set.shapes.empty()) {
    throw UsageError("give --shapes ({}), --mnk or --shapes-from",
                     join(names_in(shape_sets()), ", "));
  }
  if (!options.dynamicity.empty()) set.dynamicities = options.dynamicity;
  for (const std::string& name : set.dynamicities)
    require_choice("--dynamicity", name, {"static", "dynamic", "mixed"});
  return set;
}

Words parse_requirements(const std::string& text) {
  Words features;
  for (const std::string& part : split(text, ',')) {
    std::string_view feature = trim(part);
    while (feature.starts_with('+')) feature.remove_prefix(1);
    if (!std::ranges::all_of(feature, [](unsigned char c) {
          return std::isalnum(c) != 0 || c == '_' || c == '.' || c == '-';
        })) {
      throw UsageError("--requirements: '{}' is no name of a CPU feature",
                       part);
    }
    if (!feature.empty()) features.emplace_back(feature);
  }
  return features;
}

std::vector<const GpuSchedule*> schedules_of(const Collection* collection,
                                             const std::string& input) {
  if (collection == nullptr) return {nullptr};
  std::vector<const GpuSchedule*> schedules;
  Words others;
  for (const GpuSchedule& schedule : collection->schedules) {
    if (schedule.input.empty() || schedule.input == input) {
      schedules.push_back(&schedule);
    } else if (!contains(others, schedule.input)) {
      others.push_back(schedule.input);
    }
  }
  if (!schedules.empty()) return schedules;
  throw UsageError(
      "the suite would be empty: the matrix instructions of {} take no {}, "
      "only {}",
      collection->name, input, join(others, ", "));
}

const SuiteType* accumulator_of(const std::string& given,
                                const SuiteType& input,
                                const GpuSchedule* schedule) {
  const bool is_fixed = schedule != nullptr && schedule->has_intrinsic();
  const std::string usual =
      is_fixed ? schedule->intrinsic.accumulator : input.accumulators[0];
  if (!given.empty())
    require_choice("--acc_type", given, {"i32", "f32", "f16", "bf16"});
  if (!given.empty() && is_fixed && given != usual)
    throw UsageError(
        "--acc_type {}: this collection's instructions sum {} in {}, and IREE "
        "cannot compile its schedules for another type",
        given, input.name, usual);
  if (contains({"f16 bf16", "bf16 f16", "f8E4M3FNUZ f16"},
               input.name + " " + given))
    throw UsageError(
        "--acc_type {0}: IREE cannot compile the conversion from {1} to {0} "
        "within a product",
        given, input.name);
  return choose("--acc_type", given.empty() ? usual : given, suite_types());
}

// The six mixtures take turns.
std::array<bool, 3> dynamic_sizes(const std::string& dynamicity,
                                  size_t shape_index) {
  const size_t mask = dynamicity == "mixed"     ? shape_index % 6 + 1
                      : dynamicity == "dynamic" ? 7
                                                : 0;
  return {(mask & 1) != 0, (mask & 2) != 0, (mask & 4) != 0};
}

std::string suffix_of(const Collection& collection,
                      const GpuSchedule& schedule) {
  std::string suffix = "_for_" + collection.name_in_functions;
  if (schedule.has_intrinsic()) {
    const Shape& size = schedule.intrinsic.size;
    suffix += fmt::format("_{}_{}x{}x{}", collection.family_2024, size[0],
                          size[1], size[2]);
  }
  Shape numbers;
  for (const Shape& level : schedule.levels)
    numbers = concatenate(numbers, level);
  for (const int64_t number : concatenate(numbers, schedule.workgroup))
    suffix += fmt::format("_{}", number);
  return suffix;
}

void give_names(const Suite& suite, MatmulTest& test) {
  const MatrixSizes sizes = suite.sizes_of(test, "DYN");
  const auto [m, k, n, accumulates] = test.shape;
  test.function = fmt::format(
      "matmul_{0}{1}x{4}_times_{2}x{4}_into_{3}x{5}{6}",
      accumulates ? "accumulate_" : "", sizes.lhs, sizes.rhs, sizes.result,
      suite.input->name, suite.accumulator->name,
      test.schedule != nullptr ? suffix_of(*suite.collection, *test.schedule)
                               : "");
  test.name = fmt::format("{}_{}_{}_{}{}_{}", test.function, m, k, n,
                          accumulates ? "_acc" : "", test.index);
}

}  // namespace

void require_choice(std::string_view flag, const std::string& value,
                    const Words& choices) {
  if (contains(choices, value)) return;
  throw UsageError("{} {}; choose from {}", flag,
                   value.empty() ? "is missing" : "cannot be '" + value + "'",
                   join(choices, ", "));
}

std::string MatmulTest::description() const {
  return fmt::format("Matmul shape (MxKxN): {}x{}x{}", shape.m, shape.k,
                     shape.n);
}

Suite::Suite(SuiteOptions given)
    : options(std::move(given)),
      input(choose("--lhs_rhs_type", options.lhs_rhs_type, suite_types())),
      collection(options.compilation_info.empty()
                     ? nullptr
                     : choose("--compilation_info", options.compilation_info,
                              collections())),
      requirements(parse_requirements(options.requirements)) {
  if (!options.dialect.empty())
    require_choice("--dialect", options.dialect, {"current", "2024"});
  const std::vector<const GpuSchedule*> schedules =
      schedules_of(collection, input->name);
  accumulator = accumulator_of(options.acc_type, *input, schedules[0]);
  if (!options.shapes_from.empty()) {
    for (const auto& [m, k, n, accumulates] :
         shapes_used_by(options.shapes_from))
      options.mnk.push_back(
          fmt::format("{},{},{}{}", m, n, k, accumulates ? ",acc" : ""));
    options.shapes_from.clear();
  }
  const ShapeSet set = shapes_of(options);
  int64_t seed = 2;
  for (const GpuSchedule* schedule : schedules) {
    for (size_t i = 0; i < set.shapes.size(); ++i) {
      for (const std::string& dynamicity : set.dynamicities) {
        tests.push_back({"", "", std::ssize(tests), set.shapes[i],
                         dynamic_sizes(dynamicity, i), schedule, seed});
        give_names(*this, tests.back());
        seed += set.shapes[i].accumulates ? 3 : 2;
      }
    }
  }
}

MatrixSizes Suite::sizes_of(const MatmulTest& test,
                            const std::string& unknown) const {
  const std::string m =
      test.is_dynamic[0] ? unknown : std::to_string(test.shape.m);
  const std::string k =
      test.is_dynamic[1] ? unknown : std::to_string(test.shape.k);
  const std::string n =
      test.is_dynamic[2] ? unknown : std::to_string(test.shape.n);
  return {m + "x" + k, options.transpose_rhs ? n + "x" + k : k + "x" + n,
          m + "x" + n};
}

}  // namespace optape
