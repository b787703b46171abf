

#include <random>

#include "absl/strings/str_replace.h"
#include "sandbox/testing/fixture.h"
#include "storage/blob_store.h"

namespace baton::sandbox {
namespace {

using ::testing::ElementsAre;
using ::testing::HasSubstr;
using ::testing::SizeIs;

class ChangesTest : public NodeFixture {};
INSTANTIATE_FOR_ALL_USERS(ChangesTest);

std::vector<std::string> Summary(const proto::ExecResult& result) {
  std::vector<std::string> lines;
  for (const proto::FileChange& change : result.changes()) {
    lines.push_back(absl::StrCat(proto::FileChange::Kind_Name(change.kind()), " ", change.path(),
                                 change.content().empty() ? "" : " ", change.content()));
  }
  return lines;
}

TEST_P(ChangesTest, RecordsOnlyWhatChangedSinceTheLastResult) {
  proto::SandboxSpec spec;
  *spec.add_files() = TextFile("/workspace/given/a", "1");
  Start(spec);
  EXPECT_THAT(Summary(Run("cat given/a")), ElementsAre());
  EXPECT_THAT(Summary(Run("printf 2 >b; ln -s /etc/passwd c; rm -r given /etc/hosts")),
              ElementsAre("DELETED /etc/hosts", "DELETED /workspace/given", "FOLDER /etc", "FILE /workspace/b 2",
                          "SYMLINK /workspace/c /etc/passwd"));
  EXPECT_THAT(Summary(Run("true")), ElementsAre());
}

TEST_P(ChangesTest, SeesWritesThatKeepSizeAndTime) {
  Start();
  Run("printf 1 >a; touch -d 2001-01-01 a; sleep 0.05");
  EXPECT_THAT(Summary(Run("printf 2 >a; touch -d 2001-01-01 a; sleep 0.05")), ElementsAre("FILE /workspace/a 2"));
  EXPECT_THAT(Summary(Run("python -c \"import mmap; f = open('a', 'r+b'); m = mmap.mmap(f.fileno(), 0); m[0] += 1\"")),
              ElementsAre("FILE /workspace/a 3"));
}

TEST_P(ChangesTest, PutsLargeFilesInTheBlobStore) {
  Start();
  const proto::ExecResult result = Run("head -c 1000000 /dev/zero >big");
  ASSERT_THAT(result.changes(), SizeIs(1));
  EXPECT_THAT(BlobStore(node_.blobs()).Get(result.changes(0).blob()), IsOkAndHolds(std::string(1'000'000, '\0')));
}

TEST_P(ChangesTest, ReadsFilesWhileTheirWriterIsFrozen) {
  Start();
  // The two files never differ by more than one line, unless they are read at different moments.
  Run("(while :; do echo >>a; echo >>z; done) & touch m{1..300}");
  for (int round = 0; round < 5; ++round) {
    const proto::ExecResult result =
        Run("touch m*; n=$(wc -l <z); until (($(wc -l <z) > n + 1)); do :; done; cp z last");
    std::map<std::string, int64_t> sizes;
    for (const proto::FileChange& change : result.changes()) {
      sizes[change.path()] =
          change.blob().empty() ? change.content().size() : BlobStore(node_.blobs()).Get(change.blob())->size();
    }
    EXPECT_THAT(sizes.at("/workspace/a") - sizes.at("/workspace/z"), ::testing::AnyOf(0, 1));
  }
}

TEST_P(ChangesTest, BoundsHostileTreesSoThatTheirRecordFits) {
  proto::SandboxSpec spec;
  spec.mutable_limits()->set_disk_bytes(4 << 20);
  Start(spec);
  const proto::ExecResult result = Run(
      "truncate -s 1T a-sparse; mkfifo b-fifo; echo kept >c-kept; touch -d 9999-01-01 c-kept; ln -s / c-root;"
      "head -c 1M /dev/zero >link0; for i in {1..9}; do ln link0 link$i; done; mkdir -p $(printf 'd/%.0s' {1..500})");
  EXPECT_THAT(result.unrecorded_paths(), SizeIs(10));
  EXPECT_EQ(result.unrecorded_paths(0), "/workspace/a-sparse");
  EXPECT_THAT(Summary(Run("true")), ElementsAre());

  *spec.mutable_files() = result.changes();
  ASSERT_OK_AND_ASSIGN(const proto::ExecResult replay, node_.RunOnce(spec, Script("echo *; cat c-kept")));
  EXPECT_EQ(replay.output(), "c-kept c-root d link0 link1 link2\nkept\n");
}

TEST_P(ChangesTest, FilesThatDoNotFitAreBadInputOrACrash) {
  proto::SandboxSpec spec;
  spec.mutable_limits()->set_disk_bytes(1 << 20);
  *spec.add_files() = TextFile("/workspace/big", std::string(2 << 20, 'x'));
  EXPECT_THAT(node_.Create("box", spec), IsBadInput("/workspace/big: No space left"));
  proto::Command command;
  command.set_script("echo ran");
  ASSERT_OK_AND_ASSIGN(const proto::ExecResult result, node_.RunOnce(spec, command));
  EXPECT_TRUE(result.environment_crashed());
  EXPECT_THAT(result.output(), HasSubstr("No space left"));
}

TEST_P(ChangesTest, LinksInGivenFilesStayInside) {
  const ScratchFolder outside;
  fs::permissions(outside.path(), fs::perms::all);
  proto::SandboxSpec spec;
  *spec.add_files() = TextFile(outside.path() / "inside", "");
  proto::FileChange& link = *spec.add_files() = TextFile("/workspace/link", outside.path());
  link.set_kind(proto::FileChange::SYMLINK);
  *spec.add_files() = TextFile("/workspace/link/file", "x");
  Start(spec);
  EXPECT_EQ(Output("ls " + outside.path().string()), "file\ninside\n");
  EXPECT_TRUE(fs::is_empty(outside.path()));
}

std::string RandomStep(std::mt19937& random) {
  const auto pick = [&](const std::vector<std::string>& choices) { return choices[random() % choices.size()]; };
  // Among them are folders and files of the image, so that whiteouts and opaque folders arise.
  const auto path = [&] {
    return pick({"/workspace/", "/workspace/a/", "/usr/share/git-core/", "/usr/share/git-core/templates/"}) +
           pick({"a", "a", "b", "hooks", "templates", "description", "$'n\\n\\xff '"});
  };
  const std::string step = pick({
      "echo N >P",
      "echo N >>P",
      "seq 2N0 >P",
      ": >P",
      "mkdir -p P",
      "mkdir -p P",
      "rm -rf P",
      "rm -rf P; mkdir P",
      "mv -T P Q",
      "cp -rT P Q",
      "ln -sfT N P",
      "ln -fT P Q",
      "chmod 0 P",
      "chmod 4755 P",
      "chmod 555 P",
      "touch -hd @0 P",
      "touch -hd @-N.5 P",
      "cd P",
      "cd -",
      "V_N=$'a\\n\"b\\\\ $c \\'é\\1'",
      "export V_N='x y'",
      "declare -A V_MAP=([k$'\\n']=N)",
      "V_LIST+=(N '')",
      "unset TERM",
      "export -n USER",
      "USER=N",
      "declare -ri V_FIXED=N",
      "f_N() { cat <<E\n}N\nE\n}",
      "shopt -s extglob\ng() { echo +(N); }",
      "set -o pipefail",
      "umask 027",
      "alias l='ls N'",
      "exit",
  });
  return absl::StrReplaceAll(
      step,
      {{" P", " " + path()}, {">P", ">" + path()}, {" Q", " " + path()}, {"N", absl::StrCat(100 + random() % 900)}});
}

// Folders are opened up first, since the agent has no capability to look past their modes.
constexpr char kDescribe[] = R"(
  cd "$PWD" 2>/dev/null || cd /workspace; pwd; umask; alias; declare -f; shopt -p extglob; shopt -po pipefail
  declare -p ${!V_@} USER TERM 2>&1
  set -- /workspace /usr/share/git-core
  find "$@" -type d -printf '%p %m\n' ! -perm -u=rx -exec chmod u+rx {} \; -o ! -type d -printf '%p %y %m %l %T@\n' |
    sed 's/ 0.0000000010$/ 0.0000000000/' | sort
  find "$@" -type f -exec chmod u+r {} + && find "$@" -type f -exec cksum {} + | sort)";

TEST_P(ChangesTest, ReplayingTheRecordRebuildsTreeAndShell) {
  for (int seed = 0; seed < 12; ++seed) {
    std::mt19937 random(seed * 2 + static_cast<int>(GetParam()));
    proto::SandboxSpec record;
    std::string history;
    ASSERT_OK(node_.Create("first"));
    for (int command = 0; command < 12; ++command) {
      const std::string script = absl::StrCat(RandomStep(random), "\n", RandomStep(random), "\n", RandomStep(random));
      absl::StrAppend(&history, script, "\n\n");
      const proto::ExecResult result = Run(Script(script), "first");
      record.mutable_files()->MergeFrom(result.changes());
      if (result.has_shell()) *record.mutable_shell() = result.shell();
    }
    ASSERT_OK(node_.Create("second", record)) << history;
    const std::string expected = Run(Script(kDescribe), "first").output();
    EXPECT_THAT(expected, HasSubstr("/workspace 755"));
    EXPECT_EQ(Run(Script(kDescribe), "second").output(), expected) << "seed " << seed << ":\n" << history;
    ASSERT_OK(node_.Claim(1));
  }
}

}  // namespace
}  // namespace baton::sandbox
