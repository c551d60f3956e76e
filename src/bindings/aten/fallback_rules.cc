#include "bindings/aten/fallback_rules.h"

#include <algorithm>
#include <initializer_list>

#include "bindings/aten/aten.h"

namespace optape {
namespace {

bool is_one_of(const Call& call,
               std::initializer_list<std::string_view> names) {
  return is_aten(call.op) &&
         std::ranges::find(names, aten_base_name(call.op)) != names.end();
}

}  // namespace

std::string fallback_obstacle(const Call& call) {
  if (is_one_of(call, {"_linalg_eigh", "_linalg_svd", "geqrf", "linalg_eig",
                       "linalg_eigvals", "_linalg_eigvals",
                       "linalg_ldl_factor_ex", "linalg_lstsq", "linalg_lu",
                       "linalg_lu_factor_ex", "linalg_qr"})) {
    return "its factors are not unique";
  }
  if (is_one_of(call, {"nextafter", "nan_to_num", "view_copy", "linalg_pinv",
                       "hash_tensor"})) {
    return "its meaning depends on the dtype";
  }
  if (is_one_of(call, {"as_strided_copy", "as_strided_scatter"})) {
    return "it reads memory outside its arguments";
  }
  return {};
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
  return false;
}

bool sums_in_storage_type(const Call& call, size_t /*output*/) {
  return is_one_of(call, {"embedding_dense_backward"});
}

}  // namespace optape
