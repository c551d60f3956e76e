#include "jobs/export/calls.h"

#include "bindings/regions.h"
#include "core/error.h"
#include "jobs/export/files.h"
#include "sources/dumps/writer.h"

namespace optape {

namespace {

// `write` throws Unsupported for a call that it leaves out.
Exported export_each(const Source& source, const CallSelection& selection,
                     const std::function<void(const Call&)>& write) {
  Exported exported{0, source.notices()};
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
      write(call);
      ++exported.count;
    } catch (const Unsupported& error) {
      leave_out(false, error.what());
    }
  });
  return exported;
}

}  // namespace

Exported export_dumps(const Source& source, const CallSelection& selection,
                      const Path& root, bool is_beside_tape) {
  DumpWriter writer(root);
  return export_each(source, selection, [&](const Call& call) {
    writer.write(call, is_beside_tape ? call.id : "");
  });
}

Exported export_tape(const Source& source, const CallSelection& selection,
                     const Path& folder) {
  TapeExport tape(folder);
  Exported exported = export_each(source, selection, [&](const Call& call) {
    if (call.state == CallState::kThrew)
      throw Unsupported("it threw {}", call.remark);
    tape.add(call);
  });
  // How the program ended is no fault of the calls that were picked from it.
  if (!selection.ids.empty() && exported.count == std::ssize(selection.ids))
    exported.notices.clear();
  return exported;
}

}  // namespace optape
