#include "core/text.h"

#include <gtest/gtest.h>

#include "core/call.h"
#include "core/error.h"

namespace optape {
namespace {

TEST(ByteSize, ReadsDecimalAndBinaryUnits) {
  EXPECT_EQ(parse_byte_size("4096"), 4096);
  EXPECT_EQ(parse_byte_size("500MB"), 500'000'000);
  EXPECT_EQ(parse_byte_size("1.5 GiB"), int64_t{3} << 29);
  EXPECT_EQ(parse_byte_size("2k"), 2048);
  for (const char* wrong :
       {"", "0", "-1", "MB", "5 parsecs", "1,5GB", "1e99"}) {
    EXPECT_THROW(parse_byte_size(wrong), UsageError) << wrong;
  }
}

TEST(Printable, KeepsTextAndSpellsOutTheRest) {
  EXPECT_EQ(printable("größe 模型 🙂"), "größe 模型 🙂");
  EXPECT_EQ(printable("a\x1b[0m\n"), "a\\x1b[0m\\x0a");
  EXPECT_EQ(printable("\xc2\x9b\xff\xe6\xa8"), "\\xc2\\x9b\\xff\\xe6\\xa8");
}

TEST(ShellQuote, QuotesOnlyWhatNeedsIt) {
  EXPECT_EQ(shell_quote("out/0:12"), "out/0:12");
  EXPECT_EQ(shell_quote(""), "''");
  EXPECT_EQ(shell_quote("it's $HOME"), "'it'\\''s $HOME'");
}

TEST(OperatorGlob, MatchesEverySpelling) {
  for (const char* glob :
       {"mm", "aten::mm", "aten.mm", "aten.mm.out", "*mm*"}) {
    EXPECT_TRUE(operator_matches(glob, "aten.mm.out")) << glob;
  }
  for (const char* glob : {"m", "bmm", "aten.mm.default", "aten", "out"}) {
    EXPECT_FALSE(operator_matches(glob, "aten.mm.out")) << glob;
  }
}

}  // namespace
}  // namespace optape
