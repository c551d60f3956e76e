#include "tools/matmul_tests/model_shapes.h"

#include <algorithm>

#include "bindings/bindings.h"
#include "core/error.h"
#include "sources/source.h"

namespace optape {
namespace {

// Ends a lowering before anything is multiplied.
struct Found {
  MatmulShape shape;
};

std::optional<MatmulShape> product_of(Call call) {
  const Words globs = {"*mm", "*mv", "*matmul*", "*gemm*", "linear", "*dot"};
  if (std::ranges::none_of(globs, [&](const std::string& glob) {
        return operator_matches(glob, call.op);
      })) {
    return std::nullopt;
  }
  Evaluator evaluator{Evaluator::Mode::kFast, {}};
  evaluator.on_sizes = [](const OpSizes& found) {
    const Shape& sizes = found.sizes;
    if (found.op == "matmul")
      throw Found{{sizes[0], sizes[1], sizes[2], found.has_addend}};
  };
  try {
    for_each_tensor(call.arguments, [](TensorValue& tensor) {
      tensor.data = Tensor::full(tensor.dtype, {}, 0).expand(tensor.shape);
      tensor.absent.clear();
    });
    Bindings().lower(call, evaluator);
  } catch (const Found& found) {
    return found.shape;
  } catch (const Error&) {
    return std::nullopt;
  }
  return std::nullopt;
}

}  // namespace

std::vector<MatmulShape> shapes_used_by(const Path& path) {
  const std::unique_ptr<Source> source = open_source(path);
  std::vector<MatmulShape> shapes;
  for (int64_t i = 0; i < source->size(); ++i) {
    const std::optional<MatmulShape> shape = product_of(source->call(i));
    if (shape && std::min({shape->m, shape->k, shape->n}) > 0 &&
        std::ranges::find(shapes, *shape) == shapes.end())
      shapes.push_back(*shape);
  }
  if (shapes.empty())
    throw Error("--shapes-from: {} holds no matrix product", path.string());
  return shapes;
}

}  // namespace optape
