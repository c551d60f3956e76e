#include "capi/boundary.h"
#include "core/call_json.h"
#include "core/error.h"
#include "jobs/verifier.h"
#include "optape/optape.h"
#include "report/json.h"

using namespace optape;

const char* optape_judge(const char* call, const char* outcome,
                         const void* const* buffers) {
  thread_local std::string answer;
  return guarded<const char*>(nullptr, [&] {
    Call judged = parse_call(call);
    judged.outcome = parse_outcome(outcome);
    std::vector<TensorValue*> tensors = buffered_tensors(judged.arguments);
    for (TensorValue* tensor : buffered_tensors(judged.outcome)) {
      tensors.push_back(tensor);
    }
    if (!attach_buffers(tensors, buffers)) {
      throw InvalidCall("{}: a tensor has no memory", judged.op);
    }
    CallResult result;
    try {
      result.recorded =
          Verifier({}).judge_by_oracle(judged, judged.outcome, judged.numerics);
    } catch (const Unsupported& error) {
      result.recorded = Judgement::without_method(
          Verdict::kUnchecked,
          fmt::format("the oracle does not model {}", error.what()));
    }
    answer = judgement_as_json(result);
    return answer.c_str();
  });
}
