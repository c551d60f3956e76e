// A matmul for NVIDIA GPUs, with one thread for each element.
//
//   optape replay optape_out --engine module:examples/naive_gemm.cu,dtypes=f32

#include <tvm/ffi/container/tensor.h>
#include <tvm/ffi/error.h>
#include <tvm/ffi/extra/c_env_api.h>
#include <tvm/ffi/function.h>

namespace {

using tvm::ffi::TensorView;

__global__ void multiply(const float* a, const float* b, float* out, int64_t m,
                         int64_t k, int64_t n) {
  const int64_t at = int64_t{blockIdx.x} * blockDim.x + threadIdx.x;
  if (at >= m * n) return;
  float sum = 0;
  for (int64_t p = 0; p < k; ++p) sum += a[at / n * k + p] * b[p * n + at % n];
  out[at] = sum;
}

float* floats(const TensorView& tensor) {
  return static_cast<float*>(tensor.data_ptr());
}

void gemm(TensorView a, TensorView b, TensorView out) {
  constexpr int kThreads = 256;
  const auto stream = static_cast<cudaStream_t>(
      TVMFFIEnvGetStream(kDLCUDA, out.device().device_id));
  multiply<<<(out.numel() + kThreads - 1) / kThreads, kThreads, 0, stream>>>(
      floats(a), floats(b), floats(out), a.size(0), a.size(1), b.size(1));
  if (const cudaError_t error = cudaGetLastError())
    TVM_FFI_THROW(RuntimeError) << cudaGetErrorString(error);
}

}  // namespace

TVM_FFI_DLL_EXPORT_TYPED_FUNC(gemm, gemm)
