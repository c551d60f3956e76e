#pragma once

#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include <memory>
#include "core/numerics.h"
#include "core/value.h"

namespace optape {

// What kind of work a call does. The numbers are stored on tapes.
enum class Role : uint8_t {
  kCompute,
  kView,
  kAllocation,
  kRandomFill,
  kRandom,      // Computes from its inputs and from random numbers.
  kCollective,  // Depends on other processes.
  kOpaque,      // Runs kernels that the recorder cannot see.
};

enum class CallState : uint8_t {
  kReturned,
  kThrew,       // And the program went on.
  kUnfinished,  // It crashed, hung, or threw what ended the program.
  kAbandoned,   // A background thread or worker was in it at a clean exit.
  kDamaged,
  kNotRun,   // Generated: its outcome gives no more than the types.
  kExcused,  // The same, but not meant for this machine.
};

std::string_view name_of(Role role);
std::string_view name_of(CallState state);
std::optional<Role> find_role(std::string_view name);

// Where in the program a call was made.
struct Site {
  std::string file;
  int64_t line = 0;
  std::string code;
  std::string module;
  // The autograd node, for a call of the backward pass. The other fields then
  // describe the forward call.
  std::string backward;
};

struct Origin {
  Site site;
  int64_t process = 0;
  int64_t thread = 0;
  std::optional<int64_t> rank;
  int64_t step = 0;
};

// The path of an installed package's file, from the package on.
std::string_view short_path(std::string_view file);

// "model.py:12, in blocks.0.mlp, rank 2"
std::string place_of(const Origin& origin);

struct Argument {
  std::string name;
  Value value;
};
using Arguments = std::vector<Argument>;

const Value* find_argument(const Arguments& arguments, std::string_view name);

// `name`, with a number after it if an argument has it already.
std::string unused_name(const Arguments& arguments, const std::string& name);

// The values within nested lists, named as "tensors[0]".
Arguments leaves_of(const Argument& argument);
// Those leaves if there is a tensor among them, and else the argument whole.
Arguments shown_parts(const Argument& argument);

// What running a call produced.
struct Outcome {
  List results;
  Arguments writes;           // The arguments written in place, afterwards.
  bool lacks_writes = false;  // Any argument may have been written unseen.
  // What the kernel was seen to do that no kernel may, whatever it computed.
  std::vector<std::string> faults = {};
  // Another thread ran meanwhile, and may have made some of the writes.
  bool is_concurrent = false;

  // Every leaf of the results, then of the writes that were not also returned.
  Arguments outputs() const;
};

// Operators over named values, as plain data. No node changes another's result:
// an operator that writes in place gives the written tensor as a new output.
struct Graph {
  struct Node {
    std::string op;  // Empty if the node is an input.
    // Of an input: the leaf of the call's arguments that it stands for, and the
    // shape that it had when the graph was traced.
    std::string input = {};
    Shape shape = {};
    Arguments arguments = {};  // A NodeResult among them names an earlier node.
    std::vector<std::string> written = {};
    // In the order of Outcome::outputs(). Nothing for what is not a tensor.
    std::vector<std::optional<DType>> dtypes = {};
    std::string line = {};  // Where the user's code has it: "model.py:12".
  };

  std::vector<Node> nodes;
  List outputs;
  Arguments writes = {};  // What it leaves in the call's arguments.
  // An input axis of one of these sizes may have any other size instead.
  Shape free_sizes = {};
  // What each output is, where its place does not say: "the gradient of `x`".
  std::vector<std::string> labels = {};
};

// A call that compiled code made on its way, and that the recorder could see.
struct InnerCall {
  std::string op;
  // Tensors, or the name of the input that one is a view of. Each comes with
  // the generated kernel that wrote it, where that is known.
  List operands;
  std::vector<std::string> kernels;
  List outputs;  // Only of calls that the oracle cannot compute.
  // The forward pass made it, and it was judged there.
  bool is_earlier = false;
};

// The reference of a call, where that is a graph traced from the user's code.
struct TracedReference {
  enum class Kind : uint8_t {
    kCompiled,    // What Dynamo captured and Inductor compiled.
    kUncompiled,  // The function that torch.compile was given.
    kDeclared,    // What `reference=` or --bind names.
    kDerivative,  // The derivative of an autograd.Function's forward.
  };

  Kind kind = Kind::kCompiled;
  std::string compile_id;
  // The results that the program sees, if not all.
  std::optional<Shape> visible_results;
  // If not empty, why agreeing with the graph is not enough to pass.
  std::string doubt;
  // The code branched on its inputs' values, so the graph suits no others.
  bool reads_values = false;
  // All runs of a graph share its stored text, which is read only on demand.
  std::optional<TensorValue> graph_text;
  std::vector<InnerCall> inner_calls;
  std::vector<std::string> kernels;  // The one that wrote each result.
  // Each names a result, and an input or result with which it shares memory
  // although it does not in the graph.
  std::vector<std::vector<std::string>> aliases;

