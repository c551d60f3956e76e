#pragma once

#include "verify/verifier.h"

namespace optape {

// How the recorded outputs of a judged call came to hold NaN or an infinity.
std::optional<NonFinite> explain_non_finite(Verifier& verifier,
                                            const Call& call,
                                            const Judgement& judgement);

}  // namespace optape
