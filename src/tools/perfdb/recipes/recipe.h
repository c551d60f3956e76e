#pragma once

#include "core/call.h"
#include "generate/values.h"
#include "tools/perfdb/table.h"

namespace optape {

// Makes the call that a row describes. Inputs are seeded by the row, and made
// when they are loaded. Methods throw InvalidCall for a row that contradicts
// itself, and Unsupported for a form of a kernel that is not modelled.
class Recipe {
 public:
  enum class Fill : uint8_t {
    kSigned,    // Of unit variance; integers up to 127.
    kPeaked,    // Twice that, so that a softmax prefers a few keys.
    kPositive,  // From 0.5 to 2; integers from 1 to 7.
    kScale,     // Small, and positive.
    kCoarse,    // From -2 to 2, whole, so that some are equal.
  };
  using Maker = std::function<Tensor(Generator&)>;

  // `overrides` replace attributes that would be assumed.
  Recipe(const Row& row, const Arguments& overrides);

  const Row& row() const { return row_; }
  // Whether the input has a shape. A scalar has none.
  bool has(size_t input) const;
  // With FRACTAL_NZ unpacked. A rank, unless negative, is required.
  Shape shape(size_t input, int64_t rank = -1) const;
  DType dtype(size_t input) const;
  Shape output_shape(size_t output = 0) const;
  DType output_dtype(size_t output = 0) const;
  // Gives an output that the row leaves empty, or states in tiles.
  void set_output(size_t output, const Shape& shape, DType dtype);
  // A Runtime column, as a list.
  Shape runtime(const std::string& name) const;

  // These make a tensor, and the next two give it to the call.
  Value random(const Shape& shape, DType dtype, Fill fill = Fill::kSigned);
  Value random(size_t input, Fill fill = Fill::kSigned) {
    return random(shape(input), dtype(input), fill);
  }
  Value made(const Shape& shape, DType dtype, Maker make);
  // Spread over all places below `end`, and distinct as far as there are
  // enough.
  Value indices(const Shape& shape, DType dtype, int64_t end);
  void add(const std::string& name, Value value);
  void input(const std::string& name, size_t input, Fill fill = Fill::kSigned) {
    add(name, random(input, fill));
  }
  void add_dtype(DType dtype);
  void writes(const std::string& name) { call_.written.push_back(name); }

  // An attribute that the row does not record. Returns what holds.
  Value assume(const std::string& name, Value value);
  void note(std::string assumption) {
    call_.assumptions.push_back(std::move(assumption));
  }
  // What replaces it, if anything. Throws if that is not of the kind of `like`.
  std::optional<Value> override_of(const std::string& name, const Value& like);
  [[noreturn]] void fail_to_fit(std::string_view what) const;

  double operations = 0;
  bool keeps_tiles = false;
  Words overridden;

  Call finish();

 private:
  Shape unpacked(const RowSlot& slot) const;

  Row row_;
  const Arguments& overrides_;
  Call call_;
  uint64_t seed_;
};

Value list_of(const Shape& numbers);
// `count` lengths that add up to `total`.
Shape even_split(int64_t total, int64_t count);

// By kernel type.
using RecipeTable =
    std::map<std::string, std::function<void(Recipe&)>, std::less<>>;
void add_attention_recipes(RecipeTable& table);
void add_image_recipes(RecipeTable& table);
void add_layer_recipes(RecipeTable& table);
void add_movement_recipes(RecipeTable& table);
void add_product_recipes(RecipeTable& table);
void add_training_recipes(RecipeTable& table);

}  // namespace optape
