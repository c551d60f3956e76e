#include "tools/perfdb/database.h"

#include <algorithm>
#include <cmath>
#include <deque>

#include "bindings/ascend/ascend.h"
#include "ops/functions.h"
#include "tools/perfdb/recipes/recipe.h"

namespace optape {
namespace {

std::string base_type(std::string type) {
  static const std::map<std::string, std::string> aliases = {
      {"BatchMatMulNd", "BatchMatMulV2"},
      {"BatchMatMul", "BatchMatMulV2"},
      {"Conv2DBackpropFilterD", "Conv2DBackpropFilter"},
      {"Conv2DBackpropInputD", "Conv2DBackpropInput"},
      {"GatherElementsV2", "GatherElements"},
      {"GatherV3", "GatherV2"},
      {"LayerNormV3WithImplMode", "LayerNormV3"},
      {"MatMul", "MatMulV2"},
      {"MatMulCommon", "MatMulV2"},
      {"MatMulV3", "MatMulV2"},
      {"ReduceSumD", "ReduceSum"},
      {"RINGMLAPrefillBF16Kernel", "RINGMLAPrefillKernel"},
      {"TopKD", "TopKV2"}};
  if (lower_case(type).ends_with("aicore")) type.resize(type.size() - 6);
  const auto found = aliases.find(type);
  return found == aliases.end() ? type : found->second;
}

// A profile may give the inputs of an elementwise kernel flattened.
Value operand(Recipe& row, size_t input, Recipe::Fill fill) {
  const Shape own = row.shape(input);
  const Shape out = row.output_shape();
  const bool is_flattened =
      own.size() == 1 && own[0] > 1 && own[0] == element_count(out);
  return row.random(is_flattened ? out : own, row.dtype(input), fill);
}

void elementwise_recipe(Recipe& row, std::string_view function) {
  const bool compares =
      contains({"eq", "ne", "lt", "le", "gt", "ge"}, function) ||
      function.starts_with("logical");
  const bool needs_positive = contains({"log", "pow"}, function);
  row.add("x", operand(row, 0,
                       compares         ? Recipe::Fill::kCoarse
                       : needs_positive ? Recipe::Fill::kPositive
                                        : Recipe::Fill::kSigned));
  if (find_function(function)->arity == 1) return;
  const bool divides = contains({"div", "floor_divide", "remainder"}, function);
  const Recipe::Fill fill = compares                 ? Recipe::Fill::kCoarse
                            : divides || !row.has(1) ? Recipe::Fill::kPositive
                                                     : Recipe::Fill::kSigned;
  const bool has_slot =
      row.row().inputs.size() > 1 && !row.row().inputs[1].type.empty();
  row.add("y", has_slot ? operand(row, 1, fill)
                        : row.random({}, row.dtype(0), fill));
  if (!row.has(1)) row.note("the second input is a scalar");
}

void follow_recipe(const std::string& type, Recipe& recipe) {
  static const RecipeTable table = [] {
    RecipeTable all;
    add_attention_recipes(all);
    add_image_recipes(all);
    add_layer_recipes(all);
    add_movement_recipes(all);
    add_product_recipes(all);
    add_training_recipes(all);
    return all;
  }();
  if (const auto found = table.find(type); found != table.end())
    return found->second(recipe);
  if (ascend_function(type).empty()) throw Unsupported("its mathematics");
  elementwise_recipe(recipe, ascend_function(type));
}

double bytes_of(const std::vector<RowSlot>& slots) {
  double bytes = 0;
  for (const RowSlot& slot : slots) {
    if (slot.dtype())
      bytes += static_cast<double>(element_count(slot.shape) *
                                   size_of(*slot.dtype()));
  }
  return bytes;
}

class DatabaseSource : public Source {
 public:
  DatabaseSource(Path path, const std::vector<Path>& files)
      : path_(std::move(path)) {
    for (const Path& file : files) {
      try {
        const int64_t rows = tables_.emplace_back(file).size();
        starts_.push_back(starts_.back() + rows);
      } catch (const Error& error) {
        notices_.push_back({true, error.what()});
      }
    }
    if (tables_.empty()) throw Error("{}", notices_.at(0).text);
  }

  int64_t size() const override { return starts_.back(); }

  Call call(int64_t index) const override {
    const int64_t table =
        std::ranges::upper_bound(starts_, index) - starts_.begin() - 1;
    Call call = rebuild_row(tables_[table], index - starts_[table]).call;
    call.id = row_id(path_, tables_[table], index - starts_[table]);
    return call;
  }

  std::optional<int64_t> find(std::string_view id) const override {
    for (size_t i = 0; i < tables_.size(); ++i) {
      for (int64_t row = 0;
           row < tables_[i].size() &&
           id.find(tables_[i].type()) != std::string_view::npos;
           ++row) {
        if (row_id(path_, tables_[i], row) == id) return starts_[i] + row;
      }
    }
    return std::nullopt;
  }

  std::vector<Notice> notices() const override { return notices_; }

 private:
  Path path_;
  std::deque<Table> tables_;
  Shape starts_ = {0};
  std::vector<Notice> notices_;
};

}  // namespace

RebuiltRow rebuild_row(const Table& table, int64_t index,
                       const Arguments& overrides) {
  const std::string type = base_type(table.type());
  RebuiltRow rebuilt;
  Call& call = rebuilt.call;
  try {
    const Row row = table.row(index);
    rebuilt.bytes = bytes_of(row.inputs) + bytes_of(row.outputs);
    Recipe recipe(row, overrides);
    follow_recipe(type, recipe);
    call = recipe.finish();
    call.state = CallState::kNotRun;
    rebuilt.operations = recipe.operations;
    rebuilt.overridden = recipe.overridden;
  } catch (const Unsupported& error) {
    call.state = CallState::kNotRun;
    call.role = Role::kOpaque;
    call.remark = fmt::format("of the kernel type {}, optape does not model {}",
                              table.type(), error.what());
  } catch (const std::exception& error) {
    call.state = CallState::kDamaged;
    call.remark = fmt::format("the row is invalid: {}", error.what());
  }
  call.op = "ascend." + type;
  call.origin.site = {table.csv().path(), table.line(index), "", "", ""};
  call.duration_ns =
      std::llround(1e3 * std::min(table.known_duration_us(index), 1e12));
  return rebuilt;
}

std::string row_id(const Path& database, const Table& table, int64_t row) {
  const std::string& file = table.csv().path().native();
  const size_t start =
      file == database.native()
          ? file.rfind('/') + 1
          : file.find_first_not_of('/', database.native().size());
  return fmt::format("{}:{}", std::string_view(file).substr(start),
                     table.line(row));
}

std::unique_ptr<Source> open_database(const Path& path) {
  const std::vector<Path> files = table_files(path);
  return files.empty() ? nullptr
                       : std::make_unique<DatabaseSource>(path, files);
}

}  // namespace optape
