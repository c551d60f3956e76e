// The native hook: it records ordinary calls on CPU tensors without turning
// their arguments into Python objects.
//
// PyTorch's C++ interface is not stable, so this is built against the user's
// PyTorch on first use. It decides nothing by itself. The Python mode stays on
// the stack, tells it the facts about each operator and each call
// (python/optape/_hook/native.py), and gets every call that is not ordinary.

#include <ATen/core/dispatch/Dispatcher.h>
#include <c10/core/impl/TorchDispatchModeTLS.h>

#include <atomic>
#include <chrono>
#include <unordered_set>

#include "descriptions.h"
#include "hook.h"

// These are part of Python's stable ABI. Its headers may not be installed.
// NOLINTBEGIN(readability-identifier-naming)
extern "C" {
int PyGILState_Ensure();
void PyGILState_Release(int state);
PyObject* PyObject_CallFunction(PyObject* callable, const char* format, ...);
int PyObject_IsTrue(PyObject* object);
int PyObject_SetAttrString(PyObject* object, const char* name, PyObject* value);
int PyArg_ParseTuple(PyObject* tuple, const char* format, ...);
void PyErr_Fetch(PyObject** type, PyObject** value, PyObject** traceback);
void PyErr_NormalizeException(PyObject** type, PyObject** value,
                              PyObject** traceback);
void Py_DecRef(PyObject* object);
}
// NOLINTEND(readability-identifier-naming)

namespace optape {
namespace {

using Modes = c10::impl::TorchDispatchModeTLS;
using Stack = torch::jit::Stack;

constexpr c10::DispatchKeySet kBelowPython(c10::DispatchKeySet::FULL_AFTER,
                                           c10::DispatchKey::Python);
constexpr c10::DispatchKeySet kAbovePython =
    c10::DispatchKeySet(c10::DispatchKeySet::FULL) ^
    (kBelowPython | c10::DispatchKeySet(c10::DispatchKey::Python));
constexpr size_t kLargeBytes = 256 << 10;

// The bits of `Operator::traits` and `Parameter::traits`, as native.py has
// them.
enum Trait : uint8_t {
  kHasData = 1,
  kIsView = 2,
  kIsWatched = 4,
  kHasBuffer = 8,
  kIsWritten = 16,
  kSetsNumerics = 32,
  kMustBeZero = 64,
};

struct Parameter {
  std::string name;  // In quotes.
  int traits;
  Symbol symbol;
};

struct Operator {
  const c10::FunctionSchema* schema;
  c10::SafeKernelFunction python_fallback;
  PyObject* facts;
  std::string head;  // Its description, up to the first argument.
  int traits;
  std::vector<Parameter> parameters = {};
};

// What Python says about one call.
struct Plan {
  enum Route : uint8_t { kToPython, kUnrecorded, kRecorded };

  Route route = kToPython;
  optape_recorder* recorder = nullptr;
  int64_t step = 0;
  std::string site;
  std::vector<int64_t> other_threads;
};

PyObject* own_mode = nullptr;
PyObject* plan_call = nullptr;
PyObject* interruption = nullptr;

// The kernel holds no state, so that another thread cannot meet it half
// registered. It finds its operator here, without a lock.
std::array<std::atomic<const Operator*>, 16384> operators;

std::atomic<const Operator*>& slot_of(const c10::FunctionSchema* schema) {
  size_t place = reinterpret_cast<size_t>(schema) / 16;
  for (;; ++place) {
    std::atomic<const Operator*>& slot = operators[place % operators.size()];
    const Operator* found = slot;
    if (found == nullptr || found->schema == schema) return slot;
  }
}

// The signatures of which --sample wants no more calls.
struct PassedOver {
  int64_t generation = 0;
  std::unordered_set<std::string> signatures;
  bool is_told = false;
};
std::atomic<int64_t> generation = 0;
std::atomic<bool> is_sampling = false;
thread_local PassedOver passed_over;

std::string signature_of(const Operator& op, c10::ArrayRef<c10::IValue> given) {
  std::string key;
  const auto add = [&](int64_t number) {
    key.append(reinterpret_cast<const char*>(&number), sizeof number);
  };
  add(reinterpret_cast<int64_t>(&op));
  for (const c10::IValue& value : given) {
    for_each_tensor(value, [&](const at::Tensor& tensor) {
      add(-1 - static_cast<int64_t>(tensor.scalar_type()));
      for (const int64_t size : tensor.sizes()) add(size);
    });
  }
  // The size that a factory is asked for.
  if (!given.empty() && given[0].isList()) {
    for (const c10::IValue& size : given[0].toListRef())
      add(size.isInt() ? size.toInt() : -1);
  }
  return key;
}

// Subclasses and complex numbers need the care that the Python mode takes.
bool can_run_natively(c10::ArrayRef<c10::IValue> given) {
  bool can = true;
  for (const c10::IValue& value : given) {
    for_each_tensor(value, [&](const at::Tensor& tensor) {
      can &= !tensor.key_set().has(c10::DispatchKey::Python) &&
             !tensor.is_nested() && !tensor.is_complex();
    });
  }
  return can;
}

// As while the Python mode handles a call: nothing within it is recorded.
class ModeOff {
 public:
  ModeOff() = default;
  ModeOff(const ModeOff&) = delete;
  ModeOff& operator=(const ModeOff&) = delete;
  ~ModeOff() { Modes::push_non_infra_mode_onto_stack(mode_); }

