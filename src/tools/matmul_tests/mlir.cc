#include "tools/matmul_tests/mlir.h"

#include <algorithm>
#include <cctype>
#include <set>

#include "core/error.h"

namespace optape {
namespace {

constexpr std::string_view kView = "!hal.buffer_view";

std::string upper_case(std::string text) {
  for (char& letter : text) letter = static_cast<char>(std::toupper(letter));
  return text;
}

std::string passed_type(const Suite& suite) {
  return suite.input->dtype == DType::kF8E4M3FNUZ ? "f32" : suite.input->name;
}

// The lowering config, and the settings that end the translation info.
std::pair<std::string, std::string> configuration_of(
    const Suite& suite, const GpuSchedule& schedule) {
  const Collection& collection = *suite.collection;
  Words levels;
  for (const Shape& level : schedule.levels) levels.push_back(to_string(level));
  if (!schedule.has_intrinsic()) {
    return {fmt::format("#iree_codegen.lowering_config<tile_sizes = [{}]>",
                        join(levels, ", ")),
            fmt::format(", {{pipeline_depth = {}, store_stage = 1}}",
                        collection.pipeline_depth)};
  }
  const auto& [accumulator, size, input] = schedule.intrinsic;
  const std::string layout = fmt::format(
      "#iree_gpu.mma_layout<{}_{}_{}x{}x{}_{}>",
      suite.is_dialect_2024() ? collection.family_2024 : collection.family,
      upper_case(accumulator), size[0], size[1], size[2], upper_case(input));
  std::string config =
      fmt::format("workgroup = {}, reduction = {}", levels[0], levels[1]);
  std::string settings =
      fmt::format(" subgroup_size = {}", collection.subgroup_size);
  if (suite.is_dialect_2024()) {
    settings += fmt::format(
        ", {{mma_schedule = #iree_gpu.mma_schedule<intrinsic = {}, "
        "subgroup_m_count = {}, subgroup_n_count = {}>}}",
        layout, schedule.subgroups[0], schedule.subgroups[1]);
  } else {
    config += fmt::format(
        ", mma_kind = {}, subgroup_basis = [[{}, {}, 1], [0, 1, 2]]", layout,
        schedule.subgroups[0], schedule.subgroups[1]);
  }
  return {"#iree_gpu.lowering_config<{" + config + "}>", settings};
}

std::string compilation_info(const Suite& suite, const MatmulTest& test) {
  const Collection& collection = *suite.collection;
  if (!suite.is_dialect_2024() && collection.pipeline.empty()) {
    throw UsageError(
        "IREE has removed the pipeline {}; --dialect=2024 writes it for a "
        "compiler of October 2024",
        collection.name);
  }
  const auto [config, settings] = configuration_of(suite, *test.schedule);
  return fmt::format(
      "#compilation{} = #iree_codegen.compilation_info<\n"
      "  lowering_config = {},\n"
      "  translation_info = {} workgroup_size = {}{}>>\n",
      test.index, config,
      suite.is_dialect_2024()
          ? "<" + collection.pipeline_2024
          : "#iree_codegen.translation_info<pipeline = " + collection.pipeline,
      to_string(test.schedule->workgroup), settings);
}

// Defines %acc.
std::string zero_accumulator(const Suite& suite, const MatmulTest& test,
                             const std::string& lhs, const std::string& rhs,
                             const std::string& result) {
  std::string text;
  Words sizes;
  const auto measure = [&](const std::string& size, const std::string& operand,
                           int axis, const std::string& type) {
    text += fmt::format(
        "  {0}_axis = arith.constant {1} : index\n"
        "  {0} = tensor.dim {2}, {0}_axis : {3}\n",
        size, axis, operand, type);
    sizes.push_back(size);
  };
  if (test.is_dynamic[0]) measure("%m", "%lhs", 0, lhs);
  if (test.is_dynamic[2])
    measure("%n", "%rhs", suite.options.transpose_rhs ? 0 : 1, rhs);
  return text + fmt::format(
                    "  %empty = tensor.empty({0}) : {1}\n"
                    "  %zero = arith.constant {2} : {3}\n"
                    "  %acc = linalg.fill ins(%zero : {3}) outs(%empty : {1}) "
                    "-> {1}\n",
                    join(sizes, ", "), result,
                    is_float(suite.accumulator->dtype) ? "0.0" : "0",
                    suite.accumulator->name);
}

std::string operation_of(const Suite& suite) {
  if (!suite.options.transpose_rhs) return "linalg.matmul";
  if (suite.is_dialect_2024()) return "linalg.matmul_transpose_b";
  return "linalg.matmul indexing_maps = [affine_map<(m, n, k) -> (m, k)>, "
         "affine_map<(m, n, k) -> (n, k)>, affine_map<(m, n, k) -> (m, n)>]";
}

std::string random_matrix(const std::string& name, int64_t rows,
                          int64_t columns, const std::string& type,
                          int64_t seed) {
  return fmt::format(
      "  %{0}_dim0 = arith.constant {1} : i64\n"
      "  %{0}_dim1 = arith.constant {2} : i64\n"
      "  %{0}_element_type = hal.element_type<{3}> : i32\n"
      "  %{0}_seed = arith.constant {4} : i32\n"
      "  %{0} = call @matmul_test.generate_random_matrix(%device, %{0}_dim0, "
      "%{0}_dim1, %{0}_element_type, %{0}_seed) : (!hal.device, i64, i64, i32, "
      "i32) -> {5}\n",
      name, rows, columns, type, seed, kView);
}

std::string call_of(const Suite& suite, const MatmulTest& test) {
  const auto [m, k, n, accumulates] = test.shape;
  const bool transposes = suite.options.transpose_rhs;
  std::string text = fmt::format(
      "func.func @{}() attributes {{\n  iree.reflection = {{description = "
      "\"{}\"}}\n}} {{\n"
      "  %device_index = arith.constant 0 : index\n"
      "  %device = hal.devices.get %device_index : !hal.device\n",
      test.name, test.description());
  text += random_matrix("lhs", m, k, passed_type(suite), test.seed);
  text += random_matrix("rhs", transposes ? n : k, transposes ? k : n,
                        passed_type(suite), test.seed + 1);
  if (accumulates) {
    // The function may overwrite its copy.
    for (const char* name : {"acc", "acc_copy"})
      text += random_matrix(name, m, n, suite.accumulator->name, test.seed + 2);
  } else {
    text += fmt::format("  %acc = util.null : {}\n", kView);
  }
  return text +
         fmt::format(
             "  %result = call @module.{0}(%lhs, %rhs{1}) : ({2}) -> {3}\n"
             "  %m = arith.constant {4} : i64\n"
             "  %k = arith.constant {5} : i64\n"
             "  %n = arith.constant {6} : i64\n"
             "  %transpose_rhs = arith.constant {7:d} : i32\n"
             "  call @matmul_test.check_matmul_results(%device, %m, %k, %n, "
             "%transpose_rhs, %lhs, %rhs, %acc, %result) : (!hal.device, i64, "
             "i64, i64, i32, {3}, {3}, {3}, {3}) -> ()\n"
             "  return\n}}\n",
             test.function, accumulates ? ", %acc_copy" : "",
             join(Words(accumulates ? 3 : 2, std::string(kView)), ", "), kView,
             m, k, n, transposes);
}

std::vector<MatmulTest> first_of_each_function(const Suite& suite) {
  std::set<std::string> seen;
  std::vector<MatmulTest> tests;
  std::ranges::copy_if(suite.tests, std::back_inserter(tests),
                       [&](const MatmulTest& test) {
                         return seen.insert(test.function).second;
                       });
  return tests;
}

std::string heading_of(const Suite& suite) {
  Words flags = suite.options.as_flags();
  // Once validated, a flag may hold white space only around its items.
  for (std::string& flag : flags)
    std::erase_if(flag, [](unsigned char c) { return std::isspace(c) != 0; });
  return fmt::format("{}{}\n", kSuiteMark, join(flags, " "));
}

}  // namespace

std::string function_of(const Suite& suite, const MatmulTest& test,
                        bool has_schedule) {
  has_schedule = has_schedule && test.schedule != nullptr;
  const MatrixSizes sizes = suite.sizes_of(test, "?");
  const auto tensor = [](const std::string& size, const std::string& type) {
    return "tensor<" + size + "x" + type + ">";
  };
  const std::string lhs = tensor(sizes.lhs, passed_type(suite));
  const std::string rhs = tensor(sizes.rhs, passed_type(suite));
  const std::string result = tensor(sizes.result, suite.accumulator->name);
  std::string text = has_schedule ? compilation_info(suite, test) : "";
  text += fmt::format(
      "func.func @{}(%lhs: {}, %rhs: {}{}) -> {} {{\n", test.function, lhs, rhs,
      test.shape.accumulates ? ", %acc: " + result : "", result);
  if (!test.shape.accumulates)
    text += zero_accumulator(suite, test, lhs, rhs, result);
  const std::string own_lhs = tensor(sizes.lhs, suite.input->name);
  const std::string own_rhs = tensor(sizes.rhs, suite.input->name);
  if (own_lhs != lhs) {
    text += fmt::format(
        "  %lhs_narrow = arith.truncf %lhs : {} to {}\n"
        "  %rhs_narrow = arith.truncf %rhs : {} to {}\n",
        lhs, own_lhs, rhs, own_rhs);
  }
  return text + fmt::format(
                    "  %result = {0} {1}ins(%lhs{2}, %rhs{2} : {3}, {4}) "
                    "outs(%acc : {5}) -> {5}\n"
                    "  return %result : {5}\n}}\n",
                    operation_of(suite),
                    has_schedule
                        ? fmt::format("{{compilation_info = #compilation{}}} ",
                                      test.index)
                        : "",
                    own_lhs != lhs ? "_narrow" : "", own_lhs, own_rhs, result);
}

std::string matmul_file(const Suite& suite) {
  std::string text = heading_of(suite);
  for (const MatmulTest& test : first_of_each_function(suite))
    text += "\n" + function_of(suite, test, true);
  return text;
}

std::string calls_file(const Suite& suite) {
  std::string text = heading_of(suite) + "builtin.module @calls ";
  if (!suite.requirements.empty()) {
    text += fmt::format(
        "attributes {{\n  iree.reflection = {{target_features = \"{}\"}}\n}} ",
        join(suite.requirements, ","));
  }
  text += fmt::format(
      "{{\n\nfunc.func private @matmul_test.generate_random_matrix(%device: "
      "!hal.device, %rows: i64, %columns: i64, %element_type: i32, %seed: i32) "
      "-> {0}\n"
      "func.func private @matmul_test.check_matmul_results(%device: "
      "!hal.device, %m: i64, %k: i64, %n: i64, %transpose_rhs: i32, %lhs: {0}, "
      "%rhs: {0}, %acc: {0}, %result: {0})\n\n",
      kView);
  for (const MatmulTest& test : first_of_each_function(suite)) {
    text += fmt::format(
        "func.func private @module.{0}(%lhs: {1}, %rhs: {1}{2}) -> {1}\n",
        test.function, kView,
        test.shape.accumulates ? fmt::format(", %acc: {}", kView) : "");
  }
  for (const MatmulTest& test : suite.tests)
    text += "\n" + call_of(suite, test);
  return text + "\n}\n";
}

}  // namespace optape
