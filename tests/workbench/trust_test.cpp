// Whether the window's figures and labels say what was really measured.

#include <QFile>
#include <algorithm>

#include "format.h"
#include "onnx/chains.h"
#include "onnx/tensor_file.h"
#include "retiming.h"
#include "tuner/kernel_status.h"
#include "workbench/fixture.h"

namespace weft::workbench {
namespace {

class Trust : public Workbench {
 protected:
  void open(const std::string& bytes) {
    write_file(model, bytes);
    user->open(model);
    if (user->workspace().targets().at(0).name != "cpu") choose("Target", "cpu");
  }

  std::string choice_of(const QString& kernel) {
    user->show_tab("Details", "Kernels");
    return user->rows("Kernels").at(user->row_of("Kernels", kernel))["Choice"];
  }
};

TEST_F(Trust, TheKernelsTableAddsUpToTheRun) {
  open_perceptron();
  user->run("Time the Model");
  const project::Run& run = *user->workspace().current_run();
  const report::Table table = user->find<TableView>("Kernels").table();
  ASSERT_EQ(table.columns.at(3).title, "In a run");
  double sum = 0;
  for (const auto& row : table.rows) sum += std::get<double>(row[3]);
  EXPECT_DOUBLE_EQ(sum, run.kernels.at(0).us + run.kernels.at(1).us);
  EXPECT_EQ(user->find<TableView>("Kernels").currentIndex().row(), 0) << "the costliest kernel is in view";

  user->show_tab("Details", "Roofline");
  EXPECT_EQ(user->find<Chart>("Roofline").plot().series.at(0).points.size(), 2U);
  user->press("Measure the Roofline");
  user->settle();
  EXPECT_TRUE(mentions(user->text("Ceilings"), "The device reached"));
}

TEST_F(Trust, BothSidesOfAVerdictAreEquallyTuned) {
  restart(folder / "cache");
  open_perceptron();
  user->set_shapes({{"batch", "64"}});
  split_at("sum");
  EXPECT_EQ(choice_of("matmul_add"), "untuned");
  EXPECT_TRUE(user->workspace().document().results.runs.empty());
  user->run("Undo");

  user->click_in_graph(group_with("hidden"));
  user->run("Tune Selected Kernel");
  user->run("Time the Model");
  split_at("sum");
  EXPECT_TRUE(mentions(choice_of("matmul_add"), "tuned, best of "));
  EXPECT_TRUE(mentions(user->text("Notice"), "The model is "));
  EXPECT_FALSE(mentions(user->text("Summary"), "out of date"));
}

TEST_F(Trust, SaysWhyTheLatencyDisagreesWithAVerdict) {
  EXPECT_EQ(drift_text({.ratio = 0.8, .other_us = 100}, 85), "");
  open_perceptron();
  time_after_verdict(user->workspace(), project::Comparison{.ratio = 0.8, .other_us = 1e-4}, "It is faster.");
  user->settle();
  EXPECT_TRUE(mentions(user->text("Notice"), "It is faster. Timed just after, it takes "));
}

TEST_F(Trust, AKernelIsTunedOnlyIfSchedulesWereCompared) {
  open(onnx::GraphWriter().input("x", {"64", "64"}).node("y = MatMul(x, x)").output("y").model());
  project::Compilation compilation = *user->workspace().compilation();
  project::ModelKernel& kernel = compilation.kernels.at(0);
  const project::Schedule first = project::schedule_of(kernel.candidates.at(0));
  project::Document document;
  EXPECT_EQ(basis_text(compilation, document, 0), "untuned");
  document.results.chosen[kernel.key] = first;
  document.results.kernels[kernel.key] = std::make_shared<const project::KernelResults>(
      project::KernelResults{project::device_label(compilation.target), {{first, project::Outcome::measured}}});
  EXPECT_TRUE(basis_text(compilation, document, 0).starts_with("default, 1 of "));
  kernel.candidates.resize(1);
  EXPECT_EQ(basis_text(compilation, document, 0), "only schedule");
}

TEST_F(Trust, OnnxRuntimeIsTimedInTurnsWithTheModel) {
  const std::string python = folder / "python";
  write_file(python, "#!/bin/sh\necho ready A mock.\nwhile read -r seconds; do echo time 9000000; done\n");
  QFile::setPermissions(to_text(python), QFile::ReadOwner | QFile::ExeOwner);
  open_perceptron();
  project::Environment environment = user->workspace().environment();
  environment.python = python;
  user->workspace().set_environment(environment);
  user->settle();
  user->show_tab("Details", "Baselines");
  user->press("Time ONNX Runtime");
  user->settle();
  EXPECT_TRUE(mentions(user->text("Whole model"), "In turns with ONNX Runtime"));
  const project::Comparison comparison = user->workspace().current_run()->baselines.at(0).comparison.value();
  EXPECT_GE(comparison.pairs, 6);
  EXPECT_EQ(comparison.other_us, 9e6);
}

TEST_F(Trust, SaysWhenATimeDependsOnRandomInputs) {
  open(onnx::GraphWriter().input("x", {"4096"}).node("found = NonZero(x)").node("y = Neg(found)").output("y").model());
  const auto asks_for_inputs = [&] {
    user->run("Find What to Try");
    return std::ranges::count(user->workspace().advice().findings, "random_inputs", &advice::Finding::kind) > 0;
  };
  EXPECT_TRUE(asks_for_inputs());
  user->show_tab("Details", "Timeline");
  user->run("Time the Model");
  EXPECT_TRUE(mentions(user->text("Run"), "on random inputs"));

  onnx::write_tensor(folder / "inputs/x.npy", {"", graph::Array::random(DType::f32, {4096}, 1)});
  user->answer_with_file(folder / "inputs");
  choose("Inputs", "From a folder");
  user->run("Time the Model");
  EXPECT_TRUE(mentions(user->text("Run"), "on your inputs"));
  EXPECT_FALSE(asks_for_inputs());
}

TEST_F(Trust, ASweepNamesTheSizeThatTheModelRefuses) {
  open(onnx::GraphWriter().input("x", {"n"}).input("z", {"4"}).node("y = Add(x, z)").output("y").model());
  user->show_tab("Details", "Sweep");
  user->type("Sizes", "4, 3");
  user->press("Sweep");
  user->settle();
  EXPECT_TRUE(mentions(user->text("Notice"), "does not take n=3"));
  EXPECT_EQ(user->rows("Sweep").size(), 1U);
}

}  // namespace
}  // namespace weft::workbench
