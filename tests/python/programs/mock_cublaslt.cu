// A stand-in for cuBLASLt, built against NVIDIA's header so that every constant
// and layout is the real one. It refuses what the manual says is not supported.

#include <cublasLt.h>
#include <cuda_fp8.h>

#include <cmath>
#include <cstring>
#include <map>

namespace {

struct Object {
  std::map<int, int64_t> attributes;
  int type;
  int compute;
  int64_t rows, columns, leading;
};

Object& of(const void* handle) { return *(Object*)handle; }

template <typename Handle>
cublasStatus_t make(Handle* handle, const Object& object) {
  *handle = (Handle) new Object(object);
  return CUBLAS_STATUS_SUCCESS;
}

cublasStatus_t destroy(const void* handle) {
  delete &of(handle);
  return CUBLAS_STATUS_SUCCESS;
}

cublasStatus_t set(const void* handle, int attribute, const void* value,
                   size_t size, const std::map<int, size_t>& sizes) {
  if (!sizes.count(attribute) || sizes.at(attribute) != size)
    return CUBLAS_STATUS_INVALID_VALUE;
  std::memcpy(&of(handle).attributes[attribute], value, size);
  return CUBLAS_STATUS_SUCCESS;
}

template <typename Visit>
auto typed(int type, const void* data, Visit visit) {
  switch (type) {
    case CUDA_R_64F:
      return visit((double*)data);
    case CUDA_R_32F:
      return visit((float*)data);
    case CUDA_R_16F:
      return visit((__half*)data);
    case CUDA_R_16BF:
      return visit((__nv_bfloat16*)data);
    case CUDA_R_8F_E4M3:
      return visit((__nv_fp8_e4m3*)data);
    case CUDA_R_8F_E5M2:
      return visit((__nv_fp8_e5m2*)data);
    case CUDA_R_8I:
      return visit((int8_t*)data);
    case CUDA_R_32I:
      return visit((int32_t*)data);
    default:
      abort();
  }
}

double get(int type, const void* data, int64_t at) {
  return typed(type, data, [&](auto* p) { return double(p[at]); });
}

int64_t place(Object& layout, int64_t batch, int64_t row, int64_t column,
              bool is_transposed = false) {
  if (is_transposed) std::swap(row, column);
  if (row >= layout.rows || column >= layout.columns) abort();
  return batch *
             layout.attributes[CUBLASLT_MATRIX_LAYOUT_STRIDED_BATCH_OFFSET] +
         column * layout.leading + row;
}

bool is_transposed(Object& product, int which) {
  return product.attributes[which] == CUBLAS_OP_T;
}

bool is_fp8(int type) {
  return type == CUDA_R_8F_E4M3 || type == CUDA_R_8F_E5M2;
}

bool is_supported(Object& product, Object& a, Object& b, Object& d) {
  const bool is_tn = is_transposed(product, CUBLASLT_MATMUL_DESC_TRANSA) &&
                     !is_transposed(product, CUBLASLT_MATMUL_DESC_TRANSB);
  if (a.type == CUDA_R_8I)
    return is_tn && a.leading % 4 == 0 && d.rows % 4 == 0 && b.type == a.type &&
           product.compute == CUBLAS_COMPUTE_32I && d.type == CUDA_R_32I;
  if (a.type == CUDA_R_64F)
    return product.compute == CUBLAS_COMPUTE_64F && d.type == a.type;
  if (product.type != CUDA_R_32F) return false;
  if (is_fp8(a.type))
    return is_tn && a.leading % 16 == 0 && d.leading % 8 == 0 &&
           (a.type == CUDA_R_8F_E4M3 || b.type == CUDA_R_8F_E4M3);
  return a.type == b.type && (d.type == a.type || d.type == CUDA_R_32F);
}

double as_operand(const Object& product, double value) {
  if (product.compute != CUBLAS_COMPUTE_32F_FAST_TF32) return value;
  int exponent = 0;
  const double fraction = std::frexp(value, &exponent);
  return std::ldexp(std::rint(fraction * 2048), exponent - 11);
}

}  // namespace

cublasStatus_t cublasLtCreate(cublasLtHandle_t* handle) {
  return make(handle, {});
}

cublasStatus_t cublasLtMatmulDescCreate(cublasLtMatmulDesc_t* product,
                                        cublasComputeType_t compute,
                                        cudaDataType_t scalars) {
  return make(product, {{}, scalars, compute});
}

cublasStatus_t cublasLtMatrixLayoutCreate(cublasLtMatrixLayout_t* layout,
                                          cudaDataType type, uint64_t rows,
                                          uint64_t columns, int64_t leading) {
  return make(layout, {{}, type, 0, int64_t(rows), int64_t(columns), leading});
}

cublasStatus_t cublasLtMatmulPreferenceCreate(cublasLtMatmulPreference_t* own) {
  return make(own, {});
}

