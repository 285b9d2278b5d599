#include "measure/calibration.h"

#include <algorithm>

#include "project/models.h"
#include "support/file.h"

namespace weft::project {
namespace {

using Names = std::set<std::string>;

class Narrow : public ::testing::Test {
 protected:
  CompilationPtr compiled() { return compile_for(model, document, session.target_for(document).target); }

  static Data data_of(double deviation, int64_t batch = 5) {
    return {{{"x", graph::Array::random(DType::f32, {batch, 32}, 1, deviation)}}};
  }

  Names calibrated(const Data& data) {
    Names names;
    for (const OutOfRange& kept : calibrate(session, *compiled(), document, data.inputs)) names.insert(kept.tensor);
    return names;
  }

  /// Follows the trace's advice, which must be enough.
  Names follow_advice(const Data& data) {
    EXPECT_FALSE(verify(session, *compiled(), document, data).passed());
    const Remedy remedy = trace_accuracy(session, *compiled(), document, data).remedy.value_or(Remedy());
    EXPECT_TRUE(remedy.mends_outputs);
    document.decisions.keep_in_float32 = remedy.tensors;
    EXPECT_TRUE(compiled()->stale_decisions.empty());
    EXPECT_TRUE(verify(session, *compiled(), document, data).passed());
    return remedy.tensors;
  }

  TemporaryFolder folder;
  Session session{{.cache = folder / "cache"}};
  ModelPtr model = perceptron(1000);
  Document document{
      .settings = {.target = "sim", .precision = passes::Precision::fp16, .dimensions = {{"batch", {5, 5}}}}};
};

TEST_F(Narrow, CalibrationKeepsOnlyWhatLeavesTheRange) {
  EXPECT_EQ(calibrated(data_of(1)), Names());
  EXPECT_EQ(calibrated(data_of(100)), (Names{"product", "sum", "hidden"}));
  EXPECT_EQ(calibrated(data_of(1e-6)), Names{"x"});
}

TEST_F(Narrow, CalibrationTakesDataOfOtherShapes) {
  document.decisions.keep_in_float32 = calibrated(data_of(100, 2));
  EXPECT_LT(verify(session, *compiled(), document, data_of(100)).error(), 1e-3);
}

TEST_F(Narrow, AnOutputThatIsNotFiniteIsReported) {
  const auto warning = [&](double deviation) {
    return overflow_warning(*compiled(), run(session, *compiled(), document, data_of(deviation).inputs));
  };
  EXPECT_EQ(warning(1), "");
  EXPECT_TRUE(mentions(warning(100), "'y' is not finite in 80 of 80 elements"));
}

TEST_F(Narrow, TheTraceAdvisesTheSourceOfACopyThatOverflows) {
  model = perceptron(1e-2);
  EXPECT_EQ(follow_advice(data_of(1e5)), Names{"x"});
}

TEST_F(Narrow, TheTraceLooksBehindACancellation) {
  // Adding and subtracting 3 keeps only the first digits of a small product, if the sum between is stored.
  ModelFile file = *perceptron(1e-3);
  onnx::Body& graph = file.onnx.graph;
  graph.nodes[3] = {.name = "back", .type = "Sub", .inputs = {"hidden", "b"}, .outputs = {"same"}};
  graph.initializers[1].values = graph::Array::of(DType::f32, {48}, std::vector<double>(48, 3));
  model = std::make_shared<const ModelFile>(std::move(file));
  document.decisions.split = {"hidden"};
  EXPECT_EQ(follow_advice(data_of(1)), Names{"hidden"});
}

}  // namespace
}  // namespace weft::project
