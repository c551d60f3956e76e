#pragma once

#include "core/call.h"
#include "formats/cursor.h"

namespace optape {

// The tensors of a file of torch.save, to be fetched. Those within dicts and
// lists are named as "layers.0.weight"; a bare one has no name. Sparse, meta
// and packed ones are absent. The legacy form is refused.
Arguments read_torch_file(Cursor& cursor);

}  // namespace optape
