#include <algorithm>

#include "commands/source_flags.h"
#include "commands/tool.h"
#include "core/draft.h"
#include "tools/matmul_tests/data.h"
#include "tools/matmul_tests/mlir.h"
#include "tools/matmul_tests/suite_source.h"

namespace optape {
namespace {

void declare_suite(Flags& flags, SuiteOptions& options) {
  flags.add("--lhs_rhs_type", "TYPE", options.lhs_rhs_type,
            join(names_in(suite_types()), ", "));
  flags.add("--acc_type", "TYPE", options.acc_type,
            "i32, f32, f16 or bf16; by default i32 for i8, f32 for fp8, else "
            "the input type");
  flags.add("--shapes", "SET", options.shapes,
            join(names_in(shape_sets()), ", "));
  flags.add("--mnk", "M,N,K[,acc]", options.mnk,
            "Add a shape; acc adds the product to a matrix");
  flags.add("--shapes-from", "SOURCE", options.shapes_from,
            "Add the shapes of a recorded model");
  flags.add_switch("--transpose_rhs", options.transpose_rhs,
                   "The right operand is stored N x K");
  flags.add_list("--dynamicity", "KINDS", options.dynamicity,
                 "static, dynamic or mixed sizes");
  flags.add("--compilation_info", "COLLECTION", options.compilation_info,
            join(names_in(collections()), ", "));
  flags.add("--requirements", "FEATURES", options.requirements,
            "Skip the suite on a CPU without these, as +avx2,+fma");
  flags.add("--dialect", "DIALECT", options.dialect,
            "current (default), or 2024 for IREE of October 2024");
}

class SuiteFlags : public SourceFlags {
 public:
  void declare(Flags& flags) override {
    declare_suite(flags, options_);
    flags.add_list("--data", "KINDS", options_.data,
                   join(data_kinds(), ", ") + " (default: all)");
  }
  std::unique_ptr<Source> open() const override { return open_suite(options_); }
  void name(Results& results) const override {
    results.source = "matmul-tests " + join(options_.as_flags(), " ");
    results.rerun = {"matmul-tests", "run"};
    append(results.rerun, options_.as_flags());
  }

 private:
  SuiteOptions options_;
};

class GenerateCommand : public Command {
 public:
  void declare(Flags& flags) override {
    flags.add("--output_matmul_mlir", "FILE", matmul_path_,
              "The functions under test");
    flags.add("--output_calls_mlir", "FILE", calls_path_,
              "The calls that test them");
    declare_suite(flags, options_);
  }

  int run() override {
    if (matmul_path_.empty() || calls_path_.empty())
      throw UsageError(
          "give both --output_matmul_mlir and --output_calls_mlir");
    if (!matmul_path_.starts_with("/dev/") &&
        weakly_canonical(absolute(Path(matmul_path_))) ==
            weakly_canonical(absolute(Path(calls_path_))))
      throw UsageError("{} is named for both files", matmul_path_);
    const Suite suite(options_);
    // The two files belong together, so neither is replaced without the other.
    FileDraft matmuls(matmul_path_, std::array{bytes_of(matmul_file(suite))});
    FileDraft calls(calls_path_, std::array{bytes_of(calls_file(suite))});
    matmuls.commit();
    calls.commit();
    return 0;
  }

 private:
  std::string matmul_path_;
  std::string calls_path_;
  SuiteOptions options_;
};

// The one flag of IREE's generator that starts so, or nothing.
std::string generator_flag(const std::string& start) {
  Words flags = {"--output_matmul_mlir",
                 "--output_calls_mlir",
                 "--lhs_rhs_type",
                 "--acc_type",
                 "--shapes",
                 "--transpose_rhs",
                 "--compilation_info",
                 "--requirements"};
  std::erase_if(
      flags, [&](const std::string& flag) { return !flag.starts_with(start); });
  return flags.size() == 1 ? flags[0] : "";
}

// IREE's generator reads its flags with argparse: a unique prefix will do, a
// value may be empty, and the last of a flag counts.
Words respell_generator_flags(const Words& words) {
  std::vector<Words> groups;
  for (size_t i = 0; i < words.size(); ++i) {
    const auto [start, value] = split_once(words[i], '=');
    Words group = {generator_flag(start)};
    if (group[0].empty() ||
        (group[0] == "--transpose_rhs" && start != words[i])) {
      groups.push_back({words[i]});
      continue;
    }
    if (start != words[i]) {
      group.push_back(value);
    } else if (group[0] != "--transpose_rhs" && i + 1 < words.size() &&
               !words[i + 1].starts_with("--")) {
      group.push_back(words[++i]);
    }
    std::erase_if(groups,
                  [&](const Words& earlier) { return earlier[0] == group[0]; });
    groups.push_back(std::move(group));
  }
  Words respelled;
  for (const Words& group : groups) append(respelled, group);
  return respelled;
}

std::unique_ptr<Source> open_generated(const Path& path,
                                       std::unique_ptr<Source> found) {
  return !found && is_regular_file(path) ? open_suite_file(path)
                                         : std::move(found);
}

}  // namespace

Tool matmul_tests_tool() {
  return {
      .commands =
          {
              {"matmul-tests", nullptr,
               "Generate and run suites of matmul tests",
               "optape matmul-tests run --lhs_rhs_type=f32 --shapes=small",
               respell_generator_flags},
              {"matmul-tests generate", make_command<GenerateCommand>,
               "Write a suite as MLIR, for IREE's test runner",
               "optape matmul-tests generate --lhs_rhs_type=i8 --shapes=small "
               "--output_matmul_mlir=matmuls.mlir "
               "--output_calls_mlir=calls.mlir"},
              {"matmul-tests run",
               [] { return make_replay_of(std::make_unique<SuiteFlags>()); },
               "Run a suite on an engine, and judge every element",
               "optape matmul-tests run --lhs_rhs_type=f32 --shapes=large "
               "--engine "
               "module:my_gemm.cc"},
              {"matmul-tests bench",
               [] { return make_bench_of(std::make_unique<SuiteFlags>()); },
               "Time a suite's functions, if their outputs are right",
               "optape matmul-tests bench --lhs_rhs_type=f32 --shapes=large "
               "--engine cpu "
               "--engine iree"},
          },
      .source = {open_generated}};
}

}  // namespace optape
