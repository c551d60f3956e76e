#include "report/html.h"

#include <fmt/core.h>

#include <cmath>
#include <map>
#include <mustache.hpp>
#include <span>

#include "core/text.h"
#include "report/assets.h"
#include "report/timings.h"
#include "report/wording.h"

namespace optape {
namespace {

using Data = kainjow::mustache::data;

constexpr std::string_view kMarker =
    R"(<meta name="generator" content="optape">)";
// The table lists every call; only so many get a card and a heat map.
constexpr size_t kMostCards = 200;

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

Data text_list(const std::vector<std::string>& lines) {
  Data list(Data::type::list);
  for (const std::string& line : lines) list.push_back(printable(line));
  return list;
}

// Mustache treats an empty string as true.
void set_if_any(Data& data, const std::string& key, const std::string& text) {
  data.set(key, text.empty() ? Data(false) : Data(printable(text)));
}

Data card_of(const Results& results, const CallResult& call) {
  const Judgement& judgement = call.judgement();
  Data card;
  card.set("id", call.id);
  card.set("verdict", std::string(name_of(judgement.verdict)));
  card.set("op", printable(call.op));
  card.set("signature", printable(call.signature));
  set_if_any(card, "place", place_of(call.origin));
  set_if_any(card, "code", call.origin.site.code);
  card.set("findings", text_list(findings(call)));
  set_if_any(card, "command", replay_command(results, call));
  if (judgement.mismatch) {
    const Mismatch& mismatch = *judgement.mismatch;
    Data map;
    map.set("rows", std::to_string(mismatch.heat_map.rows));
    map.set("columns", std::to_string(mismatch.heat_map.columns));
    map.set("levels", heat_levels(mismatch.heat_map));
    map.set("output", printable(mismatch.output) + to_string(mismatch.shape));
    card.set("heat_map", map);
  }
  return card;
}

// The rows of the call table, as tab-separated indices into a list of distinct
// texts. `printable` has spelled out any tab or newline within them.
void set_table(Data& page, const Results& results) {
  std::map<std::string, size_t> indices;
  std::string texts;
  std::string rows;
  for (const CallResult& call : results.calls) {
    const Judgement& judgement = call.judgement();
    const Site& site = call.origin.site;
    rows += fmt::format("{}\t{:.1f}", printable(call.id),
                        static_cast<double>(call.duration_ns) / 1e3);
    for (const std::string& text :
         {std::string(name_of(judgement.verdict)),
          std::string(name_of(judgement.method)), call.op, call.signature,
          site.module,
          site.file.empty() ? "" : fmt::format("{}:{}", site.file, site.line),
          call.origin.rank ? std::to_string(*call.origin.rank) : "",
          judgement.reason +
              (call.assumptions.empty()
                   ? ""
                   : (judgement.reason.empty() ? "assumed: " : "; assumed: ") +
                         join(call.assumptions, "; "))}) {
      const auto [entry, is_new] = indices.try_emplace(text, indices.size());
      if (is_new) texts += printable(text) + "\n";
      rows += "\t" + std::to_string(entry->second);
    }
    rows += "\n";
  }
  page.set("table_texts", texts);
  page.set("table_rows", rows);
}

Data timings_of(const Results& results) {
  Data timings;
  Data rows(Data::type::list);
  const std::vector<Words> table = timing_table(results);
  for (const Words& row :
       std::span(table).subspan(1, std::min<size_t>(table.size() - 1, 2000)))
    rows.push_back(Data("cells", text_list(row)));
  timings.set("headings", text_list(table[0]));
  timings.set("rows", rows);
  timings.set("sampling", sampling_sentence(*results.sampling));
  for (const auto& [name, svg] : {std::pair{"roofline", roofline_svg(results)},
                                  {"durations", durations_svg(results)}})
    timings.set(name, svg.empty() ? Data(false) : Data(svg));
  return timings;
}

std::string headline_of(const Results& results) {
  if (const int64_t wrong = results.count(Verdict::kFail)) {
    return counted(wrong, "call") + " computed a wrong answer";
  }
  if (const int64_t broken = results.count(Verdict::kIncomplete) +
                             results.count(Verdict::kError)) {
    return counted(broken, "call") + " did not complete";
  }
  if (results.checked() == 0) return "Nothing was checked";
  if (!Gate{}.accepts(results)) return "The recording has a problem";
  if (const int64_t doubtful = results.count(Verdict::kSuspect)) {
    return "No call failed; " + counted(doubtful, "call") + " may be wrong";
  }
  return "Rounding explains every checked call";
}

}  // namespace

std::string results_as_html(const Results& results) {
  Data page;
  page.set("source", printable(results.source));
  set_if_any(page, "engine", results.engine);
  page.set("headline", headline_of(results));
  page.set("coverage", coverage_sentence(results));
  set_if_any(page, "unchecked", unchecked_sentence(results));
  page.set("skipped", std::to_string(results.skipped));

  Data counts(Data::type::list);
  for (const Verdict verdict : kVerdicts) {
    Data count;
    count.set("verdict", std::string(name_of(verdict)));
    count.set("count", std::to_string(results.count(verdict)));
    counts.push_back(count);
  }
  page.set("counts", counts);

  Data notices(Data::type::list);
  for (const Notice& notice : results.notices) {
    Data item;
    item.set("kind", notice.is_failure ? "problem" : "note");
    item.set("text", printable(notice.text));
    notices.push_back(item);
  }
  page.set("notices", notices);

  Data cards(Data::type::list);
  const std::vector<const CallResult*> calls = notable_calls(results);
  for (size_t i = 0; i < std::min(calls.size(), kMostCards); ++i) {
    cards.push_back(card_of(results, *calls[i]));
  }
  page.set("cards", cards);
  set_if_any(page, "more_cards",
             calls.size() > kMostCards
                 ? std::to_string(calls.size() - kMostCards)
                 : "");
  if (results.sampling) page.set("timings", timings_of(results));
  set_table(page, results);
  page.set("style", std::string(assets::report_css));
  page.set("script", std::string(assets::report_js));
  return kainjow::mustache::mustache(std::string(assets::report_html))
      .render(page);
}

bool is_html_report(const Path& path) {
  if (!is_regular_file(symlink_status(path))) return false;
  std::string start(512, '\0');
  File(path, File::Mode::kRead).read(0, start.data(), std::ssize(start));
  return start.find(kMarker) != std::string::npos;
}

}  // namespace optape
