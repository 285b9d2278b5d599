#include <gtest/gtest.h>
#include <sys/stat.h>

#include <atomic>
#include <csignal>
#include <filesystem>
#include <thread>

#include "support/error.h"
#include "support/file.h"
#include "support/file_watch.h"
#include "support/hash.h"
#include "support/parallel.h"
#include "support/process.h"
#include "support/progress.h"

namespace weft {
namespace {

std::string message_of(const std::function<void()>& action) {
  try {
    action();
  } catch (const Error& error) {
    return error.what();
  }
  return "no error";
}

TEST(Hash, MatchesThePublishedValues) {
  EXPECT_EQ(digest(std::string_view()), "99aa06d3014798d86001c324468d497f");
  EXPECT_EQ(hash64(""), 0x2D06800538D394C2U);
}

TEST(Hash, DelimitsFields) {
  EXPECT_NE(Hasher().add("ab").add("c").digest(), Hasher().add("a").add("bc").digest());
  EXPECT_EQ(Hasher().add("ab").add(3).digest(), Hasher().add("ab").add(3).digest());
}

TEST(File, AnAbandonedWriteLeavesTheOldContent) {
  const TemporaryFolder folder;
  write_file(folder / "deep/a.txt", "old");
  FileWriter(folder / "deep/a.txt").write("new");
  EXPECT_EQ(read_file(folder / "deep/a.txt"), "old");
  EXPECT_EQ(list_folder(folder / "deep"), std::vector<std::string>{"a.txt"});
}

TEST(File, AMappingOutlivesItsFile) {
  MappedFile mapped;
  {
    const TemporaryFolder folder;
    write_file(folder / "a", "abc");
    mapped = map_file(folder / "a");
  }
  EXPECT_EQ(digest(mapped.bytes()), digest("abc"));
}

TEST(File, AMappedFileThatIsCutShortGivesAnErrorAndNoSignal) {
  const TemporaryFolder folder;
  const std::string path = folder / "a";
  write_file(path, std::string(1 << 20, 'x'));
  const FileWatch watch(path);
  const MappedFile mapped = map_file(path);
  EXPECT_EQ(message_of([&] { watch.require_unchanged(); }), "no error");
  std::filesystem::resize_file(path, 10);
  const auto complaint = [&] { return message_of([&] { watch.require_unchanged(); }); };
  EXPECT_TRUE(complaint().starts_with(path + " changed while Weft was reading it"));
  EXPECT_EQ(mapped.bytes().back(), std::byte{0});
  remove_path(path);
  EXPECT_NE(complaint(), "no error") << "zeros were read";
}

TEST(File, ReplacingAWatchedFileIsNoChange) {
  const TemporaryFolder folder;
  write_file(folder / "a", "old");
  const FileWatch watch(folder / "a");
  const MappedFile mapped = map_file(folder / "a");
  write_file(folder / "a", "another");
  EXPECT_EQ(message_of([&] { watch.require_unchanged(); }), "no error");
  EXPECT_EQ(digest(mapped.bytes()), digest("old"));
}

TEST(File, AWriteFollowsLinksAndKeepsPermissions) {
  namespace fs = std::filesystem;
  const TemporaryFolder folder;
  fs::create_symlink("deep/real", folder / "second");
  fs::create_symlink("second", folder / "first");
  write_file(folder / "first", "one");
  fs::permissions(folder / "deep/real", fs::perms::owner_read | fs::perms::owner_write);
  write_file(folder / "first", "two");
  EXPECT_TRUE(fs::is_symlink(folder / "first") && fs::is_symlink(folder / "second"));
  EXPECT_EQ(read_file(folder / "deep/real"), "two");
  EXPECT_EQ(fs::status(folder / "deep/real").permissions(), fs::perms::owner_read | fs::perms::owner_write);
  fs::create_symlink("loop", folder / "loop");
  EXPECT_TRUE(message_of([&] { write_file(folder / "loop", ""); }).ends_with("form a loop"));
}

TEST(File, APipeIsWrittenToAndNotReplaced) {
  const TemporaryFolder folder;
  ASSERT_EQ(mkfifo((folder / "pipe").c_str(), 0600), 0);
  const std::jthread writer([&] { write_file(folder / "pipe", "text"); });
  EXPECT_EQ(read_file(folder / "pipe"), "text");
  EXPECT_TRUE(std::filesystem::is_fifo(folder / "pipe"));
}

TEST(File, ErrorsNameThePathAndTheCause) {
  EXPECT_EQ(message_of([] { read_file("/no/such"); }), "cannot read /no/such: No such file or directory");
  EXPECT_EQ(message_of([] { map_file("/"); }), "cannot read /: it is a folder");
}

TEST(File, SplitsPaths) {
  EXPECT_EQ(parent_path("b.onnx"), ".");
  EXPECT_EQ(file_extension("a/B.NPZ"), ".npz");
  EXPECT_EQ(file_stem("a/b.c.onnx"), "b.c");
  EXPECT_EQ(join_path("a", "/b"), "/b");
  EXPECT_EQ(relative_path("/no/a/b", "/no/c"), "../a/b");
}

TEST(Process, PassesMoreThanAPipeHolds) {
  const std::string text(3'000'000, 'x');
  const ProcessResult result = run_process({"cat"}, text);
  EXPECT_TRUE(result.status.ok());
  EXPECT_EQ(digest(result.output), digest(text));
}

TEST(Process, ReportsHowItEnded) {
  const ProcessResult result = run_process({"sh", "-c", "echo $A >&2; exit 3"}, "", 0, {.environment = {"A=b"}});
  EXPECT_EQ(result.errors, "b\n");
  EXPECT_EQ(to_string(result.status), "exit status 3");
  const ProcessResult slow = run_process({"sleep", "100"}, "", 0.05);
  EXPECT_TRUE(slow.timed_out);
  EXPECT_EQ(slow.status.signal, SIGKILL);
  EXPECT_EQ(message_of([] { run_process({"/no/such"}); }), "cannot start /no/such: No such file or directory");
}

TEST(Process, QuotedWordsSurviveAShell) {
  const Command words = {"printf", "%s|", "a b", "$(x)", "it's", "", "\\\"", "*", "a=b"};
  EXPECT_EQ(split_command(quote_command(words)), words);
  EXPECT_EQ(run_process({"sh", "-c", quote_command(words)}).output, "a b|$(x)|it's||\\\"|*|a=b|");
}

TEST(Progress, CancellingEndsAPause) {
  const Progress progress;
  progress.pause();
  const std::jthread user([&] { progress.cancel(); });
  EXPECT_EQ(message_of([&] { progress.checkpoint(); }), "cancelled");
}

TEST(Parallel, VisitsEachNumberOnceWhenNested) {
  std::atomic<int64_t> sum = 0;
  parallel_for(100, [&](int64_t i) { parallel_for(10, [&](int64_t j) { sum += i * 10 + j; }); });
  EXPECT_EQ(sum, 999 * 1000 / 2);
}

TEST(Parallel, ThrowsTheFirstFailure) {
  const auto body = [](int64_t i) {
    if (i >= 7) fail(ErrorKind::failed, "{}", i);
  };
  EXPECT_EQ(message_of([&] { parallel_for(100, body); }), "7");
}

}  // namespace
}  // namespace weft
