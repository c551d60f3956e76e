#include "commands/ray_flags.h"

#include <unistd.h>

#include <nlohmann/json.hpp>

#include "core/call_json.h"
#include "core/installation.h"
#include "core/process.h"
#include "jobs/sharding.h"
#include "report/json_reader.h"

namespace optape {
namespace {

Words& command_words() {
  static Words words;
  return words;
}

bool is_address(const std::string& word) {
  const size_t colon = word.rfind(':');
  return word == "auto" || word == "local" ||
         word.find("://") != std::string::npos ||
         (colon != std::string::npos && parse_integer(word.substr(colon + 1)));
}

}  // namespace

Words respell_ray_flags(Words words) {
  for (size_t i = 0; i < words.size(); ++i) {
    if (words[i] == "--ray" &&
        (i + 1 == words.size() || !is_address(words[i + 1])))
      words[i] += "=default";
  }
  return command_words() = words;
}

void RayFlags::declare(Flags& flags) {
  flags.add("--ray", "[ADDRESS]", address_,
            "Run the shards on a Ray cluster: by default the one that is "
            "running, or a local one");
  flags.add("--ray-shards", "N", shards_,
            "So many (default: two for each task that fits)");
  flags.add_switch("--ray-gpu", takes_gpus_, "Give each a GPU");
  flags.add_switch("--ray-task", is_task_, "Set by --ray");
}

void RayFlags::start(JobFlags& job) const {
  if (address_.empty() && (shards_ > 0 || takes_gpus_))
    throw UsageError("--ray-shards and --ray-gpu need --ray");
  if (is_driver() && !job.selection.shard.empty())
    throw UsageError("--ray makes the shards itself; drop --shard");
  if (is_task_) job.print_only_json();
}

Results RayFlags::run(const JobFlags& job) const {
  const ScratchFolder scratch;
  const Json request = {{"address", address_},
                        {"shards", shards_},
                        {"gpus", takes_gpus_ ? 1 : 0},
                        {"threads", job.threads()},
                        {"program", package_folder() / "optape"},
                        {"words", command_words()},
                        {"results", scratch.path()},
                        {"advice", install_advice("ray")}};
  const int status = wait_for(
      launch({{default_python(), package_folder() / "_boot" / "ray_driver.py",
               dump(request)},
              {{"OPTAPE_RECORD", std::nullopt}},
              {{STDOUT_FILENO, STDERR_FILENO}},
              true}));
  if (WIFEXITED(status) && WEXITSTATUS(status) == 2)
    throw UsageError("the shards refused the command");
  if (status != 0)
    throw Error("the job on Ray did not finish: its driver {}",
                describe_status(status));
  std::vector<std::pair<std::string, Results>> shards;
  for (const auto& entry : std::filesystem::directory_iterator(scratch.path()))
    shards.emplace_back(entry.path().filename(), read_results(entry.path()));
  return merge_shards(std::move(shards));
}

}  // namespace optape
