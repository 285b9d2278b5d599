// Verdicts, the timeline, advice and repeats through the real window, and the small things that lead a user astray.

#include <QScreen>
#include <QTest>
#include <QTreeWidget>

#include "format.h"
#include "widgets/bars_view.h"
#include "widgets/code_view.h"
#include "widgets/mapping_view.h"
#include "workbench/fixture.h"

namespace weft::workbench {
namespace {

TEST_F(Workbench, ShowsARunAtItsShapeUntilItIsOutOfDate) {
  open_perceptron();
  user->set_shapes({{"batch", "1..8@4"}});
  user->show_tab("Details", "Timeline");
  user->run("Time the Model");
  EXPECT_TRUE(mentions(user->text("Summary"), "at batch=4"));
  auto& timeline = user->find<BarsView>("Timeline");
  ASSERT_EQ(timeline.bars().size(), 2U);
  EXPECT_NEAR(user->find<BarsView>("Flame graph").bars().back().end, timeline.bars().back().end, 1e-6);
  user->click(timeline, timeline.rect_of(timeline.bars()[0]).center().toPoint());
  EXPECT_EQ(user->workspace().selection(), Subject::group(0));

  user->set_shapes({{"batch", "2"}});
  EXPECT_TRUE(mentions(user->text("Summary"), "out of date"));
  EXPECT_FALSE(timeline.isVisible());
}

TEST_F(Workbench, TriesAFindingAndKeepsItOnlyIfItSaysSo) {
  restart(folder / "cache");
  open_perceptron();
  user->set_shapes({{"batch", "64"}});
  user->workspace().budget_seconds = 2;
  user->run("Find What to Try");
  const int row =
      static_cast<int>(std::ranges::find(user->workspace().advice().findings, "untuned", &advice::Finding::kind) -
                       user->workspace().advice().findings.begin());
  user->click_row("Findings", row);
  EXPECT_TRUE(mentions(user->text("Finding"), "No gain is measured yet"));
  user->press("Try");
  user->settle();
  EXPECT_TRUE(mentions(user->text("Notice"), "Tune "));
  EXPECT_NE(user->rows("Findings").at(row)["Tried"], "");
  user->require_no_failure();
}

TEST_F(Workbench, SweepsADimension) {
  open_perceptron();
  user->show_tab("Details", "Sweep");
  user->type("Sizes", "1, 4");
  user->press("Sweep");
  user->settle();
  EXPECT_EQ(user->find<Chart>("Throughput over the dimension").plot().x.categories, (QStringList{"1", "4"}));
  const report::Table slow = report::sweep_table("batch", {{.size = 1, .us = 8e6}});
  EXPECT_EQ(report::format_cell(slow.rows[0][2], slow.columns[2].unit), "0.125");
}

TEST_F(Workbench, SplitsAllRepeatsOrOne) {
  write_tower(model, 3, true);
  user->open(model);
  choose("Target", "sim");
  const project::CompilationPtr compilation = user->workspace().compilation();
  const auto fused = std::ranges::find_if(compilation->graph.operators, [&](const graph::Operator& op) {
    return !compilation->partition.layouts.contains(op.output) &&
           project::repeats_of(*compilation, compilation->graph[op.output].name).size() == 3;
  });
  ASSERT_NE(fused, compilation->graph.operators.end());
  user->workspace().select(Subject::tensor(compilation->graph[fused->output].name));
  user->click_link("Split here, in all 3 repeats");
  user->settle();
  EXPECT_EQ(user->workspace().document().decisions.split.size(), 3U);
  user->click_link("Only in this one");
  user->settle();
  EXPECT_EQ(user->workspace().document().decisions.split.size(), 2U);
}

TEST_F(Workbench, PinsTheScheduleThatIsTyped) {
  open_perceptron();
  choose("Target", "sim");
  user->show_tab("Details", "Candidates");
  const Workspace& workspace = user->workspace();
  const project::Schedule other =
      project::trials_of(*workspace.compilation(), workspace.document(), workspace.kernel()).at(1).schedule;
  user->type("Schedule", to_text(to_string(other)));
  user->press("Pin");
  EXPECT_EQ(workspace.document().decisions.pins.begin()->second.schedule, other);
}

TEST_F(Workbench, SaysThatAChangeOfPrecisionStoppedTuning) {
  restart(folder / "cache");
  open_perceptron();
  user->trigger("Tune");
  user->trigger("Pause");
  choose("Precision", "fp16");
  EXPECT_TRUE(mentions(user->text("Notice"), "tuning stopped"));
}

TEST_F(Workbench, WarnsOfAGuessedShapeBeforeExporting) {
  open_perceptron();
  std::string shapes;
  user->answer([&] {
    shapes = user->text("Ships: Shapes");
    user->press("Cancel");
  });
  // From the search box, which would take the keys for itself.
  auto& search = user->find<QLineEdit>("Search");
  user->window().activateWindow();
  user->wait_until(
      "the focus", [&] { return user->window().isActiveWindow(); }, 10);
  search.setFocus();
  QKeyEvent claim(QEvent::ShortcutOverride, Qt::Key_E, Qt::ControlModifier);
  QApplication::sendEvent(&search, &claim);
  EXPECT_FALSE(claim.isAccepted());
  QTest::keyClick(&search, Qt::Key_E, Qt::ControlModifier);
  EXPECT_TRUE(mentions(shapes, "Weft guessed batch=1"));
}

TEST_F(Workbench, FindsInTheSourceWhileThatHasTheFocus) {
  open_perceptron();
  user->show_tab("Details", "Kernel");
  user->wait_until(
      "the source", [&] { return mentions(user->text("Source"), "extern"); }, 60);
  user->find<CodeView>("Source").setFocus();
  user->trigger("Find");
  ASSERT_EQ(user->window().focusWidget(), &user->find<QLineEdit>("Find"));
  QTest::keyClicks(user->window().focusWidget(), "extern");
  EXPECT_EQ(user->find<CodeView>("Source").selectedText(), "extern");
}

TEST_F(Workbench, SelectsAModuleFromTheOutlineAndGoesBack) {
  write_tower(model, 3, true);
  user->open(model);
  user->workspace().select(Subject::node(0));
  auto& outline = user->find<QTreeWidget>("Outline");
  outline.setCurrentItem(outline.findItems("block.1", Qt::MatchRecursive).at(0));
  EXPECT_TRUE(mentions(user->text("Inspector"), "block.1"));
  EXPECT_TRUE(mentions(user->text("Inspector"), "10 nodes"));
  user->press("← Back");
  EXPECT_EQ(user->workspace().selection(), Subject::node(0));
}

TEST_F(Workbench, ListsOnlyTheOutputsThatACutLeaves) {
  open_perceptron();
  project::Settings settings = user->workspace().document().settings;
  settings.cut = {"sum"};
  user->workspace().change_settings("Cut", settings);
  user->settle();
  const QString outputs =
      to_text(user->text("Inspector")).section("Outputs", 1, 1, QString::SectionCaseInsensitiveSeps);
  EXPECT_TRUE(outputs.trimmed().startsWith("sum")) << user->text("Inspector");
}

TEST_F(Workbench, OpensACardWithEnter) {
  for (QPushButton* card : user->window().findChildren<QPushButton*>()) {
    if (card->text() == "convnet") QTest::keyClick(card, Qt::Key_Return);
  }
  user->settle();
  EXPECT_TRUE(mentions(user->text("Summary"), "kernels from"));
}

TEST_F(Workbench, TheFirstWindowLeavesRoomForItsFrame) {
  Workspace workspace;
  const MainWindow window(workspace);
  EXPECT_LE(window.height() + 40, window.screen()->availableSize().height());
}

TEST_F(Workbench, ColoursAFoldedModuleByTheTimeInIt) {
  write_tower(model, 6, true);
  user->open(model);
  user->show_tab("Views", "Model");
  user->settle();
  const auto scene = user->graph().scene();
  const Shading shading{Colouring::by_time, std::vector<Shading::Group>(kernel_count(), {1})};
  const ScenePainter painter(scene, shading, Lettering(QFont()), theme());
  EXPECT_TRUE(std::ranges::any_of(scene->boxes, [&](const Box& box) {
    return !scene->item(box) && !box.open && painter.colour_of(box) == theme().heat(1);
  }));
}

TEST_F(Workbench, EnlargesTheDetailsAndShrinksThemAgain) {
  open_perceptron();
  const QWidget& details = user->find<QWidget>("Details");
  const int half = user->window().height() / 2;
  for (const bool large : {true, false}) {
    user->run("Enlarge or Shrink the Details");
    user->wait_until(
        "the new height", [&] { return (details.height() > half) == large; }, 30);
  }
  EXPECT_LT(details.height(), half);
}

TEST_F(Workbench, InterleavedTilesAreNoBarcode) {
  MappingView view;
  view.on_described = [](const QString&) {};
  script::MappingUse mapping;
  mapping.shape = {1, 400};
  for (int column = 0; column < 400; ++column) mapping.owners.push_back(column % 2);
  view.resize(446, 80);
  view.show_mapping(mapping, false);
  const QImage image = view.grab().toImage();
  for (int x = 100; x < 104; ++x) EXPECT_NE(image.pixelColor(x, 30).rgb(), theme().text.rgb());
}

}  // namespace
}  // namespace weft::workbench
