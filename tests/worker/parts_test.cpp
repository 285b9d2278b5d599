#include <gtest/gtest.h>
#include <sys/time.h>
#include <unistd.h>

#include "support/hash.h"
#include "worker/address.h"
#include "worker/data.h"
#include "worker/models.h"
#include "worker/nvrtc.h"
#include "worker/store.h"
#include "worker/stream.h"
#include "worker/timing.h"

namespace weft::worker::test {
namespace {

using graph::Array;

TEST(Wire, IsProtobuf) {
  // Field 2 holds the oneof, whose field 2 holds a message whose field 1 is the varint 300. Field 3 is the id.
  const std::string bytes = encode(Job{.request = Cancel{300}, .id = 7});
  EXPECT_TRUE(bytes.ends_with("\x12\x05\x12\x03\x08\xAC\x02\x18\x07"));
  EXPECT_EQ(decode_job(bytes + "\x78\x01").id, 7U) << "an unknown field is skipped";
}

TEST(Wire, KeepsEmptyMessagesAndArrays) {
  const Problem problem = {.outputs = {{}, {{-3}, {0.5}}}};
  const Job job = decode_job(encode(Job{typical_gpu("sm_90"), Measure{problem}}));
  EXPECT_EQ(job.target.l2_bytes, 50 << 20);
  EXPECT_EQ(std::get<Measure>(job.request).problem.outputs.at(1).offsets.at(0), -3);

  const Reply reply =
      decode_reply(encode(Reply{.outputs = {Array(DType::f16, {2, 0}), Array::of(DType::i8, {}, {-4})}}));
  EXPECT_EQ(reply.outputs.at(0).shape(), (std::vector<int64_t>{2, 0}));
  EXPECT_EQ(reply.outputs.at(1).real_at(0), -4);
}

TEST(Wire, RefusesAMessageThatIsCutShort) {
  const std::string bytes = encode(Job{.request = StorePiece{"0123456789"}});
  EXPECT_CONTAINS(message_of([&] { decode_job(bytes.substr(0, bytes.size() - 6)); }), "malformed");
}

TEST(Stream, NamesTextBetweenFrames) {
  std::array<int, 2> ends = {};
  ASSERT_EQ(pipe(ends.data()), 0);
  const Descriptor reading(ends[0]);
  const Descriptor writing(ends[1]);
  write_frame(writing.get(), "");
  write_frame(writing.get(), "first");
  write_stream(writing.get(), "You have new mail.\n");
  Inbox inbox(reading.get());
  EXPECT_EQ(inbox.frame(10), "first");
  EXPECT_CONTAINS(message_of([&] { inbox.frame(10); }), "You have new mail.");
}

TEST(Address, AHostNeverBecomesAnOptionOrShellText) {
  for (const char* text : {"ssh", "ssh -oProxyCommand=x", "ssh 'a;b'", "ssh '$(b)'", "ssh 'a b'", "ssh me@-x"}) {
    EXPECT_CONTAINS(message_of([&] { parse_address(text); }), "is no host name");
  }
  const Command command = parse_address("ssh -p 2200 -F 'my config' me@gpu1").command;
  EXPECT_EQ(Command(command.begin(), command.begin() + 5), (Command{"ssh", "-p", "2200", "-F", "my config"}));
  EXPECT_EQ(Command(command.end() - 3, command.end() - 1), (Command{"--", "me@gpu1"}));
  EXPECT_EQ(command.back().find("gpu1"), std::string::npos);
}

TEST(Address, CompletesAPrefixAndLeavesAWholeCommand) {
  EXPECT_EQ(parse_address("srun --gpus=1").command.back(), "worker");
  EXPECT_EQ(parse_address("ssh gpu1 /opt/weft worker --gpu 1").command,
            (Command{"ssh", "gpu1", "/opt/weft", "worker", "--gpu", "1"}));
  EXPECT_FALSE(parse_address("ssh worker").ssh.empty()) << "a host may have that name";
}

TEST(Data, MemoryHoldsTheSameValuesAtTheirStrides) {
  const Fill fill = {DType::f16, {3, 301, 250}, {250 * 304, 1, 304}, 5};
  const Array values = make_values(fill);
  const Array memory = make_memory(fill, 3 * 250 * 304);
  double squares = 0;
  for (int64_t i = 0; i < values.size(); ++i) {
    ASSERT_EQ(memory.real_at(i / (301 * 250) * 250 * 304 + i / 250 % 301 + i % 250 * 304), values.real_at(i));
    squares += values.real_at(i) * values.real_at(i);
  }
  EXPECT_NEAR(squares / static_cast<double>(values.size()), 1, 0.02);
  EXPECT_TRUE(std::isnan(memory.real_at(301)));
}

TEST(Data, OneBadElementAmongMillionsIsAMismatch) {
  const Fill fill = {DType::f16, {2'000'000}, {1}, 1};
  const Array expected = make_memory(fill, 2'000'001);
  const auto mismatch_with = [&](int64_t place, double value) {
    Array actual = make_memory(fill, 2'000'001);
    actual.set(place, {.real = value});
    return compare(actual, expected, {3e-3}).mismatch;
  };
  EXPECT_EQ(mismatch_with(7, expected.real_at(7) * 1.002), "");
  EXPECT_CONTAINS(mismatch_with(1'999'999, expected.real_at(1'999'999) + 0.5),
                  "1 of 2000001 elements differ; the first, number 1999999");
  EXPECT_CONTAINS(mismatch_with(7, NAN), "is nan");
  EXPECT_CONTAINS(mismatch_with(2'000'000, 0), "number 2000000");
}

TEST(Data, ASmallErrorEverywhereIsAMismatch) {
  const Fill fill = {DType::f32, {1000}, {1}, 1};
  Fill scaled = fill;
  scaled.scale = 1.0005;
  EXPECT_CONTAINS(compare(make_values(scaled), make_values(fill), {1e-4}).mismatch, "the relative error is 0.0005");
}

TEST(Timing, GivesTheMedianOfOneRun) {
  const std::vector<double> chains = {400, 100, 120, 9000, 110, 130};
  size_t calls = 0;
  const Timing timing = time_runs([&](int) { return chains.at(calls++); }, 10, {5, 1000});
  EXPECT_DOUBLE_EQ(timing.median, 12);
  EXPECT_DOUBLE_EQ(timing.spread, 2);
  calls = 0;
  EXPECT_DOUBLE_EQ(time_runs([&](int) { return chains.at(calls++); }, 10, {5, 1000, 5}).median, 10);
  EXPECT_EQ(calls, 2U) << "a hopeless candidate gets no samples";
}

TEST(Occupancy, IsLimitedByRegistersSharedMemoryOrWarps) {
  const Target hopper = typical_gpu("sm_90");
  EXPECT_EQ(with_occupancy({168, 1024}, 384, hopper).blocks, 1);
  EXPECT_EQ(with_occupancy({32, 100 << 10}, 128, hopper).blocks, 2);
  EXPECT_EQ(with_occupancy({32, 0}, 256, hopper).occupancy, 1);
  EXPECT_EQ(with_occupancy({32, 0}, 1024, typical_gpu("sm_86")).blocks, 1);
}

TEST(Store, ForgetsADamagedFile) {
  const TemporaryFolder folder;
  const Store store(folder.path());
  store.put("ab", "content");
  EXPECT_EQ(store.find("ab"), "content");
  write_file(folder / "ab", read_file(folder / "ab") + "!");
  EXPECT_EQ(store.find("ab"), std::nullopt);
  EXPECT_FALSE(store.has("ab"));
  EXPECT_CONTAINS(message_of([&] { store.put("../ab", ""); }), "is no digest");
}

TEST(Store, PrunesTheLeastRecentlyUsed) {
  const TemporaryFolder folder;
  const Store store(folder / "binaries");
  for (const int number : {1, 2, 3}) {
    store.put(std::to_string(number), std::string(992, 'x'));
    const std::array<timeval, 2> times = {{{number, 0}, {number, 0}}};
    utimes((folder / ("binaries/" + std::to_string(number))).c_str(), times.data());
  }
  store.has("1");
  set_size_limit(folder.path(), 2500);
  enforce_limit(folder.path());
  EXPECT_EQ(list_folder(folder / "binaries"), (std::vector<std::string>{"1", "3"}));
}

}  // namespace
}  // namespace weft::worker::test
