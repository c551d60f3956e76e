#include "tools/matmul_tests/options.h"

#include <array>

#include "core/error.h"

namespace optape {
namespace {

constexpr std::string_view kTranspose = "--transpose_rhs";

constexpr std::array<std::pair<std::string_view, std::string SuiteOptions::*>,
                     6>
    kSingle = {{{"--lhs_rhs_type", &SuiteOptions::lhs_rhs_type},
                {"--acc_type", &SuiteOptions::acc_type},
                {"--shapes", &SuiteOptions::shapes},
                {"--compilation_info", &SuiteOptions::compilation_info},
                {"--requirements", &SuiteOptions::requirements},
                {"--dialect", &SuiteOptions::dialect}}};

constexpr std::array<std::pair<std::string_view, Words SuiteOptions::*>, 3>
    kRepeated = {{{"--mnk", &SuiteOptions::mnk},
                  {"--dynamicity", &SuiteOptions::dynamicity},
                  {"--data", &SuiteOptions::data}}};

void set(SuiteOptions& options, const std::string& flag) {
  const auto [name, value] = split_once(flag, '=');
  for (const auto& [known, member] : kSingle) {
    if (name != known) continue;
    options.*member = value;
    return;
  }
  for (const auto& [known, member] : kRepeated) {
    if (name == known) return (options.*member).push_back(value);
  }
  if (flag != kTranspose) throw Error("{} does not select a suite", flag);
  options.transpose_rhs = true;
}

}  // namespace

Words SuiteOptions::as_flags() const {
  Words flags;
  for (const auto& [name, member] : kSingle) {
    if (!(this->*member).empty())
      flags.push_back(fmt::format("{}={}", name, this->*member));
  }
  if (transpose_rhs) flags.emplace_back(kTranspose);
  for (const auto& [name, member] : kRepeated) {
    for (const std::string& value : this->*member)
      flags.push_back(fmt::format("{}={}", name, value));
  }
  if (!shapes_from.empty()) flags.push_back("--shapes-from=" + shapes_from);
  return flags;
}

SuiteOptions SuiteOptions::from_flags(const Words& flags) {
  SuiteOptions options;
  for (const std::string& flag : flags) set(options, flag);
  return options;
}

}  // namespace optape
