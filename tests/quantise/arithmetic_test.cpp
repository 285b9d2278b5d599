#include <gtest/gtest.h>

#include <algorithm>
#include <cmath>
#include <numeric>

#include "quantise/error.h"
#include "quantise/search.h"
#include "quantise/smoothing.h"

namespace weft::quantise {
namespace {

using graph::Array;

std::vector<float> normal(int64_t count, uint64_t seed) { return floats_of(Array::random(DType::f32, {count}, seed)); }

TEST(Codes, Fp8IsE4m3WithTiesToEvenAndSaturation) {
  const std::vector<std::pair<float, int>> cases = {{0, 0x00},       {1, 0x38},       {-2, 0xC0},     {448, 0x7E},
                                                    {1e9, 0x7E},     {17, 0x58},      {19, 0x5A},     {0x1p-9, 0x01},
                                                    {0x1p-10, 0x00}, {0x3p-10, 0x02}, {0x1p-6, 0x08}, {0x1.fp-7, 0x08}};
  for (const auto& [value, code] : cases) EXPECT_EQ(to_fp8(value), code) << value;
  for (int code = 0; code < 0x7F; ++code) EXPECT_EQ(to_fp8(from_fp8(code)), code);
}

TEST(Codes, Int8HasAScaleForEachRowAndKnowsItsDrift) {
  const Coded coded = encode({2, 3, 1, 2, {127, -63.25F, 0, 0, 0, 0}}, {.means = {1, 2, 3}});
  EXPECT_EQ(coded.scales, (std::vector<float>{1, 1}));
  EXPECT_EQ(coded.codes, (std::vector<uint8_t>{127, 193, 0, 0, 0, 0}));
  EXPECT_EQ(coded.drift, (std::vector<float>{0.5, 0}));
}

TEST(Codes, Int4SpendsItsStepsOnTheChannelsThatMatter) {
  const Matrix matrix{64, 40, 1, 64, normal(int64_t{64} * 40, 1)};
  std::vector<float> energies(40, 1);
  energies[3] = energies[35] = 1000;
  const auto error_of = [&](const Coded& coded) {
    double error = 0;
    for (size_t i = 0; i < matrix.values.size(); ++i) {
      const size_t block = i / 40 * 2 + i % 40 / 32;
      error +=
          energies[i % 40] *
          std::pow(static_cast<float>(coded.codes[i] - coded.zeros[block]) * coded.scales[block] - matrix.values[i], 2);
    }
    return error;
  };
  const Coded aware = encode(matrix, {CodeFormat::int4, DType::f32, 32, energies});
  EXPECT_NEAR(aware.squared_error / error_of(aware), 1, 1e-4);
  EXPECT_LT(error_of(aware), 0.3 * error_of(encode(matrix, {CodeFormat::int4, DType::f32, 32})));
}

TEST(Ranges, AnOutlierSetsTheMaximumAlone) {
  Distribution distribution;
  for (uint64_t seed = 0; seed < 10; ++seed) distribution.add(normal(100'000, seed));
  distribution.add(std::vector<float>{-20});
  EXPECT_EQ(distribution.peak(), 20);
  EXPECT_NEAR(distribution.quantile(0.9545), 2, 0.05);
  // Where the derivative of 1e6 (limit / 127)² / 12 + (20 - limit)² is zero is 3.2; the normal's own tail adds to that.
  EXPECT_NEAR(distribution.least_error_limit(127), 4.3, 0.5);
  const std::vector<double> histogram = distribution.histogram(10);
  EXPECT_NEAR(histogram[0], 1, 1e-6);
  EXPECT_NEAR(std::accumulate(histogram.begin(), histogram.end(), 0.0), 1'000'001, 1e-3);
}

TEST(Ranges, AnOutlierIsClippedOnlyWhereItsChannelMattersLittle) {
  std::vector<float> values = normal(1'000'000, 1);
  values[0] = 20;
  const auto limit_with = [&](double importance) {
    std::vector<double> channels(1000, 1);
    channels[0] = importance;
    Distribution distribution;
    distribution.add(values, {1000}, channels);
    return distribution.least_error_limit(127);
  };
  EXPECT_LT(limit_with(1), 5);
  // The least of 2e6 (limit / 127)² / 12 + 1000 (20 - limit)² is at 19.8.
  EXPECT_GT(limit_with(1000), 19);
}

TEST(Smoothing, ShrinksAnOutlierChannelAndLeavesEvenOnesAlone) {
  const Layer layer{"x", LayerKind::matmul, {{0, {"w", Array::random(DType::f32, {32, 16}, 1)}, 1}}};
  std::vector<float> values = normal(int64_t{32} * 500, 2);
  ChannelStatistics even;
  even.add(values, {32});
  EXPECT_TRUE(smooth_outliers(layer, even, 127).empty());
  for (size_t i = 5; i < values.size(); i += 32) values[i] *= 50;
  ChannelStatistics few;
  few.add(std::span(values).first(size_t{32} * 10), {32});
  EXPECT_TRUE(smooth_outliers(layer, few, 127).empty());
  ChannelStatistics uneven;
  uneven.add(values, {32});
  for (const std::vector<float>& factors :
       {smooth_outliers(layer, uneven, 127), protect_salient_weights(layer, uneven, 32)}) {
    ASSERT_EQ(factors.size(), 32);
    EXPECT_EQ(std::ranges::max_element(factors) - factors.begin(), 5);
  }
}

TEST(Errors, ArePooledOverSamplesAndTopAnswersAreCounted) {
  const auto scores = [](const std::vector<double>& values) {
    return std::vector{Array::of(DType::f32, {1, 2}, values)};
  };
  ErrorMeter meter(0);
  meter.add(scores({3, 4}), scores({3, 4}));
  meter.add(scores({4, 3}), scores({3, 4}));
  EXPECT_DOUBLE_EQ(meter.error(), 0.2);
  EXPECT_EQ(meter.agreement(), 0.5);
  meter.add(scores({NAN, 3}), scores({3, 4}));
  EXPECT_TRUE(std::isinf(meter.error()));
}

TEST(Errors, RowsThatASelectionOrderedAreMatchedFirst) {
  const auto error_of = [](const std::vector<double>& values) {
    ErrorMeter meter(std::nullopt, {{0, 1}});
    meter.add({Array::of(DType::f32, {1, std::ssize(values) / 2, 2}, values)},
              {Array::of(DType::f32, {1, 2, 2}, {3, 0, 0, 4})});
    return meter.error();
  };
  EXPECT_EQ(error_of({0, 4, 9, 9, 3, 0}), 0);
  EXPECT_DOUBLE_EQ(error_of({0, 5, 3, 0}), 0.2);
  EXPECT_DOUBLE_EQ(error_of({}), 1);
  EXPECT_TRUE(std::isinf(error_of({NAN, 4, 3, NAN})));
}

LayerReport layer(const std::string& name, double error, std::optional<double> saved_us, int64_t weights = 1) {
  return {.tensor = name, .nodes = {name + "_product"}, .weights = weights, .error = error, .saved_us = saved_us};
}

Search search_among(const std::vector<LayerReport>& layers, std::optional<double> latency) {
  return {layers, latency, [layers](const LayerSet& chosen) {
            double error = 0;
            for (const LayerReport& each : layers)
              error = std::hypot(error, chosen.contains(each.tensor) ? *each.error : 0);
            return error;
          }};
}

TEST(Search, TakesTheMostTimeForTheErrorAndNoSlowerLayer) {
  Search search = search_among(
      {layer("fragile", 0.5, 40), layer("cheap", 0.03, 30), layer("slower", 0.001, -5), layer("small", 0.04, 0.1)},
      100);
  EXPECT_EQ(search.within(1), (LayerSet{"cheap", "fragile", "small"}));
  EXPECT_EQ(search.within(0.06), (LayerSet{"cheap", "small"}));
  EXPECT_EQ(search.within(0.035), LayerSet{"cheap"});
  EXPECT_EQ(search.within(0.0001), LayerSet());
  const std::vector<Mix> front = search.front();
  ASSERT_EQ(front.size(), 5);
  EXPECT_EQ(front[1].estimated_us, 70);
  EXPECT_DOUBLE_EQ(front[1].error, 0.03);
}

TEST(Search, WithFewRunsItFindsTheFragileLayerAndEstimatesTheOthers) {
  std::vector<LayerReport> truth;
  truth.reserve(64);
  for (int i = 0; i < 64; ++i) truth.push_back(layer(std::to_string(i), i == 37 ? 0.5 : 0.01, {}));
  Search exact = search_among(truth, {});
  for (const int most_calls : {16, 64}) {
    std::vector<LayerReport> layers = truth;
    int calls = 0;
    measure_errors(layers, most_calls, [&](const LayerSet& set) {
      ++calls;
      return exact.error_of(set);
    });
    EXPECT_EQ(calls, most_calls);
    for (int i = 0; i < 64; ++i) EXPECT_NEAR(*layers[i].error, *truth[i].error, 1e-12) << i;
    EXPECT_FALSE(layers[37].estimated);
    EXPECT_EQ(std::ranges::count_if(layers, &LayerReport::estimated), most_calls == 64 ? 0 : 62);
  }
}

TEST(Search, WithoutTimesItSavesBytes) {
  Search search = search_among({layer("a", 0.03, {}, 10), layer("b", 0.04, {}, 1000)}, {});
  EXPECT_FALSE(search.saves_time());
  EXPECT_EQ(search.within(0.045), LayerSet{"b"});
}

TEST(Search, ALayerPaysForItsOwnQuantisingKernel) {
  std::vector<LayerReport> layers = {layer("a", 0, {}), layer("b", 0, {})};
  const tuner::Run floats{.median_us = 100,
                          .kernels = {{"", {"a_product", "relu"}, "", 60}, {"", {"b_product"}, "", 40}}};
  // The machine was twice as slow during this run.
  const tuner::Run quantised{
      .kernels = {{"", {"a_q"}, "", 10}, {"", {"a_product", "relu", "b_q"}, "", 60}, {"", {"b_product"}, "", 90}}};
  attribute_time(floats, quantised, 0.8, {{"a_q", "a"}, {"b_q", "b"}}, layers);
  EXPECT_NEAR(*layers[0].saved_us, 25, 1e-9);
  EXPECT_NEAR(*layers[1].saved_us, -5, 1e-9);
}

}  // namespace
}  // namespace weft::quantise
