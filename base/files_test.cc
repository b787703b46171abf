#include "base/files.h"

#include <unistd.h>

#include <string>

#include "base/testing.h"
#include "base/unique_fd.h"

namespace baton {
namespace {

using namespace std::string_literals;

TEST(Files, AtomicWriteCreatesFoldersReplacesAndLeavesNothingElse) {
  const ScratchFolder scratch;
  const fs::path path = scratch.path() / "a/b/file";
  const std::string large(200'000, '\0');
  ASSERT_OK(WriteFileAtomically(path, large));
  EXPECT_THAT(ReadFile(path), IsOkAndHolds(large));
  ASSERT_OK(WriteFileAtomically(path, ""));
  EXPECT_THAT(ReadFile(path), IsOkAndHolds(""));
  EXPECT_EQ(std::distance(fs::directory_iterator(path.parent_path()), {}), 1);
}

TEST(Files, FailedWriteLeavesNothing) {
  const ScratchFolder scratch;
  ASSERT_OK(CreateFolders(scratch.path() / "folder"));
  EXPECT_FALSE(WriteFileAtomically(scratch.path() / "folder", "x").ok());
  EXPECT_EQ(std::distance(fs::directory_iterator(scratch.path()), {}), 1);
}

TEST(Files, WritesTheLongestName) {
  const ScratchFolder scratch;
  const fs::path path = scratch.path() / std::string(255, 'n');
  ASSERT_OK(WriteFileAtomically(path, "x"));
  EXPECT_THAT(ReadFile(path), IsOkAndHolds("x"));
}

TEST(Files, LimitHoldsForFilesAndPipes) {
  const ScratchFolder scratch;
  ASSERT_OK(WriteFileAtomically(scratch.path() / "file", "12345"));
  EXPECT_OK(ReadFile(scratch.path() / "file", 5));
  EXPECT_THAT(ReadFile(scratch.path() / "file", 4), StatusIs(absl::StatusCode::kOutOfRange));
  int ends[2];
  ASSERT_EQ(::pipe(ends), 0);
  const UniqueFd reader(ends[0]);
  ASSERT_OK(WriteAll(UniqueFd(ends[1]).get(), "12345"));
  EXPECT_THAT(ReadAll(reader.get(), 4), StatusIs(absl::StatusCode::kOutOfRange));
}

TEST(Files, UserTextErrorsAreBadInputAndNameTheFile) {
  const ScratchFolder scratch;
  EXPECT_THAT(ReadFile(scratch.path() / "gone"), StatusIs(absl::StatusCode::kNotFound));
  EXPECT_THAT(ReadUserText(scratch.path() / "gone"), IsBadInput("gone: No such file"));
  EXPECT_THAT(ReadUserText(scratch.path()), IsBadInput(scratch.path()));
  ASSERT_OK(WriteFileAtomically(scratch.path() / "latin1", "a\ncaf\xE9"));
  EXPECT_THAT(ReadUserText(scratch.path() / "latin1"), IsBadInput("latin1: line 2 is not UTF-8"));
}

TEST(Files, ScratchFolderGoesWithItsContent) {
  fs::path path;
  {
    const ScratchFolder scratch;
    path = scratch.path();
    ASSERT_OK(WriteFileAtomically(path / "a/b", "x"));
  }
  EXPECT_FALSE(fs::exists(path));
}

TEST(DecodeText, ReadsEachEncodingAndLineEnd) {
  for (const std::string& bytes :
       {"é\n"s, "é\r"s, "\xEF\xBB\xBFé\r\n"s, "\xFF\xFE\xE9\0\r\0\n\0"s, "\xFE\xFF\0\xE9\0\n"s,
        "\xFF\xFE\0\0\xE9\0\0\0\n\0\0\0"s, "\0\0\xFE\xFF\0\0\0\xE9\0\0\0\n"s}) {
    EXPECT_THAT(DecodeText(bytes), IsOkAndHolds("é\n"));
  }
  EXPECT_THAT(DecodeText(""), IsOkAndHolds(""));
}

TEST(DecodeText, TextThatLooksLikeTheMarkOfUtf7IsKept) { EXPECT_THAT(DecodeText("+/v8 a"), IsOkAndHolds("+/v8 a")); }

TEST(DecodeText, RefusesWhatIsNotText) {
  EXPECT_THAT(DecodeText("a\0b\0"s), IsBadInput("line 1"));
  EXPECT_THAT(DecodeText("\xFF\xFEx\0\n\0y"s), IsBadInput("line 2"));   // Cut inside a character.
  EXPECT_THAT(DecodeText("\xFF\xFE\0\xD8x\0"s), IsBadInput("line 1"));  // Half a surrogate pair.
}

}  // namespace
}  // namespace baton
