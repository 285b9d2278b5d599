// The nine steps of docs/workbench.md, each through the real window.

#include <QAbstractItemModelTester>
#include <QApplication>
#include <QClipboard>
#include <QDropEvent>
#include <QMimeData>
#include <QTreeWidget>
#include <QXmlStreamReader>

#include "format.h"
#include "support/process.h"
#include "workbench/fixture.h"

namespace weft::workbench {
namespace {

std::vector<std::string> titles(const Scene& scene, bool chips = false) {
  std::vector<std::string> result;
  for (const Box& box : scene.boxes) {
    if ((box.chip >= 0) == chips) result.push_back(box.title.toStdString());
  }
  return result;
}

using Texts = std::vector<std::string>;

TEST_F(Workbench, OpensASampleFromTheStartPageAndEditsItsShapes) {
  EXPECT_FALSE(user->is_enabled("Tune"));
  user->press("transformer");
  user->settle();
  EXPECT_TRUE(mentions(user->text("Summary"), "kernels from"));
  EXPECT_TRUE(mentions(user->text("Summary"), "not measured"));
  EXPECT_EQ(user->find<QPushButton>("Shapes").text().trimmed(), "batch=1 sequence=128");

  user->set_shapes({{"batch", "2"}, {"sequence", "24"}});
  EXPECT_TRUE(mentions(user->text("Inspector"), "[2, 24]"));
  user->run("Undo");
  EXPECT_TRUE(mentions(user->text("Inspector"), "[1, 128]"));

  std::string problem;
  user->answer([&] {
    user->type("batch", "many");
    user->press("Apply");
    problem = user->text("Problem");
    user->press("Cancel");
  });
  user->click(user->find<QPushButton>("Shapes"), {10, 10});
  EXPECT_TRUE(mentions(problem, "many"));
}

TEST_F(Workbench, OpensADroppedModelAndThenOffersItAsRecent) {
  write_perceptron(model);
  QMimeData data;
  data.setUrls({QUrl::fromLocalFile(to_text(model))});
  QDragEnterEvent enter({50, 200}, Qt::CopyAction, &data, Qt::LeftButton, {});
  QDropEvent drop({50, 200}, Qt::CopyAction, &data, Qt::LeftButton, {});
  QApplication::sendEvent(&user->window(), &enter);
  QApplication::sendEvent(&user->window(), &drop);
  user->settle();
  EXPECT_TRUE(mentions(user->text("Summary"), "2 kernels from 5 nodes"));
  user->run("Close");
  EXPECT_EQ(user->text("Summary"), "");
  user->press("perceptron.onnx");
  user->settle();
  EXPECT_TRUE(mentions(user->text("Summary"), "2 kernels from 5 nodes"));
}

TEST_F(Workbench, ShowsThreeViewsThatShareOneSelection) {
  open_perceptron();
  EXPECT_EQ(titles(*user->graph().scene(), true), (Texts{"matmul", "add", "relu", "matmul"}));
  user->click_in_graph(group_with("hidden"));
  for (const char* node : {"first", "bias", "activation"}) EXPECT_TRUE(mentions(user->text("Inspector"), node));

  user->show_tab("Views", "Model");
  user->settle();
  EXPECT_EQ(titles(*user->graph().scene()), (Texts{"x", "MatMul", "Add", "Relu", "Identity", "MatMul", "y"}));
  user->click_in_graph(Subject::node(4));
  const auto& table = user->find<QTreeView>("Kernels");
  EXPECT_EQ(table.currentIndex().siblingAtColumn(0).data(), "matmul");
  user->click_in_graph(Subject::node(3));
  EXPECT_TRUE(mentions(user->text("Inspector"), "Removed by"));

  user->show_tab("Views", "Kernels");
  user->settle();
  EXPECT_EQ(titles(*user->graph().scene()), (Texts{"x", "matmul_add_relu", "matmul", "y"}));
  user->click_row("Kernels", user->row_of("Kernels", "matmul_add_relu"));
  EXPECT_EQ(user->workspace().selection(), group_with("hidden"));
}

TEST_F(Workbench, ANarrowTableDropsTheColumnsThatTheInspectorRepeats) {
  open_perceptron();
  user->run("Time the Model");
  const auto& table = user->find<QTreeView>("Kernels");
  const int schedule = table.model()->columnCount() - 1;
  for (const int width : {1920, 800, 1920}) {
    user->window().resize(width, 768);
    user->wait_until(
        "the columns", [&] { return table.isColumnHidden(schedule) == (width == 800); }, 60);
    EXPECT_FALSE(table.isColumnHidden(0));
  }
}

TEST_F(Workbench, SearchesByNameTypeAndShapeAndOpensTheScopesAroundAHit) {
  write_tower(model, 6, true);
  user->open(model);
  user->show_tab("Views", "Model");
  user->settle();
  const auto shows = [&](const std::string& title) {
    const Texts all = titles(*user->graph().scene());
    return std::count(all.begin(), all.end(), title);
  };
  EXPECT_EQ(shows("Softmax"), 1);
  user->type("Search", "softmax 1x64");
  EXPECT_GE(user->rows("Outline").size(), 6U);
  user->type("Search", "block.4 softmax");
  ASSERT_EQ(user->rows("Outline").size(), 1U);
  user->click_row("Outline", 0);
  user->settle();
  EXPECT_TRUE(mentions(user->text("Inspector"), "/stage.0/block.4/Softmax"));
  EXPECT_EQ(shows("Softmax"), 2);
  user->click_scope("block.0");
  user->settle();
  EXPECT_EQ(shows("Softmax"), 1);
  user->run("Expand All");
  EXPECT_EQ(shows("Softmax"), 6);
}

TEST_F(Workbench, TheOutlineKeepsConstantsInOneRow) {
  write_scaled(model);
  user->open(model);
  const auto& outline = user->find<QTreeWidget>("Outline");
  ASSERT_EQ(outline.topLevelItemCount(), 2);
  EXPECT_EQ(outline.topLevelItem(0)->text(1), "Mul");
  EXPECT_EQ(outline.topLevelItem(1)->text(0), "constants");
  user->workspace().select(Subject::node(1));
  EXPECT_EQ(outline.currentItem()->text(1), "Neg");
  EXPECT_EQ(outline.currentItem()->parent(), outline.topLevelItem(1));
}

TEST_F(Workbench, GivesTheReasonForAnEdgeAndTimesASplit) {
  open_perceptron();
  const project::CompilationPtr compilation = user->workspace().compilation();
  user->click_in_graph(Subject::tensor("hidden"));
  const std::string reason = boundary_at(*compilation, find_tensor(*compilation, "hidden"))->reason;
  EXPECT_TRUE(mentions(user->text("Inspector"), to_text(reason).remove('`').toStdString()));

  split_at("sum");
  EXPECT_TRUE(mentions(user->text("Notice"), "Split at sum: "));
  EXPECT_TRUE(mentions(user->text("Notice"), "2 kernels became 3. The model is "));
  EXPECT_TRUE(user->workspace().compilation()->partition.layouts.contains(find_tensor(*compilation, "sum")));
  EXPECT_TRUE(mentions(user->text("Inspector"), "Take back the split"));
  user->run("Undo");
  EXPECT_TRUE(mentions(user->text("Inspector"), "It is fused"));
  user->run("Redo");
  user->save_as("Save Project", project_file);
  EXPECT_EQ(project::open_document(project_file).decisions.split, std::set<std::string>{"sum"});
  user->require_no_failure();
}

TEST_F(Workbench, ForcesAFusionThatWasJudgedUnprofitable) {
  write_fork(model);
  user->open(model);
  choose("Target", "cpu");
  user->click_in_graph(Subject::tensor("shared"));
  EXPECT_TRUE(mentions(user->text("Inspector"), "would recompute it each time"));
  user->click_link("Fuse anyway");
  user->settle();
  EXPECT_TRUE(mentions(user->text("Summary"), "2 kernels from 3 nodes"));
  EXPECT_TRUE(mentions(user->text("Notice"), "3 kernels became 2. The model is "));
  user->click_link("Take back the forced fusion");
  user->settle();
  EXPECT_TRUE(mentions(user->text("Summary"), "3 kernels from 3 nodes"));
}

TEST_F(Workbench, TunesAndExportsALibraryThatRuns) {
  open_perceptron();
  const QAbstractItemModelTester tester(user->find<QTreeView>("Kernels").model(),
                                        QAbstractItemModelTester::FailureReportingMode::Fatal);
  user->click_in_graph(group_with("hidden"));
  user->run("Tune");
  EXPECT_TRUE(mentions(user->text("Notice"), "Tuning finished"));
  EXPECT_FALSE(mentions(user->text("Summary"), "not measured"));
  EXPECT_FALSE(user->find<Chart>("Kernel's tuning curve").plot().series.empty());
  user->show_tab("Details", "Kernels");
  for (auto& row : user->rows("Kernels")) EXPECT_TRUE(mentions(row["In a run"], "µs"));

  user->answer([&] {
    user->type("Folder", to_text(folder / "out"));
    user->type("Name", "net");
    user->press("Copy Command");
    user->press("Export");
  });
  user->run("Export Library");
  EXPECT_TRUE(mentions(user->text("Notice"), "It was loaded and run"));
  EXPECT_TRUE(mentions(user->text("Summary"), "✓"));
  const std::string command = QApplication::clipboard()->text().toStdString();
  EXPECT_TRUE(mentions(command, "weft export " + model));
  EXPECT_TRUE(mentions(command, "--name net"));

  const ProcessOptions there{.folder = folder / "out"};
  const auto built =
      run_process({"cc", "example.c", "-L.", "-lnet", "-Wl,-rpath,$ORIGIN", "-o", "example"}, {}, 120, there);
  ASSERT_TRUE(built.status.ok()) << built.errors;
  const auto ran = run_process({folder / "out/example"}, {}, 120, there);
  EXPECT_TRUE(ran.status.ok()) << ran.errors;
  EXPECT_TRUE(mentions(ran.output, "y"));
  user->require_no_failure();
}

TEST_F(Workbench, PausesResumesAndCancelsTuningAndKeepsWhatItFound) {
  restart(folder / "cache");
  user->press("convnet");
  user->settle();
  user->trigger("Tune");
  user->wait_until("the curve", [&] { return !user->find<Chart>("Tuning curve").plot().series.empty(); });
  EXPECT_TRUE(mentions(user->text("Activity"), "candidate"));
  user->trigger("Pause");
  EXPECT_TRUE(mentions(user->text("Activity"), "Paused"));
  user->trigger("Pause");
  const int64_t measured = user->workspace().activity().candidates;
  user->wait_until("more candidates", [&] { return user->workspace().activity().candidates > measured; });
  user->run("Cancel");
  EXPECT_TRUE(mentions(user->text("Notice"), "Tuning stopped"));
  EXPECT_FALSE(user->workspace().document().results.kernels.empty());
  EXPECT_TRUE(user->is_enabled("Tune"));
}

TEST_F(Workbench, PlotsPinsAndMeasuresCandidates) {
  open_perceptron();
  user->run("Tune Selected Kernel");
  user->show_tab("Details", "Candidates");
  auto rows = user->rows("Candidates");
  ASSERT_GE(rows.size(), 2U);
  EXPECT_TRUE(mentions(rows[0]["Time"], "µs"));
  EXPECT_TRUE(mentions(rows[0]["Spread"], "%"));

  const Point point = user->find<Chart>("Time against a parameter").plot().series.at(0).points.back();
  user->click_point("Time against a parameter", point);
  const std::string schedule = user->find<QLineEdit>("Schedule").text().toStdString();
  EXPECT_TRUE(mentions(point.tooltip.toStdString(), schedule));
  user->press("Pin");
  EXPECT_EQ(user->find<QTreeView>("Candidates").currentIndex().siblingAtColumn(1).data(), "● pinned");
  user->save_as("Save Project", project_file);
  EXPECT_EQ(to_string(project::open_document(project_file).decisions.pins.begin()->second.schedule), schedule);
  user->run("Undo");
  EXPECT_TRUE(user->workspace().document().decisions.pins.empty());

  user->type("Schedule", to_text(schedule));
  user->press("Measure");
  user->settle();
  EXPECT_TRUE(mentions(user->text("Notice"), "µs"));
  user->type("Schedule", "no_such_template rows=3");
  user->press("Measure");
  user->settle();
  EXPECT_TRUE(mentions(user->text("Notice"), "no_such_template"));
}

TEST_F(Workbench, ShowsAGpusSourceAndTaskMappingsWithoutTheGpu) {
  open_perceptron();
  user->set_shapes({{"batch", "128"}});
  choose("Target", "cuda:sm_90");
  user->show_tab("Details", "Kernel");
  user->wait_until(
      "the source", [&] { return mentions(user->text("Source"), "__global__"); }, 60);
  user->choose("Form of the code", "Weft Script: matmul.weft");
  EXPECT_TRUE(mentions(user->text("Source"), "kernel matmul_"));
  user->choose("Form of the code", "Weft Script: product_simt.weft");
  EXPECT_TRUE(mentions(user->text("Source"), "tune "));
  user->show_tab("Details", "Tiles");
  user->wait_until(
      "the mappings", [&] { return !user->rows("Task mappings").empty(); }, 60);
  EXPECT_TRUE(mentions(user->text("Owner"), "Element (0, 0) belongs to thread 0 (warp 0, lane 0)"));
}

TEST_F(Workbench, ComparesKernelsWithTheirBaselines) {
  open_perceptron();
  user->click_in_graph(group_with("hidden"));
  user->show_tab("Details", "Baselines");
  user->press("Measure Selected");
  user->settle();
  auto row = user->rows("Baselines").at(user->row_of("Baselines", "matmul_add_relu"));
  for (const char* column : {"Weft", "untuned", "unfused", "roofline (estimate)"})
    EXPECT_TRUE(mentions(row[column], "µs"));
  const Plot& plot = user->find<Chart>("Baselines chart").plot();
  for (int bar = 0; bar < plot.y.categories.size(); ++bar) {
    EXPECT_EQ(plot.series.at(bar).estimate, plot.y.categories[bar] == "roofline");
  }

  user->answer([&] {
    user->type("Python with ONNX Runtime", to_text(folder / "no-python"));
    user->press("Apply");
  });
  user->run("Device and Tools");
  user->press("Time ONNX Runtime");
  user->settle();
  EXPECT_TRUE(mentions(user->text("Whole model"), "onnxruntime"));
  user->show_tab("Details", "Roofline");
  EXPECT_TRUE(user->find<Chart>("Roofline").plot().series.at(0).estimate);
}

TEST_F(Workbench, FindsTheFirstOverflowOnTheUsersInputsAndKeepsItInFloat32) {
  open_perceptron({.gain = 20});
  choose("Precision", "fp16");
  write_file(folder / "data/input_0.pb", tensor_file("x", {3, 32}, 10000));
  user->show_tab("Details", "Accuracy");
  user->answer_with_file(folder / "data");
  choose("Inputs", "From a folder");
  EXPECT_EQ(user->find<QPushButton>("Shapes").text().trimmed(), "batch=3");

  user->run("Verify");
  EXPECT_TRUE(mentions(user->rows("Accuracy").at(user->row_of("Accuracy", "y"))["Result"], "FAILED"));

  const size_t kernels = kernel_count();
  user->run("Trace Accuracy");
  EXPECT_EQ(kernel_count(), kernels);
  EXPECT_TRUE(mentions(user->text("Verdict"), "is the first to overflow"));
  user->press("Go to First Divergence");
  EXPECT_TRUE(mentions(user->text("Inspector"), "activation"));
  user->press("Keep in float32");
  user->settle();
  EXPECT_TRUE(user->workspace().document().decisions.keep_in_float32.contains("hidden"));
  EXPECT_TRUE(mentions(user->text("Notice"), "The largest error"));
  EXPECT_TRUE(mentions(user->text("Verdict"), "No kernel's error passes"));
}

TEST_F(Workbench, MendsAnOverflowByTheTracesRemedyOrByCalibrating) {
  open_perceptron({.gain = 20});
  choose("Precision", "fp16");
  write_file(folder / "data/input_0.pb", tensor_file("x", {3, 32}, 10000));
  user->show_tab("Details", "Accuracy");
  EXPECT_FALSE(user->find<QPushButton>("Calibrate").isEnabled());
  user->answer_with_file(folder / "data");
  choose("Inputs", "From a folder");
  const auto kept = [&] { return user->workspace().document().decisions.keep_in_float32; };

  user->run("Trace Accuracy");
  user->press("Apply Remedy");
  user->settle();
  EXPECT_TRUE(kept().contains("hidden"));
  user->run("Undo");
  EXPECT_TRUE(kept().empty());

  user->press("Calibrate");
  user->settle();
  EXPECT_TRUE(kept().contains("hidden"));
  user->run("Trace Accuracy");
  EXPECT_TRUE(mentions(user->text("Verdict"), "No kernel's error passes"));
}

TEST_F(Workbench, ComparesTwoRunsAndSavesFilesInWhichNamesStayText) {
  const std::string name = "=1+1<script>&\"";
  open_perceptron({.hidden = name, .name = name});
  user->run("Time the Model");
  user->show_tab("Details", "Runs");
  EXPECT_EQ(user->find<Chart>("Changes between runs").plot().series.at(0).points.size(), kernel_count());
  split_at("product");
  EXPECT_TRUE(mentions(user->text("Comparison"), "µs → "));
  auto rows = user->rows("Runs");
  EXPECT_TRUE(
      std::any_of(rows.begin(), rows.end(), [](auto& row) { return row["Kernels before"] != row["Kernels after"]; }));

  user->click_in_graph(Subject::tensor(name));
  EXPECT_TRUE(user->text("Inspector").starts_with(name));
  user->show_tab("Details", "Accuracy");
  user->run("Trace Accuracy");
  user->save_as("Save Table as CSV", folder / "table.csv");
  EXPECT_TRUE(mentions(read_file(folder / "table.csv"), "\"'=1+1<script>&\"\"\""));
  user->save_as("Save Report as HTML", folder / "report.html");
  EXPECT_TRUE(mentions(read_file(folder / "report.html"), "&lt;script&gt;"));
  EXPECT_FALSE(mentions(read_file(folder / "report.html"), "<script>"));

  user->show_tab("Views", "Model");
  user->settle();
  user->click_in_graph(Subject::node(2));
  user->click_link("End the model here");
  user->settle();
  user->run("Optimised View");
  user->save_as("Save Graph as SVG or PNG", folder / "graph.svg");
  QXmlStreamReader svg(to_text(read_file(folder / "graph.svg")));
  QStringList texts;
  while (!svg.atEnd()) {
    if (svg.readNext() == QXmlStreamReader::Characters) texts << svg.text().toString();
  }
  EXPECT_FALSE(svg.hasError());
  EXPECT_TRUE(texts.contains("relu"));
  EXPECT_TRUE(texts.join("").contains(to_text(name)));
  user->save_as("Save Graph as SVG or PNG", folder / "graph.png");
  EXPECT_EQ(QImage(to_text(folder / "graph.png")).size(), (user->graph().scene()->size * 2).toSize());
}

}  // namespace
}  // namespace weft::workbench
