#include "tools/perfdb/recipes/recipe.h"

#include <algorithm>
#include <cmath>

#include "core/error.h"

namespace optape {
namespace {

using Fill = Recipe::Fill;

Distribution distribution_of(Fill fill, DType dtype) {
  if (dtype == DType::kBool) return Distribution::usual_for(dtype);
  if (fill == Fill::kCoarse)
    return Distribution::whole_numbers(is_unsigned(dtype) ? 0 : -2, 2);
  if (is_integral(dtype))
    return fill == Fill::kPositive ? Distribution::whole_numbers(1, 7)
                                   : Distribution::whole_numbers(
                                         is_unsigned(dtype) ? 0 : -127, 127);
  if (fill == Fill::kPositive) return Distribution::uniform(0.5, 2);
  if (fill == Fill::kScale) return Distribution::uniform(0.002, 0.008);
  const double limit = std::sqrt(fill == Fill::kPeaked ? 12 : 3);
  return Distribution::uniform(-limit, limit);
}

const RowSlot& slot_of(const std::vector<RowSlot>& slots, size_t index,
                       std::string_view side) {
  if (index >= slots.size() || slots[index].type.empty())
    throw InvalidCall("it lacks {} {}", side, index);
  return slots[index];
}

DType dtype_of(const RowSlot& slot) {
  if (!slot.dtype()) throw Unsupported("the type {}", slot.type);
  return *slot.dtype();
}

}  // namespace

Value list_of(const Shape& numbers) {
  List list;
  for (const int64_t number : numbers) list.push_back({number});
  return {std::move(list)};
}

Shape even_split(int64_t total, int64_t count) {
  if (count <= 0 || count > 1 << 24)
    throw InvalidCall("{} cannot be split in {}", total, count);
  Shape lengths(count, total / count);
  for (int64_t i = 0; i < total % count; ++i) ++lengths[i];
  return lengths;
}

Recipe::Recipe(const Row& row, const Arguments& overrides)
    : row_(row), overrides_(overrides), seed_(row.seed) {}

bool Recipe::has(size_t input) const {
  return input < row_.inputs.size() && !row_.inputs[input].shape.empty();
}

// Tiles hide their padding, but another slot may show the true size.
Shape Recipe::unpacked(const RowSlot& slot) const {
  if (!slot.is_tiled() || keeps_tiles) return slot.shape;
  const auto true_size = [&](int64_t tiles, int64_t tile,
                             const std::vector<RowSlot>& likeliest) {
    for (const std::vector<RowSlot>* side :
         {&likeliest, &row_.inputs, &row_.outputs}) {
      for (const RowSlot& other : *side) {
        for (const int64_t size :
             other.is_tiled()
                 ? Shape()
                 : Shape(other.shape.rbegin(), other.shape.rend())) {
          if (size > (tiles - 1) * tile && size <= tiles * tile) return size;
        }
      }
    }
    return tiles * tile;
  };
  const Shape tile = slice(slot.shape, -4, std::ssize(slot.shape));
  return concatenate(slice(slot.shape, 0, -4),
                     {true_size(tile[1], tile[2], row_.inputs),
                      true_size(tile[0], tile[3], row_.outputs)});
}

Shape Recipe::shape(size_t input, int64_t rank) const {
  Shape own = unpacked(slot_of(row_.inputs, input, "input"));
  if (rank >= 0 && std::ssize(own) != rank)
    throw InvalidCall("input {} is {}, and should have {} axes", input,
                      to_string(own), rank);
  return own;
}

DType Recipe::dtype(size_t input) const {
  return dtype_of(slot_of(row_.inputs, input, "input"));
}
Shape Recipe::output_shape(size_t output) const {
  return unpacked(slot_of(row_.outputs, output, "output"));
}
DType Recipe::output_dtype(size_t output) const {
  return dtype_of(slot_of(row_.outputs, output, "output"));
}

void Recipe::set_output(size_t output, const Shape& shape, DType dtype) {
  row_.outputs.resize(std::max(row_.outputs.size(), output + 1));
  row_.outputs[output] = {
      shape, replace_all(ascend_type_name(dtype), "DT_", ""), "ND"};
}

Shape Recipe::runtime(const std::string& name) const {
  const auto found = row_.runtime.find(name);
  Shape numbers;
  // That is how a profile says that it does not know.
  if (found == row_.runtime.end() ||
      contains({"-1", "-1.0", "-1.000000", "N/A"}, found->second))
    return numbers;
  std::string text = found->second;
  std::ranges::replace_if(
      text,
      [](char letter) {
        return std::string_view("[],;").find(letter) != std::string_view::npos;
      },
      ' ');
  for (const std::string& word : split(text, ' ')) {
    if (word.empty()) continue;
    const double number = parse_real(word).value_or(-1);
    if (!(number >= 0 && number < 0x1p31))
      throw InvalidCall("'{}' in Runtime {} is no length", word, name);
    numbers.push_back(std::llround(number));
  }
  return numbers;
}

Value Recipe::made(const Shape& shape, DType dtype, Maker make) {
  TensorValue tensor = TensorValue::without_elements(dtype, shape);
  tensor.absent.clear();
  tensor.fetch = [shape, dtype, maker = std::move(make),
                  seed = Generator{++seed_}.next()] {
    Generator random{seed};
    return maker(random).to(dtype).reshape(shape);
  };
  return {std::move(tensor)};
}

Value Recipe::random(const Shape& shape, DType dtype, Fill fill) {
  return made(shape, dtype, [=](Generator& random) {
    return random_tensor(dtype, shape, distribution_of(fill, dtype),
                         random.next());
  });
}

Value Recipe::indices(const Shape& shape, DType dtype, int64_t end) {
  if (dtype != DType::kI32 && dtype != DType::kI64)
    throw Unsupported("indices in {}", name_of(dtype));
  return made(shape, dtype, [=](Generator& random) {
    return Tensor::from_integers(
        random_indices(random, element_count(shape), end));
  });
}

void Recipe::add(const std::string& name, Value value) {
  call_.arguments.push_back({name, std::move(value)});
}

void Recipe::add_dtype(DType dtype) {
  add("dtype", {Symbol{"dtype", std::string(info(dtype).long_name)}});
}

std::optional<Value> Recipe::override_of(const std::string& name,
                                         const Value& like) {
  const Value* given = find_argument(overrides_, name);
  if (given == nullptr) return std::nullopt;
  overridden.push_back(name);
  const auto* whole = given->get_if<int64_t>();
  if (whole != nullptr && like.get_if<double>() != nullptr)
    return Value{static_cast<double>(*whole)};
  if (given->content.index() != like.content.index())
    throw Unsupported("--assume {}={}; it takes a value such as {}", name,
                      to_string(*given), to_string(like));
  return *given;
}

Value Recipe::assume(const std::string& name, Value value) {
  value = override_of(name, value).value_or(value);
  note(fmt::format("{}={}", name, to_string(value)));
  add(name, value);
  return value;
}

void Recipe::fail_to_fit(std::string_view what) const {
  throw InvalidCall("no {} turns its inputs into {}", what,
                    to_string(output_shape()));
}

Call Recipe::finish() {
  output_dtype();
  for (const RowSlot& slot : row_.outputs) {
    call_.outcome.results.push_back(slot.type.empty()
                                        ? Value()
                                        : Value{TensorValue::without_elements(
                                              dtype_of(slot), unpacked(slot))});
  }
  if (!keeps_tiles && std::ranges::any_of(row_.inputs, &RowSlot::is_tiled))
    note("FRACTAL_NZ is unpacked to rows, and not timed so");
  if (operations == 0)
    operations = static_cast<double>(element_count(output_shape()));
  return std::move(call_);
}

}  // namespace optape
