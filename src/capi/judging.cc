#include "capi/recorder/boundary.h"
#include "core/call_json.h"
#include "core/error.h"
#include "core/stored_call.h"
#include "optape/optape.h"
#include "report/json.h"
#include "verify/verifier.h"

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
    read_stored_fields(judged);
    const Evaluator oracle{Evaluator::Mode::kOracle, judged.numerics};
    result.recorded = judge_request(
        {judged, judged.outcome, "cpu", oracle, Bindings(), nullptr},
        Detail::kFull);
    answer = judgement_as_json(result);
    return answer.c_str();
  });
}
