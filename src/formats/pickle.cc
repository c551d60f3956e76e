#include "formats/pickle.h"

#include <cstring>
#include <map>

#include "core/error.h"

namespace optape {
namespace {

using NodeKind = PickleNode::Kind;

class Machine {
 public:
  Machine(std::string_view bytes, std::deque<PickleNode>& nodes,
          const std::function<bool(const std::string&)>& is_known)
      : bytes_(bytes), nodes_(nodes), is_known_(is_known) {}

  const PickleNode* run() {
    // A byte can make a node of 80.
    constexpr int64_t kMostSteps = 6'000'000;
    int64_t steps = 0;
    for (char code = take(1)[0]; code != '.'; code = take(1)[0]) {
      if (++steps > kMostSteps) fail("it has more than 6 million opcodes");
      if (!push_plain(code) && !change_stack(code))
        fail(fmt::format("the opcode {:#x} is not one of a tensor file",
                         static_cast<uint8_t>(code)));
    }
    return top();
  }

 private:
  [[noreturn]] void fail(const std::string& cause) const {
    throw Error("its pickle, at byte {}: {}", at_, cause);
  }

  std::string_view take(uint64_t size) {
    if (size > bytes_.size() - at_) fail("it ends too early");
    at_ += size;
    return bytes_.substr(at_ - size, size);
  }
  template <typename Number>
  Number number() {
    Number result;
    std::memcpy(&result, take(sizeof result).data(), sizeof result);
    return result;
  }
  std::string line() {
    std::string text(take(bytes_.find('\n', at_) - at_));
    take(1);
    return text;
  }

  bool push(PickleNode node) {
    stack_.push_back(&nodes_.emplace_back(std::move(node)));
    return true;
  }
  bool push_integer(int64_t value) { return push({NodeKind::kInteger, value}); }
  bool push_text(uint64_t size) {
    return push({NodeKind::kText, 0, std::string(take(size))});
  }
  bool push_other(uint64_t size) {
    take(size);
    return push({});
  }
  bool push_long() {
    const std::string_view digits = take(number<uint8_t>());
    if (digits.size() > 8) return push({});
    int64_t value = !digits.empty() && (digits.back() & 0x80) != 0 ? -1 : 0;
    digits.copy(reinterpret_cast<char*>(&value), digits.size());
    return push_integer(value);
  }
  bool push_global(const std::string& module, const std::string& name) {
    const std::string global = module + "." + name;
    if (!is_known_(global))
      fail("it names the global " + global +
           ", which is no part of a tensor; nothing was run");
    return push({NodeKind::kGlobal, 0, global});
  }

  PickleNode* top() const {
    if (stack_.empty()) fail("the stack is empty");
    return stack_.back();
  }
  std::vector<const PickleNode*> pop(size_t count) {
    if (count > stack_.size()) fail("the stack is too short");
    std::vector<const PickleNode*> items(
        stack_.end() - static_cast<int64_t>(count), stack_.end());
    stack_.resize(stack_.size() - count);
    return items;
  }
  std::vector<const PickleNode*> pop_to_mark() {
    if (marks_.empty()) fail("there is no mark");
    const size_t count = stack_.size() - marks_.back();
    marks_.pop_back();
    return pop(count);
  }
  bool extend(const std::vector<const PickleNode*>& items) {
    top()->items.insert(top()->items.end(), items.begin(), items.end());
    return true;
  }
  bool remember(uint64_t slot) {
    memo_[slot] = top();
    return true;
  }
  bool recall(uint64_t slot) {
    if (!memo_.contains(slot)) fail("a memo is missing");
    stack_.push_back(memo_[slot]);
    return true;
  }
  bool reduce() {
    const std::vector<const PickleNode*> parts = pop(2);
    if (parts[0]->kind != NodeKind::kGlobal) fail("it calls what is no global");
    if (parts[0]->text == "collections.OrderedDict")
      return push({NodeKind::kDict});
    // Copying the arguments is safe from blowing up only while they are few.
    if (parts[1]->items.size() > 16) fail("a call has too many arguments");
    return push({NodeKind::kCall, 0, parts[0]->text, parts[1]->items});
  }

  bool push_plain(char code) {
    switch (code) {
      case 'N':
        return push({});
      case '\x88':
        return push_integer(1);
      case '\x89':
        return push_integer(0);
      case 'K':
        return push_integer(number<uint8_t>());
      case 'M':
        return push_integer(number<uint16_t>());
      case 'J':
        return push_integer(number<int32_t>());
      case '\x8a':
        return push_long();
      case 'G':
        return push_other(8);
      case 'C':
        return push_other(number<uint8_t>());
      case 'B':
        return push_other(number<uint32_t>());
      case '\x8c':
        return push_text(number<uint8_t>());
      case 'X':
        return push_text(number<uint32_t>());
      case '}':
        return push({NodeKind::kDict});
      case ']':
      case ')':
        return push({NodeKind::kList});
      case 'h':
        return recall(number<uint8_t>());
      case 'j':
        return recall(number<uint32_t>());
      case 'c': {
        const std::string module = line();
        return push_global(module, line());
      }
      default:
        return false;
    }
  }

  bool change_stack(char code) {
    switch (code) {
      case '\x80':
        return !take(1).empty();  // The protocol.
      case '\x95':
        return !take(8).empty();  // The size of a frame.
      case '(':
        marks_.push_back(stack_.size());
        return true;
      case 't':
        return push({NodeKind::kList, 0, "", pop_to_mark()});
      case '\x85':
      case '\x86':
      case '\x87':
        return push({NodeKind::kList, 0, "", pop(code - '\x84')});
      case 'a':
        return extend(pop(1));
      case 's':
        return extend(pop(2));
      case 'e':
      case 'u':
        return extend(pop_to_mark());
      case 'b':
        return !pop(1).empty();  // Attributes, as of a state dict.
      case 'q':
        return remember(number<uint8_t>());
      case 'r':
        return remember(number<uint32_t>());
      case '\x94':
        return remember(memo_.size());
      case 'Q':
        return push({NodeKind::kPersistent, 0, "", pop(1)});
      case 'R':
        return reduce();
      case '\x93': {
        const std::vector<const PickleNode*> names = pop(2);
        return push_global(names[0]->text, names[1]->text);
      }
      default:
        return false;
    }
  }

  std::string_view bytes_;
  size_t at_ = 0;
  std::deque<PickleNode>& nodes_;
  const std::function<bool(const std::string&)>& is_known_;
  std::vector<PickleNode*> stack_;
  std::vector<size_t> marks_;
  std::map<uint64_t, PickleNode*> memo_;
};

}  // namespace

Pickle::Pickle(std::string_view bytes,
               const std::function<bool(const std::string&)>& is_known)
    : root_(Machine(bytes, nodes_, is_known).run()) {}

}  // namespace optape
