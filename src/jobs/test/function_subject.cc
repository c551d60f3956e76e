#include <future>
#include <nlohmann/json.hpp>

#include "bindings/core_calls.h"
#include "bindings/outputs.h"
#include "core/stored_call.h"
#include "engines/worker/call_worker.h"
#include "jobs/test/subject.h"

// The kernel runs in one worker and its reference in another, so that neither
// can see or spoil the other's memory. python/optape/_testing/tasks.py answers.

namespace optape {
namespace {

// Runs a call as one of a worker's tasks.
class TaskEngine : public Engine {
 public:
  TaskEngine(TorchWorker& worker, const char* task, std::string device)
      : worker_(worker), task_(task), device_(std::move(device)) {}

  Execution run(const Call& call, const Repeats& /*repeats*/) override {
    // The kernel's worker must not learn what the right answer is.
    Call inputs = call;
    inputs.traced.reset();
    inputs.reference.reset();
    return worker_.run(inputs, {.task = task_, .device = device_});
  }

 private:
  TorchWorker& worker_;
  const char* task_;
  std::string device_;
};

List values_in(const Arguments& arguments) {
  List values;
  for (const Argument& argument : arguments) values.push_back(argument.value);
  return values;
}

// PyTorch's form of a core op takes its arguments by the op's names.
void name_as_core_op(Call& call, const Likeness& like, Words& differentiable) {
  const Words& inputs = op_named(like.op).inputs;
  size_t tensors = 0;
  size_t reals = 0;
  const Words attributes = positional_attributes(like.op, true);
  for (Argument& argument : call.arguments) {
    std::string name = canonical_name(argument.name);
    if (argument.value.get_if<TensorValue>() != nullptr) {
      if (tensors < inputs.size() && !contains(output_arguments(call), name) &&
          !contains(op_named(like.op).attributes, name))
        name = inputs[tensors++];
    } else if (argument.value.get_if<double>() != nullptr &&
               !contains(attributes, name) && reals < attributes.size()) {
      name = attributes[reals++];
    }
    std::ranges::replace(differentiable, argument.name, "." + name);
    argument.name = name;
  }
  for (std::string& name : differentiable)
    name.erase(0, name[0] == '.' ? 1 : 0);
}

class FunctionSubject : public Subject {
 public:
  explicit FunctionSubject(const SubjectOptions& options)
      : options_(options),
        verifier_(options.judging),
        kernel_options_(options.judging.worker) {
    kernel_.emplace(kernel_options_);
    const auto started = std::async(std::launch::async, [&] {
      if (options_.engine.empty() && !options_.judging.worker.start)
        kernel_->start();
    });
    read_example();
  }

  const std::optional<Likeness>& like() const { return like_; }
  bool has_kernel() const { return has_kernel_; }

  // Asks the reference which arguments it writes.
  void finish_example() {
    example.arguments.push_back({kMayWrite, words_as_value(may_write)});
    example.written = output_arguments(example);
    Call call;
    try {
      call = with_reference(example);
    } catch (const InvalidCall& error) {
      throw Error("{}: the reference does not take the example: {}",
                  options_.path, error.what());
    }
    Arguments writes =
        call.reference ? call.reference->exact.writes : Arguments();
    if (const std::optional<Graph> graph =
            call.traced ? graph_of(call) : std::nullopt)
      writes = graph->writes;
    for (const Argument& write : writes) {
      const std::string name = split_once(write.name, '[').first;
      if (!contains(example.written, name)) example.written.push_back(name);
    }
    append(may_write, example.written);
    if (call.reference)
      notes.emplace_back(
          "the reference cannot be traced, so budgets are coarser and probes "
          "are less well aimed");
  }

  bool accepts(const Call& call) override {
    try {
      // A refusal is quickest so. Some of PyTorch's kernels take tensors that
      // do not fit each other, though, and the oracle does not.
      if (!like_)
        reference().run(call, {.task = "reference", .device = device_});
      verifier_.reference_for(with_reference(call),
                              {Evaluator::Mode::kFast, {}},
                              Effort::kValuesOnly);
      return true;
    } catch (const Error&) {
      return false;
    }
  }

  Call with_reference(Call call) override {
    if (!like_ || find_argument(call.arguments, kUpstreams) != nullptr)
      return traced(std::move(call));
    call.like = like_;
    Evaluator evaluator{Evaluator::Mode::kFast, {}};
    OpSizes sizes;
    evaluator.on_sizes = [&](const OpSizes& own) { sizes = own; };
    const Answer answer =
        verifier_.reference_for(call, evaluator, Effort::kValuesOnly);
    if (!answer.reference) throw InvalidCall("{}", answer.reason);
    // The example comes first.
    if (!example_sizes_) example_sizes_ = sizes;
    if (!sizes.has_blocks_of(*example_sizes_))
      throw InvalidCall("its scales are for other blocks than the example's");
    return call;
  }

  std::optional<Graph> graph_of(const Call& call) override {
    try {
      const Call own = call.like ? traced(call) : call;
      return own.traced ? parse_graph(own.traced->graph_json()) : std::nullopt;
    } catch (const InvalidCall&) {
      return std::nullopt;
    }
  }

