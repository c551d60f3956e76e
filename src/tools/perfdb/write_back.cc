#include "tools/perfdb/write_back.h"

#include <sys/file.h>

#include <algorithm>
#include <unordered_set>

#include "core/error.h"
#include "tape/hash.h"

namespace optape {
namespace {

constexpr std::array<const char*, 5> kColumns = {
    kReplayedColumn, "Replay Median Duration(us)", "Replay Spread(%)",
    "Replay Engine", "Replay Host"};
using Cells = std::array<std::string, kColumns.size()>;

// Writes a table again, with the columns that it lacks beside its duration.
class Rewriter {
 public:
  explicit Rewriter(const Table& table)
      : csv_(table.csv()), uses_commas_(table.numbers().decimal_mark() == ',') {
    for (size_t i = 0; i < kColumns.size(); ++i)
      places_[i] =
          i == 0 ? table.replayed_column() : csv_.column({kColumns[i]});
    anchor_ = places_[0] >= 0 ? places_[0] : table.last_description_column();
    Cells names;
    for (size_t i = 0; i < kColumns.size(); ++i)
      names[i] = places_[i] >= 0 ? std::string(csv_.header().fields[places_[i]])
                                 : kColumns[i];
    text_.reserve(2 * csv_.bytes().size());
    write(csv_.header(), &names);
  }

  void add(const Csv::Record& record, const Measurement* measurement) {
    if (measurement == nullptr) return write(record, nullptr);
    const auto number = [&](double value, int digits) {
      const std::string text = fmt::format("{:.{}f}", value, digits);
      return uses_commas_
                 ? csv_field(replace_all(text, ".", ","), csv_.delimiter())
                 : text;
    };
    const Cells cells = {number(measurement->min_us, 6),
                         number(measurement->median_us, 6),
                         number(100 * measurement->spread, 2),
                         csv_field(measurement->engine, csv_.delimiter()),
                         csv_field(measurement->host, csv_.delimiter())};
    write(record, &cells);
  }

  std::string finish() { return text_.append(csv_.bytes(), done_); }

 private:
  // Titles, empty rows and line ends lie between the fields of records.
  void write(const Csv::Record& record, const Cells* cells) {
    const char* start = csv_.bytes().data();
    text_.append(start + done_, record.text.data());
    done_ = record.fields.back().data() + record.fields.back().size() - start;
    int64_t count = std::ssize(record.fields);
    if (cells != nullptr)
      count = std::max({count, anchor_ + 1, std::ranges::max(places_) + 1});
    for (int64_t field = 0; field < count; ++field) {
      if (field > 0) text_ += csv_.delimiter();
      const auto* own = std::ranges::find(places_, field);
      if (cells != nullptr && own != places_.end()) {
        text_ += (*cells)[own - places_.begin()];
      } else if (field < std::ssize(record.fields)) {
        text_ += record.fields[field];
      }
      for (size_t i = 0; field == anchor_ && i < places_.size(); ++i) {
        if (places_[i] < 0)
          (text_ += csv_.delimiter()) += cells != nullptr ? (*cells)[i] : "";
      }
    }
  }

