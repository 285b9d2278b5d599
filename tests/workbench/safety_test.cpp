// Bad files, interruptions and crashes lose nothing.

#include <QDir>
#include <QFile>
#include <QFileInfo>
#include <QStandardPaths>
#include <future>

#include "format.h"
#include "workbench/fixture.h"
#include "worker/sshd.h"

namespace weft::workbench {
namespace {

TEST_F(Workbench, ABrokenOrMissingFileNamesItsCauseAndLeavesTheWork) {
  open_perceptron();
  user->click_in_graph(group_with("hidden"));
  write_file(folder / "broken.onnx", read_file(model).substr(0, 300));
  user->open(folder / "broken.onnx");
  EXPECT_TRUE(mentions(user->text("Notice"), "Cannot open broken.onnx: "));
  user->window().open({folder / "absent.onnx"});
  user->settle();
  EXPECT_TRUE(mentions(user->text("Notice"), "No such file"));
  write_file(folder / "newer.weftproj", R"({"format": "weft-project", "version": 99})");
  user->open(folder / "newer.weftproj");
  EXPECT_TRUE(mentions(user->text("Notice"), "version 99"));
  EXPECT_EQ(user->workspace().document().model, model);
  EXPECT_EQ(user->workspace().selection(), group_with("hidden"));
}

TEST_F(Workbench, AnUnsupportedNodeIsMarkedAndThePartBeforeItCompiles) {
  open_perceptron({.activation = "Frobnicate"});
  EXPECT_TRUE(mentions(user->text("Summary"), "1 unsupported"));
  EXPECT_TRUE(mentions(user->text("Inspector"), "Frobnicate"));
  EXPECT_TRUE(mentions(user->text("Notice"), "“activation”"));
  EXPECT_FALSE(mentions(user->text("Notice"), "--cut"));
  EXPECT_FALSE(mentions(user->text("Notice") + user->text("Inspector"), "`"));
  EXPECT_FALSE(user->is_enabled("Tune"));
  const auto& boxes = user->graph().scene()->boxes;
  ASSERT_EQ(boxes.size(), 7U);
  EXPECT_EQ(boxes[3].detail, "unsupported");
  user->click_link("Compile the part before");
  user->settle();
  EXPECT_TRUE(mentions(user->text("Summary"), "1 kernel"));

  user->run("Model View");
  QStringList details;
  for (const Box& box : user->graph().scene()->boxes) details << box.title + ": " + box.detail;
  EXPECT_TRUE(details.contains("The model ends here: f32[1, 48]"));
  EXPECT_EQ(details.filter("cut off"), (QStringList{"Frobnicate: cut off", "Identity: cut off", "MatMul: cut off"}));
}

TEST_F(Workbench, AsksForTheShapesAndValuesThatAModelLeavesOpen) {
  write_open_unsqueeze(model);
  user->open(model);
  EXPECT_FALSE(mentions(user->text("Notice") + user->text("Inspector"), "--"));
  user->answer([&] {
    user->type("x", "2x6");
    user->press("Apply");
  });
  user->click_link("Give its shape");
  user->settle();
  EXPECT_FALSE(mentions(user->text("Notice") + user->text("Inspector"), "--"));
  write_file(folder / "axes.pb", list_file({0, 2}));
  user->answer_with_file(folder / "axes.pb");
  user->click_link("Choose its values");
  user->settle();
  EXPECT_TRUE(mentions(user->text("Inspector"), "f32[1, 2, 1, 6]"));
  EXPECT_TRUE(user->is_enabled("Tune"));
}

class Tuning : public Workbench {
 protected:
  Tuning() {
    restart(folder / "cache");
    user->press("convnet");
    user->settle();
    user->trigger("Tune");
    user->wait_until("a candidate", [&] { return !user->workspace().document().results.curve.points.empty(); });
  }
};

TEST_F(Tuning, ClosingTheWindowSavesWhatWasFound) {
  user->answer([&] {
    user->answer_with_file(project_file);
    QTimer::singleShot(0, [&] { user->press("Save"); });
  });
  EXPECT_TRUE(user->window().close());
  user.reset();
  EXPECT_FALSE(project::open_document(project_file).results.kernels.empty());
}

TEST_F(Tuning, OpeningAnotherModelDropsTheOldJobsResults) {
  open_perceptron();
  user->run("Verify");
  EXPECT_TRUE(mentions(user->text("Summary"), "2 kernels from 5 nodes"));
  EXPECT_TRUE(user->workspace().document().results.kernels.empty());
  EXPECT_TRUE(user->workspace().document().results.curve.points.empty());
  user->require_no_failure();
}

TEST_F(Workbench, ClosingAsksAboutUnsavedWork) {
  open_perceptron();
  user->set_shapes({{"batch", "4"}});
  EXPECT_TRUE(user->window().isWindowModified());
  user->answer_with_button("Cancel");
  EXPECT_FALSE(user->window().close());
  EXPECT_TRUE(mentions(user->text("Inspector"), "[4, 32]"));
  user->save_as("Save Project", project_file);
  EXPECT_FALSE(user->window().isWindowModified());
  EXPECT_TRUE(user->window().close());
}

TEST_F(Workbench, WorkThatACrashLeftIsRecovered) {
  open_perceptron();
  user->save_as("Save Project", project_file);
  user->set_shapes({{"batch", "4"}});
  const QDir drafts(QStandardPaths::writableLocation(QStandardPaths::AppDataLocation) + "/unsaved");
  user->wait_until("a draft", [&] { return !drafts.entryList({"*.weftproj"}).isEmpty(); });
  EXPECT_TRUE(Recovery::drafts().empty()) << "the draft of a running window is on offer";

  // A crash leaves the files, and no live lock.
  std::map<std::string, std::string> files;
  for (const QFileInfo& file : drafts.entryInfoList({"*.weftproj", "*.origin"})) {
    files[file.filePath().toStdString()] = read_file(file.filePath().toStdString());
  }
  user.reset();
  for (const auto& [path, content] : files) write_file(path, content);
  restart();
  user->press("Recover perceptron.weftproj");
  user->settle();
  EXPECT_TRUE(mentions(user->text("Inspector"), "[4, 32]"));
  user->run("Save Project");
  EXPECT_EQ(project::open_document(project_file).settings.dimensions.at("batch").max, 4);
  EXPECT_TRUE(user->window().close());
  EXPECT_TRUE(Recovery::drafts().empty());
}

TEST_F(Workbench, AProjectOpensWithItsTimingsAfterItsModelHasMoved) {
  open_perceptron();
  user->run("Time the Model");
  const std::string summary = user->text("Summary");
  user->save_as("Save Project", project_file);
  QFile::rename(to_text(model), to_text(folder / "moved.onnx"));
  restart(folder / "empty cache");
  user->answer_with_file(project_file);
  user->answer_with_button("Locate the Model");
  user->answer_with_file(folder / "moved.onnx");
  user->run("Open");
  EXPECT_EQ(user->text("Summary"), summary);
  EXPECT_TRUE(user->window().isWindowModified());
}

TEST_F(Workbench, AProjectKeepsItsCurveAndItsVerificationForAsLongAsTheyHold) {
  restart(folder / "cache");
  open_perceptron();
  user->run("Tune Selected Kernel");
  const Plot curve = user->find<Chart>("Tuning curve").plot();
  ASSERT_EQ(curve.series.size(), 2U);
  user->run("Verify");
  const std::string summary = user->text("Summary");
  EXPECT_TRUE(mentions(summary, "✓"));
  user->save_as("Save Project", project_file);

  restart(folder / "empty cache");
  user->open(project_file);
  EXPECT_EQ(user->text("Summary"), summary);
  user->show_tab("Details", "Tuning");
  EXPECT_EQ(user->find<Chart>("Tuning curve").plot().title, curve.title);
  EXPECT_EQ(user->find<Chart>("Tuning curve").plot().series.at(1).points.size(), curve.series[1].points.size());
  user->set_shapes({{"batch", "4"}});
  EXPECT_TRUE(mentions(user->text("Summary"), "not verified"));
  user->run("Undo");
  EXPECT_EQ(user->text("Summary"), summary);
}

TEST_F(Workbench, AProjectKeepsAVerificationThatOverflowed) {
  open_perceptron({.gain = 20});
  choose("Precision", "fp16");
  write_file(folder / "data/input_0.pb", tensor_file("x", {3, 32}, 10000));
  user->workspace().use_data(folder / "data");
  user->settle();
  user->run("Verify");
  const std::string summary = user->text("Summary");
  ASSERT_FALSE(std::isfinite(user->workspace().verification().value().error()));
  user->save_as("Save Project", project_file);
  restart();
  user->open(project_file);
  EXPECT_EQ(user->text("Summary"), summary);
  EXPECT_TRUE(mentions(summary, "✗"));
}

TEST_F(Workbench, AChangedModelKeepsTheDecisionsThatApplyAndListsTheOthers) {
  write_perceptron(model);
  project::Document document = project::open_document(model);
  document.model_hash = project::open_model(model)->hash;
  document.decisions.split = {"product", "hidden"};
  project::save_document(document, project_file);
  write_perceptron(model, {.hidden = "renamed"});
  user->open(project_file);
  EXPECT_TRUE(mentions(user->text("Notice"), "The model has changed"));
  EXPECT_TRUE(mentions(user->text("Notice"), "hidden"));
  EXPECT_EQ(user->workspace().document().decisions.split, std::set<std::string>{"product"});
}

TEST_F(Workbench, DoesTheMainJobOnAHostThatItCopiesWeftTo) {
  using worker::test::SshServer;
  if (!SshServer::obstacle().empty()) GTEST_SKIP() << SshServer::obstacle();
  const SshServer server;
  share_runtime(server.cache_home() + "/weft");
  open_perceptron();
  user->answer([&] {
    user->type("Worker command", to_text(server.worker()));
    user->press("Apply");
  });
  user->answer_with_button("Copy Weft");
  user->run("Device and Tools");
  user->run("Tune Selected Kernel");
  EXPECT_TRUE(mentions(user->text("Notice"), "Tuning finished"));
  user->answer([&] {
    user->type("Folder", to_text(folder / "out"));
    user->press("Export");
  });
  user->run("Export Library");
  EXPECT_TRUE(mentions(user->text("Notice"), "It was loaded and run"));
  EXPECT_TRUE(exists(folder / "out/libperceptron.so"));
  EXPECT_FALSE(list_folder(server.cache_home() + "/weft/binaries").empty());
  user.reset();
}

TEST(Jobs, ANewJobCancelsTheOldOneAndDropsItsReplies) {
  start_application();
  Jobs jobs;
  std::vector<std::string> replies;
  const auto failed = [&](const Error& error) { replies.emplace_back(error.what()); };
  std::promise<void> started;
  jobs.start(
      [&](const Jobs::Job& job) -> Jobs::Reply {
        job.progress.pause();
        job.send([&] { replies.emplace_back("stale"); });
        started.set_value();
        job.progress.checkpoint();
        return [&] { replies.emplace_back("not cancelled"); };
      },
      failed);
  started.get_future().wait();
  jobs.start([](const Jobs::Job&) -> Jobs::Reply { throw std::runtime_error("the second"); }, failed);
  while (jobs.busy()) QCoreApplication::processEvents(QEventLoop::WaitForMoreEvents);
  EXPECT_EQ(replies, std::vector<std::string>{"the second"});
}

}  // namespace
}  // namespace weft::workbench
