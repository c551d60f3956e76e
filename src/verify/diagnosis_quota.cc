#include "verify/diagnosis_quota.h"

namespace optape {

bool DiagnosisQuota::admits(const Call& call) const {
  const Site& site = call.origin.site;
  const std::lock_guard lock(mutex_);
  const auto found =
      first_positions_.find(std::tie(call.op, site.file, site.line));
  return found == first_positions_.end() ||
         found->second.size() < kDiagnosedPerGroup ||
         call.position <= *found->second.rbegin();
}

void DiagnosisQuota::count_failure(const Call& call) {
  const Site& site = call.origin.site;
  const std::lock_guard lock(mutex_);
  std::set<int64_t>& first = first_positions_[{call.op, site.file, site.line}];
  first.insert(call.position);
  if (first.size() > kDiagnosedPerGroup) first.erase(*first.rbegin());
}

bool is_diagnosable(const Judgement& judgement) {
  return judgement.verdict == Verdict::kFail &&
         judgement.method == Method::kOracle && judgement.mismatch &&
         judgement.faults.empty();
}

void drop_diagnosis(Judgement& judgement) {
  judgement.reason =
      "it is outside its budget, like earlier calls of this operator at this "
      "line; select it with --call for the details";
  judgement.undecided = 0;
  judgement.mismatch.reset();
  judgement.exceeds_hard_bound.reset();
  judgement.explained_by.clear();
}

void keep_first_diagnoses(std::vector<CallResult>& calls) {
  std::map<std::tuple<std::string_view, std::string_view, int64_t>, size_t>
      counts;
  for (CallResult& call : calls) {
    const Site& site = call.origin.site;
    if (call.recorded && is_diagnosable(*call.recorded) &&
        ++counts[{call.op, site.file, site.line}] > kDiagnosedPerGroup)
      drop_diagnosis(*call.recorded);
  }
}

}  // namespace optape
