#include "compiler/group_types.h"
#include "fixture.h"
#include "onnx/tensor_file.h"

namespace weft::workbench {
namespace {

class Precision : public Workbench {
 protected:
  Precision() {
    open_perceptron();
    user->show_tab("Details", "Precision");
    use_samples(graph::Array::random(DType::f32, {40, 32}, 1));
  }

  void use_samples(const graph::Array& values) {
    onnx::write_tensor(folder / "samples.npy", {"", values});
    user->answer_with_file(folder / "samples.npy");
    choose("Samples", "From a file");
  }

  void press(const QString& button) {
    user->press(button);
    user->settle();
  }

  size_t quantised_layers() {
    const auto& quantisation = user->workspace().document().settings.quantisation;
    return quantisation ? quantisation->layers.size() : 0;
  }

  std::string last_message() { return user->workspace().log().back().text.toStdString(); }
};

TEST_F(Precision, AnEditSaysThatItStoppedTheMeasuring) {
  user->press("Measure Layers");
  ASSERT_TRUE(user->workspace().busy());
  user->workspace().split("product", project::Reach::here);
  user->settle();
  EXPECT_TRUE(mentions(user->text("Notice"), "Split at product (which stopped quantising)"));
}

TEST_F(Precision, AClickOnTheFrontChoosesAMixThatTheProjectKeeps) {
  press("Measure Layers");
  ASSERT_EQ(user->rows("Layers").size(), 2);
  EXPECT_EQ(quantised_layers(), 0) << "measuring decides nothing";

  user->click_row("Layers", 1);
  EXPECT_EQ(nodes(*user->workspace().import()).at(user->workspace().selection().index).name, "second");
  EXPECT_TRUE(
      mentions(user->find<Chart>("Range of the layer's input").plot().series.at(1).name.toStdString(), "clipped"));

  const Series measured = user->find<Chart>("Front of mixes").plot().series.at(1);
  ASSERT_EQ(measured.name, "measured");
  EXPECT_GT(measured.points.at(0).x, 0.001);
  EXPECT_LT(measured.points.at(0).x, 0.05);
  user->click_point("Front of mixes", measured.points[0]);
  user->settle();
  EXPECT_EQ(quantised_layers(), 2);
  EXPECT_TRUE(mentions(last_message(), "10 held-out samples"));
  EXPECT_EQ(nodes(*user->workspace().import()).at(user->workspace().selection().index).name, "second");
  const auto type_of_second = [&] {
    const project::Compilation& compilation = *user->workspace().compilation();
    return project::group_types(compilation).at(group_of(compilation, Subject::tensor("y")));
  };
  EXPECT_EQ(type_of_second(), project::GroupType::codes);

  press("Keep Layer in Floats");
  EXPECT_EQ(user->rows("Layers").at(0).at("Type"), "int8");
  EXPECT_EQ(user->rows("Layers").at(1).at("Type"), "float");
  EXPECT_EQ(type_of_second(), project::GroupType::wide);
  EXPECT_TRUE(mentions(user->text("State of the quantisation"), "1 layer in int8, with an error of"));
  user->run("Undo");
  EXPECT_EQ(quantised_layers(), 2);

  user->answer_with_file(folder / "small.onnx");
  press("Save Model");
  EXPECT_EQ(
      std::ranges::count(onnx::open_model(folder / "small.onnx").graph.nodes, "QuantizeLinear", &onnx::Node::type), 2);
  user->save_as("Save Project As", project_file);
  user->require_no_failure();
  restart();
  user->open(project_file);
  EXPECT_EQ(type_of_second(), project::GroupType::codes);
  user->show_tab("Details", "Precision");
  press("Return to Floats");
  EXPECT_EQ(type_of_second(), project::GroupType::wide);
  user->require_no_failure();
}

TEST_F(Precision, ALimitThatCannotBeMetAndBadSamplesLeaveTheModelAsItWas) {
  user->type("Largest error", "small");
  press("Measure Layers");
  EXPECT_TRUE(mentions(last_message(), "positive number"));
  user->type("Largest error", "1e-5");
  press("Measure Layers");
  EXPECT_TRUE(mentions(last_message(), "No mix stays within"));
  use_samples(graph::Array::random(DType::f32, {4, 31}, 1));
  press("Measure Layers");
  EXPECT_TRUE(mentions(last_message(), "samples.npy"));
  EXPECT_EQ(quantised_layers(), 0);
  EXPECT_EQ(user->rows("Layers").size(), 2);
}

}  // namespace
}  // namespace weft::workbench
