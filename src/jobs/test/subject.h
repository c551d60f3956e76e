#pragma once

#include <memory>

#include "core/call_json.h"
#include "engines/worker/worker.h"
#include "jobs/trial.h"

namespace optape {

// The arguments through which a call of `optape test` says more than its
// inputs. python/optape/_testing reads them, and docs/tape-format.md lists
// them.
inline constexpr const char* kMayWrite = "test.may_write";
inline constexpr const char* kRequiresGrad = "test.requires_grad";
inline constexpr const char* kUpstreams = "test.upstream";
inline constexpr const char* kWeightPrefix = "weights.";
inline constexpr const char* kEarlierPrefix = "earlier.";

struct SubjectOptions {
  std::string path;    // A Python file, or a source.
  std::string call;    // In that source.
  std::string engine;  // It takes the place of the kernel.
  std::string device;
  uint64_t seed = 0;
  Words may_write;
  JudgingOptions judging;
  // For a kernel that comes apart from its reference. It takes what the
  // reference's worker says that the kernel's has to know.
  std::function<WorkerStart(const Json& brief)> kernel_start = nullptr;
};

// The kernel could not be imported or built.
class LoadFailure : public Error {
  using Error::Error;
};

// A kernel under test, with its reference and its one example.
class Subject {
 public:
  virtual ~Subject() = default;

  // Whether the reference takes these inputs.
  virtual bool accepts(const Call& call) = 0;
  // The call, ready to be judged. Throws InvalidCall if the reference refuses.
  virtual Call with_reference(Call call) = 0;
  // The reference as a graph, where it has one. It takes what that returned.
  virtual std::optional<Graph> graph_of(const Call& call) = 0;
  virtual Trial run_kernel(const Call& call) = 0;
  // The reference itself, in the kernel's types, as if it were the kernel.
  virtual Trial run_reference(const Call& call) = 0;
  // So that the next call meets a kernel that remembers no earlier one.
  virtual void restart_kernel() {}
  virtual Verifier& verifier() = 0;
  // Null unless the kernel is Python's.
  virtual TorchWorker* kernel_worker() { return nullptr; }

  Call example;
  Arguments attributes;  // Of a core op, beside those among the arguments.
  Words pins;
  Words differentiable;  // The inputs that require a gradient.
  Words may_write;
  Words fixed_weights;  // They keep the example's values in every probe.
  Words notes;
};

// For a Python file. Throws Error, which names what is wrong with it.
std::unique_ptr<Subject> open_function_subject(SubjectOptions options);
// For a call whose reference the providers find, and which an engine runs.
std::unique_ptr<Subject> make_call_subject(Call call,
                                           const SubjectOptions& options);

Value words_as_value(const Words& words);

}  // namespace optape