 private:
  c10::impl::ExcludeDispatchKeyGuard keys_{kAbovePython};
  std::shared_ptr<c10::impl::PyObject_TorchDispatchMode> mode_ =
      Modes::pop_stack();
};

// The first line of the exception that Python will show.
std::string summary_of(const std::exception& error) {
  const auto* own = dynamic_cast<const c10::Error*>(&error);
  const auto is = [&]<typename Kind>() {
    return dynamic_cast<const Kind*>(&error) != nullptr;
  };
  std::string text = is.operator()<c10::IndexError>()   ? "IndexError"
                     : is.operator()<c10::ValueError>() ? "ValueError"
                     : is.operator()<c10::TypeError>()  ? "TypeError"
                     : is.operator()<c10::NotImplementedError>()
                         ? "NotImplementedError"
                         : "RuntimeError";
  text.append(": ").append(own != nullptr ? own->what_without_backtrace()
                                          : error.what());
  return text.substr(0, std::min<size_t>(text.find('\n'), 300));
}

class NativeCall {
 public:
  NativeCall(const Operator& op, c10::ArrayRef<c10::IValue> given,
             bool is_passed_over)
      : op_(op), given_(given.begin(), given.end()), call_(op.head) {
    if (!is_passed_over) describe_arguments();
    ask_python(is_passed_over   ? kPassedOver
               : call_.is_plain ? kPlain
                                : kUnusual);
    if (plan_.route == Plan::kRecorded && changes_what_is_held())
      plan_.route = Plan::kToPython;
  }

  Plan::Route route() const { return plan_.route; }

  template <typename Run>
  void record(const Run& run, const Stack& stack) {
    const int64_t time_of_others = time_of_other_threads();
    const bool is_view = (op_.traits & kIsView) != 0;
    int64_t token = is_view ? OPTAPE_NOT_RECORDED : begin();
    const Clock::time_point start = Clock::now();
    try {
      run();
    } catch (const std::exception& error) {
      optape_fail_call(plan_.recorder, is_view ? begin() : token,
                       summary_of(error).c_str(), nanoseconds_since(start));
      throw;
    }
    const int64_t duration = nanoseconds_since(start);
    const Description outcome = describe_outcome(stack);
    if (is_view) {
      optape_list_call(plan_.recorder, call_.text.c_str(), plan_.site.c_str(),
                       plan_.step, outcome.text.c_str(), duration);
      return;
    }
    if (time_of_other_threads() != time_of_others) {
      if ((op_.traits & kHasBuffer) == 0)
        optape_check_inputs(plan_.recorder, token, call_.text.c_str(),
                            call_.buffers.data());
      optape_annotate_call(plan_.recorder, token, R"({"concurrent":true})");
    }
    optape_end_call(plan_.recorder, token, outcome.text.c_str(),
                    outcome.buffers.data(), duration);
  }

 private:
  using Clock = std::chrono::steady_clock;
  enum Kind : uint8_t { kUnusual, kPlain, kPassedOver };

  static int64_t nanoseconds_since(Clock::time_point start) {
    return std::chrono::nanoseconds(Clock::now() - start).count();
  }

  bool has(size_t argument, Trait trait) const {
    return (op_.parameters[argument].traits & trait) != 0;
  }
  bool writes(size_t argument) const {
    return has(argument, kIsWritten) && !is_none(given_[argument]);
  }

