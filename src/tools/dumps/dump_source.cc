#include "tools/dumps/dump_source.h"

#include <algorithm>
#include <map>
#include <set>

#include "core/error.h"
#include "core/text.h"
#include "tools/dumps/record.h"

namespace optape {
namespace {

// What had become of an object when one of its methods was called.
struct History {
  int64_t receiver = 0;
  int64_t turn = -1;
  std::map<std::string, int64_t> context = {};  // Records, by their role.
};

class DumpSource : public Source {
 public:
  DumpSource(std::vector<DumpRecord> records, std::unique_ptr<Source> tape)
      : records_(std::move(records)), tape_(std::move(tape)) {
    follow_objects();
    if (!tape_) return;
    std::set<int64_t> exported;
    for (const DumpRecord& record : records_) {
      const Json::json_pointer copy_of("/optape/copy_of");
      if (record.json.contains(copy_of) && record.json[copy_of].is_string())
        exported.insert(
            tape_->find(record.json[copy_of].get<std::string>()).value_or(-1));
    }
    for (int64_t i = 0; i < tape_->size(); ++i) {
      if (!exported.contains(i)) on_tape_.push_back(i);
    }
  }

  int64_t size() const override {
    return std::ssize(records_) + std::ssize(on_tape_);
  }

  Call call(int64_t index) const override {
    if (index >= std::ssize(records_))
      return tape_->call(on_tape_.at(index - records_.size()));
    const DumpRecord& record = records_[index];
    Call call;
    try {
      call = record.call();
      if (histories_[index].receiver != 0 && call.invocation)
        add_history(index, call);
    } catch (const std::exception& error) {
      call = {};
      call.op = record.json.is_null() ? "?"
                                      : record.text("module") + "." +
                                            record.text("function_name");
      call.state = CallState::kDamaged;
      call.remark = error.what();
    }
    call.id = record.id;
    return call;
  }

  std::optional<int64_t> find(std::string_view id) const override {
    const auto record = std::ranges::find(records_, id, &DumpRecord::id);
    if (record != records_.end()) return record - records_.begin();
    const auto found =
        std::ranges::find(on_tape_, tape_ ? tape_->find(id).value_or(-1) : -1);
    if (found == on_tape_.end()) return std::nullopt;
    return std::ssize(records_) + (found - on_tape_.begin());
  }

  std::vector<Notice> notices() const override {
    std::vector<Notice> notices =
        tape_ ? tape_->notices() : std::vector<Notice>();
    for (const DumpRecord& record : records_) {
      if (record.json.is_null()) continue;
      if (!record.damage.empty()) {
        notices.push_back(
            {true, record.damage + "; the record before it was used"});
      } else if (record.has_unannounced_outputs()) {
        notices.push_back(
            {true, record.id + ": the process ended as it wrote the outputs"});
      }
    }
    return notices;
  }

  Dropped dropped() const override {
    return tape_ ? tape_->dropped() : Dropped();
  }

 private:
  void follow_objects() {
    std::map<std::pair<Json, Json>, History> objects;
    std::map<Json, History> inheritable;
    int64_t count = 0;
    for (int64_t i = 0; i < std::ssize(records_); ++i) {
      const DumpRecord& record = records_[i];
      histories_.emplace_back();
      if (!record.has_receiver()) continue;
      const Json& address = record.json["self_id"];
      const std::string role = context_role(record.text("function_name"));
      const auto [place, is_new] = objects.try_emplace(
          {record.json.value("process_id", Json()), address});
      History& object = place->second;
      // Addresses are reused, and a forked child has its parent's objects.
      if (role == "__init__") {
        object = {++count, 0};
      } else if (is_new) {
        object = inheritable[address];
        object.receiver = ++count;
      }
      histories_.back() = object;
      if (!role.empty()) {
        object.context[role] = i;
        if (role == "plan") last_plans_[object.receiver] = i;
      } else if (object.turn >= 0) {
        ++object.turn;
      }
      if (role == "__init__" ||
          inheritable[address].receiver == object.receiver)
        inheritable[address] = object;
    }
  }

  void add_history(int64_t index, Call& call) const {
    const History& history = histories_[index];
    call.invocation->receiver = history.receiver;
    call.invocation->turn = history.turn;
    if (!context_role(call.op).empty()) {
      call.role = Role::kAllocation;
      return;
    }
    for (const auto& [role, earlier] : history.context) {
      Call made = records_[earlier].call();
      // That memory may have been written or reused since.
      for_each_tensor(made.arguments,
                      [](TensorValue& tensor) { tensor.storage = 0; });
      if (!made.invocation || made.state != CallState::kReturned) continue;
      List tuples;
      for (const std::string& name : made.invocation->tuples)
        tuples.push_back({name});
      call.arguments.push_back(
          {role + ".self",
           {List{{made.op}, {made.invocation->positional}, {tuples}}}});
      for (const Argument& argument : made.arguments) {
        if (!is_context(argument))
          call.arguments.push_back(
              {role + "." + argument.name, argument.value});
      }
    }
    const auto plan = last_plans_.find(history.receiver);
    if (records_[index].json.value("graph_capture", false) &&
        plan != last_plans_.end() && plan->second > index) {
      call.role = Role::kOpaque;
      call.remark =
          "the dump does not say which plan held when its graph was launched";
    }
  }

  std::vector<DumpRecord> records_;
  std::vector<History> histories_;
  std::map<int64_t, int64_t> last_plans_;
  std::unique_ptr<Source> tape_;
  Shape on_tape_;
};

}  // namespace

std::string context_role(std::string_view function) {
  if (function.ends_with(".__init__")) return "__init__";
  return function.ends_with(".plan") || function.ends_with(".begin_forward")
             ? "plan"
             : "";
}

std::unique_ptr<Source> open_dumps(const Path& folder,
                                   std::unique_ptr<Source> tape) {
  std::vector<DumpRecord> records = read_dump_records(folder);
  if (records.empty()) return tape;
  return std::make_unique<DumpSource>(std::move(records), std::move(tape));
}

}  // namespace optape
