#include "tools/matmul_tests/suite_source.h"

#include <algorithm>
#include <future>

#include "core/error.h"
#include "engines/engine.h"
#include "kernels/cpu_features.h"
#include "tools/matmul_tests/data.h"
#include "tools/matmul_tests/mlir.h"

namespace optape {
namespace {

class SuiteSource : public Source {
 public:
  explicit SuiteSource(const SuiteOptions& options) : suite_(options) {
    const Words& checkable = suite_.input->accumulators;
    if (!contains(checkable, suite_.accumulator->name))
      throw UsageError(
          "--acc_type {0}: such a suite can be generated, but not run. It "
          "converts its operands "
          "to {0} before it multiplies them, which no kernel and not even "
          "IREE's "
          "runner takes. A test of {1} sums in {2}",
          suite_.accumulator->name, suite_.input->name,
          join(checkable, " or "));
    for (const std::string& kind : options.data) {
      if (kind != "all") require_choice("--data", kind, data_kinds());
    }
    std::ranges::copy_if(
        data_kinds(), std::back_inserter(kinds_), [&](const std::string& kind) {
          return options.data.empty() || contains(options.data, "all") ||
                 contains(options.data, kind);
        });
    std::ranges::copy_if(
        suite_.requirements, std::back_inserter(lacking_),
        [](const std::string& name) { return !has_cpu_feature(name); });
  }

  int64_t size() const override {
    return std::ssize(kinds_) * std::ssize(suite_.tests);
  }

  Call call(int64_t index) const override {
    const MatmulTest& test = test_at(index);
    Call call;
    call.id = id_at(index);
    call.op = "matmul";
    call.state = lacking_.empty() ? CallState::kNotRun : CallState::kExcused;
    call.arguments = arguments_of(test, kind_at(index));
    const DType result = suite_.accumulator->dtype;
    call.outcome.results = {
        {TensorValue::without_elements(result, {test.shape.m, test.shape.n})}};
    if (size_of(result) == 2)
      call.numerics = call.numerics.with(Setting::kAccumulate16);
    call.plan = {test.function,
                 test.schedule != nullptr ? test.schedule->tile() : Shape(),
                 std::make_shared<TestCode>(
                     TestCode{[this, &test](TestCode::Target target) {
                       return function_of(suite_, test,
                                          target == TestCode::Target::kGpu);
                     }})};
    call.origin.site.code = test.description();
    if (test.schedule != nullptr)
      call.origin.site.code += ", tile " + to_string(call.plan->tile);
    return call;
  }

  // A test's name alone stands for its first kind of data.
  std::optional<int64_t> find(std::string_view id) const override {
    for (int64_t i = 0; i < size(); ++i) {
      if (id == test_at(i).name || id == id_at(i)) return i;
    }
    return std::nullopt;
  }

  std::vector<Notice> notices() const override {
    if (lacking_.empty()) return {};
    return {{.text = fmt::format("the suite is skipped: it requires {}, which "
                                 "this CPU does not report",
                                 join(lacking_, " and ")),
             .is_excuse = true}};
  }

 private:
  const MatmulTest& test_at(int64_t index) const {
    return suite_.tests[index % suite_.tests.size()];
  }
  const std::string& kind_at(int64_t index) const {
    return kinds_.at(index / suite_.tests.size());
  }
  std::string id_at(int64_t index) const {
    return test_at(index).name + ":" + kind_at(index);
  }

  Arguments arguments_of(const MatmulTest& test,
                         const std::string& kind) const {
    const auto [m, k, n, accumulates] = test.shape;
    const bool transposes = suite_.options.transpose_rhs;
    // The operands are made together, when the first is wanted.
    const std::shared_future<std::vector<Tensor>> operands = std::async(
        std::launch::deferred,
        [this, &test, &kind] { return operands_of(suite_, test, kind); });
    Arguments arguments;
    const auto add = [&](const std::string& name, DType dtype,
                         const Shape& shape) {
      TensorValue tensor = TensorValue::without_elements(dtype, shape);
      tensor.absent.clear();
      tensor.fetch = [operands, i = arguments.size()] {
        return operands.get()[i];
      };
      arguments.push_back({name, {std::move(tensor)}});
    };
    add("a", suite_.input->dtype, {m, k});
    add("b", suite_.input->dtype, transposes ? Shape{n, k} : Shape{k, n});
    if (accumulates) add("addend", suite_.accumulator->dtype, {m, n});
    if (transposes) arguments.push_back({"transpose_b", {true}});
    return arguments;
  }

  Suite suite_;
  Words kinds_;
  Words lacking_;
};

}  // namespace

std::unique_ptr<Source> open_suite(const SuiteOptions& options) {
  return std::make_unique<SuiteSource>(options);
}

std::unique_ptr<Source> open_suite_file(const Path& path) {
  std::string start(kSuiteMark.size() + 3, '\0');  // With any byte order mark.
  File(path, File::Mode::kReadNamed).read(0, start.data(), std::ssize(start));
  if (start.find(kSuiteMark) == std::string::npos) return nullptr;
  const std::string text = read_text(path);
  const size_t first = text.find(kSuiteMark) + kSuiteMark.size();
  try {
    return open_suite(SuiteOptions::from_flags(shell_split(
        text.substr(first, text.find_first_of("\r\n", first) - first))));
  } catch (const Error& error) {
    throw Error("{}:1: {}", path.string(), error.what());
  }
}

}  // namespace optape
