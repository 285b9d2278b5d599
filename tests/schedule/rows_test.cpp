#include <gtest/gtest.h>

#include "schedule/harness.h"
#include "support/error.h"

namespace weft::schedule::test {
namespace {

using graph::TensorId;
using ir::Op;

TEST(Rows, SoftmaxIsRightAtAnyLength) {
  for (const int64_t length : {1, 7, 197, 1000}) {
    Model model;
    model.output(model.build.softmax(model.input(DType::f32, {5, length}), 1));
    for (const std::string& candidate : live_candidates(model.graph, small_hopper(), "softmax_rows")) {
      EXPECT_LT(error_of(model.graph, {.wanted = candidate}), 1e-6) << length << candidate;
    }
  }
}

TEST(Rows, NormTakesAResidualBeforeAndAScaleAfter) {
  for (const bool centred : {true, false}) {
    Model model;
    const TensorId sum =
        model.build.binary(Op::add, model.input(DType::f16, {3, 3, 200}), model.input(DType::f16, {3, 200}));
    const TensorId normalised = model.build.norm(sum, {2, 1e-5, centred});
    model.output(model.build.binary(Op::mul, normalised, model.weight(DType::f16, {200})));
    for (const std::string& candidate : live_candidates(model.graph, small_hopper(), "norm_rows")) {
      EXPECT_LT(error_of(model.graph, {.wanted = candidate}), 8e-4) << candidate;
    }
  }
}

TEST(Rows, ALongRowIsSharedInACluster) {
  Model model;
  model.output(model.build.norm(model.input(DType::f32, {2, 333, 10}), {1, 1e-5}));
  for (const char* candidate : {"parts=2 sharers=320", "parts=8 sharers=128"}) {
    EXPECT_LT(error_of(model.graph, {.wanted = candidate}), 1e-6) << candidate;
  }
}

TEST(Rows, AClusterKeepsWhatItCanOfARow) {
  for (const DType type : {DType::f16, DType::f32}) {
    Model model;
    model.output(model.build.norm(model.input(type, {2, 70'008}), {1, 1e-5, type == DType::f16}));
    for (const char* candidate : {"parts=1 wanted=256 resident=4", "parts=8 wanted=512 resident=1"}) {
      EXPECT_LT(error_of(model.graph, {.wanted = candidate}), type == DType::f16 ? 4e-4 : 1e-6) << candidate;
    }
  }
}

TEST(Rows, BlocksRelayTheMomentsOfARow) {
  for (const DType type : {DType::f16, DType::f32}) {
    Model model;
    model.output(
        model.build.norm(model.input(type, {3, type == DType::f16 ? 40'008 : 9'001}), {1, 1e-5, type == DType::f32}));
    EXPECT_LT(error_of(model.graph, {.wanted = "norm_relay slack=32"}), type == DType::f16 ? 4e-4 : 1e-6);
  }
}

TEST(Rows, WaitingForALaterBlockIsADeadlock) {
  Model model;
  model.output(model.build.softmax(model.input(DType::f32, {4, 1}), 1));
  Trial trial{.wanted = "relay"};
  trial.registry.add("test.weft", R"(kernel relay(x: in f32[R, 1], y: out f32[R, 1]) for softmax on cuda {
    launch grid(R) block(1)
    pack posted: u64[i: R] = u64(0)
    post(&posted[block.x], x[block.x, 0], 0.0)
    register pair: f32[2]
    collect(&pair[0], &posted[(block.x + 1) % R])
    y[block.x, 0] = pair[0]
  })");
  try {
    run(model.graph, trial);
    ADD_FAILURE() << "it ran without a fault";
  } catch (const Error& error) {
    EXPECT_PRED_FORMAT2(testing::IsSubstring, "deadlock: no earlier block has posted to `posted[1]`", error.what());
  }
}

TEST(Rows, AShortRowLeavesSomeBlocksIdle) {
  Model model;
  model.output(model.build.norm(model.input(DType::f32, {2, ir::symbol("length", {1, 1'000'000}, 70000)}), {1, 1e-5}));
  for (const int64_t length : {3, 9, 7501}) {
    for (const char* candidate : {"norm_cluster parts=8", "norm_relay slack=32"}) {
      EXPECT_LT(error_of(model.graph, {.wanted = candidate, .symbols = {{"length", length}}}), 1e-6) << candidate;
    }
  }
}

TEST(Rows, ARowTooLongForRegistersIsReadAgain) {
  Model model;
  model.output(model.build.norm(model.input(DType::f32, {2, ir::symbol("length", {1, 100000}, 3000)}), {1, 1e-5}));
  EXPECT_LT(error_of(model.graph, {.wanted = "norm_rows", .symbols = {{"length", 2501}}}), 1e-6);
}

}  // namespace
}  // namespace weft::schedule::test