  Trial run_kernel(const Call& call) override {
    TaskEngine engine(*kernel_, "run", device_);
    return try_call(verifier_, engine, call);
  }

  Trial run_reference(const Call& call) override {
    TaskEngine engine(reference(), "reference", device_);
    return try_call(verifier_, engine, call);
  }

  void restart_kernel() override { kernel_.emplace(kernel_options_); }
  TorchWorker* kernel_worker() override { return &*kernel_; }
  Verifier& verifier() override { return verifier_; }

 private:
  TorchWorker& reference() { return verifier_.engine_context().torch_worker; }

  Call traced(Call call) {
    Message reply;
    try {
      reply = reference().ask("trace", call, {.device = device_});
    } catch (const WorkerFailure& error) {
      throw InvalidCall("{}", error.what());
    }
    std::ranges::copy(outcome_of(reply).writes,
                      std::back_inserter(call.arguments));
    read_stored_fields(call);
    call.numerics = Numerics::parse(Json::parse(reply.text).at("numerics"));
    return call;
  }

  void read_example() {
    const std::string module = Path(options_.path).stem();
    example.op = module + ".kernel";
    example.state = CallState::kNotRun;
    example.arguments = {{"seed", {static_cast<int64_t>(options_.seed)}},
                         {kMayWrite, {}}};
    Invocation& how = example.invocation.emplace(Invocation{module});
    const Message reply = reference().ask("example", example, {});
    const Json json = Json::parse(reply.text);
    const Outcome described = outcome_of(reply);
    example.arguments = described.writes;
    how.positional = json.at("positional");
    how.tuples = json.at("tuples");
    how.takes_numpy = json.at("numpy");
    differentiable = json.at("requires_grad");
    pins = json.at("pins");
    may_write = json.at("may_write");
    append(may_write, options_.may_write);
    has_kernel_ = json.at("has_kernel");
    if (json.at("has_fixed_weights").get<bool>())
      notes.emplace_back(
          "weights were neither varied nor given gradients, since the kernel "
          "is "
          "no module with the same tensors as the reference");
    if (const std::string op = json.at("core_op"); !op.empty()) {
      Likeness& like = like_.emplace(Likeness{op, {}, {}});
      for (const Value& pair : described.results) {
        const List& items = *pair.get_if<List>();
        like.attributes.push_back({*items[0].get_if<std::string>(), items[1]});
      }
      require_core_op(op, like.attributes);
      name_as_core_op(example, like, differentiable);
      attributes = like.attributes;
    }
    choose_device();
    if (options_.kernel_start) load_kernel(json.at("brief"));
  }

  void load_kernel(const Json& brief) {
    append(notes, brief.at("notes"));
    kernel_options_.start = options_.kernel_start(brief);
    kernel_.emplace(kernel_options_);
    Call request = example;
    request.arguments = {{kMayWrite, {}}};
    try {
      if (Json::parse(kernel_->ask("load", request, {.device = device_}).text)
              .at("follows_weights")
              .get<bool>())
        return;
    } catch (const InvalidCall& error) {
      throw LoadFailure("{}", error.what());
    } catch (const WorkerFailure& error) {
      throw LoadFailure("{}", error.what());
    }
    notes.emplace_back(
        "weights were not varied, since the kernel holds tensors that the "
        "reference lacks");
    for (const Argument& argument : example.arguments) {
      if (argument.name.starts_with(kWeightPrefix))
        fixed_weights.push_back(argument.name);
    }
  }

  void choose_device() {
    for_each_tensor(example.arguments, [&](TensorValue& tensor) {
      if (!options_.device.empty()) tensor.device = options_.device;
      if (tensor.device != "cpu") device_ = tensor.device;
    });
  }

  SubjectOptions options_;
  Verifier verifier_;
  TorchWorkerOptions kernel_options_;
  std::optional<TorchWorker> kernel_;
  std::optional<Likeness> like_;
  std::optional<OpSizes> example_sizes_;
  std::string device_ = "cpu";
  bool has_kernel_ = false;
};

}  // namespace

std::unique_ptr<Subject> open_function_subject(SubjectOptions options) {
  options.judging.worker.allowed_imports.push_back(options.path);
  auto subject = std::make_unique<FunctionSubject>(options);
  if (options.engine.empty()) {
    if (!subject->has_kernel())
      throw Error("{} does not define `kernel`", options.path);
    subject->finish_example();
    return subject;
  }
  const std::optional<Likeness>& like = subject->like();
  if (!like)
    throw Error(
        "{}: with --engine, `reference` has to name a core op, as in reference "
        "= \"matmul\"",
        options.path);
  options.judging.worker.allowed_imports.pop_back();
  std::unique_ptr<Subject> on_engine = make_call_subject(
      make_core_call(like->op, values_in(subject->example.arguments),
                     like->attributes),
      options);
  on_engine->pins = subject->pins;
  return on_engine;
}

}  // namespace optape
