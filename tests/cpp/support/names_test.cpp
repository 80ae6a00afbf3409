#include "support/names.h"

#include <gtest/gtest.h>

namespace tilewright {
namespace {

TEST(Names, KeepsOrdinaryNamesAndNumbersRepeats) {
  Names names;
  EXPECT_EQ(names.claim("A_shared"), "A_shared");
  EXPECT_EQ(names.claim("i"), "i");
  EXPECT_EQ(names.claim("i_2"), "i_2");
  EXPECT_EQ(names.claim("i"), "i_1");
  EXPECT_EQ(names.claim("i"), "i_3");
}

TEST(Names, AvoidsKeywordsAndReservedNames) {
  Names names;
  names.reserve("expf");
  EXPECT_EQ(names.claim("expf"), "expf_1");
  EXPECT_EQ(names.claim("register"), "register_1");
  EXPECT_EQ(names.claim("linux"), "linux_1");
  EXPECT_EQ(names.claim("__global__"), "global");
  EXPECT_EQ(names.claim("a__b"), "a_b");
  EXPECT_EQ(names.claim("tw_load"), "v_tw_load");
}

TEST(Names, GivesDistinctIdentifiersForAnyText) {
  Names names;
  std::set<std::string> given;
  for (int turn = 0; turn < 300; ++turn) {
    for (const char* wanted : {"", "_", "9lives", "größe", "矩阵", "a b; exit(1)", "tw", "v_7"}) {
      const std::string name = names.claim(wanted);
      EXPECT_TRUE(is_identifier(name) && !name.starts_with("tw_") && name.front() != '_') << name;
      EXPECT_TRUE(given.insert(name).second) << name;
    }
  }
}

TEST(Text, StaysInsideItsLiteralOrComment) {
  EXPECT_EQ(string_literal("a\"b\\\n?\?/é1"), R"("a\"b\\\n?\?/\303\2511")");
  EXPECT_EQ(comment_text("a */ b /* c\nd\\"), "a * / b / * c d");
  EXPECT_EQ(comment_text("why?\?/"), "why?? /");
  EXPECT_EQ(printf_text("100%s"), "100%%s");
}

}  // namespace
}  // namespace tilewright
