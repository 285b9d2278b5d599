#include <gtest/gtest.h>

#include <fstream>
#include <iterator>

#include "runtime/checksum.h"
#include "runtime/sample_plan.h"

namespace weft::runtime {
namespace {

using namespace testing_runtime;

/// With something in every kind of field.
Plan full_plan() {
  Plan plan = sample_plan("cuda", "sm_90");
  plan.inputs[0].required = std::string("\0\1", 2);
  plan.requirements = {{1, "holds"}};
  plan.variants[0].launches[1].tensor_maps = {
      {1, DType::bf16, 2, {3, 4}, {2, 1}, {64, 8}, 128, true, {-1, -2}, {3, 4}, {2, 1}}};
  plan.setup = {{plan.variants[0].launches[0]}, {{2, 3}}};
  return plan;
}

TEST(PlanFormat, ReadsTheStoredSampleOfVersion1) {
  std::ifstream file("tests/runtime/version_1.plan", std::ios::binary);
  const Plan plan = parse_plan(std::string(std::istreambuf_iterator<char>(file), {}));
  EXPECT_EQ(serialize(plan), serialize(full_plan()));
  EXPECT_EQ(plan.variants[0].launches[1].tensor_maps[0].lower[1], -2);
  EXPECT_EQ(plan.variants[0].launches[2].dependencies, (std::vector{0, 1}));
  EXPECT_EQ(plan.setup.copies[0].from, 3);
  EXPECT_EQ(plan.arena_bytes, 2048);
}

TEST(PlanFormat, ReadsTheStoredSampleOfVersion2) {
  std::ifstream file("tests/runtime/version_2.plan", std::ios::binary);
  const Plan plan = parse_plan(std::string(std::istreambuf_iterator<char>(file), {}));
  EXPECT_EQ(serialize(plan), serialize(looping_plan("cuda", "sm_90")));
  EXPECT_EQ(plan.symbols[1].giver, Giver::step);
  EXPECT_TRUE(plan.outputs[0].found);
  EXPECT_EQ(plan.variants[0].steps[2].action, Action::loop);
  EXPECT_EQ(plan.growing_count, 1);
}

/// With every field of a language model.
Plan plan_with_state() {
  Plan plan = sample_plan("cpu", "avx2");
  plan.buffers[0].space = Space::state;
  plan.variants[0].entry = "step";
  plan.variants[0].least = {1};
  plan.variants[0].most = {4};
  plan.states = {{"cache.0", 4096, 8, true}};
  plan.generation = {128, 4, 300, {0.5F, 40, 0.75F, 1.25F, 7, 9, {2, 3}}, {1}, DType::f32, {80, 30}, 200, 15};
  return plan;
}

TEST(PlanFormat, ReadsTheStoredSampleOfVersion3) {
  std::ifstream file("tests/runtime/version_3.plan", std::ios::binary);
  const Plan plan = parse_plan(std::string(std::istreambuf_iterator<char>(file), {}));
  EXPECT_EQ(serialize(plan), serialize(plan_with_state()));
  EXPECT_EQ(plan.variants[0].entry, "step");
  EXPECT_EQ(plan.states.at(0).token_bytes, 8);
  EXPECT_EQ(plan.generation.sampling.top_p, 0.75F);
  EXPECT_EQ(plan.generation.source_tokens, 15);
}

TEST(PlanFormat, ReadsTheStoredSampleOfVersion4) {
  std::ifstream file("tests/runtime/version_4.plan", std::ios::binary);
  const Plan plan = parse_plan(std::string(std::istreambuf_iterator<char>(file), {}));
  EXPECT_EQ(plan.generation.rotary_switch, 64);
  Plan expected = plan_with_state();
  EXPECT_EQ(serialize(expected)[8], 3);
  expected.generation.rotary_switch = 64;
  EXPECT_EQ(serialize(plan), serialize(expected));
}

TEST(PlanFormat, WritesAFlatPlanInVersion1) { EXPECT_EQ(serialize(full_plan())[8], 1); }

TEST(PlanFormat, RefusesEveryCutAndEveryChangedByte) {
  const std::string whole = serialize(full_plan());
  for (size_t i = 0; i < whole.size(); ++i) {
    std::string changed = whole;
    changed[i] ^= 1;
    EXPECT_THROW(parse_plan(changed), Error) << i;
    EXPECT_THROW(parse_plan(whole.substr(0, i)), Error) << i;
  }
}

TEST(PlanFormat, RefusesANewerVersionByName) {
  std::string bytes = serialize(full_plan());
  bytes[8] = 5;
  EXPECT_EQ(refusal([&] { parse_plan(bytes); }), "1: the plan has version 5, and this runtime reads up to 4");
}

TEST(Checksum, IsTheSameHoweverTheBytesAreSplit) {
  const std::vector<float> values = ramp(9, 1);
  const std::span<const std::byte> bytes = std::as_bytes(std::span(values));
  const uint64_t whole = Checksum().add(bytes).value();
  for (size_t cut = 0; cut < bytes.size(); ++cut) {
    EXPECT_EQ(Checksum().add(bytes.first(cut)).add(bytes.subspan(cut)).value(), whole);
    EXPECT_NE(Checksum().add(bytes.first(cut)).value(), whole);
  }
}

TEST(Shapes, PicksTheSmallestVariantThatCoversTheWork) {
  Plan plan{.symbols = {{"batch", 1, 32}, {"sequence", 1, 512}}, .variants = {{{1, 128}}, {{8, 77}}, {{32, 384}}}};
  Shapes shapes(plan);
  const auto variant_at = [&](int64_t batch, int64_t sequence) {
    shapes.set_symbols(std::array{batch, sequence});
    return shapes.variant();
  };
  EXPECT_EQ(variant_at(1, 128), 0U);
  EXPECT_EQ(variant_at(1, 1), 0U);
  EXPECT_EQ(variant_at(8, 77), 1U);
  EXPECT_EQ(variant_at(2, 65), 1U);
  EXPECT_EQ(variant_at(32, 20), 2U);
  EXPECT_EQ(variant_at(16, 512), 2U);
  EXPECT_EQ(refusal([&] { variant_at(33, 1); }), "3: 'batch' is 33, outside its range 1..32");
}

}  // namespace
}  // namespace weft::runtime
