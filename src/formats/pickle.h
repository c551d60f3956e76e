#pragma once

#include <deque>
#include <functional>
#include <string>
#include <string_view>
#include <vector>

// Pickles of protocols 2 to 5 as inert data. Nothing is imported or called: a
// global is its name, and a call is a node that lists what it would be given.

namespace optape {

struct PickleNode {
  enum class Kind : uint8_t {
    kOther,    // None, a float or bytes.
    kInteger,  // Also a bool.
    kText,
    kGlobal,      // text: "module.name"
    kList,        // Also a tuple.
    kDict,        // items: key, value, key, value, ...
    kCall,        // text: the global; items: its arguments
    kPersistent,  // items: the id
  };

  Kind kind = Kind::kOther;
  int64_t integer = 0;
  std::string text = {};
  std::vector<const PickleNode*> items = {};  // They may lead in a circle.
};

class Pickle {
 public:
  // Throws Error, with the offset, for malformed bytes or a global that is not
  // `is_known`.
  Pickle(std::string_view bytes,
         const std::function<bool(const std::string&)>& is_known);

  const PickleNode& root() const { return *root_; }

 private:
  std::deque<PickleNode> nodes_;
  const PickleNode* root_;
};

}  // namespace optape
