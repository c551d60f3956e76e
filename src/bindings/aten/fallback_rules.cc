#include "bindings/aten/fallback_rules.h"

#include <algorithm>
#include <initializer_list>
#include <map>

#include "bindings/aten/aten.h"
#include "core/statistics.h"

namespace optape {
namespace {

bool has_narrow_input(const Call& call) {
  bool found = false;
  for_each_tensor(call.arguments, [&](const TensorValue& tensor) {
    found |= is_narrow_float(tensor.dtype);
  });
  return found;
}

// Whether the call has this flag, or this item of a list of flags, and it is
// off.
bool is_off(const Call& call, std::string_view name, size_t item = 0) {
  const Value* value = find_argument(call.arguments, name);
  if (value == nullptr) return false;
  if (const List* flags = value->get_if<List>())
    value = item < flags->size() ? &(*flags)[item] : nullptr;
  const Tensor flag = value != nullptr ? elements_of(*value) : Tensor();
  return flag.defined() && flag.at(0) == 0;
}

}  // namespace

bool is_one_of(const Call& call,
               std::initializer_list<std::string_view> names) {
  return is_aten(call.op) &&
         std::ranges::find(names, aten_base_name(call.op)) != names.end();
}

int64_t most_repeats(const Tensor& indices) {
  std::map<int64_t, int64_t> counts;
  int64_t most = 0;
  for (int64_t i = 0; i < indices.numel(); ++i) {
    most = std::max(most, ++counts[indices.integer_at(i)]);
  }
  return most;
}

std::string fallback_obstacle(const Call& call) {
  if (is_one_of(call, {"_linalg_eigh", "_linalg_svd", "geqrf", "linalg_eig",
                       "linalg_eigvals", "_linalg_eigvals",
                       "linalg_ldl_factor_ex", "linalg_lstsq", "linalg_lu",
                       "linalg_lu_factor_ex", "linalg_qr"})) {
    return "its factors are not unique";
  }
  if (is_one_of(call,
                {"nextafter", "view_copy", "linalg_pinv", "hash_tensor"})) {
    return "its meaning depends on the dtype";
  }
  if (is_one_of(call, {"_euclidean_dist"})) {
    return "it computes |x|^2 + |y|^2 - 2xy, which cancels for near points";
  }
  if (is_one_of(call, {"as_strided_copy", "as_strided_scatter"})) {
    return "it reads memory outside its arguments";
  }
  if (is_one_of(call, {"grid_sampler_2d", "grid_sampler_2d_backward",
                       "grid_sampler_3d", "grid_sampler_3d_backward"}) &&
      has_narrow_input(call)) {
    return "its coordinates round to 16 bits, which moves them by whole pixels";
  }
  if (is_one_of(call, {"native_dropout"})) return "its output is random";
  return {};
}

bool has_absorbed_scores(const Call& call) {
  const Value* sums = find_argument(call.arguments, "logsumexp");
  return sums != nullptr && elements_of(*sums).defined() &&
         statistics_of(elements_of(*sums)).min < -0x1p16;
}

bool is_unspecified_output(const Call& call, size_t output) {
  // Bag offsets, sizes and indices, which only the backward pass reads.
  if (is_one_of(call, {"_embedding_bag", "_embedding_bag_forward_only"})) {
    return output > 0;
  }
  // Pivoted factors and scratch space.
  if (is_one_of(call, {"_linalg_det", "_linalg_solve_ex", "_ctc_loss",
                       "log_sigmoid_forward"})) {
    return output > 0;
  }
  if (is_one_of(call, {"_linalg_slogdet"})) return output > 1;
  if (is_one_of(call, {"_batch_norm_with_update", "_batch_norm_no_update",
                       "_batch_norm_with_update_functional"}))
    return output == 3;
  // Some back ends also return what the caller did not ask for.
  if (is_one_of(call, {"_unique", "_unique2", "unique_dim",
                       "unique_consecutive", "unique_dim_consecutive"}))
    return output > 0 &&
           is_off(call, output == 1 ? "return_inverse" : "return_counts");
  if (is_one_of(call, {"nll_loss_forward", "nll_loss2d_forward"}))
    return output == 1 && is_off(call, "reduction");
  return is_aten(call.op) && is_off(call, "output_mask", output);
}

}  // namespace optape
