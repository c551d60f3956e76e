#include "engines/iree/runner.h"

#include <algorithm>

#include <nlohmann/json.hpp>

#include "core/call_json.h"
#include "core/error.h"
#include "core/process.h"
#include "engines/worker/worker.h"
#include "formats/cursor.h"

namespace optape {
namespace {

using Form = Operand::Form;

std::string scalar_text(const Tensor& scalar) {
  // In hex a float loses nothing.
  return is_float(scalar.dtype()) ? fmt::format("{:a}", scalar.at(0))
                                  : std::to_string(scalar.integer_at(0));
}

std::string input_text(const Operand& input, const Path& file) {
  if (input.form == Form::kNull) return "(null)";
  if (input.form == Form::kScalar) return scalar_text(input.array.tensor());
  std::string head =
      (input.form == Form::kStorage ? "&" : "") + input.array.type.name() + "=";
  if (input.is_blank || input.array.content().empty()) return head;
  write_file(file, std::array{input.array.content()});
  return head + "@" + file.string();
}

void require_success(const Finished& finished, double timeout_seconds) {
  if (finished.timed_out)
    throw WorkerFailure("IREE gave no answer within {:g} s (--timeout)",
                        timeout_seconds);
  if (finished.succeeded()) return;
  const std::string_view said = trim(finished.errors);
  throw WorkerFailure("iree-run-module {}{}{}",
                      describe_status(finished.status),
                      said.empty() ? "" : ": ", said);
}

// The files and runs of one call.
class Session {
 public:
  explicit Session(const IreeCall& call,
                   const std::string& program = "iree-run-module")
      : call_(call), command_{iree_program(program)} {
    append(command_, call.flags);
    for (const std::string& module : call.modules)
      command_.push_back("--module=" + module);
    for (size_t i = 0; i < call.inputs.size(); ++i) {
      command_.push_back(
          "--input=" +
          input_text(call.inputs[i], file(fmt::format("input-{}", i))));
    }
  }

  Path file(const std::string& name) const { return scratch_.path() / name; }
  Path result_file(size_t index) const {
    return file(fmt::format("result-{}", index));
  }
  std::string output_flag(size_t index) const {
    return "--output=@" + result_file(index).string();
  }

  Finished run(const Words& more, bool captures_errors) const {
    Words command = command_;
    command.push_back("--function=" + call_.function);
    append(command, more);
    return run_and_capture({command}, captures_errors, call_.timeout_seconds);
  }

  void read_elements(Operands& results) const {
    for (size_t i = 0; i < results.size(); ++i) {
      if (!results[i].has_elements()) continue;
      Cursor cursor(result_file(i));
      ArrayType& type = results[i].array.type;
      if (results[i].form == Form::kStorage)
        type = ArrayType::of(DType::kI8, {cursor.size()});
      results[i].array = cursor.array(type);
    }
  }

