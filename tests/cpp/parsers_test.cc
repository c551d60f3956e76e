// Inputs that could crash or hang a careless parser, beside sound ones.

#include "parsers.h"

#include <gtest/gtest.h>

#include <string>

namespace optape {
namespace {

TEST(Parsers, AShapeWithoutElementsHasNoEndlessRows) {
  EXPECT_TRUE(parses("value", "99999999999999x0xf32="));
}

TEST(Parsers, AFlagfileThatIncludesItselfIsRefused) {
  EXPECT_TRUE(parses("flagfile", "--a=1\n"));
  EXPECT_FALSE(parses("flagfile", "\1\n\1\n"));
}

}  // namespace
}  // namespace optape