  void describe_arguments() {
    for (size_t i = 0; i < given_.size(); ++i) {
      const c10::IValue& value = given_[i];
      call_.text.append(op_.parameters[i].name) += ':';
      call_.add(value, has(i, kHasData), op_.parameters[i].symbol);
      call_.text += ',';
      if (has(i, kMustBeZero) && !(value.isDouble() && value.toDouble() == 0))
        call_.is_plain = false;
      for_each_tensor(value, [&](const at::Tensor& tensor) {
        if (!call_.is_plain) return;
        if (*dtype_ == '\0' && has(i, kSetsNumerics) && value.isTensor())
          dtype_ = name_of(tensor.scalar_type()).c_str();
        const c10::DataPtr& memory = tensor.storage().data_ptr();
        may_be_shared_ |= memory.get() != memory.get_context();
      });
    }
    call_.close('}');
    call_.text += R"(,"written":[)";
    for (size_t i = 0; i < given_.size(); ++i) {
      if (writes(i)) call_.text.append(op_.parameters[i].name) += ',';
      has_writes_ |= has(i, kIsWritten);
    }
    call_.close(']');
  }

  void ask_python(Kind kind) {
    const int state = PyGILState_Ensure();
    PyObject* answer = PyObject_CallFunction(
        plan_call, "Osii", op_.facts, dtype_, int{kind}, int{may_be_shared_});
    if (answer == nullptr) {
      hand_on_exception();
    } else if (PyObject_IsTrue(answer) != 0) {
      read_plan(answer);
    }
    Py_DecRef(answer);
    PyGILState_Release(state);
  }

  void read_plan(PyObject* answer) {
    const char* site = "";
    const char* numerics = "";
    const char* threads = "";
    unsigned long long recorder = 0;  // NOLINT(google-runtime-int): "K"
    long long step = 0;               // NOLINT(google-runtime-int): "L"
    if (PyArg_ParseTuple(answer, "K|Lyyy", &recorder, &step, &site, &numerics,
                         &threads) == 0)
      return hand_on_exception();
    // NOLINTNEXTLINE(performance-no-int-to-ptr)
    plan_.recorder = reinterpret_cast<optape_recorder*>(recorder);
    plan_.route = recorder == 0 ? Plan::kUnrecorded : Plan::kRecorded;
    plan_.step = step;
    plan_.site = site;
    call_.text.append(R"(,"numerics":)").append(numerics) += '}';
    for (char* end = nullptr; *threads != '\0'; threads = end)
      plan_.other_threads.push_back(std::strtoll(threads, &end, 10));
  }

  // A signal handler may raise while Python plans. The mode raises it again.
  static void hand_on_exception() {
    std::array<PyObject*, 3> parts = {};
    PyErr_Fetch(parts.data(), &parts[1], &parts[2]);
    PyErr_NormalizeException(parts.data(), &parts[1], &parts[2]);
    PyObject_SetAttrString(interruption, "error", parts[1]);
    for (PyObject* part : parts) Py_DecRef(part);
  }

  // Only Python can take hold of a storage, or let one go.
  bool changes_what_is_held() const {
    bool does = false;
    for (size_t i = 0; i < given_.size(); ++i) {
      if (!has(i, kHasData) && !has(i, kIsWritten)) continue;
      for_each_tensor(given_[i], [&](const at::Tensor& tensor) {
        const c10::Storage& storage = tensor.storage();
        if (storage.nbytes() < kLargeBytes) return;
        const int holding = optape_hook_holding(
            plan_.recorder, tensor.const_data_ptr(), storage.data());
        does |= holding == OPTAPE_HELD
                    ? has(i, kIsWritten) || !storage.resizable()
                    : holding == OPTAPE_HOLD_WANTED && storage.resizable() &&
                          !has_writes_;
      });
    }
    return does;
  }

  int64_t time_of_other_threads() const {
    if ((op_.traits & kIsWatched) == 0) return 0;
    return optape_hook_time_of_threads(plan_.other_threads.data(),
                                       std::ssize(plan_.other_threads));
  }

  int64_t begin() const {
    return (has_writes_ ? optape_begin_call : optape_begin_lent_call)(
        plan_.recorder, call_.text.c_str(), plan_.site.c_str(), plan_.step,
        call_.buffers.data());
  }

  Description describe_outcome(const Stack& stack) const {
    const bool has_data = (op_.traits & kHasData) != 0;
    Description outcome(R"({"results":[)");
    for (const c10::IValue& result :
         torch::jit::last(stack, op_.schema->returns().size())) {
      outcome.add(result, has_data);
      outcome.text += ',';
    }
    outcome.close(']');
    outcome.text += R"(,"writes":{)";
    for (size_t i = 0; has_data && i < given_.size(); ++i) {
      if (!writes(i)) continue;
      outcome.text.append(op_.parameters[i].name) += ':';
      outcome.add(given_[i], true);
      outcome.text += ',';
    }
    outcome.close('}');
    outcome.text += '}';
    return outcome;
  }

