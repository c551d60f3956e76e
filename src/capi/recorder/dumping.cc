#include "capi/recorder/dumping.h"

#include <fnmatch.h>
#include <sys/socket.h>
#include <unistd.h>

#include <algorithm>
#include <cmath>
#include <nlohmann/json.hpp>

#include "core/call_json.h"
#include "core/error.h"
#include "core/installation.h"
#include "core/process.h"
#include "core/variables.h"
#include "tape/folder.h"

namespace optape {
namespace {

double number_in(std::string_view name, double least) {
  const Variable& variable = *find_variable(name);
  const double number = parse_real(trim(variable.value())).value_or(-1);
  if (!(number >= least && number < 0x1p32))
    throw Error("{} is '{}'; it must be a number of at least {:g}",
                variable.setter(), variable.value(), least);
  return number;
}

Words globs_in(const std::string& name) {
  Words globs;
  for (const std::string& part : split(environment_value(name), ',')) {
    if (!trim(part).empty()) globs.emplace_back(trim(part));
  }
  return globs;
}

Dumping under_run(const Path& tape) {
  const Json settings =
      Json::parse(environment_value("OPTAPE_RECORD_SETTINGS"), nullptr, false);
  Dumping dumping{tape, {}, {}, {}};
  if (!settings.is_object()) return dumping;
  RecorderLimits& limits = dumping.limits;
  limits = {settings.value("max_size", limits.max_size),
            settings.value("max_tensor_size", limits.max_tensor_size),
            settings.value("keep_last", limits.keep_last)};
  dumping.include = settings.value("include", Words());
  dumping.exclude = settings.value("exclude", Words());
  return dumping;
}

}  // namespace

int64_t log_level() {
  return static_cast<int64_t>(number_in("OPTAPE_LOGLEVEL", 0));
}

std::optional<Dumping> Dumping::from_environment() {
  if (const Path tape = environment_value("OPTAPE_RECORD"); !tape.empty())
    return under_run(tape);
  if (log_level() < 10) return std::nullopt;
  // Whoever sets a library's variable expects that library's folders.
  const std::string library = lower_case(
      split_once(find_variable("OPTAPE_LOGLEVEL")->setter(), '_').first);
  const Variable& root = *find_variable("OPTAPE_DUMP_DIR");
  Dumping dumping{
      absolute(
          Path(root.setter().empty() ? library + "_dumps" : root.value())) /
          "tape",
      {},
      globs_in("OPTAPE_DUMP_INCLUDE"),
      globs_in("OPTAPE_DUMP_EXCLUDE"),
      library != "optape" || environment_flag("OPTAPE_DUMP_SAFETENSORS")};
  if (number_in("OPTAPE_DUMP_MAX_COUNT", 0) < 1 ||
      number_in("OPTAPE_DUMP_MAX_SIZE_GB", 0) == 0)
    return std::nullopt;
  dumping.limits.keep_last =
      static_cast<int64_t>(number_in("OPTAPE_DUMP_MAX_COUNT", 0));
  dumping.limits.is_keep_last_chosen =
      !find_variable("OPTAPE_DUMP_MAX_COUNT")->setter().empty();
  // Unless it is set, the recorder also heeds the free space.
  if (!find_variable("OPTAPE_DUMP_MAX_SIZE_GB")->setter().empty())
    dumping.limits.max_size = static_cast<int64_t>(
        std::ceil(number_in("OPTAPE_DUMP_MAX_SIZE_GB", 0) * 0x1p30));
  ensure_tape(dumping.tape);
  return dumping;
}

bool Dumping::selects(const Call& call) const {
  const auto matches = [&](const std::string& glob) {
    return fnmatch(glob.c_str(), call.function_name().c_str(), 0) == 0 ||
           fnmatch(glob.c_str(), call.op.c_str(), 0) == 0;
  };
  return (include.empty() || std::ranges::any_of(include, matches)) &&
         std::ranges::none_of(exclude, matches);
}

DumpExporter::DumpExporter(const Path& tape) : tape_(tape) {
  std::array<int, 2> ends{};
  if (socketpair(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC, 0, ends.data()) != 0)
    return;
  socket_ = ends[0];
  try {
    // The child only starts the helper, so the program has no child to wait
    // for.
    wait_for(launch(
        {.command = {package_folder() / "optape", "dump-at-end",
                     tape.parent_path(), std::to_string(getpid())},
         .descriptors = {{STDIN_FILENO, ends[1]}, {STDOUT_FILENO, ends[1]}}}));
  } catch (const Error&) {
    // The program goes on, and `finish` reports it.
  }
  close(ends[1]);
}

DumpExporter::~DumpExporter() {
  if (socket_ >= 0) close(socket_);
}

void DumpExporter::finish() const {
  shutdown(socket_, SHUT_WR);
  char answer = 0;
  if (TEMP_FAILURE_RETRY(read(socket_, &answer, 1)) != 1)
    throw Error("the dumps of {} could not be written", tape_.string());
}

}  // namespace optape
