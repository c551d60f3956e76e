// The cuda engine's kernels as plain C++, for mock_driver.cc to run.

#include <cuda_fp16.h>
#include <math.h>
#include <string.h>

extern "C" {
extern unsigned mock_block;
extern unsigned mock_thread;
void mock_barrier();
}

struct Position {
  unsigned x;
};

#undef __shared__
#undef __launch_bounds__
#define __shared__ static
#define __launch_bounds__(threads)
#define __syncthreads mock_barrier
#define blockIdx (Position{mock_block})
#define threadIdx (Position{mock_thread})

static float from_f16(unsigned short bits) { return __half(__half_raw{bits}); }
static unsigned short to_f16(float x) { return __half_raw(__half(x)).x; }

#include "kernels.cu"

#define LAUNCHERS(name, Parameters)                                  \
  extern "C" void launch_##name##_f32(optape::cuda::Parameters* p) { \
    optape::cuda::name##_f32(*p);                                    \
  }                                                                  \
  extern "C" void launch_##name##_f64(optape::cuda::Parameters* p) { \
    optape::cuda::name##_f64(*p);                                    \
  }

LAUNCHERS(elementwise, Elementwise)
LAUNCHERS(rowwise, Rowwise)
LAUNCHERS(attention, Attention)
