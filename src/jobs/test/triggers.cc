#include <algorithm>

#include "jobs/test/findings.h"

// What a bug needs, in words.

namespace optape {
namespace {

// "a", "a or b", "a, b or c"
std::string one_of(Words words) {
  const std::string last = words.back();
  words.pop_back();
  return words.empty() ? last : join(words, ", ") + " or " + last;
}

std::string input_words(const std::string& name) {
  return name == Probe::kUpstream ? "the upstream gradient" : "`" + name + "`";
}

std::string axis_words(const std::string& key, const InputMaker& maker) {
  const auto [name, aspect] = split_key(key);
  const int64_t axis =
      parse_integer(aspect.substr(6, aspect.size() - 7)).value_or(0);
  const int64_t rank = std::ssize(maker.find(name)->example.shape);
  if (rank == 1) return fmt::format("the length of `{}`", name);
  if (axis == 0 || axis == rank - 1)
    return fmt::format("the {} axis of `{}`", axis == 0 ? "first" : "last",
                       name);
  return fmt::format("axis {} of `{}`", axis, name);
}

std::string recipe_words(const std::string& recipe, const Input& input) {
  const auto [kind, amount] = split_once(recipe, ':');
  const double number = parse_real(amount).value_or(0);
  const Profile& profile = input.profile;
  if (kind == "scaled")
    return number < profile.scale() ? "tiny values" : "large values";
  if (kind == "mean")
    return number < 0 ? "a large negative mean" : "a large mean";
  if (kind == "signed") {
    if (profile.lowest() == profile.highest())
      return fmt::format("other values than {:g}", profile.lowest());
    return profile.lowest() >= 0 && profile.least_allowed < 0
               ? "negative values"
               : "other values";
  }
  const std::map<std::string, std::string> words = {
      {"positive", "only positive values"},
      {"negative", "only negative values"},
      {"zeros", "exact zeros"},
      {"masked", "values of -inf"},
      {"thresholds", "values at or past a threshold"},
      {"repeated", "repeated indices"},
      {"uneven", "segments of other lengths"},
      {"similar", "other values"},
      {"codes", "every code"},
      {"extremes", "only its lowest and highest codes"},
      {"varied", "scales of other sizes"},
      {"tiny", "tiny scales"},
      {"huge", "large scales"},
      {"ignored", "ignored indices"},
      {"ends", "the first or the last index"}};
  return words.contains(kind) ? words.at(kind) : kind;
}

std::string need_words(const Bug::Need& need, const InputMaker& maker) {
  const std::string& key = need.keys[0];
  const std::string& value = need.values[0];
  const auto [name, aspect] = split_key(key);
  if (is_size_key(key))
    return axis_words(key, maker) + " " +
           (need.differs_from.empty()
                ? need.rule.words()
                : "differs from " + axis_words(need.differs_from, maker));
  if (aspect == "layout") {
    Words inputs;
    for (const std::string& one : need.keys)
      inputs.push_back(input_words(split_key(one).first));
    if (value == "offset")
      return one_of(inputs) + " starts at an unaligned offset";
    if (value == "contiguous")
      return one_of(inputs) + " has another layout than in the example";
    return fmt::format("{} is not contiguous ({})", one_of(inputs),
                       one_of(need.values));
  }
  if (aspect == "values") {
    Words kinds;
    for (const std::string& recipe :
         value == "signed" ? Words{value} : need.values) {
      const std::string words = recipe_words(recipe, *maker.find(name));
      if (!contains(kinds, words)) kinds.push_back(words);
    }
    return input_words(name) + " has " + one_of(kinds);
  }
  if (aspect == "gradients")
    return value == "none" ? "no input requires a gradient"
                           : input_words(value) + " alone requires a gradient";
  if (aspect == "call")
    return "it is called again with new values at the same addresses";
  if (aspect == "size") return "a tensor has over 2^31 elements";
  return aspect == "dtype" ? "the inputs are " + value
                           : "the values are other than the example's";
}

}  // namespace

std::string trigger_of(const Bug& finding, const InputMaker& maker) {
  const bool is_backward = finding.smallest->probe.is_backward();
  Words clauses;
  for (const Bug::Need& need : finding.needs)
    clauses.push_back(need_words(need, maker));
  if (finding.needs_earlier_calls)
    clauses = {"it has been called before, on other values"};
  if (finding.spares_ones) clauses = {"the upstream gradient is not all ones"};
  if (clauses.empty())
    return is_backward ? "in backward, even on ordinary inputs"
                       : "even on ordinary inputs";
  return (is_backward ? "only in backward, when " : "only when ") +
         join(clauses, " and ");
}

}  // namespace optape