  const Operator& op_;
  // The kernel takes them off the stack, and they must outlive it.
  c10::SmallVector<c10::IValue, 8> given_;
  Description call_;
  const char* dtype_ = "";
  bool may_be_shared_ = false;
  bool has_writes_ = false;
  Plan plan_;
};

bool is_only_mode() {
  if (Modes::stack_len() != 1) return false;
  const auto& mode = Modes::get_stack_at(0);
  return mode->ptr(&mode->pyinterpreter()) == own_mode;
}

void kernel(const c10::OperatorHandle& handle, c10::DispatchKeySet keys,
            Stack* stack) {
  const Operator& op = *slot_of(&handle.schema());
  const auto given = torch::jit::last(*stack, op.parameters.size());
  if (!is_only_mode() || !can_run_natively(given))
    return op.python_fallback.callBoxed(handle, keys, stack);
  const auto run = [&] { handle.redispatchBoxed(keys & kBelowPython, stack); };
  std::string signature;
  if (is_sampling) {
    if (std::exchange(passed_over.generation, generation) != generation)
      passed_over.signatures.clear();
    signature = signature_of(op, given);
  }
  {
    const ModeOff off;
    const bool is_passed_over = passed_over.signatures.contains(signature);
    // Python notes where each call is that may have a backward.
    if (is_passed_over && !c10::GradMode::is_enabled()) return run();
    NativeCall call(op, given, is_passed_over);
    if (call.route() == Plan::kUnrecorded) return run();
    if (call.route() == Plan::kRecorded) return call.record(run, *stack);
  }
  passed_over.is_told = false;
  op.python_fallback.callBoxed(handle, keys, stack);
  if (passed_over.is_told && !signature.empty())
    passed_over.signatures.insert(std::move(signature));
}

}  // namespace
}  // namespace optape

using namespace optape;

extern "C" {

// `dtypes` lists those that optape can read, each between spaces.
OPTAPE_API void optape_shim_start(PyObject* mode, PyObject* planner,
                                  PyObject* thread_state, const char* dtypes) {
  own_mode = mode;
  plan_call = planner;
  interruption = thread_state;
  for (int code = 0; code < static_cast<int>(c10::ScalarType::Undefined);
       ++code) {
    const std::string name(
        c10::getDtypeNames(static_cast<c10::ScalarType>(code)).first);
    if (std::string_view(dtypes).find(' ' + name + ' ') != std::string::npos)
      dtype_names.at(code) = name;
  }
}

// Registers the kernel for an operator, in place of the fallback that leads to
// Python. `parameter_traits` has a byte for each of its arguments.
OPTAPE_API void optape_shim_take_over(const char* name, const char* overload,
                                      PyObject* facts, const char* head,
                                      int traits,
                                      const uint8_t* parameter_traits) {
  constexpr c10::DispatchKey kKey = c10::DispatchKey::Python;
  c10::Dispatcher& dispatcher = c10::Dispatcher::singleton();
  const auto handle = dispatcher.findSchema({name, overload});
  if (!handle || handle->hasKernelForDispatchKey(kKey)) return;
  // Neither is ever freed, since any thread may be in the kernel until the end.
  auto* op = new Operator{&handle->schema(),
                          handle->getComputedKernelForDispatchKey(kKey), facts,
                          head, traits};
  for (const c10::Argument& argument : op->schema->arguments()) {
    op->parameters.push_back({'"' + argument.name() + '"', *parameter_traits++,
                              symbol_of(argument.real_type())});
  }
  slot_of(op->schema) = op;
  static auto* const kRegistrations =
      new std::vector<c10::RegistrationHandleRAII>;
  kRegistrations->push_back(dispatcher.registerImpl(
      handle->operator_name(), kKey,
      c10::KernelFunction::makeFromBoxedFunction<&kernel>(), std::nullopt,
      nullptr, "optape"));
}

// Says that --sample wants no more calls like the one that Python is handling.
OPTAPE_API void optape_shim_pass_over() {
  is_sampling = true;
  passed_over.is_told = true;
}

// Makes it ask Python about every signature again.
OPTAPE_API void optape_shim_forget() {
  is_sampling = false;
  ++generation;
}
}
