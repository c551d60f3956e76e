#include "jobs/test/probe.h"

#include "core/error.h"

namespace optape {
namespace {

std::string key_of(const std::string& input, const std::string& aspect) {
  return input + "." + aspect;
}

}  // namespace

Probe Probe::parse(std::string_view text) {
  Probe probe;
  for (const std::string& word : shell_split(text)) {
    const auto [key, value] = split_once(word, '=');
    if (value.empty())
      throw UsageError("--probe: write '{}' as KEY=VALUE", word);
    probe.features[key] = value;
  }
  return probe;
}

std::string Probe::text() const {
  Words words;
  for (const auto& [key, value] : features)
    words.push_back(fmt::format("{}={}", key, value));
  return join(words, " ");
}

std::string Probe::at(const std::string& key) const {
  const auto found = features.find(key);
  return found == features.end() ? "" : found->second;
}

Probe Probe::with(const std::string& key, std::string value) const {
  Probe probe = *this;
  probe.features[key] = std::move(value);
  return probe;
}

Probe Probe::with(const Probe& other) const {
  Probe probe = *this;
  for (const auto& [key, value] : other.features) {
    if (key != kPass || other.is_backward()) probe.features[key] = value;
  }
  return probe;
}

Probe Probe::without(const std::string& key) const {
  Probe probe = *this;
  probe.features.erase(key);
  return probe;
}

Probe Probe::forward() const {
  Probe probe = with(kPass, "forward");
  std::erase_if(probe.features, [](const auto& feature) {
    return feature.first.starts_with(kUpstream);
  });
  return probe;
}

std::pair<std::string, std::string> split_key(const std::string& key) {
  const size_t dot = key.rfind('.');
  if (dot == std::string::npos) return {"", key};
  return {key.substr(0, dot), key.substr(dot + 1)};
}

Pins::Pins(const Words& pins, const std::map<std::string, int64_t>& inputs) {
  Words names;
  for (const auto& [name, rank] : inputs) names.push_back(name);
  for (const std::string& pin : pins) {
    const auto [key, value] = split_once(pin, '=');
    if (value.empty() && (inputs.contains(key) ||
                          contains({"shape", "layout", "values"}, key))) {
      fixed_.push_back(key);
      continue;
    }
    auto [input, aspect] = split_key(key);
    if (!inputs.contains(input)) {
      const std::string& name = input.empty() ? aspect : input;
      throw UsageError("pin '{}': there is no input `{}`; the inputs are {}",
                       pin, name, join(names, ", "));
    }
    const bool is_axis = aspect.starts_with("shape[") && aspect.ends_with(']');
    if (is_axis) {
      const int64_t rank = inputs.at(input);
      const int64_t axis =
          parse_integer(aspect.substr(6, aspect.size() - 7)).value_or(rank);
      if (axis < -rank || axis >= rank)
        throw UsageError("pin '{}': the rank of `{}` is {}", pin, input, rank);
      aspect = fmt::format("shape[{}]", (axis + rank) % rank);
    }
    const auto [first, second] = split_once(value, ':');
    const std::optional<double> low = parse_real(first);
    const std::optional<double> high = parse_real(second);
    if (value.empty() &&
        (is_axis || contains({"shape", "layout", "values"}, aspect))) {
      fixed_.push_back(key_of(input, aspect));
    } else if (is_axis && first == "multiple" && parse_integer(second) > 0) {
      multiples_[key_of(input, aspect)] = parse_integer(second).value_or(1);
    } else if (aspect == "range" && low && high && *low <= *high) {
      ranges_[input] = {*low, *high};
    } else {
      throw UsageError(
          "pin '{0}': write {1}, {1}.shape, {1}.shape[AXIS], "
          "{1}.shape[AXIS]=multiple:N, {1}.layout, {1}.values or "
          "{1}.range=LOW:HIGH",
          pin, input);
    }
  }
}

bool Pins::holds(const std::string& input, const std::string& aspect) const {
  const std::string kind = split_once(aspect, '[').first;
  for (const std::string& key :
       {input, kind, key_of(input, kind), key_of(input, aspect)}) {
    if (contains(fixed_, key)) return true;
  }
  return false;
}

int64_t Pins::multiple_of(const std::string& input,
                          const std::string& aspect) const {
  const auto found = multiples_.find(key_of(input, aspect));
  return found == multiples_.end() ? 1 : found->second;
}

std::optional<std::pair<double, double>> Pins::range_of(
    const std::string& input) const {
  const auto found = ranges_.find(input);
  return found == ranges_.end() ? std::nullopt : std::optional(found->second);
}

}  // namespace optape
