#include "verify/providers.h"

#include "bindings/aten/aten.h"
#include "bindings/aten/quantised.h"
#include "core/error.h"
#include "oracle/rules.h"
#include "verify/graph_references.h"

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

// The same for the graph oracle, which may find that it needs PyTorch.
template <typename Make>
Answer attempt_graph(const Make& make) {
  try {
    return attempt("", make);
  } catch (const Unavailable& error) {
    return Answer::declined(
        fmt::format("its reference needs PyTorch: {}", error.what()));
  }
}

// The function that --bind names is traced in the worker.
Answer by_bound_function(const ReferenceRequest& request) {
  const UserBinding* binding = binding_of(request);
  if (binding == nullptr || !binding->is_function() ||
      request.worker == nullptr)
    return {};
  return attempt("", [&] {
    return declared_reference(
        request, request.worker->trace(request.call,
                                       {.function = binding->target,
                                        .attributes = binding->attributes}));
  });
}

// A function's `reference=` was traced or run while the call was recorded.
Answer by_own_reference(const ReferenceRequest& request) {
  const Call& call = request.call;
  if (!call.invocation || binding_of(request) != nullptr ||
      request.bindings.claims(call))
    return {};
  if (!call.reference && !call.traced)
    return Answer::declined(fmt::format(
        "it has no reference; give it one with like=, reference= or --bind "
        "{}=CORE_OP, or let `replay` compare it with the recorded output",
        call.op));
  return attempt_graph([&] { return declared_reference(request, call); });
}

// Compiled code and backward passes were recorded with their graph.
Answer by_stored_graph(const ReferenceRequest& request) {
  if (!request.call.traced || request.call.invocation ||
      binding_of(request) != nullptr)
    return {};
  return attempt_graph([&] { return region_reference(request); });
}

// Any other operator of PyTorch's, or with a rule, is a graph of one node.
Answer by_operator(const ReferenceRequest& request) {
  const Call& call = request.call;
  if (call.invocation || call.traced || binding_of(request) != nullptr)
    return {};
  if (has_quantised_tensor(call))
    return request.bindings.claims(call) && !is_aten(call.op)
               ? Answer()
               : Answer::declined(
                     "the oracle does not model it on quantised tensors");
  if (is_aten(call.op) || find_rule(call.op) != nullptr)
    return attempt_graph([&] { return operator_reference(request); });
  if (request.bindings.claims(call)) return {};
  return Answer::declined(
      fmt::format("its only implementation is the one under test; give it a "
                  "reference with --bind {}=CORE_OP or =package.function",
                  call.op.substr(0, call.op.rfind(".default"))));
}

constexpr std::array kProviders = {by_binding, by_bound_function,
                                   by_own_reference, by_stored_graph,
                                   by_operator};

}  // namespace

bool is_judged_as_function(const ReferenceRequest& request) {
  const UserBinding* binding = binding_of(request);
  return request.call.invocation &&
         (binding == nullptr || !binding->is_function());
}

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
