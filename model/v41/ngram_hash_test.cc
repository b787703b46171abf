#include "model/v41/ngram_hash.h"

#include "base/testing.h"

namespace baton::v41 {
namespace {

using ::testing::ElementsAre;

TEST(HashMultipliers, AreThoseOfTheRealModel) {
  EXPECT_THAT(HashMultipliers(1, 4, 99092), ElementsAre(76632096046245, 4839876093313, 35959672319349, 73987337458391));
  EXPECT_THAT(HashMultipliers(14, 4, 99092),
              ElementsAre(67716810739261, 51510806800915, 30921347202721, 82619226485591));
}

TEST(FoldText, DropsCaseAccentsFormsAndSurplusWhitespace) {
  EXPECT_EQ(FoldText(" Éte\u0301\t\r\nİΣ "), "ete iσ");
  EXPECT_EQ(FoldText("ﬁ㍿Ａ\u3000"), "fi株式会社a");
  EXPECT_EQ(FoldText("ﷺ").size(), 33);
  EXPECT_EQ(FoldText("\n\n\u00a0"), " ");
  EXPECT_EQ(FoldText(std::string_view("A\0B", 3)), std::string_view("a\0b", 3));
}

TEST(FoldText, KeepsTextOfWhichNothingWouldBeLeft) {
  for (const char* text : {"", "\u0301", "\v ", "\u2028"}) EXPECT_EQ(FoldText(text), text);
}

}  // namespace
}  // namespace baton::v41