cublasStatus_t cublasLtMatmulDescDestroy(cublasLtMatmulDesc_t own) {
  return destroy(own);
}
cublasStatus_t cublasLtMatrixLayoutDestroy(cublasLtMatrixLayout_t own) {
  return destroy(own);
}
cublasStatus_t cublasLtMatmulPreferenceDestroy(cublasLtMatmulPreference_t own) {
  return destroy(own);
}

cublasStatus_t cublasLtMatmulDescSetAttribute(
    cublasLtMatmulDesc_t own, cublasLtMatmulDescAttributes_t attribute,
    const void* value, size_t size) {
  return set(
      own, attribute, value, size,
      {{CUBLASLT_MATMUL_DESC_TRANSA, 4}, {CUBLASLT_MATMUL_DESC_TRANSB, 4}});
}

cublasStatus_t cublasLtMatrixLayoutSetAttribute(
    cublasLtMatrixLayout_t own, cublasLtMatrixLayoutAttribute_t attribute,
    const void* value, size_t size) {
  return set(own, attribute, value, size,
             {{CUBLASLT_MATRIX_LAYOUT_BATCH_COUNT, 4},
              {CUBLASLT_MATRIX_LAYOUT_STRIDED_BATCH_OFFSET, 8}});
}

cublasStatus_t cublasLtMatmulPreferenceSetAttribute(
    cublasLtMatmulPreference_t own,
    cublasLtMatmulPreferenceAttributes_t attribute, const void* value,
    size_t size) {
  return set(own, attribute, value, size,
             {{CUBLASLT_MATMUL_PREF_MAX_WORKSPACE_BYTES, 8},
              {CUBLASLT_MATMUL_PREF_REDUCTION_SCHEME_MASK, 4}});
}

cublasStatus_t cublasLtMatmulAlgoGetHeuristic(
    cublasLtHandle_t, cublasLtMatmulDesc_t product, cublasLtMatrixLayout_t a,
    cublasLtMatrixLayout_t b, cublasLtMatrixLayout_t, cublasLtMatrixLayout_t d,
    cublasLtMatmulPreference_t preference, int,
    cublasLtMatmulHeuristicResult_t results[], int* count) {
  static_assert(sizeof *results == 96);
  if (of(preference).attributes[CUBLASLT_MATMUL_PREF_REDUCTION_SCHEME_MASK] !=
      CUBLASLT_REDUCTION_SCHEME_COMPUTE_TYPE)
    return CUBLAS_STATUS_INTERNAL_ERROR;
  if (!is_supported(of(product), of(a), of(b), of(d)))
    return CUBLAS_STATUS_NOT_SUPPORTED;
  *results = {};
  results->algo.data[7] = 77;
  *count = 1;
  return CUBLAS_STATUS_SUCCESS;
}

cublasStatus_t cublasLtMatmul(
    cublasLtHandle_t, cublasLtMatmulDesc_t description, const void* alpha,
    const void* a, cublasLtMatrixLayout_t a_layout, const void* b,
    cublasLtMatrixLayout_t b_layout, const void* beta, const void* c,
    cublasLtMatrixLayout_t c_layout, void* d, cublasLtMatrixLayout_t d_layout,
    const cublasLtMatmulAlgo_t* algorithm, void*, size_t, cudaStream_t stream) {
  if (algorithm->data[7] != 77 || stream == nullptr)
    return CUBLAS_STATUS_INVALID_VALUE;
  Object& product = of(description);
  Object& out = of(d_layout);
  const bool flips_a = is_transposed(product, CUBLASLT_MATMUL_DESC_TRANSA);
  const bool flips_b = is_transposed(product, CUBLASLT_MATMUL_DESC_TRANSB);
  const int64_t terms = flips_a ? of(a_layout).rows : of(a_layout).columns;
  const int64_t size = out.rows * out.columns;
  for (int64_t i = 0;
       i < size * out.attributes[CUBLASLT_MATRIX_LAYOUT_BATCH_COUNT]; ++i) {
    const auto read = [&](const void* data, const void* layout, int64_t row,
                          int64_t column, bool flips) {
      return get(of(layout).type, data,
                 place(of(layout), i / size, row, column, flips));
    };
    const int64_t row = i % out.rows;
    const int64_t column = i % size / out.rows;
    double sum = 0;
    for (int64_t k = 0; k < terms; ++k)
      sum += as_operand(product, read(a, a_layout, row, k, flips_a)) *
             as_operand(product, read(b, b_layout, k, column, flips_b));
    sum *= get(product.type, alpha, 0);
    if (const double share = get(product.type, beta, 0); share != 0)
      sum += share * read(c, c_layout, row, column, false);
    typed(out.type, d, [&](auto* p) {
      p[place(out, i / size, row, column)] = std::decay_t<decltype(*p)>(sum);
    });
  }
  return CUBLAS_STATUS_SUCCESS;
}
