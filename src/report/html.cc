#include "report/html.h"

#include <fmt/core.h>

#include <cmath>
#include <map>
#include <nlohmann/json.hpp>
#include <span>

#include "core/text.h"
#include "report/assets.h"
#include "report/template.h"
#include "report/timings.h"
#include "report/wording.h"

namespace optape {
namespace {

constexpr std::string_view kMarker =
    R"(<meta name="generator" content="optape">)";
// Every group of findings gets a card, but only so many draw a heat map.
constexpr size_t kMostHeatMaps = 200;
constexpr size_t kOpenCards = 1;

// One character for each cell: '0' within budget, '1' to '8' for each tenfold
// of it, and '9' where no budget would do.
std::string heat_levels(const HeatMap& map) {
  std::string levels;
  for (const float ratio : map.ratios) {
    int level = ratio == 0 ? 0 : 9;
    if (ratio > 0 && std::isfinite(ratio)) {
      level = std::clamp(1 + static_cast<int>(std::log10(ratio)), 1, 8);
    }
    levels += static_cast<char>('0' + level);
  }
  return levels;
}

Words printable_words(Words words) {
  for (std::string& word : words) word = printable(word);
  return words;
}

Json card_of(const Results& results, const FindingGroup& group,
             bool has_heat_map) {
  const CallResult& call = *group.front();
  const Judgement& judgement = call.judgement();
  Json card = {
      {"id", printable(call.id)},
      {"verdict", name_of(judgement.verdict)},
      {"op", printable(call.op)},
      {"compile_id", printable(call.compile_id)},
      {"signature", printable(call.signature)},
      {"place", printable(place_of(call.origin))},
      {"code", printable(call.origin.site.code)},
      {"findings", printable_words(findings(call))},
      {"others", printable(others_sentence({group.begin() + 1, group.end()}))},
      {"command", printable(replay_command(results, call))}};
  if (judgement.mismatch && has_heat_map) {
    const Mismatch& mismatch = *judgement.mismatch;
    card["heat_map"] = {
        {"rows", mismatch.heat_map.rows},
        {"columns", mismatch.heat_map.columns},
        {"levels", heat_levels(mismatch.heat_map)},
        {"output", printable(mismatch.output) + to_string(mismatch.shape)}};
  }
  return card;
}

// Each row of the call table is an id, a time, and the number of a kind: the
// other cells, which many calls share. `printable` has spelled out any tab or
// newline within them.
void set_table(Json& page, const Results& results) {
  std::map<std::string, size_t> numbers;
  std::string kinds;
  std::string rows;
  for (const CallResult& call : results.calls) {
    const Judgement& judgement = call.judgement();
    const Site& site = call.origin.site;
    Words remarks = {judgement.reason};
    if (!call.assumptions.empty())
      remarks.push_back("assumed: " + join(call.assumptions, "; "));
    std::erase(remarks, "");
    const Words cells = {
        std::string(name_of(judgement.verdict)),
        std::string(name_of(judgement.method)),
        call.compile_id.empty()
            ? call.op
            : fmt::format("{} [{}]", call.op, call.compile_id),
        call.signature,
        site.module,
        site.file.empty()
            ? ""
            : fmt::format("{}:{}", short_path(site.file), site.line),
        call.origin.rank ? std::to_string(*call.origin.rank) : "",
        join(remarks, "; ")};
    const auto [kind, is_new] =
        numbers.try_emplace(join(printable_words(cells), "\t"), numbers.size());
    if (is_new) kinds += kind->first + "\n";
    rows +=
        fmt::format("{}\t{:.1f}\t{}\n", printable(call.id),
                    static_cast<double>(call.duration_ns) / 1e3, kind->second);
  }
  page["table_kinds"] = std::move(kinds);
  // A script's text is parsed far faster than an element's.
  page["table_rows"] = replace_all(rows, "<", "\\x3c");
}

Json timings_of(const Results& results) {
  Json rows = Json::array();
  const std::vector<Words> table = timing_table(results);
  for (const Words& row :
       std::span(table).subspan(1, std::min<size_t>(table.size() - 1, 2000)))
    rows.push_back({{"cells", printable_words(row)}});
  return {{"headings", table[0]},
          {"rows", rows},
          {"sampling", sampling_sentence(*results.sampling)},
          {"roofline", roofline_svg(results)},
          {"durations", durations_svg(results)}};
}

std::string headline_of(const Results& results) {
  if (const int64_t wrong = results.count(Verdict::kFail)) {
    return counted(wrong, "call") + " computed a wrong answer";
  }
  if (const int64_t broken = results.count(Verdict::kIncomplete) +
                             results.count(Verdict::kError)) {
    return counted(broken, "call") + " did not complete";
  }
  if (const CallResult* first = first_non_finite(results))
    return printable(fmt::format("{} arises in {}",
                                 first->non_finite->is_nan ? "NaN" : "Infinity",
                                 first->op));
  if (results.checked() == 0) return "Nothing was checked";
  if (!Gate{}.accepts(results)) return "The recording has a problem";
  if (const int64_t doubtful = results.count(Verdict::kSuspect)) {
    return "No call failed; " + counted(doubtful, "call") + " may be wrong";
  }
  return "Rounding explains every checked call";
}

void set_results(Json& page, const Results& results) {
  page.update({{"has_calls", true},
               {"engine", printable(results.engine)},
               {"headline", headline_of(results)},
               {"coverage", coverage_sentence(results)},
               {"unchecked", printable(unchecked_sentence(results))},
               {"skipped", results.skipped}});
  for (const Verdict verdict : kVerdicts)
    page["counts"].push_back(
        {{"verdict", name_of(verdict)}, {"count", results.count(verdict)}});
  const std::vector<FindingGroup> groups = finding_groups(results);
  for (size_t i = 0; i < groups.size(); ++i)
    page["cards"].push_back(card_of(results, groups[i], i < kMostHeatMaps));
  // What torch.compile did has to stay within reach.
  if (groups.size() > kOpenCards && !page.value("overview", "").empty()) {
    page["cards"][kOpenCards]["folded"] = page["cards"].size() - kOpenCards;
    page["has_folded_cards"] = true;
  }
  if (results.sampling) page["timings"] = timings_of(results);
  set_table(page, results);
}

}  // namespace

std::string index_as_html(const IndexPage& page) {
  Json data = {{"source", printable(page.source)},
               {"headline", page.headline},
               {"overview", page.overview},
               {"custom_header", page.custom_header},
               {"is_below_index", page.is_below_index},
               {"style", assets::report_css},
               {"script", assets::report_js}};
  if (!page.overview.empty())
    data.update({{"trace_style", page.overview_style},
                 {"trace_script", page.overview_script}});
  std::vector<Notice> notices = page.notices;
  if (page.results != nullptr) {
    set_results(data, *page.results);
    notices.insert(notices.begin(), page.results->notices.begin(),
                   page.results->notices.end());
    std::ranges::copy(oddity_notices(*page.results),
                      std::back_inserter(notices));
  }
  for (const Notice& notice : notices)
    data["notices"].push_back({{"kind", notice.is_failure ? "problem" : "note"},
                               {"text", printable(notice.text)}});
  return render(assets::report_html, data);
}

bool is_html_report(const Path& path) {
  if (!is_regular_file(symlink_status(path))) return false;
  std::string start(512, '\0');
  File(path, File::Mode::kRead).read(0, start.data(), std::ssize(start));
  return start.find(kMarker) != std::string::npos;
}

}  // namespace optape
