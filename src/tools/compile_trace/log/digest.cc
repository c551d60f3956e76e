#include "tools/compile_trace/log/digest.h"

#include <algorithm>
#include <cmath>

#include "tools/compile_trace/log/ranks.h"

namespace optape {
namespace {

std::optional<Phase> phase_of(const std::string& event) {
  static const std::map<std::string_view, Phase> phases = {
      {"build_guards", Phase::kGuards},
      {"backend_compile", Phase::kBackend},
      {"create_aot_dispatcher_function", Phase::kBackend},
      {"entire_backward_compile", Phase::kBackend},
      {"inductor_compile", Phase::kInductor},
      {"_recursive_pre_grad_passes", Phase::kInductor},
      {"_recursive_joint_graph_passes", Phase::kInductor},
      {"PyCodeCache.load_by_key_path", Phase::kKernels},
      {"compile_file", Phase::kKernels}};
  if (const auto found = phases.find(event); found != phases.end())
    return found->second;
  if (event.starts_with("async_compile")) return Phase::kKernels;
  if (event.find("benchmark") != std::string::npos) return Phase::kAutotuning;
  return std::nullopt;
}

void extend(std::vector<Stretch>& timeline, Phase phase, double seconds) {
  constexpr size_t kLongest = 48;
  if (!(seconds > 0)) return;
  const auto last = std::find_if(
      timeline.rbegin(), timeline.rend(),
      [&](const Stretch& stretch) { return stretch.phase == phase; });
  if (last != timeline.rend() &&
      (last == timeline.rbegin() || timeline.size() >= kLongest))
    last->seconds += seconds;
  else
    timeline.push_back({phase, seconds});
}

// The fields differ with the age of the log, and with how the compile ended.
double seconds_of(const Json& metrics) {
  for (const auto& [key, unit] : {std::pair{"duration_us", 1e-6},
                                  {"entire_frame_compile_time_s", 1.0},
                                  {"dynamo_cumulative_compile_time_us", 1e-6},
                                  {"inductor_compile_time_s", 1.0},
                                  {"elapsed_time", 1.0},
                                  {"dynamo_time_before_restart_s", 1.0}}) {
    if (number_at(metrics, key) > 0) return number_at(metrics, key) * unit;
  }
  return 0;
}

std::vector<EstimatedOp> estimates_in(const Json& artifact) {
  std::vector<EstimatedOp> ops;
  for (const Json& op : member(artifact, "ops"))
    ops.push_back({text_at(op, "name"),
                   std::max(0.0, number_at(op, "estimated_runtime_ns"))});
  return ops;
}

}  // namespace

Digest::Pending& Digest::pending(const CompileId& id) {
  const auto [entry, is_new] =
      pending_.try_emplace(id.spelled(), Pending{trace_.compiles.size()});
  if (is_new) {
    trace_.compiles.emplace_back().id = id;
    trace_.compiles.back().id.attempt.reset();
  }
  return entry->second;
}

Compile& Digest::compile(const CompileId& id) {
  const size_t index = pending(id).compile;
  return trace_.compiles[index];
}

GraphFacts& Digest::graph(const CompileId& id) {
  const auto [entry, is_new] =
      graphs_.try_emplace(id.directory(), trace_.graphs.size());
  if (is_new) trace_.graphs.emplace_back().id = id;
  return trace_.graphs[entry->second];
}

size_t Digest::add_finding(const std::string& kind, const CompileId& id,
                           Explanation explanation, double seconds) {
  constexpr size_t kLongestDetail = 4000;
  const size_t index = trace_.findings.size();
  for (const Frame& frame : explanation.stack)
    last_breaks_[{frame.file, resumed_function(frame.function)}] = index;
  trace_.findings.push_back({kind,
                             std::move(explanation.reason),
                             explanation.detail.substr(0, kLongestDetail),
                             std::move(explanation.place),
                             {id.spelled()},
                             seconds});
  return index;
}

void Digest::add(const Record& record) {
  const std::string& kind = record.kind;
  if (record.id.is_known()) pending(record.id);
  if (kind == "artifact") {
    add_artifact(record);
  } else if (kind == "inductor_output_code") {
    for (const auto& [name, count] : collectives_in_code(record.payload))
      graph(record.id).collectives_in_code[name] += count;
  } else if (!record.id.is_known()) {
    return;
  } else if (kind == "compilation_metrics") {
    add_metrics(record);
  } else if (kind == "bwd_compilation_metrics" ||
             kind == "aot_autograd_backward_compilation_metrics" ||
             kind.ends_with("compilation_metrics_runtime")) {
    // The second of these overlaps the first.
    const double seconds =
        kind.starts_with("aot") ? 0 : seconds_of(record.metadata());
    compile(record.id).seconds += seconds;
    add_failure(record, seconds);
  } else if (kind == "dynamo_start") {
    add_start(record);
  }
}

void Digest::add_start(const Record& record) {
  Compile& own = compile(record.id);
  Frame& function = own.function;
  const Json& site = member(record.metadata(), "compiled_at");
  own.compiled_at = {text_at(site, "file"), integer_at(site, "line"),
                     text_at(site, "function"), text_at(site, "code")};
  for (const Frame& frame :
       reader_.stack_of(member(record.metadata(), "stack"))) {
    if (!frame.file.ends_with("convert_frame.py")) function = frame;
  }
  pending(record.id).cause = last_break_in(function);
}

std::optional<size_t> Digest::last_break_in(const Frame& function) const {
  const auto found =
      last_breaks_.find({function.file, resumed_function(function.function)});
  if (found == last_breaks_.end()) return std::nullopt;
  return found->second;
}

void Digest::add_artifact(const Record& record) {
  const std::string name = record.name();
  trace_.cache_marks += trace_.cache.count(name);
  if (record.id.is_known()) compile(record.id).cache.count(name);
  if (name == "dynamo_graph_break_reason") {
    const size_t index =
        add_finding("graph_break", record.id, explain_break(record.payload), 0);
    if (record.id.is_known()) pending(record.id).breaks.push_back(index);
  } else if (name == "recompile_reasons" && record.id.is_known()) {
    const Json reasons = parse_loosely(record.payload);
    pending(record.id).recompile_reasons =
        reasons.is_array() ? words_of(reasons) : Words{record.payload};
  } else if (name == "torch_version") {
    trace_.torch_version =
        text_at(parse_loosely(record.payload), "pytorch_version");
  } else if (name == "inductor_collective_schedule") {
    std::optional<Words>& schedule = graph(record.id).schedule;
    if (!schedule) schedule.emplace();
    append(*schedule, words_of(parse_loosely(record.payload)));
  } else if (name == "inductor_runtime_and_tensor_meta") {
    const Json artifact = parse_loosely(record.payload);
    GraphFacts& facts = graph(record.id);
    if (!facts.estimates) facts.estimates.emplace();
    std::ranges::move(estimates_in(artifact),
                      std::back_inserter(*facts.estimates));
    facts.tensor_metadata =
        facts.tensor_metadata * 31 + std::hash<std::string>()(dump(artifact));
  } else if (name == "graph_execution") {
    const Json artifact = parse_loosely(record.payload);
    if (!trace_.execution_order) trace_.execution_order.emplace();
    for (const Json& step : member(artifact, "graph_execution_order"))
      trace_.execution_order->push_back(
          step.is_object() ? text_at(step, "compile_id") : plain_text(step));
  }
}

// A break costs the analysis that was thrown away, and the first compile of
// each frame that exists because of it: the rest of its function, and of each
// function that it was inlined into or out of.
bool Digest::charge_to_break(size_t cause, const Frame& function,
                             double seconds) {
  const std::string name = resumed_function(function.function);
  Finding& finding = trace_.findings[cause];
  if (finding.kind == "restart") {
    // An old log names no breaks, but only a break leaves a function to resume.
    if (name == function.function) return false;
    finding.kind = "graph_break";
    finding.place = {function.file, function.line, name};
  }
  finding.seconds += seconds;
  return true;
}

void Digest::add_metrics(const Record& record) {
  const Json& metrics = record.metadata();
  Pending& known = pending(record.id);
  Compile& own = compile(record.id);
  const double seconds = seconds_of(metrics);
  if (!text_at(metrics, "co_name").empty())
    own.function = {text_at(metrics, "co_filename"),
                    integer_at(metrics, "co_firstlineno"),
                    text_at(metrics, "co_name")};
  // At the recompile limit nothing names the function.
  CompileId first = record.id;
  first.compile = 0;
  if (own.function.function.empty() && pending_.contains(first.spelled()))
    own.function = compile(first).function;
  const Words restarts = words_of(member(metrics, "restart_reasons"));
  own.has_metrics = true;
  own.seconds += seconds;
  own.restarts += std::ssize(restarts);
  own.ops = integer_at(metrics, "graph_op_count");
  own.nodes = integer_at(metrics, "graph_node_count");
  own.guards = integer_at(metrics, "guard_count");
  if (own.timeline.empty()) {
    const double backend = number_at(metrics, "backend_compile_time_s");
    const double inductor = number_at(metrics, "inductor_compile_time_s");
    extend(own.timeline, Phase::kDynamo, seconds - backend);
    extend(own.timeline, Phase::kBackend, backend - inductor);
    extend(own.timeline, Phase::kInductor, inductor);
  }
  add_failure(record, seconds);

  const std::vector<size_t> breaks = std::exchange(known.breaks, {});
  Words reasons = std::exchange(known.recompile_reasons, {});
  if (reasons.empty() && !text_at(metrics, "recompile_reason").empty())
    reasons = {text_at(metrics, "recompile_reason")};
  // In an old log the start's stack ends with the caller.
  if (breaks.empty()) known.cause = last_break_in(own.function);
  bool is_charged = record.id.compile.value_or(0) > 0;
  if (is_charged)
    add_finding("recompile", record.id,
                explain_recompile(reasons, own.function), seconds);
  else if (known.cause)
    is_charged = charge_to_break(*known.cause, own.function, seconds);
  const double wasted =
      is_charged ? 0 : number_at(metrics, "dynamo_time_before_restart_s");
  if (!breaks.empty()) {
    for (const size_t index : breaks)
      trace_.findings[index].seconds +=
          wasted / static_cast<double>(breaks.size());
    return;
  }
  for (const std::string& restart : restarts) {
    Explanation explanation = explain_break(restart);
    explanation.stack = {explanation.place = own.function};
    add_finding("restart", record.id, std::move(explanation),
                wasted / static_cast<double>(restarts.size()));
  }
}

void Digest::add_failure(const Record& record, double seconds) {
  const Json& metrics = record.metadata();
  const std::string type = text_at(metrics, "fail_type");
  if (type.empty()) return;
  Compile& own = compile(record.id);
  own.has_failed = true;
  const std::string detail = text_at(metrics, "fail_reason");
  Frame place = {text_at(metrics, "fail_user_frame_filename"),
                 integer_at(metrics, "fail_user_frame_lineno")};
  // "backend='x' raised:" says nothing without the line after it.
  const std::string reason = first_line(replace_all(detail, ":\n", ": "));
  add_finding("failure", record.id,
              {type + ": " + reason, detail,
               place.file.empty() ? own.function : std::move(place)},
              seconds);
}

void Digest::add_event(const Record& record, const Json& event) {
  const std::string mark = text_at(event, "ph");
  if (!record.id.is_known() || (mark != "B" && mark != "E")) return;
  Pending& known = pending(record.id);
  std::vector<Phase>& open = known.open_phases;
  const double now = number_at(event, "ts");
  const double before = std::exchange(known.last_event_us, now);
  if (!open.empty())
    extend(compile(record.id).timeline, open.back(), (now - before) / 1e6);
  if (mark == "B")
    open.push_back(phase_of(text_at(event, "name"))
                       .value_or(open.empty() ? Phase::kDynamo : open.back()));
  else if (!open.empty())
    open.pop_back();
}

void Digest::finish() {
  for (auto& [id, known] : pending_) {
    Compile& own = trace_.compiles[known.compile];
    if (!known.recompile_reasons.empty())
      add_finding("recompile", own.id,
                  explain_recompile(known.recompile_reasons, own.function), 0);
    if (own.seconds > 0) continue;
    for (const Stretch& stretch : own.timeline) own.seconds += stretch.seconds;
  }
  merge_and_rank(trace_.findings);
}

}  // namespace optape
