#include "sources/call_list.h"

#include <algorithm>

namespace optape {
namespace {

class CallList : public Source {
 public:
  explicit CallList(std::vector<Call> calls) : calls_(std::move(calls)) {}

  int64_t size() const override { return std::ssize(calls_); }
  Call call(int64_t index) const override { return calls_.at(index); }
  std::vector<Notice> notices() const override { return {}; }

  std::optional<int64_t> find(std::string_view id) const override {
    const auto found = std::ranges::find(calls_, id, &Call::id);
    return found == calls_.end() ? std::nullopt
                                 : std::optional(found - calls_.begin());
  }

 private:
  std::vector<Call> calls_;
};

}  // namespace

std::unique_ptr<Source> make_call_list(std::vector<Call> calls) {
  return std::make_unique<CallList>(std::move(calls));
}

}  // namespace optape
