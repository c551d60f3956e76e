#pragma once

#include <string>
#include <vector>

#include "core/result.h"

// The sentences that the text, JUnit and HTML forms share. They may hold any
// text from a tape, and each form escapes them in its own way.

namespace optape {

// "Checked 99.2% of 1234 computing calls, and 99.9% of their work." The lower
// share comes first.
std::string coverage_sentence(const Results& results);
// "Most often unchecked: aten.foo (3), ...", or nothing.
std::string unchecked_sentence(const Results& results);

// All that there is to say about a verdict, a sentence each.
std::vector<std::string> findings(const CallResult& call);

std::string replay_command(const Results& results, const CallResult& call);

// The first call in which a NaN arises, or else an infinity. Null if none does.
const CallResult* first_non_finite(const Results& results);
// "NaN or infinity arises in 2 calls, first in ...", and the same for results
// that vary.
std::vector<Notice> oddity_notices(const Results& results);

// The calls with one verdict, of one operator at one source line. One bug
// usually makes one group, however often its line runs.
using FindingGroup = std::vector<const CallResult*>;

// What a reader has to see, worst verdict first: all calls but those that
// passed or went unchecked, and of those the first few with an oddity.
std::vector<FindingGroup> finding_groups(const Results& results);

// "299 more calls of this operator at this line have this verdict: 0:2, ...",
// for the calls of a group that are not shown in full.
std::string others_sentence(const FindingGroup& others);

}  // namespace optape
