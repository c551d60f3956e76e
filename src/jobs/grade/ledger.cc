#include "jobs/grade/ledger.h"

#include <fmt/core.h>

#include "tape/hash.h"

namespace optape {

std::string Ledger::key_of(const Problem& problem) const {
  const ContentHash hash = content_hash(
      bytes_of(dump({problem.task, problem.candidate, settings_})));
  return fmt::format("{:016x}{:016x}", hash.high, hash.low);
}

Path Ledger::path_of(const Problem& problem) const {
  return (folder_ / problem.name).replace_extension(".json");
}

Json Ledger::find(const Problem& problem) const {
  if (!exists(path_of(problem))) return {};
  Json grade = Json::parse(read_file(path_of(problem)), nullptr, false);
  if (!grade.is_object() || grade["key"] != key_of(problem)) return {};
  grade.erase("key");
  return grade;
}

void Ledger::add(const Problem& problem, Json grade) const {
  create_directories(folder_);
  grade["key"] = key_of(problem);
  replace_file(path_of(problem), dump(grade) + "\n");
}

}  // namespace optape
