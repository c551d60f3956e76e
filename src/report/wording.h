#pragma once

#include <string>
#include <vector>

#include "core/result.h"

// The sentences that the text, JUnit and HTML forms share. They may hold any
// text from a tape, and each form escapes them in its own way.

namespace optape {

// "Checked 99.2% of 1234 computing calls."
std::string coverage_sentence(const Results& results);
// "Most often unchecked: aten.foo (3), ...", or nothing.
std::string unchecked_sentence(const Results& results);

// "model.py:12, in blocks.0.mlp, rank 2"
std::string place_of(const Origin& origin);

// All that there is to say about a verdict, a sentence each.
std::vector<std::string> findings(const CallResult& call);

std::string replay_command(const Results& results, const CallResult& call);

// The first call in which a NaN arises, or else an infinity. Null if none does.
const CallResult* first_non_finite(const Results& results);
// "NaN or infinity arises in 2 calls, first in ...", and the same for results
// that vary.
std::vector<Notice> oddity_notices(const Results& results);

// The calls that a reader has to see, worst verdict first: all but those that
// passed or went unchecked, and of those the first few with an oddity.
std::vector<const CallResult*> notable_calls(const Results& results);

}  // namespace optape
