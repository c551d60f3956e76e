#include "jobs/export/calls.h"

#include "bindings/regions.h"
#include "core/draft.h"
#include "core/error.h"
#include "jobs/export/files.h"

namespace optape {

Exported export_each(const Source& source, const CallSelection& selection,
                     const std::function<void(const Call&)>& write) {
  Exported exported{0, source.notices()};
  selection.for_each(source, [&](Call& call) {
    // An operator that computes nothing is on a tape without its data.
    if (!call.invocation && call.role != Role::kCompute) return;
    const auto leave_out = [&](bool is_failure, std::string_view why) {
      exported.has_damaged_call |= is_failure;
      exported.notices.push_back(
          {is_failure,
           fmt::format("{} {} is left out: {}", call.id, call.op, why)});
    };
    if (call.state == CallState::kDamaged) return leave_out(true, call.remark);
    if (call.state == CallState::kNotRun || call.state == CallState::kExcused)
      return leave_out(false, "it has no recorded output");
    try {
      load_inputs(call);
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

Exported commit_if_whole(const FolderDraft& draft, Exported exported) {
  if (exported.has_damaged_call) exported.count = 0;
  if (exported.count > 0) draft.commit();
  return exported;
}

Exported export_tape(const Source& source, const CallSelection& selection,
                     const Path& folder) {
  const FolderDraft draft(folder);
  TapeExport tape(draft.path());
  Exported exported = export_each(source, selection, [&](const Call& call) {
    if (call.state == CallState::kThrew)
      throw Unsupported("it threw {}", call.remark);
    tape.add(call);
  });
  tape.close();
  // How the program ended is no fault of the calls that were picked from it.
  if (!selection.ids.empty() && exported.count == std::ssize(selection.ids))
    exported.notices.clear();
  return commit_if_whole(draft, std::move(exported));
}

}  // namespace optape
