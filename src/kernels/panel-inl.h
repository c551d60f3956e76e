// The pieces of a blocked product, for T of double, float or int32_t. In the
// operands, an int32_t holds two 16-bit integers that follow each other in
// depth.

#include "core/vectors-inl.h"
#include "kernels/matrix.h"

#if defined(OPTAPE_KERNELS_PANEL_INL_H) == defined(HWY_TARGET_TOGGLE)
#ifdef OPTAPE_KERNELS_PANEL_INL_H
#undef OPTAPE_KERNELS_PANEL_INL_H
#else
#define OPTAPE_KERNELS_PANEL_INL_H
#endif

HWY_BEFORE_NAMESPACE();
namespace optape::HWY_NAMESPACE {

// The sums of a panel fill three quarters of the registers.
constexpr int64_t kPanelRows = 6;
constexpr int64_t kPanelVectors = HWY_TARGET == HWY_AVX2 ? 2 : 4;
template <typename T>
constexpr int64_t kPanelWidth = kPanelVectors* kLanes<T>;
// How many steps of depth one packed element holds.
template <typename T>
constexpr int64_t kPacked = std::is_integral_v<T> ? 2 : 1;

template <typename T>
struct PanelProduct {
  const T* a;
  int64_t a_row_stride;
  int64_t a_depth_stride;
  const T* b;  // [depth, kPanelWidth]
  int64_t depth;
  T* c;
  int64_t c_stride;
  bool accumulates;
  // Cache lines to fetch meanwhile, at most one for every two steps.
  const std::byte* const* ahead = nullptr;
  int64_t ahead_count = 0;
};

// For up to kPanelRows rows and kPanelVectors whole vectors.
template <typename T>
void multiply_panel(int64_t rows, int64_t vectors,
                    const PanelProduct<T>& product);

// Converts rows x columns, and pads each row with zeros to whole vectors.
template <typename T>
void load_rows(const Matrix& source, int64_t rows, int64_t columns, T* target,
               int64_t stride);
// The same for the left operand of a product, whose columns are the depth.
template <typename T>
void pack_rows(const Matrix& source, int64_t rows, int64_t depth, T* target,
               int64_t stride);
// Lays depth x columns out as panels, each `panel_size` after the last.
template <typename T>
void pack_panels(const Matrix& source, int64_t depth, int64_t columns,
                 T* target, int64_t panel_size);

}  // namespace optape::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#endif
