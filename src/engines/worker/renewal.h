#pragma once

#include <map>

#include "core/call.h"
#include "core/random.h"

// A kernel that is timed on unchanging inputs can return a result that it has
// kept. So each element of an input has a second value, which is as valid as
// its own, and each run gets a new random mixture of the two.
//
//   floats of both signs    the negative
//   other floats            half, which keeps signs, zeros and infinities
//   floats that are all 0   0.5
//   integer data            the mirror image within the tensor's range
//
// Masks, indices, offsets and lengths keep their values.

namespace optape {

// For each of the call's buffered_tensors, the second values in stored order;
// undefined for a tensor that keeps its own.
std::vector<Tensor> second_values(const Call& call);

// In a worker: the address of an input's second values, by that of its own.
using SecondValues = std::map<const std::byte*, const std::byte*>;

// Fills `size` bytes of elements, each from `first` or from `second` at random.
void mix(DType dtype, int64_t size, const std::byte* first,
         const std::byte* second, std::byte* target, Generator& random);

// The call with such a mixture as its inputs. Nothing if no input can change,
// or if the call carries a reference that holds only for its own.
std::optional<Call> with_new_values(const Call& call, Generator& random);

}  // namespace optape
