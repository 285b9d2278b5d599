// Writing Weft Script in the window.

#include "format.h"
#include "widgets/code_view.h"
#include "workbench/fixture.h"

namespace weft::workbench {
namespace {

TEST_F(Workbench, AnUnsupportedOperatorIsWrittenCheckedAndTunedInTheEditor) {
  open_perceptron({.activation = "Frobnicate"});
  user->click_link("Write this operator");
  const QString skeleton = to_text(user->text("Script"));
  EXPECT_TRUE(mentions(user->text("Script"), "operator Frobnicate(x0: in T[N0, N1], y0: out T[N0, N1])"));
  auto& editor = user->find<CodeView>("Script");
  editor.setText(QString(skeleton).replace("= x0[i0, i1]", "= = x0[i0, i1]"));
  user->wait_until(
      "the mistake", [&] { return mentions(user->text("Script verdict"), "frobnicate.weft:4:16: "); }, 20);
  EXPECT_TRUE(mentions(editor.annotation(3).toStdString(), "^ "));
  editor.setText(QString(skeleton).replace("= x0[i0, i1]", "= x1[i0, i1]"));
  user->wait_until(
      "the unknown name", [&] { return mentions(user->text("Script verdict"), ":4:16: “x1” is not defined"); }, 20);

  editor.setText(QString(skeleton).replace("= x0[i0, i1]", "= max(x0[i0, i1], 0.0) * 2.0"));
  user->answer_with_file(folder / "frobnicate.weft");
  user->press("Check and Tune");
  user->settle();
  EXPECT_TRUE(mentions(user->text("Script verdict"), "Tuning finished"));
  EXPECT_TRUE(mentions(user->text("Summary"), "2 kernels from 5 nodes"));
}

TEST_F(Workbench, ACopyOfABuiltInTemplateIsEditedAndCompetesWithIt) {
  open_perceptron();
  user->show_tab("Details", "Kernel");
  user->wait_until(
      "the source", [&] { return !user->text("Source").empty(); }, 60);
  user->choose("Form of the code", "Weft Script: cpu_matmul.weft");
  user->press("Edit a Copy");
  auto& editor = user->find<CodeView>("Script");
  const QString copy = editor.text();
  const auto try_with = [&](const QString& stored) {
    const QString store = "c[block.z, top + i, first + j] = ";
    ASSERT_TRUE(copy.contains(store + "sum"));
    editor.setText(QString(copy).replace(store + "sum", store + stored));
    user->press("Check and Tune");
    user->settle();
  };
  const auto timed = [&](const std::string& name) {
    auto rows = user->rows("Candidates");
    return std::count_if(rows.begin(), rows.end(),
                         [&](auto& row) { return row["Template"] == name && !row["Time"].empty(); });
  };

  user->answer_with_file(folder / "mine.weft");
  try_with("2.0 * sum");
  EXPECT_TRUE(mentions(user->text("Script verdict"), "differs from the definition"));
  EXPECT_TRUE(user->workspace().document().settings.plugins.empty());
  try_with("sum + 0.0");
  EXPECT_TRUE(mentions(user->text("Script verdict"), "Tuning finished"));
  user->show_tab("Details", "Candidates");
  EXPECT_GT(timed("my_matmul_packed"), 0);
  const auto originals = timed("matmul_packed");
  EXPECT_GT(originals, 0);

  // The times of a text go with it.
  editor.setText(copy);
  user->press("Save");
  user->run("Compile Again");
  EXPECT_EQ(timed("my_matmul_packed"), 0);
  EXPECT_EQ(timed("matmul_packed"), originals);
}

}  // namespace
}  // namespace weft::workbench
