// A language model in the window.

#include "decoder/models.h"
#include "onnx/tensor_file.h"
#include "workbench/fixture.h"

namespace weft::workbench {
namespace {

TEST_F(Workbench, OpensADecoderAsItsEntriesAndTimesItsSteps) {
  write_file(folder / "config.json", R"({"n_positions": 48})");
  user->open(decoder::write_model(decoder::Form::concatenated, folder.path()));
  if (user->workspace().targets().at(0).name != "cpu") choose("Target", "cpu");
  EXPECT_EQ(user->workspace().document().settings.context, 48);
  EXPECT_EQ(user->workspace().import()->entry, "step");

  user->click_link("Generate text, or time a token");
  choose("Entry", "prompt");
  EXPECT_EQ(user->workspace().compilation()->graph.inputs.at(0).name, "prompt");
  choose("Context", "32");
  user->press("Time Steps");
  user->settle();
  user->require_no_failure();
  const Plot& plot = user->find<Chart>("Time of a token").plot();
  ASSERT_EQ(plot.series.size(), 3);
  EXPECT_EQ(plot.series[0].points.back().x, 32);
  EXPECT_GT(plot.series[0].points.back().y, 0);
  EXPECT_TRUE(plot.series[2].estimate);

  user->type("Prompt", "Once");
  user->press("Generate");
  user->settle();
  EXPECT_TRUE(mentions(user->workspace().log().back().text.toStdString(), "no tokenizer.json"));
  choose("Context", "none");
  EXPECT_EQ(user->workspace().import()->onnx.graph.inputs.at(3).name, "past_key_values.0.key");
}

TEST_F(Workbench, MeasuresADecodersLayersFromTokensAlone) {
  write_file(folder / "config.json", R"({"n_positions": 48})");
  user->open(decoder::write_model(decoder::Form::concatenated, folder.path()));
  if (user->workspace().targets().at(0).name != "cpu") choose("Target", "cpu");
  onnx::write_tensor(folder / "samples/input_ids.npy",
                     {"", graph::Array::of(DType::i64, {2, 4}, {1, 5, 2, 7, 3, 3, 6, 4})});
  user->show_tab("Details", "Precision");
  user->answer_with_file(folder / "samples");
  choose("Samples", "From a folder");
  user->press("Measure Layers");
  user->settle();
  user->require_no_failure();
  EXPECT_TRUE(mentions(user->rows("Layers").at(0)["Error alone"], "e-0"));
}

}  // namespace
}  // namespace weft::workbench
