// The operators of ai.onnx.ml. Values that cannot be worked out by hand are ONNX Runtime's.

#include <gtest/gtest.h>

#include <cmath>
#include <limits>

#include "onnx/writer.h"

namespace weft::onnx {
namespace {

using graph::Array;

constexpr double nan = std::numeric_limits<double>::quiet_NaN();

Array column(const Reals& values) { return floats({std::ssize(values), 1}, values); }

TEST(Preprocessing, ScalesNormalisesImputesAndBinarises) {
  const Array x = floats({2, 2}, {3, -4, 0, 0});
  expect_near(
      result_of("y = ai.onnx.ml.Scaler(a)", {x}, attribute("offset", Reals{1, 2}) + attribute("scale", Reals{10})),
      {20, -60, -10, -20});
  expect_near(result_of("y = ai.onnx.ml.Normalizer(a)", {x}, attribute("norm", "L2")), {0.6, -0.8, 0, 0});
  expect_near(result_of("y = ai.onnx.ml.Binarizer(a)", {x}), {1, 0, 0, 0});
  expect_near(result_of("y = ai.onnx.ml.Imputer(a)", {floats({1, 2}, {0, nan})},
                        attribute("imputed_value_floats", Reals{5, 6}) + attribute("replaced_value_float", nan)),
              {0, 6});
  expect_near(result_of("y = ai.onnx.ml.ArrayFeatureExtractor(a, b)", {x, integers({}, {1})}), {-4, 0});
  expect_near(result_of("y = ai.onnx.ml.FeatureVectorizer(a, a)", {x}, attribute("inputdimensions", Integers{1, 3})),
              {3, 3, -4, 0, 0, 0, 0, 0});
}

TEST(Preprocessing, EncodersFindTheirKeysInAnyOrder) {
  const Array x = integers({4}, {7, -2, 5, 9});
  expect_near(result_of("y = ai.onnx.ml.OneHotEncoder(a)", {x}, attribute("cats_int64s", Integers{5, 7})),
              {0, 1, 0, 0, 1, 0, 0, 0});
  expect_near(result_of("y = ai.onnx.ml.LabelEncoder(a)", {x},
                        attribute("keys_int64s", Integers{7, 5, -2}) + attribute("values_int64s", Integers{1, 2, 3})),
              {1, 3, 2, -1});
  expect_near(result_of("y = ai.onnx.ml.LabelEncoder(a)", {column({nan, 1, 2})},
                        attribute("keys_floats", Reals{nan, 1}) + attribute("values_floats", Reals{8, 9})),
              {8, 9, 0});
}

TEST(LinearModels, ABinaryClassifierScoresBothClassesFromOneRow) {
  const std::string model = attribute("coefficients", Reals{std::log(3)}) + attribute("intercepts", Reals{0}) +
                            attribute("post_transform", "LOGISTIC");
  const std::string labels = attribute("classlabels_ints", Integers{5, 7});
  expect_near(result_of("y, scores = ai.onnx.ml.LinearClassifier(a)", {column({1, -1})}, model + labels), {7, 5});
  expect_near(result_of("label, y = ai.onnx.ml.LinearClassifier(a)", {column({1})}, model + labels), {0.25, 0.75});

  const std::string names = strings_attribute("classlabels_strings", {"no", "yes"});
  expect_near(result_of("label, y = ai.onnx.ml.LinearClassifier(a)", {column({1})}, model + names), {0.25, 0.75});
  expect_error(ErrorKind::unsupported, {"`y`"},
               [&] { result_of("y, scores = ai.onnx.ml.LinearClassifier(a)", {column({1})}, model + names); });
}

TEST(LinearModels, ARegressorHasARowForEachTarget) {
  const std::string model =
      attribute("coefficients", Reals{1, 2, 3, 4}) + attribute("intercepts", Reals{0, 100}) + attribute("targets", 2);
  expect_near(result_of("y = ai.onnx.ml.LinearRegressor(a)", {floats({1, 2}, {1, 10})}, model), {21, 143});
}

TEST(SupportVectors, PairsOfClassesVoteAndCoupleIntoProbabilities) {
  const std::string model =
      attribute("classlabels_ints", Integers{4, 5, 6}) + attribute("vectors_per_class", Integers{1, 1, 1}) +
      attribute("support_vectors", Reals{-1, 0, 2}) + attribute("coefficients", Reals{1, -1, -1, 1, 1, -1}) +
      attribute("rho", Reals{0, 0.125, 0}) + attribute("kernel_type", "RBF") +
      attribute("kernel_params", Reals{1, 0, 3});
  expect_near(result_of("y, scores = ai.onnx.ml.SVMClassifier(a)", {column({-1, 0, 2})}, model), {4, 5, 6});
  expect_near(result_of("label, y = ai.onnx.ml.SVMClassifier(a)", {column({0})}, model),
              {std::exp(-1) - 1, std::exp(-1) - std::exp(-4) + 0.125, 1 - std::exp(-4)});
  const std::string platt = attribute("prob_a", Reals{-2, -3, -4}) + attribute("prob_b", Reals{0, 0.5, 0});
  expect_near(result_of("label, y = ai.onnx.ml.SVMClassifier(a)", {column({0})}, model + platt),
              {0.202482, 0.758679, 0.038839});
}

TEST(SupportVectors, ARegressorWeighsItsKernels) {
  const std::string model = attribute("n_supports", 2) + attribute("support_vectors", Reals{1, 2}) +
                            attribute("coefficients", Reals{1, -1}) + attribute("rho", Reals{10}) +
                            attribute("kernel_type", "POLY") + attribute("kernel_params", Reals{1, 1, 2});
  expect_near(result_of("y = ai.onnx.ml.SVMRegressor(a)", {column({1, 2})}, model), {5, -6});
  expect_near(result_of("y = ai.onnx.ml.SVMRegressor(a)", {column({1, 2})}, model + attribute("one_class", 1)),
              {1, -1});
}

/// One test of the first feature against 1, whose true and false leaves have `weights` for the first target.
std::string stump(const std::string& stem, const std::string& mode, const Reals& weights, int64_t nan_is_true = 0,
                  int64_t if_false = 2) {
  return attribute("nodes_treeids", Integers{0, 0, 0}) + attribute("nodes_nodeids", Integers{0, 1, 2}) +
         attribute("nodes_featureids", Integers{0, 0, 0}) + attribute("nodes_values", Reals{1, 0, 0}) +
         strings_attribute("nodes_modes", {mode, "LEAF", "LEAF"}) + attribute("nodes_truenodeids", Integers{1, 0, 0}) +
         attribute("nodes_falsenodeids", Integers{if_false, 0, 0}) +
         attribute("nodes_missing_value_tracks_true", Integers{nan_is_true, 0, 0}) +
         attribute(stem + "_treeids", Integers{0, 0}) + attribute(stem + "_nodeids", Integers{1, 2}) +
         attribute(stem + "_ids", Integers{0, 0}) + attribute(stem + "_weights", weights);
}

TEST(Trees, EachModeTreatsItsThresholdAndNaNAsSpecified) {
  const Array x = column({std::nextafter(1.0F, 0.0F), 1, std::nextafter(1.0F, 2.0F), nan});
  const auto passes = [&](const std::string& mode, int64_t nan_is_true = 0) {
    return values_of(
        result_of("y = ai.onnx.ml.TreeEnsembleRegressor(a)", {x}, stump("target", mode, {1, 0}, nan_is_true)));
  };
  EXPECT_EQ(passes("BRANCH_LEQ"), (Reals{1, 1, 0, 0}));
  EXPECT_EQ(passes("BRANCH_LT", 1), (Reals{1, 0, 0, 1}));
  EXPECT_EQ(passes("BRANCH_GTE"), (Reals{0, 1, 1, 0}));
  EXPECT_EQ(passes("BRANCH_GT", 1), (Reals{0, 0, 1, 1}));
  EXPECT_EQ(passes("BRANCH_EQ"), (Reals{0, 1, 0, 0}));
  EXPECT_EQ(passes("BRANCH_NEQ"), (Reals{1, 0, 1, 1}));
  expect_error(ErrorKind::invalid, {"cycle"}, [&] {
    result_of("y = ai.onnx.ml.TreeEnsembleRegressor(a)", {x}, stump("target", "BRANCH_LT", {1, 0}, 0, 0));
  });
}

TEST(Trees, ABinaryClassifiersScoreIsAProbabilityOrAMargin) {
  const auto classified = [](const std::string& outputs, const Reals& weights, const char* transform) {
    return result_of(outputs + " = ai.onnx.ml.TreeEnsembleClassifier(a)", {column({0, 2})},
                     stump("class", "BRANCH_LT", weights) + attribute("classlabels_int64s", Integers{5, 7}) +
                         attribute("post_transform", transform));
  };
  expect_near(classified("y, scores", {0.75, 0.25}, "NONE"), {7, 5});
  expect_near(classified("label, y", {0.75, 0.25}, "NONE"), {0.25, 0.75, 0.75, 0.25});
  expect_near(classified("y, scores", {0.25, -1}, "LOGISTIC"), {7, 5});
  expect_near(classified("label, y", {0, -std::log(3)}, "LOGISTIC"), {0.5, 0.5, 0.75, 0.25});
}

/// Full trees whose nodes lie as in a heap. Each finds the whole part of the first feature, and gives it to one of two
/// targets.
std::string searching_trees(int64_t trees, int depth) {
  const int64_t leaves = int64_t{1} << depth;
  Integers roots;
  Integers lefts;
  Integers rights;
  Integers at_bottom;
  Integers targets;
  Reals splits;
  Reals weights;
  for (int64_t tree = 0; tree < trees; ++tree) {
    const int64_t root = roots.emplace_back(std::ssize(splits));
    for (int64_t width = leaves; width > 1; width /= 2) {
      for (int64_t low = 0; low < leaves; low += width) {
        lefts.push_back(width == 2 ? tree * leaves + low : root + 2 * (std::ssize(splits) - root) + 1);
        rights.push_back(lefts.back() + 1);
        at_bottom.push_back(width == 2 ? 1 : 0);
        splits.push_back(static_cast<double>(2 * low + width) / 2);
      }
    }
    for (int64_t leaf = 0; leaf < leaves; ++leaf) weights.push_back(static_cast<double>(leaf));
    targets.resize(weights.size(), tree % 2);
  }
  const int64_t count = std::ssize(splits);
  return attribute("tree_roots", roots) + attribute("n_targets", 2) + attribute("nodes_featureids", Integers(count)) +
         attribute("nodes_modes", Array::of(DType::u8, {count}, Reals(count, 1))) +
         attribute("nodes_splits", floats({count}, splits)) + attribute("nodes_truenodeids", lefts) +
         attribute("nodes_falsenodeids", rights) + attribute("nodes_trueleafs", at_bottom) +
         attribute("nodes_falseleafs", at_bottom) + attribute("leaf_targetids", targets) +
         attribute("leaf_weights", floats({trees * leaves}, weights));
}

TEST(Trees, AForestTakesAnOperatorForEachLevelAndNoneForANode) {
  const Model model = parse_model(GraphWriter()
                                      .input("x", {"n", "1"})
                                      .node("y = ai.onnx.ml.TreeEnsemble(x)", searching_trees(41, 9))
                                      .output("y")
                                      .model());
  EXPECT_LE(import_model(model).graph.operators.size(), 9 + 4);
  expect_near(run(model, {column({300.5, 7})})[0], {21 * 300, 20 * 300, 21 * 7, 20 * 7});
}

TEST(Trees, ANodeMayTestMembership) {
  const std::string model =
      attribute("tree_roots", Integers{0}) + attribute("n_targets", 1) + attribute("nodes_featureids", Integers{0}) +
      attribute("nodes_modes", Array::of(DType::u8, {1}, {6})) + attribute("nodes_splits", floats({1}, {0})) +
      attribute("membership_values", floats({4}, {4, 0, 1, nan})) + attribute("nodes_truenodeids", Integers{0}) +
      attribute("nodes_falsenodeids", Integers{1}) + attribute("nodes_trueleafs", Integers{1}) +
      attribute("nodes_falseleafs", Integers{1}) + attribute("leaf_targetids", Integers{0, 0}) +
      attribute("leaf_weights", floats({2}, {1, 0}));
  expect_near(result_of("y = ai.onnx.ml.TreeEnsemble(a)", {column({-1, 0, 0.5, 1, 2, 4, 5, nan})}, model),
              {0, 1, 0, 1, 0, 1, 0, 0});
}

}  // namespace
}  // namespace weft::onnx
