#pragma once

#include <map>
#include <optional>
#include <string>

#include "core/text.h"

namespace optape {

// One variation of the example, as the ways in which it differs from a small
// plain one. docs/test.md lists the keys and values.
struct Probe {
  static constexpr const char* kPass = "pass";
  static constexpr const char* kUpstream = "grad_output";

  // Throws UsageError.
  static Probe parse(std::string_view text);
  std::string text() const;

  // Empty if it does not have the key.
  std::string at(const std::string& key) const;
  Probe with(const std::string& key, std::string value) const;
  Probe with(const std::string& key, int64_t size) const {
    return with(key, std::to_string(size));
  }
  Probe with(const Probe& other) const;
  Probe without(const std::string& key) const;

  bool is_backward() const { return at(kPass) == "backward"; }
  Probe forward() const;

  std::map<std::string, std::string> features = {{kPass, "forward"}};
};

// "x" and "shape[1]" for "x.shape[1]". The first is empty for "dtype".
std::pair<std::string, std::string> split_key(const std::string& key);
inline bool is_size_key(const std::string& key) {
  return split_key(key).second.starts_with("shape[");
}

// What the user has said that probes must keep.
class Pins {
 public:
  // `inputs` has the rank of each tensor. Throws UsageError.
  Pins(const Words& pins, const std::map<std::string, int64_t>& inputs);

  // `aspect` is "layout", "values" or "shape[N]".
  bool holds(const std::string& input, const std::string& aspect) const;
  int64_t multiple_of(const std::string& input,
                      const std::string& aspect) const;
  std::optional<std::pair<double, double>> range_of(
      const std::string& input) const;

 private:
  Words fixed_;
  std::map<std::string, int64_t> multiples_;
  std::map<std::string, std::pair<double, double>> ranges_;
};

}  // namespace optape