 private:
  const IreeCall& call_;
  ScratchFolder scratch_;
  Words command_;
};

// A result as it was printed, without its elements yet.
Operand described_by(std::string text) {
  text.pop_back();
  const auto [kind, value] = split_once(text, '\n');
  if (kind == "(null)") return {};
  if (kind == "hal.buffer") return {Form::kStorage};
  const bool is_tensor = kind == "hal.buffer_view";
  if (!is_tensor && !value.empty()) return {Form::kOther, {}, text};
  return {
      is_tensor ? Form::kTensor : Form::kScalar,
      {ArrayType::parse(split_once(is_tensor ? value : kind, '=').first), {}}};
}

// The text before the first separator, and after each.
Words split_at(const std::string& text,
               const std::function<std::string(size_t)>& separator) {
  Words parts;
  for (size_t start = 0;;) {
    const std::string next = separator(parts.size());
    const size_t found = text.find(next, start);
    parts.push_back(text.substr(start, found - start));
    if (found == std::string::npos) return parts;
    start = found + next.size();
  }
}

bool is_unwritable(const Operand& result) {
  return result.form == Form::kOther;
}

// Nothing where a result turns out to have no bytes to write.
std::optional<Operands> call_through_relay(const Session& session,
                                           const IreeCall& call, size_t count,
                                           const Print& print) {
  Words flags = {"--module=" + session.file("relay.vmfb").string(),
                 "--function=relay", "--output_max_element_count=0"};
  flags.insert(flags.end(), 2 * count + 1, "--output=-");
  for (size_t i = 0; i < count; ++i) flags.push_back(session.output_flag(i));
  const Finished finished = session.run(flags, true);
  const Words parts = split_at(finished.output, [](size_t) {
    return fmt::format("i64={}\n", kRelayMark);
  });
  Operands results;
  if (parts.size() == count + 2) {
    std::transform(parts.begin() + 1, parts.end() - 1,
                   std::back_inserter(results), described_by);
  }
  if (std::ranges::any_of(results, is_unwritable) ||
      (finished.succeeded() && results.size() != count))
    return std::nullopt;
  print(replace_all(parts.front(), "EXEC @relay\n",
                    "EXEC @" + call.function + "\n"));
  std::fwrite(finished.errors.data(), 1, finished.errors.size(), stderr);
  require_success({finished.status, "", "", finished.timed_out},
                  call.timeout_seconds);
  print(parts.back());
  session.read_elements(results);
  return results;
}

// One run tells the types, and another gives the bytes.
Operands call_twice(const Session& session, const IreeCall& call,
                    int64_t element_budget, const Print& print) {
  const Finished finished = session.run(
      {fmt::format("--output_max_element_count={}", element_budget)}, false);
  const Words parts = split_at(
      finished.output, [](size_t i) { return fmt::format("result[{}]: ", i); });
  print(parts.front());
  require_success(finished, call.timeout_seconds);
  Operands results;
  std::transform(parts.begin() + 1, parts.end(), std::back_inserter(results),
                 described_by);
  if (std::ranges::none_of(results, &Operand::has_elements)) return results;
  Words outputs;
  for (size_t i = 0; i < results.size(); ++i) {
    outputs.push_back(results[i].has_elements() ? session.output_flag(i)
                                                : "--output=");
  }
  require_success(session.run(outputs, true), call.timeout_seconds);
  session.read_elements(results);
  return results;
}

}  // namespace

Array call_iree(const IreeCall& call, const ArrayType& result) {
  const Session session(call);
  require_success(session.run({session.output_flag(0)}, true),
                  call.timeout_seconds);
  return Cursor(session.result_file(0)).array(result);
}

Operands call_iree(const IreeCall& call, const std::optional<VmModule>& module,
                   int64_t element_budget, const Print& print) {
  const Session session(call);
  if (module) {
    const auto function =
        std::ranges::find(module->functions, call.function, &VmFunction::name);
    // With a wrong number of inputs, IREE's message must be about the function.
    if (function != module->functions.end() && !function->results.empty() &&
        function->parameters.size() == call.inputs.size() &&
        write_relay(*module, *function, session.file("relay.vmfb"))) {
      if (auto results = call_through_relay(session, call,
                                            function->results.size(), print))
        return *results;
    }
  }
  return call_twice(session, call, element_budget, print);
}

std::vector<double> time_iree(const IreeCall& call, int64_t count) {
  if (count == 0) return {};
  const Finished finished =
      Session(call, "iree-benchmark-module")
          .run({fmt::format("--benchmark_repetitions={}", count + 1),
                "--benchmark_min_time=1x", "--time_unit=ns",
                "--benchmark_format=json"},
               true);
  require_success(finished, call.timeout_seconds);
  std::vector<double> samples;
  const Json report = Json::parse(finished.output);
  for (const Json& run : report.at("benchmarks")) {
    if (run.at("run_type") == "iteration" && run.at("repetition_index") > 0)
      samples.push_back(run.at("real_time"));
  }
  if (std::ssize(samples) != count)
    throw WorkerFailure("iree-benchmark-module gave {} of {} times",
                        samples.size(), count);
  return samples;
}

void ask_iree(const Words& flags, const Print& print) {
  Words command = {iree_program("iree-run-module")};
  append(command, flags);
  const Finished finished = run_and_capture({command}, false);
  print(finished.output);
  require_success(finished, 0);
}

}  // namespace optape
