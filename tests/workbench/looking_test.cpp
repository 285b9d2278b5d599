// A closer look through the real window: a kernel's page, tensors, memory, faults, parts of a model and two models.

#include <QTableView>
#include <QTest>

#include "compiler/output_tile.h"
#include "format.h"
#include "onnx/chains.h"
#include "onnx/tensor_file.h"
#include "widgets/code_view.h"
#include "window/script_editor.h"
#include "workbench/fixture.h"

namespace weft::workbench {
namespace {

class Looking : public Workbench {
 protected:
  void open(const std::string& bytes) {
    write_file(model, bytes);
    user->open(model);
    if (user->workspace().targets().at(0).name != "cpu") choose("Target", "cpu");
  }

  void await(const QString& widget, std::string_view words) {
    user->wait_until(
        to_text(std::string(words)), [&] { return mentions(user->text(widget), words); }, 120);
  }

  /// The detail of each node that is drawn, by its type.
  std::multimap<QString, QString> drawn() {
    std::multimap<QString, QString> details;
    for (const Item& item : user->graph().scene()->nesting->diagram.items) details.emplace(item.title, item.detail);
    return details;
  }
};

TEST_F(Looking, AKernelsPageHasItsBoundItsParametersAndItsAssembly) {
  restart(folder / "cache");  // Other tests' tuning may have chosen the rule-based kernel.
  open_perceptron();
  user->set_shapes({{"batch", "256"}});
  user->click_in_graph(group_with("hidden"));
  user->click_link("What bounds it?");
  await("Kernel page", "Vector registers across a register tile");
  EXPECT_TRUE(mentions(user->text("Kernel page"), "Legal here: "));
  await("Source", "extern");
  user->choose("Form of the code", "Assembly");
  await("Source", ".globl");
  user->settle();
  user->run("Measure Baselines");
  user->show_tab("Details", "Kernel");
  await("Kernel page", "Its roofline is set by");
  user->require_no_failure();
}

TEST_F(Looking, ShowsAWeightAtOnceAndAnActivationAfterARun) {
  open(onnx::chain_model());
  user->workspace().select(Subject::node(0));
  user->click_link("Show its tensors");
  user->choose("Tensor", "weight w");
  await("Statistics", "0 to 31");
  const QAbstractItemModel& values = *user->find<QTableView>("Values").model();
  EXPECT_EQ(values.index(3, 6).data(), "30");
  EXPECT_EQ(user->find<Chart>("Histogram").plot().series.at(0).points.size(), 64U);

  user->workspace().select(Subject::tensor("y"));
  EXPECT_EQ(user->text("Statistics"), "");
  user->press("Run");
  await("Statistics", "0.0625");  // The mean of a softmax over 16.
  EXPECT_TRUE(mentions(user->text("Origin"), "on random inputs"));
}

TEST_F(Looking, ListsWhatIsAliveAtThePeak) {
  open(onnx::chain_model());
  user->set_shapes({{"batch", "64"}});
  user->show_tab("Details", "Memory");
  await("Memory use", "arena 6.14 kB");
  user->settle();
  ASSERT_EQ(user->rows("Memory").size(), 2U);
  user->click_row("Memory", 0);
  EXPECT_EQ(user->workspace().selection(), Subject::tensor("c"));
}

TEST_F(Looking, DrawsAModelWithAShapeErrorAndCompilesThePartBefore) {
  open(onnx::chain_model({.second_rows = 7}));
  EXPECT_TRUE(mentions(user->text("Summary"), "1 fault"));
  EXPECT_EQ(std::prev(drawn().upper_bound("MatMul"))->second, "fault");
  user->click_link("Compile the part before");
  user->settle();
  EXPECT_EQ(kernel_count(), 1U);
  user->click_link("Use the whole model");
  user->settle();
  EXPECT_TRUE(mentions(user->text("Inspector"), "Faults"));
}

TEST_F(Looking, DrawsAModelWithoutItsWeights) {
  open(onnx::chain_model({.external = true}));
  EXPECT_TRUE(mentions(user->text("Inspector"), "gone.data"));
  EXPECT_EQ(drawn().lower_bound("MatMul")->second, "weights missing");
  EXPECT_EQ(drawn().find("Softmax")->second, "1×16");
  EXPECT_EQ(user->workspace().compilation(), nullptr);
}

TEST_F(Looking, StartsTheModelAtATensor) {
  open(onnx::chain_model());
  user->click_in_graph(Subject::tensor("c"));
  user->click_link("Start the model here");
  user->settle();
  EXPECT_EQ(kernel_count(), 1U);
  user->show_tab("Views", "Model");
  user->settle();
  EXPECT_EQ(drawn().find("Relu")->second, "cut off");
  user->run("Verify");
  EXPECT_TRUE(mentions(user->text("Notice"), "The model is right"));
}

TEST_F(Looking, MarksWhatChangedSinceAnEarlierModel) {
  write_file(folder / "old.onnx", onnx::chain_model({.prefix = "old_", .activation = "Tanh", .gain = 2}));
  open(onnx::chain_model());
  user->answer_with_file(folder / "old.onnx");
  user->run("Compare with a Model");
  user->settle();
  EXPECT_TRUE(mentions(user->text("Summary of changes"), "1 added, 1 removed, 1 changed"));
  EXPECT_EQ(drawn().find("Tanh")->second, "removed");
  EXPECT_EQ(drawn().find("Relu")->second, "added");
  user->click_in_graph(Subject::removed_node(1));
  EXPECT_TRUE(mentions(user->text("Inspector"), "Only the earlier model has it"));
  user->click_row("Differences", user->row_of("Differences", "changed"));
  EXPECT_TRUE(mentions(user->text("Inspector"), "its values differ by 5.0e-01"));
}

TEST_F(Looking, OffersToReduceAModelThatFails) {
  open(onnx::overflowing_model());
  choose("Precision", "fp16");
  user->run("Verify");
  user->show_tab("Details", "Accuracy");
  user->answer_with_file(folder.path());
  user->press("Reduce");
  user->settle();
  EXPECT_TRUE(mentions(user->text("Notice"), "to 1, which fails with an error of inf: u0 (MatMul)"));
  EXPECT_TRUE(exists(folder / "reduced.onnx"));
}

TEST_F(Looking, DrawsALoopWithItsTripsAndCountsItsLaunches) {
  open(onnx::looping_model(100));
  EXPECT_EQ(user->graph().scene()->nesting->diagram.regions, std::set<QString>{"Loop steps: 100 times"});
  user->run("Time the Model");
  user->click_in_graph(Subject::group(0));
  EXPECT_TRUE(mentions(user->text("Inspector"), "launched 100 times"));
  EXPECT_TRUE(mentions(user->text("Inspector"), "Loop steps: 100 times"));
  user->require_no_failure();
}

TEST_F(Looking, TakesTheSizesThatTheInputsLeadTo) {
  open(onnx::GraphWriter().input("x", {"4"}).node("found = NonZero(x)").node("y = Neg(found)").output("y").model());
  user->show_tab("Details", "Accuracy");
  for (const auto& [values, count] : {std::pair(onnx::Reals{1, 0, 2, 3}, 3), std::pair(onnx::Reals{0, 5, 0, 6}, 2)}) {
    const std::string inputs = folder / std::to_string(count);
    onnx::write_tensor(join_path(inputs, "x.npy"), {"", onnx::floats({4}, values)});
    user->answer_with_file(inputs);
    choose("Inputs", "From a folder");
    EXPECT_EQ(user->workspace().document().settings.dimensions.at("@found/NonZero").typical, count);
  }
  user->require_no_failure();
}

TEST_F(Looking, SetsAChoicePointAndListsIt) {
  open(onnx::sibling_model());
  choose("Target", "sim");
  const size_t merged = kernel_count();
  user->click_in_graph(Subject::group(0));
  EXPECT_TRUE(mentions(user->text("Inspector"), "merge_siblings is on"));
  EXPECT_TRUE(mentions(user->text("Inspector"), "Matmuls of one input run as one."));
  user->click_link("Turn it off");
  user->settle();
  EXPECT_EQ(kernel_count(), merged + 1);
  user->show_tab("Details", "Tuning");
  EXPECT_EQ(user->rows("Choice points").at(0)["Outcome"], "Your choice.");
  user->click_row("Choice points", 0);
  user->click_link("Let Weft decide");
  user->settle();
  EXPECT_EQ(kernel_count(), merged);
  EXPECT_EQ(user->workspace().document().decisions, project::Decisions());
}

TEST_F(Looking, ExplainsAChainAndDrawsOnlyItsResults) {
  onnx::GraphWriter graph;
  graph.input("x", {"8192", "32"}).weight("up", graph::Array::random(DType::f32, {32, 128}, 1, 0.1));
  graph.weight("down", graph::Array::random(DType::f32, {128, 32}, 2, 0.1));
  graph.node("wide = MatMul(x, up)").node("hidden = Relu(wide)").node("y = MatMul(hidden, down)").output("y");
  open(graph.model());
  choose("Target", "cuda:sm_90");
  choose("Precision", "fp16");
  user->workspace().choose("chain", "hidden", true, project::Reach::here);
  user->settle();
  user->click_in_graph(group_with("hidden"));
  EXPECT_TRUE(mentions(user->text("Inspector"), "Why it is a chain"));
  const auto tile = compiler::output_tile(*user->workspace().compilation(), user->workspace().kernel(),
                                          user->workspace().choices().at(user->workspace().kernel()).schedule);
  ASSERT_TRUE(tile);
  EXPECT_EQ(std::ranges::count(tile->owners, -1), 0);
  user->workspace().select(Subject::tensor("hidden"));
  EXPECT_TRUE(mentions(user->text("Inspector"), "passes through shared memory"));
}

TEST_F(Looking, TheExportPanelSaysWhatIsLeftToDo) {
  open_perceptron();
  user->show_tab("Details", "Export");
  EXPECT_TRUE(mentions(user->text("Before the export"), "Weft guessed batch=1"));
  user->set_shapes({{"batch", "2"}});
  EXPECT_TRUE(mentions(user->text("What will ship"), "batch=2"));
  EXPECT_FALSE(mentions(user->text("Before the export"), "guessed"));
}

TEST_F(Looking, TheEditorFindsCompletesAndExplains) {
  edit_script(user->workspace(), {"mine", "# Twice its argument.\nfn doubled(x) { return 2 * x }\n"});
  QCoreApplication::processEvents();
  auto& code = user->find<CodeView>("Script");
  await("Script verdict", "No mistake");
  user->type("Find in the script", "doubled");
  EXPECT_EQ(code.selectedText(), "doubled");
  await("Meaning", "fn doubled(x) – Twice its argument.");

  code.window()->activateWindow();
  code.setFocus();
  code.setCursorPosition(2, 0);
  QTest::keyClicks(&code, "shuffle_x");
  QTest::keyClick(&code, Qt::Key_Space, Qt::ControlModifier);
  ASSERT_TRUE(code.isListActive());
  QTest::keyClick(&code, Qt::Key_Tab);
  EXPECT_EQ(code.text(2), "shuffle_xor");
  await("Meaning", "shuffle_xor(value, mask) – shfl.sync");
  QTest::keyClick(&code, Qt::Key_F1);
  await("Manual", "Task mappings");
  code.setModified(false);
}

}  // namespace
}  // namespace weft::workbench
