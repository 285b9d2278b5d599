#include "project/project.h"

#include <algorithm>
#include <cmath>

#include "export/library.h"
#include "graph/evaluate.h"
#include "measure/values.h"
#include "onnx/tensor_file.h"
#include "project/models.h"
#include "support/file.h"

namespace weft::project {
namespace {

class Operations : public ::testing::Test {
 protected:
  CompilationPtr compiled(const ModelPtr& model = perceptron()) {
    return compile_for(model, document, session.target_for(document).target);
  }

  TemporaryFolder folder;
  Session session{{.cache = folder / "cache"}};
  Document document{.settings = {.target = "cpu", .dimensions = {{"batch", {5, 5}}}}};
};

TEST_F(Operations, RunsAsTheReferenceEvaluatorDoes) {
  for (const char* target : {"cpu", "sim"}) {
    document.settings.target = target;
    const CompilationPtr compilation = compiled();
    const Data data = random_data(*compilation->import);
    const graph::Array expected = graph::evaluate(compilation->import->onnx.graph, {data.inputs.at("x")})[0];
    EXPECT_LT(graph::relative_error(run(session, *compilation, document, data.inputs)[0], expected), 1e-6) << target;
  }
}

TEST_F(Operations, VerifyFailsOnOneWrongElementOrAWrongShape) {
  const CompilationPtr compilation = compiled();
  Data data = random_data(*compilation->import);
  EXPECT_TRUE(verify(session, *compilation, document, data).passed());

  data.expected = graph::evaluate(compilation->import->onnx.graph, {data.inputs.at("x")});
  data.expected[0].set(3, {.real = data.expected[0].real_at(3) + 0.125});
  const Verification wrong = verify(session, *compilation, document, data);
  EXPECT_FALSE(wrong.passed());
  EXPECT_NEAR(wrong.outputs[0].largest, 0.125, 1e-5);

  data.expected = {graph::Array(DType::f32, {16, 5})};
  EXPECT_TRUE(mentions(verify(session, *compilation, document, data).outputs[0].note, "[16, 5] was expected"));
  data.inputs["x"] = graph::Array(DType::f32, {4, 32});
  EXPECT_TRUE(
      mentions(refusal([&] { run(session, *compilation, document, data.inputs); }), "[5, 32], and was given [4, 32]"));
}

TEST_F(Operations, TracesAnOverflowToItsKernelAndFloat32MendsIt) {
  document.settings.target = "sim";
  document.settings.precision = passes::Precision::fp16;
  const ModelPtr model = perceptron(5e4);
  const CompilationPtr narrow = compiled(model);
  const Data data = random_data(*narrow->import);
  EXPECT_FALSE(verify(session, *narrow, document, data).passed());

  const AccuracyTrace trace = trace_accuracy(session, *narrow, document, data);
  ASSERT_TRUE(trace.first_divergence);
  const TensorAccuracy& first = trace.tensors[*trace.first_divergence];
  EXPECT_EQ(first.tensor, "hidden");
  EXPECT_GT(first.overflows, 0);

  document.decisions.keep_in_float32 = tensors_of(*narrow, first.group);
  const CompilationPtr mended = compiled(model);
  EXPECT_TRUE(mended->stale_decisions.empty());
  EXPECT_LT(verify(session, *mended, document, data).error(), 1e-3);
}

TEST_F(Operations, TracesLargeTensorsByTheirSketches) {
  constexpr int64_t batch = 6001;
  document.settings.dimensions["batch"] = {batch, batch};
  document.settings.precision = passes::Precision::fp16;
  const CompilationPtr narrow = compiled();
  Data data = random_data(*narrow->import);
  const auto hidden_of = [&] {
    const AccuracyTrace trace = trace_accuracy(session, *narrow, document, data);
    return *std::ranges::find(trace.tensors, "hidden", &TensorAccuracy::tensor);
  };

  Document cut = document;
  cut.settings.cut = {"hidden"};
  const graph::Array exact =
      graph::evaluate(compile_for(perceptron(), cut, narrow->target)->import->onnx.graph, {data.inputs.at("x")})[0];
  const graph::Array stored = measure::look_at(session, narrow->import, narrow.get(), document, data, "hidden").values;
  const double error = graph::relative_error(stored, exact);
  const TensorAccuracy traced = hidden_of();
  EXPECT_NEAR(traced.error, error, 0.03 * error);
  EXPECT_EQ(traced.magnitude, measure::statistics_of(stored).most);
  EXPECT_EQ(traced.overflows, 0);

  // One row of thousands, the last, leaves the range.
  graph::Array x = graph::Array::random(DType::f32, {batch, 32}, 1);
  for (int64_t i = 1; i <= 32; ++i) x.set(x.size() - i, {.real = 6e4});
  data.inputs["x"] = x;
  const TensorAccuracy spoiled = hidden_of();
  EXPECT_GT(spoiled.overflows, 0);
  EXPECT_LE(spoiled.overflows, 48);
  EXPECT_EQ(spoiled.error, HUGE_VAL);
}

TEST_F(Operations, TuningStreamsSurvivesCancellingAndIsRecalledFromTheCache) {
  const CompilationPtr compilation = compiled();
  int events = 0;
  const Progress progress;
  const auto listener = [&](const TuneEvent& event) {
    EXPECT_EQ(event.kernel, 1);
    if (++events == 2) progress.cancel();
  };
  const Tuning tuning = tune(session, *compilation, document, {.kernels = {1}, .listener = listener}, progress);
  EXPECT_GT(tuning.candidates, 0);
  EXPECT_GE(events, tuning.candidates);
  EXPECT_TRUE(tuning.faults.empty());
  EXPECT_EQ(tuning.results.chosen.size(), 1);

  Session later(session.environment());
  document.results = later.recall(*compilation, document);
  EXPECT_EQ(document.results.chosen, tuning.results.chosen);
  EXPECT_GT(choice_of(*compilation, document, 1).time->median, 0);
  EXPECT_FALSE(choice_of(*compilation, document, 0).time);

  // The project is the lock file: what it chose outranks the cache's best.
  const std::string& key = compilation->kernels[1].key;
  const std::vector<Trial> trials = trials_of(*compilation, document, 1);
  const Schedule other = trials[trials[0].schedule == document.results.chosen[key] ? 1 : 0].schedule;
  document.results.chosen[key] = other;
  EXPECT_EQ(later.recall(*compilation, document).chosen.at(key), other);
}

TEST_F(Operations, BenchTimesEveryGroup) {
  const project::Run timed = bench(session, *compiled(), document);
  EXPECT_GT(timed.median_us, 0);
  EXPECT_GE(timed.p99_us, timed.median_us);
  ASSERT_EQ(timed.kernels.size(), 2);
  EXPECT_EQ(timed.kernels[0].nodes[0], "first");
  EXPECT_NEAR(timed.kernels[0].us + timed.kernels[1].us, length_of(timed.timeline), 1e-6);
  EXPECT_EQ(timed.description, "the model's types, batch=5");
}

TEST_F(Operations, BaselinesTellEstimatesFromMeasurements) {
  const CompilationPtr compilation = compiled();
  document.results = measure_baselines(session, *compilation, document, {0});
  const std::vector<Baseline> baselines = baselines_of(*compilation, document, 0);
  ASSERT_EQ(baselines.size(), 4);
  EXPECT_EQ(baselines[1].name, "unfused");
  EXPECT_EQ(baselines[1].note, "The sum of 3 kernels.");
  for (const Baseline& baseline : baselines) {
    EXPECT_EQ(baseline.estimate, baseline.name == "roofline");
    EXPECT_TRUE(baseline.us > 0 || !baseline.note.empty()) << baseline.name;
  }
}

TEST_F(Operations, SaysHowToInstallOnnxRuntime) {
  Session without({.cache = folder / "cache", .python = folder / "no-python"});
  const Baseline baseline = measure_onnx_runtime(without, *compiled(), document);
  EXPECT_FALSE(baseline.us);
  EXPECT_TRUE(mentions(baseline.note, "pip install onnxruntime"));
}

TEST_F(Operations, OneExportServesARangeAndAFailedOneLeavesItWhole) {
  document.settings.dimensions["batch"] = {1, 40};
  const CompilationPtr compilation = compiled();
  const Export result = export_library(session, *compilation, document, {.folder = folder / "out"});
  ASSERT_TRUE(result.check) << result.note;
  EXPECT_LT(result.check->error(), 1e-6);

  Data wrong = random_data(*compilation->import);
  wrong.expected = {graph::Array::random(DType::f32, {1, 16}, 1)};
  const auto export_wrongly = [&] { export_library(session, *compilation, document, {folder / "out", "", wrong}); };
  EXPECT_TRUE(mentions(refusal(export_wrongly, ErrorKind::failed), "nothing was exported"));
  EXPECT_EQ(list_folder(folder / "out").size(), result.files.size());

  for (const int64_t batch : {1, 7, 40}) {
    const graph::Array x = graph::Array::random(DType::f32, {batch, 32}, batch);
    const graph::Array y = exporting::run_library(folder / "out/libperceptron.so", "perceptron",
                                                  folder / "out/perceptron.weights", {x})[0];
    EXPECT_LT(graph::relative_error(y, graph::evaluate(compilation->import->onnx.graph, {x}, {{"batch", batch}})[0]),
              1e-6);
  }
}

TEST_F(Operations, AProjectFromAGpuShowsItsTimesWithoutOne) {
  Target server = typical_gpu("sm_90");
  server.name = "The server's GPU";
  document.settings.target = "cuda";
  document.results.device = server;
  const TargetOption option = session.target_for(document);
  if (option.obstacle.empty()) GTEST_SKIP() << "this machine has a GPU";
  EXPECT_EQ(option.target.name, server.name);
  const CompilationPtr compilation = compiled();
  EXPECT_TRUE(mentions(refusal([&] { bench(session, *compilation, document); }, ErrorKind::failed), option.obstacle));
}

TEST_F(Operations, ReadsDataByNameOrPositionAndConvertsIt) {
  onnx::write_tensor(folder / "named/x.npy", {"", graph::Array::random(DType::f64, {3, 32}, 1)});
  const Data named = read_data(*perceptron(), folder / "named");
  EXPECT_EQ(named.inputs.at("x").type(), DType::f32);
  EXPECT_EQ(named.notes.size(), 1);
  EXPECT_EQ(import_model(perceptron(), {}, named.inputs)->onnx.dimensions[0].extent, onnx::Extent::fixed(3));

  onnx::write_tensor(folder / "case/test_data_set_0/input_0.pb", {"", graph::Array(DType::f32, {2, 32})});
  onnx::write_tensor(folder / "case/test_data_set_0/output_0.pb", {"", graph::Array(DType::f32, {2, 16})});
  EXPECT_EQ(read_data(*perceptron(), folder / "case").expected.at(0).shape(), (std::vector<int64_t>{2, 16}));
  EXPECT_TRUE(mentions(refusal([&] { read_data(*perceptron(), folder.path()); }), "x.npy"));
}

}  // namespace
}  // namespace weft::project
