#include <gtest/gtest.h>
#include <unistd.h>

#include "protocol/data.h"
#include "protocol/stream.h"
#include "support/process.h"
#include "worker/models.h"

namespace weft::worker::test {
namespace {

using graph::Array;

TEST(Wire, IsProtobuf) {
  // Field 2 holds the oneof, whose field 2 holds a message whose field 1 is the varint 300. Field 3 is the id.
  const std::string bytes = encode(Job{.request = Cancel{300}, .id = 7});
  EXPECT_TRUE(bytes.ends_with("\x12\x05\x12\x03\x08\xAC\x02\x18\x07"));
  EXPECT_EQ(decode_job(bytes + "\x78\x01").id, 7U) << "an unknown field is skipped";
}

TEST(Wire, CarriesEveryKindOfRequest) {
  const protocol::Run run = {{"plan", {{"text", "entry"}}, {"\xFF"}}, {{3, "digest"}}, {}, true, true, "held", {0, 0}};
  for (const auto& request : std::vector<decltype(Job::request)>{
           protocol::Setup{Role::compiler}, Cancel{}, Describe{}, Compile{}, Measure{{.inputs = {{.shape = {2}}}}},
           FindPieces{{"a"}}, StorePiece{}, run, Link{}, RunLibrary{}, TimeBaseline{{.input = {1}}}, TimeHeld{"a", 0.5},
           Release{}}) {
    const std::string bytes = encode(Job{.request = request});
    EXPECT_EQ(decode_job(bytes).request.index(), request.index());
    EXPECT_EQ(encode(decode_job(bytes)), bytes);
  }
  EXPECT_EQ(std::get<Measure>(decode_job(encode(Job{.request = Measure{.length = 0}})).request).length, 0);
  EXPECT_EQ(decode_reply(encode(Reply{.resources = {{}}, .benchmark = {.timeline = {{1, 2, 3}}}}))
                .benchmark.timeline.at(0)
                .end,
            3);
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

TEST(Data, ARecipeGivesALargeTensorsValuesWithoutHoldingThem) {
  for (const DType type : {DType::f16, DType::u32}) {
    const Fill fill = {type, {3, 1500, 1001}, {}, 5, Distribution::centred, type == DType::u32 ? 0xFFFFFFFF : 1.0};
    const graph::ConstantPtr recipe = make_recipe(fill);
    EXPECT_LT(recipe->inputs.at(0)->stored.size(), 100'000);
    EXPECT_TRUE(std::ranges::equal(materialize(*recipe).bytes(), make_values(fill).bytes()));
  }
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

}  // namespace
}  // namespace weft::worker::test