  // Empty if it was not recorded. Throws DamagedData.
  std::string graph_json() const;
};

// The core op that a function computes, as its author declared with `like=`.
struct Likeness {
  std::string op;
  Arguments attributes;
  Arguments parameters;  // The function's name for an argument of the op.
};

// What a `reference=` that cannot be traced gave while the call was recorded.
struct StoredReference {
  std::string error;  // What it raised, in which case there are no runs.
  Outcome exact;      // In float64.
  Outcome nudged;     // The same, from inputs that were moved as by rounding.
  Outcome plain;      // In the types of the call.
};

// The source code of a generated test, which engines/engine.h defines.
struct TestCode;

// What a generated test asks of engines. The terms of its sums lie in random
// order, which allows a tighter budget, and its numerics hold for any engine.
struct TestPlan {
  std::string function;  // Tests with one name run the same code.
  Shape tile;            // M, N and K for the cpu engine, or nothing.
  std::shared_ptr<const TestCode> code;
};

// How a Python function or method was called.
struct Invocation {
  std::string module;          // The op is this, a dot, and "f" or "Class.f".
  int64_t positional = 0;      // So many of the first arguments had no keyword.
  std::string signature = {};  // As Python prints it.
  std::vector<std::string> tuples = {};  // The lists that were tuples.
  bool takes_numpy = false;
  // Numbers the object of a method, from 1 up within its process.
  int64_t receiver = 0;
  int64_t turn = 0;  // How often that object had computed before, or -1.
  std::optional<Shape> grid = std::nullopt;  // Of a Triton launch.
};

// An argument with a dot in its name is data that the call read without being
// passed it: what an object kept from "__init__" or "plan", or a graph's
// constant.
inline bool is_context(const Argument& argument) {
  return argument.name.find('.') != std::string::npos;
}

struct Call {
  std::string id;
  int64_t position = 0;  // In its source.
  std::string op;
  Role role = Role::kCompute;
  Arguments arguments;
  std::vector<std::string> written;  // The names of the arguments it may write.
  Numerics numerics;
  Origin origin;
  std::optional<TestPlan> plan;
  std::optional<Invocation> invocation;
  std::optional<TracedReference> traced;
  std::optional<Likeness> like;
  std::optional<StoredReference> reference;
  // What had to be inferred to make it, where its source does not say all.
  std::vector<std::string> assumptions;

  CallState state = CallState::kReturned;
  std::string remark;  // The exception, the damage, or why it is opaque.
  Outcome outcome;
  int64_t duration_ns = 0;
  // Some inputs were taken to be unchanged since an earlier call, and the tape
  // ends before the recorder confirmed that.
  bool has_unconfirmed_inputs = false;

  bool computes() const;
  // Whether its reference holds for the recorded input values alone.
  bool has_reference_for_these_values() const {
    return reference || (traced && traced->reads_values);
  }
  // Call it before changing the inputs.
  void drop_reference_for_these_values();
  // The op without the module of its invocation.
  std::string function_name() const;
  bool writes_to(std::string_view argument) const;
  // "(f32[2, 3], f32[3, 4]) -> f32[2, 4]", tensors only.
  std::string signature() const;
};

template <typename SomeArguments, typename Visit>
void for_each_tensor(SomeArguments& arguments, const Visit& visit) {
  for (auto& argument : arguments) {
    for_each_leaf(argument.value, [&](auto& leaf) {
      if (auto* tensor = leaf.template get_if<TensorValue>()) visit(*tensor);
    });
  }
}

template <typename SomeList, typename Visit>
void for_each_listed_tensor(SomeList& values, const Visit& visit) {
  for (auto& value : values) {
    for_each_leaf(value, [&](auto& leaf) {
      if (auto* tensor = leaf.template get_if<TensorValue>()) visit(*tensor);
    });
  }
}

template <typename SomeOutcome, typename Visit>
void for_each_outcome_tensor(SomeOutcome& outcome, const Visit& visit) {
  for_each_listed_tensor(outcome.results, visit);
  for_each_tensor(outcome.writes, visit);
}

// The arguments whose names start with `prefix`, without it.
Arguments with_prefix(const Arguments& arguments, std::string_view prefix);

// Reads the elements that a source left unread. Throws DamagedData.
void load_inputs(Call& call);
void load(Outcome& outcome);

// Whether a glob matches an operator as "aten.mm.default", "aten.mm",
// "aten::mm" or "mm".
bool operator_matches(std::string_view glob, const std::string& op);

}  // namespace optape
