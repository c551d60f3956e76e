#include "verify/providers.h"

#include "bindings/aten/aten.h"
#include "bindings/aten/cuda_rules.h"
#include "bindings/aten/fallback_rules.h"
#include "core/error.h"
#include "verify/compiled.h"
#include "verify/fallback.h"

namespace optape {
namespace {

// A binding or a worker may find out only deep within its work that it does not
// model a call. This turns that into an answer, whose reason follows `lead`.
template <typename Make>
Answer attempt(std::string_view lead, const Make& make) {
  try {
    return {make(), {}};
  } catch (const Unsupported& error) {
    return Answer::declined(std::string(lead) + error.what());
  }
}

const UserBinding* binding_of(const ReferenceRequest& request) {
  return request.bindings.user_binding(request.call);
}

// The oracle evaluates the call as core ops, in float64.
Answer by_binding(const ReferenceRequest& request) {
  if (!request.bindings.claims(request.call)) return {};
  return attempt("the oracle does not model ", [&] {
    return Reference{Method::kOracle,
                     request.bindings.lower(request.call, request.evaluator,
                                            request.outcome.outputs())};
  });
}

// The function that --bind names runs in float64.
Answer by_bound_function(const ReferenceRequest& request) {
  const UserBinding* binding = binding_of(request);
  if (binding == nullptr || !binding->is_function()) return {};
  return attempt("", [&] { return fallback_reference(request, binding); });
}

// A function's `reference=` ran while the call was recorded.
Answer by_stored_runs(const ReferenceRequest& request) {
  const Call& call = request.call;
  if (!call.invocation || binding_of(request) != nullptr ||
      request.bindings.claims(call))
    return {};
  if (!call.reference)
    return Answer::declined(fmt::format(
        "it has no reference; give it one with like=, reference= or --bind "
        "{}=CORE_OP, or let `replay` compare it with the recorded output",
        call.op));
  return attempt("", [&] {
    return stored_reference(call, request.outcome, request.evaluator.numerics);
  });
}

// The graph that was compiled runs in float64.
Answer by_stored_graph(const ReferenceRequest& request) {
  if (!request.call.compiled || binding_of(request) != nullptr ||
      request.worker == nullptr)
    return {};
  return {
      Reference{
          Method::kFallback, {}, [request] { return judge_compiled(request); }},
      {}};
}

// PyTorch's own operator runs in float64.
Answer by_pytorch(const ReferenceRequest& request) {
  const Call& call = request.call;
  if (call.invocation || binding_of(request) != nullptr) return {};
  if (!is_aten(call.op)) {
    if (request.bindings.claims(call)) return {};
    return Answer::declined(
        fmt::format("its only implementation is the one under test; give it a "
                    "reference with --bind {}=CORE_OP or =package.function",
                    call.op.substr(0, call.op.rfind(".default"))));
  }
  if (request.worker == nullptr) return {};
  if (const std::string why = fallback_obstacle(call); !why.empty())
    return Answer::declined("a run in float64 is no reference: " + why);
  if (const std::string why = obstacle_on_cuda(call);
      !why.empty() && request.device.starts_with("cuda"))
    return Answer::declined("a run on the CPU is no reference: " + why);
  try {
    return attempt("", [&] { return fallback_reference(request, nullptr); });
  } catch (const Unavailable& error) {
    return Answer::declined(
        fmt::format("the fallback cannot run: {}", error.what()));
  }
}

constexpr std::array kProviders = {by_binding, by_bound_function,
                                   by_stored_runs, by_stored_graph, by_pytorch};

}  // namespace

Answer find_reference(const ReferenceRequest& request) {
  Answer last;
  for (const auto provider : kProviders) {
    Answer answer = provider(request);
    if (answer.reference) return answer;
    if (!answer.reason.empty()) last = std::move(answer);
  }
  return last;
}

}  // namespace optape
