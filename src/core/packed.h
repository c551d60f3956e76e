#pragma once

#include "core/tensor.h"

// The packed types, whose element is a block of codes, often with their scales.
// docs/quantised.md gives the byte layouts.

namespace optape {

// Reads `count` consecutive blocks. Each value is its code times its group's
// scale, plus its group's offset.
void unpack_codes(DType dtype, const std::byte* blocks, int64_t count,
                  double* codes);
// Turns those codes into values.
void apply_block_scales(DType dtype, const std::byte* blocks, int64_t count,
                        double* numbers);

// Stores a code in a block. K-quants can only be read.
void pack_code(DType dtype, std::byte* block, int index, double code);

// The values in f64, with the last axis longer by the size of a block.
Tensor unpacked(const Tensor& blocks);

// The scales within contiguous blocks, as [blocks, scales of one]. It is a view
// that does not keep them alive.
Tensor scale_fields(const Tensor& blocks);

// Reads the bytes along the last axis as elements of `format`. Throws
// InvalidCall unless they are a whole number of those.
Tensor as_format(const Tensor& stored, DType format);

// For formats and libraries that lack the type: PyTorch's codes as ordinary
// integers, and any other quantised type as bytes along the last axis.
Tensor as_plain(const Tensor& tensor);
DType plain_type(DType dtype);

}  // namespace optape