  const Csv& csv_;
  bool uses_commas_;
  std::array<int64_t, kColumns.size()> places_{};
  int64_t anchor_;
  std::string text_;
  size_t done_ = 0;
};

}  // namespace

WriteBack::WriteBack(Path database, Path target, std::string run)
    : database_(std::move(database)),
      target_(std::move(target)),
      run_(std::move(run)) {
  create_directories(target_);
  is_copy_ = !equivalent(
      is_directory(database_) ? database_ : absolute(database_).parent_path(),
      target_);
  const Path path = target_ / ".optape-journal";
  write_file(path, {}, true);
  journal_ = File(path, File::Mode::kUpdate);
  if (flock(journal_.descriptor(), LOCK_EX | LOCK_NB) != 0)
    throw Error("another run is writing to {}", target_.string());
  for (const std::string& line : split(journal_.read_all(), '\n')) {
    const Words words = split(line, ' ');
    if (words.size() != 5 || words[4] != ".") continue;
    const auto number = [&](size_t i) {
      return parse_real(words[i]).value_or(0);
    };
    journaled_[parse_integer(words[0]).value_or(0)] = {number(1), number(2),
                                                       number(3), "", ""};
  }
}

Path WriteBack::target_of(const Path& file) const {
  return target_ / (file == database_ ? file.filename()
                                      : file.lexically_relative(database_));
}

uint64_t WriteBack::digest(const Table& table, const std::string& key) const {
  return checksum(bytes_of(run_ + "|" + table.type() + "|" + key)) >> 1;
}

void WriteBack::open(const Table& table) {
  measured_.clear();
  const Path path = target_of(table.csv().path());
  if (!is_copy_ || !exists(path)) return;
  std::unordered_set<std::string> keys;
  for (int64_t row = 0; row < table.size(); ++row) keys.insert(table.key(row));
  const Table earlier(path);
  const Csv& csv = earlier.csv();
  std::array<int64_t, kColumns.size()> places{earlier.replayed_column()};
  for (size_t i = 1; i < kColumns.size(); ++i)
    places[i] = csv.column({kColumns[i]});
  for (int64_t row = 0; row < earlier.size(); ++row) {
    if (!keys.contains(earlier.key(row)))
      throw Error(
          "{}:{} is not in {}, and would be lost; choose another folder with "
          "-o",
          path.string(), earlier.line(row), table.csv().path().string());
    const Csv::Record& record = csv.records()[row];
    const auto number = [&](size_t i) {
      return earlier.numbers().number(record, places[i]).value_or(0);
    };
    if (number(0) > 0 && !Csv::cell(record, places[3]).empty())
      measured_[earlier.key(row)] = {number(0), number(1), number(2) / 100,
                                     Csv::cell(record, places[3]),
                                     Csv::cell(record, places[4])};
  }
}

std::optional<Measurement> WriteBack::resumed(const Table& table,
                                              const std::string& key) const {
  const auto found = journaled_.find(digest(table, key));
  return found == journaled_.end() ? std::nullopt
                                   : std::optional(found->second);
}

void WriteBack::add(const Table& table, const std::string& key,
                    const Measurement& measurement) {
  measured_[key] = measurement;
  journal_.write(
      journal_.size(),
      fmt::format("\n{} {} {} {} .", digest(table, key), measurement.min_us,
                  measurement.median_us, measurement.spread));
}

int64_t WriteBack::commit(const Table& table) {
  const Csv& csv = table.csv();
  if (measured_.empty() && !is_copy_) return 0;
  Rewriter rewriter(table);
  int64_t foreign = 0;
  for (int64_t row = 0; row < table.size(); ++row) {
    const auto found = measured_.find(table.key(row));
    const bool is_new = found != measured_.end() &&
                        (!keeps_complete_rows || table.is_missing(row));
    rewriter.add(csv.records()[row], is_new ? &found->second : nullptr);
    if (is_copy_ && !is_new && !table.is_missing(row)) ++foreign;
  }
  const Path path = target_of(csv.path());
  if (!is_copy_ && read_file(path) != csv.bytes())
    throw Error(
        "{} was changed during the run, and is left so; run again to add the "
        "measurements",
        path.string());
  create_directories(path.parent_path());
  replace_file(path, measured_.empty() ? csv.bytes() : rewriter.finish());
  return foreign;
}

void WriteBack::finish() {
  std::vector<Path> files = table_files(database_);
  if (exists(database_ / "op_mapping.yaml"))
    files.push_back(database_ / "op_mapping.yaml");
  for (const Path& file : files) {
    if (exists(target_of(file))) continue;
    create_directories(target_of(file).parent_path());
    replace_file(target_of(file), read_file(file));
  }
  remove(journal_.path());
}

}  // namespace optape
