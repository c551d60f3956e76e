#include "jobs/export.h"

#include "bindings/regions.h"
#include "core/error.h"
#include "sources/dumps/writer.h"

namespace optape {

Exported export_dumps(const Source& source, const CallSelection& selection,
                      const Path& root, bool is_beside_tape) {
  Exported exported{0, source.notices()};
  DumpWriter writer(root);
  selection.for_each(source, [&](Call& call) {
    // An operator that computes nothing is on a tape without its data.
    if (!call.invocation && call.role != Role::kCompute) return;
    const auto leave_out = [&](bool is_failure, std::string_view why) {
      exported.notices.push_back(
          {is_failure,
           fmt::format("{} {} is left out: {}", call.id, call.op, why)});
    };
    if (call.state == CallState::kDamaged) return leave_out(true, call.remark);
    if (call.state == CallState::kNotRun || call.state == CallState::kExcused)
      return leave_out(false, "it has no recorded output");
    try {
      load(call.arguments);
      load(call.outcome);
      narrow_to_regions(call.arguments);
      narrow_to_regions(call.outcome);
    } catch (const Error& error) {
      return leave_out(true, error.what());
    }
    try {
      writer.write(call, is_beside_tape ? call.id : "");
      ++exported.count;
    } catch (const Unsupported& error) {
      leave_out(false, error.what());
    }
  });
  return exported;
}

}  // namespace optape
