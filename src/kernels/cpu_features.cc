#include "kernels/cpu_features.h"

#include <hwy/targets.h>

#include <algorithm>
#include <map>

#include "core/file.h"

namespace optape {
namespace {

std::string plain_name(std::string_view name) {
  static const std::map<std::string, std::string> from_llvm = {
      {"sse3", "pni"},         {"bmi", "bmi1"},         {"lzcnt", "abm"},
      {"sha", "shani"},        {"pclmul", "pclmulqdq"}, {"neon", "asimd"},
      {"dotprod", "asimddp"},  {"fp16", "asimdhp"},     {"fullfp16", "asimdhp"},
      {"fp16fml", "asimdfhm"}, {"lse", "atomics"}};
  std::string plain = lower_case(name);
  std::erase_if(plain, [](char c) { return c == '_' || c == '-' || c == '.'; });
  const auto found = from_llvm.find(plain);
  return found == from_llvm.end() ? plain : found->second;
}

Words read_features() {
  std::string text(1 << 13, '\0');
  text.resize(File("/proc/cpuinfo", File::Mode::kReadNamed)
                  .read(0, text.data(), std::ssize(text)));
  for (const std::string& line : split(text, '\n')) {
    if (line.starts_with("flags") || line.starts_with("Features"))
      return split(trim(split_once(line, ':').second), ' ');
  }
  return {};
}

}  // namespace

const Words& cpu_features() {
  static const Words features = read_features();
  return features;
}

bool has_cpu_feature(std::string_view name) {
  return std::ranges::any_of(cpu_features(), [&](const std::string& feature) {
    return plain_name(feature) == plain_name(name);
  });
}

Words cpu_targets() {
  Words names;
  for (const auto target : hwy::SupportedAndGeneratedTargets())
    names.emplace_back(hwy::TargetName(target));
  return names;
}

}  // namespace optape
