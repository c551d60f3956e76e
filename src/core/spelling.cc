#include "core/spelling.h"

#include <algorithm>
#include <numeric>

namespace optape {
namespace {

// Letters added, dropped, changed or swapped.
size_t edits_between(std::string_view a, std::string_view b) {
  std::vector<size_t> row(b.size() + 1);
  std::iota(row.begin(), row.end(), 0);
  std::vector<size_t> above = row;
  for (size_t i = 1; i <= a.size(); ++i) {
    const std::vector<size_t> two_above = above;
    above = row;
    row[0] = i;
    for (size_t j = 1; j <= b.size(); ++j) {
      row[j] = std::min({above[j] + 1, row[j - 1] + 1,
                         above[j - 1] + (a[i - 1] == b[j - 1] ? 0 : 1)});
      if (i > 1 && j > 1 && a[i - 1] == b[j - 2] && a[i - 2] == b[j - 1])
        row[j] = std::min(row[j], two_above[j - 2] + 1);
    }
  }
  return row.back();
}

}  // namespace

std::string did_you_mean(std::string_view word, const Words& known) {
  const size_t letters = word.size() - std::ranges::count(word, '-');
  size_t fewest = std::min<size_t>(letters / 3, 3) + 1;
  std::string advice;
  for (const std::string& other : known) {
    const size_t edits = letters >= 3 && other.starts_with(word)
                             ? 1
                             : edits_between(word, other);
    if (edits >= fewest) continue;
    fewest = edits;
    advice = "; did you mean " + other + "?";
  }
  return advice;
}

}  // namespace optape
