#include "report/diff.h"

#include "commands/commands.h"
#include "commands/job_flags.h"
#include "commands/report_file.h"
#include "jobs/diff/ranks.h"

namespace optape {
namespace {

class DiffCommand : public Command {
 public:
  void declare(Flags& flags) override {
    flags.add("A", "PATH", sources_[0],
              "A tape, an output folder of `optape run`, or a dump");
    flags.add("[B]", "PATH", sources_[1], "Another");
    flags.add_switch("--ranks", compares_ranks_,
                     "Find the rank of A that departs from the others");
    flags.add_switch("--exact", is_exact_,
                     "Allow no difference, not even rounding");
    flags.add("-o,--output", "DIR", folder_,
              "Also write DIR/index.html, with a plot of the drift");
    flags.add_switch("--no-browser", skips_browser_, "Do not open the report");
    job_.declare_output(flags);
    job_.declare_judging(flags);
  }

  int run() override {
    job_.start();
    if (!folder_.empty()) require_room_for_report(folder_);
    if (compares_ranks_ != sources_[1].empty())
      throw UsageError("give two sources, or one with --ranks");
    const Diff diff = compares_ranks_
                          ? diff_ranks(sources_[0], is_exact_, job_.judging,
                                       JobFlags::progress())
                          : diff_sources(sources_, is_exact_, job_.judging,
                                         JobFlags::progress());
    JobFlags::end_progress();
    fmt::print("{}",
               job_.prints_json() ? diff_as_json(diff) : diff_as_text(diff));
    job_.write_junit(diff_as_results(diff));
    if (!folder_.empty())
      publish_page(diff_as_html(diff), folder_, !skips_browser_);
    return diff.agrees() ? 0 : 1;
  }

 private:
  std::array<std::string, 2> sources_;
  bool compares_ranks_ = false;
  bool is_exact_ = false;
  std::string folder_;
  bool skips_browser_ = false;
  JobFlags job_;
};

}  // namespace

std::unique_ptr<Command> make_diff_command() {
  return std::make_unique<DiffCommand>();
}

}  // namespace optape
