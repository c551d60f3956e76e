#include "commands/tool.h"
#include "commands/job_flags.h"
#include "kernels/parallel.h"
#include "report/json.h"
#include "report/text.h"
#include "tools/run_module/export.h"
#include "tools/run_module/flags.h"

namespace optape {
namespace {

Print printer_to(std::FILE* stream) {
  // What a kernel prints in its own process then comes in order.
  return [stream](const std::string& text) {
    if (std::fwrite(text.data(), 1, text.size(), stream) != text.size() ||
        std::fflush(stream) != 0) {
      throw Error("cannot write the output: {}", system_message(errno));
    }
  };
}

int call_function(const RunModuleFlags& flags) {
  // For its own modules, IREE reads these flags.
  const bool is_ours = flags.run.modules.empty();
  set_threads(is_ours ? plan_threads(flags.threads)
                      : ThreadPlan{static_cast<int>(std::clamp<int64_t>(
                            flags.threads.threads, 0, 4096))});
  const Print print = printer_to(stdout);
  const ModuleRunResult result =
      run_module(flags.run, flags.prints_json ? printer_to(stderr) : print);
  if (!result.verdict) {
    if (!result.faults.empty())
      throw Error("the kernel is at fault: {}", join(result.faults, "; "));
    return result.matched ? 0 : 1;
  }
  Results results;
  results.source =
      flags.run.modules.empty() ? flags.run.function : flags.run.modules.back();
  results.calls = {*result.verdict};
  Gate().note_coverage(results);
  print(flags.prints_json ? results_as_json(results)
                          : verdict_as_text(*result.verdict, uses_color()));
  return result.matched && Gate().accepts(results) ? 0 : 1;
}

int run_module_command(const std::vector<std::string>& words) {
  const RunModuleFlags flags = parse_run_module_flags(words);
  const Print print = printer_to(stdout);
  if (flags.prints_help) {
    print(run_module_help());
  } else if (flags.asks_iree) {
    ask_iree(flags.run.iree_flags, print);
  } else if (flags.lists_functions) {
    for (const std::string& name : list_functions(flags.run))
      print(printable(name) + "\n");
  } else {
    return call_function(flags);
  }
  return 0;
}

// Tells completion the names of the flags.
class RunModuleNames : public Command {
 public:
  void declare(Flags& flags) override {
    for (const std::string& name : run_module_flag_names()) {
      if (name != "--help") flags.add_switch(name, is_given_, "");
    }
  }
  int run() override { return 0; }

 private:
  bool is_given_ = false;
};

}  // namespace

Tool run_module_tool() {
  return {.commands =
              {{"run-module", make_command<RunModuleNames>,
                "Call one kernel: a core op, an IREE module or your own source",
                "optape run-module --module=my_gemm.cc --input=8x4xf32=random "
                "--input=4x8xf32=random --verify",
                nullptr, run_module_command}},
          .export_form = {"flagfile", nullptr, export_flagfile, "call.flags"}};
}

}  // namespace optape
