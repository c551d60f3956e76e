#include "core/numerics.h"

#include <algorithm>

#include "core/error.h"
#include "core/text.h"

namespace optape {

Numerics Numerics::parse(const std::vector<std::string>& names) {
  Numerics result;
  for (const std::string& name : names) {
    const auto* found = std::ranges::find(kSettings, name, &NamedSetting::name);
    if (found == kSettings.end()) {
      throw UsageError("'{}' is not a numerics setting; choose from {}", name,
                       join(Numerics{~0U}.names(), ", "));
    }
    result = result.with(found->setting);
  }
  return result;
}

std::vector<std::string> Numerics::names() const {
  std::vector<std::string> result;
  for (const NamedSetting& named : kSettings) {
    if (has(named.setting)) result.emplace_back(named.name);
  }
  return result;
}

}  // namespace optape
