#pragma once

#include "sources/source.h"
#include "verify/verifier.h"

namespace optape {

// How the recorded outputs of a judged call came to hold NaN or an infinity.
std::optional<NonFinite> explain_non_finite(const Source& source,
                                            Verifier& verifier,
                                            const Call& call,
                                            const Judgement& judgement);

}  // namespace optape
