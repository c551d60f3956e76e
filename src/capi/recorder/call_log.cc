#include "capi/recorder/call_log.h"

#include <fmt/format.h>

#include "core/python_text.h"
#include "core/summary.h"
#include "core/text.h"

namespace optape {
namespace {

std::string describe(const TensorValue& tensor) {
  const bool is_contiguous =
      Tensor::borrow(DType::kU8, tensor.shape, tensor.strides, nullptr)
          .is_contiguous();
  std::string text =
      fmt::format("{}{} strides {}{} on {}", name_of(tensor.dtype),
                  to_string(tensor.shape), to_string(tensor.strides),
                  is_contiguous ? "" : " (not contiguous)", tensor.device);
  if (!tensor.absent.empty() || tensor.data.numel() == 0) return text;
  const Summary summary = summarize(tensor.data);
  text +=
      fmt::format("; {}min {:.6g}, max {:.6g}, mean {:.6g}",
                  tensor.region.empty() ? "" : "pages in use: ", summary.min,
                  summary.max, summary.mean);
  if (is_integral(tensor.dtype)) return text;
  return text +
         fmt::format(", nan {}, inf {}", summary.nans, summary.infinities);
}

}  // namespace

std::string log_lines(const Arguments& values) {
  std::string lines;
  for (const Argument& argument : values) {
    if (is_context(argument)) continue;
    for (const auto& [name, value] : shown_parts(argument)) {
      const auto* tensor = value.get_if<TensorValue>();
      lines += fmt::format(
          "  {}: {}\n", printable(name),
          printable(tensor != nullptr ? describe(*tensor)
                                      : to_string(value).substr(0, 1000)));
    }
  }
  return lines;
}

std::string unused_default_lines(const Call& call) {
  std::string lines;
  for (const auto& [name, preset] : unused_defaults(call))
    lines += fmt::format("  {}: {} (default)\n", printable(name),
                         printable(to_string(preset)));
  return lines;
}

}  // namespace optape
