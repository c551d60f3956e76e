#include "jobs/grade/problem.h"

#include <algorithm>
#include <map>

#include "core/error.h"
#include "core/limits.h"
#include "core/text.h"

namespace optape {
namespace {

Json parse_object(const std::string& place, std::string_view text,
                  const Words& pointers) {
  Json json;
  try {
    require_shallow_json(text);
    json = Json::parse(text);
  } catch (const std::exception& error) {
    throw Error("{}: {}", place, error.what());
  }
  for (const std::string& pointer : pointers) {
    if (!json.contains(Json::json_pointer(pointer)))
      throw Error("{} has no `{}`", place,
                  replace_all(pointer.substr(1), "/", "."));
  }
  return json;
}

Json workloads_of(const NamedText& file, const Json& definition) {
  Json workloads = Json::array();
  int64_t number = 0;
  for (const std::string& line : split(file.text, '\n')) {
    const std::string place = fmt::format("{}:{}", file.name, ++number);
    if (trim(line).empty()) continue;
    // FlashInfer wraps each in a trace.
    const Json record = parse_object(place, line, {});
    const Json& workload = workloads.emplace_back(parse_object(
        place, dump(record.contains("workload") ? record["workload"] : record),
        {"/axes", "/inputs", "/uuid"}));
    for (const auto& [name, axis] : definition.at("axes").items()) {
      if (axis.value("type", "") == "var" &&
          !workload["axes"].value(name, Json()).is_number_unsigned())
        throw Error("{} gives the axis `{}` no size", place, name);
    }
  }
  if (workloads.empty() && !file.name.empty())
    throw Error("{} holds no workload", file.name);
  return workloads;
}

// By problem number. The folder may be a checkout, its data, or one level.
std::map<int64_t, Path> tasks_of(const Path& tasks, int64_t level) {
  const std::string name = fmt::format("level{}", level);
  std::map<int64_t, Path> found;
  for (const Path& folder : {tasks / name, tasks / "KernelBench" / name,
                             canonical(tasks).parent_path() / name}) {
    if (!is_directory(folder)) continue;
    for (const auto& entry : std::filesystem::directory_iterator(folder)) {
      const auto number = parse_integer(
          split_once(entry.path().filename().string(), '_').first);
      if (number && entry.path().extension() == ".py")
        found[*number] = entry.path();
    }
    break;
  }
  return found;
}

}  // namespace

Problem problem_of(const NamedText& candidate, const NamedText& task,
                   const NamedText& workloads) {
  if (!trim(task.text).starts_with('{')) {
    if (!workloads.text.empty())
      throw UsageError("workloads are for a definition, and {} is none",
                       task.name);
    return {
        candidate.name, {{"task", task.text}}, {{"candidate", candidate.text}}};
  }
  const Json definition =
      parse_object(task.name, task.text,
                   {"/name", "/axes", "/inputs", "/outputs", "/reference"});
  const Json solution =
      parse_object(candidate.name, candidate.text,
                   {"/name", "/spec/entry_point", "/sources/0/content"});
  return {candidate.name,
          {{"definition", definition},
           {"workloads", workloads_of(workloads, definition)},
           {"near", Path(workloads.name).parent_path().string()}},
          {{"solution", solution}}};
}

std::vector<Problem> problems_in(const Path& run, const Path& tasks) {
  if (!is_directory(tasks))
    throw UsageError(
        "{} is a run, so --against has to name KernelBench's folder",
        run.string());
  std::vector<Problem> problems;
  std::map<int64_t, std::map<int64_t, Path>> levels;
  for (const auto& entry : std::filesystem::directory_iterator(run)) {
    const std::string name = entry.path().filename();
    const Words parts = split(name, '_');
    if (parts.size() != 7 || parts[0] != "level" || parts[6] != "kernel.py")
      continue;
    const int64_t level = parse_integer(parts[1]).value_or(-1);
    const int64_t number = parse_integer(parts[3]).value_or(-1);
    if (!levels.contains(level)) levels[level] = tasks_of(tasks, level);
    if (!levels[level].contains(number))
      throw Error("{}: {} has no problem {} of level {}", entry.path().string(),
                  tasks.string(), parts[3], parts[1]);
    problems.push_back({name,
                        {{"task", read_text(levels[level][number])}},
                        {{"candidate", read_text(entry.path())}},
                        level,
                        number,
                        parse_integer(parts[5]).value_or(0)});
  }
  if (problems.empty())
    throw Error("{} has no file like level_1_problem_1_sample_0_kernel.py",
                run.string());
  std::ranges::sort(problems, {}, [](const Problem& one) {
    return std::tuple(one.level, one.number, one.sample);
  });
  return problems;
}

}  // namespace optape
