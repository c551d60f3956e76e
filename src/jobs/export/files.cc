#include "jobs/export/files.h"

#include <nlohmann/json.hpp>

#include "core/call_json.h"
#include "core/draft.h"
#include "core/error.h"
#include "core/stored_call.h"
#include "formats/archive.h"
#include "formats/npy.h"
#include "tape/folder.h"

namespace optape {
namespace {

Arguments named_tensors(const Call& call) {
  Arguments tensors;
  Words taken;
  const auto add = [&](const Argument& leaf, const char* suffix) {
    const auto* tensor = leaf.value.get_if<TensorValue>();
    if (tensor != nullptr && tensor->data.defined())
      tensors.push_back({plain_name(leaf.name + suffix, taken), leaf.value});
  };
  for (const Argument& argument : as_stored(call).arguments) {
    for (const Argument& leaf : leaves_of(argument)) add(leaf, "");
  }
  for (const Argument& output : call.outcome.outputs())
    add(output, output.name.starts_with("result") ? "" : "_after");
  return tensors;
}

}  // namespace

TapeExport::TapeExport(const Path& folder) : folder_(folder) {
  create_tape(folder);
}

void TapeExport::add(const Call& call) {
  constexpr int64_t kNoLimit = int64_t{1} << 56;
  if (!recorder_) {
    recorder_ =
        std::make_unique<Recorder>(folder_, RecorderLimits{kNoLimit, kNoLimit});
    if (call.origin.rank) recorder_->set_rank(*call.origin.rank);
  }
  const int64_t token = recorder_->begin(as_stored(call));
  if (call.state == CallState::kReturned)
    recorder_->end(token, call.outcome, call.duration_ns);
  const bool is_whole = !recorder_->has_stopped();
  if (call.state != CallState::kReturned) {
    recorder_->abandon();
    recorder_.reset();
  }
  if (is_whole) return;
  const Journal journal = read_journal(folder_);
  const JournalEntry* loss = journal.find(Event::kLoss);
  throw Error("the tape could not be written{}",
              loss != nullptr ? ": " + loss->text : "");
}

void export_call(const Call& call, const Path& folder) {
  const FolderDraft draft(folder);
  TapeExport(draft.path()).add(call);
  if (is_tape(folder)) remove_tape(folder);
  draft.commit();
}

std::string plain_name(std::string_view name, Words& taken) {
  std::string plain;
  for (const char c : name.substr(0, 100)) {
    if (c != ']')
      plain += std::isalnum(static_cast<unsigned char>(c)) != 0 ? c : '_';
  }
  while (plain.empty() || contains(taken, plain)) plain += '_';
  return taken.emplace_back(plain);
}

void export_safetensors(const Call& call, const Path& file) {
  const FolderDraft draft(absolute(file).parent_path());
  create_directory(draft.path());
  write_safetensors(named_tensors(call), draft.path() / file.filename());
  draft.commit();
}

void write_npy(const Tensor& tensor, const Path& file) {
  const Array array = Array::of(tensor);
  const std::string header = npy_header(array.type);
  File(file, File::Mode::kCreate)
      .write(0, std::array{bytes_of(header), array.content()});
}

void export_npy(const Call& call, const Path& folder) {
  const FolderDraft draft(folder);
  create_private_folder(draft.path());
  for (const Argument& tensor : named_tensors(call))
    write_npy(elements_of(tensor.value), draft.path() / (tensor.name + ".npy"));
  File(draft.path() / "call.json", File::Mode::kCreate)
      .write(0, dump(to_json(as_stored(call)), 2) + "\n");
  draft.commit();
}

}  // namespace optape
