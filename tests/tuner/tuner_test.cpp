#include "tuner/tuner.h"

#include <gtest/gtest.h>

#include <csignal>

#include "worker/models.h"
#include "worker/processes.h"

namespace weft::tuner {
namespace {

using namespace worker::test;  // NOLINT(google-build-using-namespace)
using protocol::Outcome;

script::Registry planted_registry(const std::string& addition = "") {
  script::Registry registry;
  registry.add("planted.weft", read_file("tests/tuner/planted.weft") + addition);
  return registry;
}

class Tuner : public testing::Test {
 protected:
  std::vector<Task> tasks_for(const std::vector<int64_t>& widths) {
    const Fused fused(dense_layers(8, widths), worker.device().target, registry);
    return tasks_of(fused.graph, fused.partition);
  }
  Result run(const std::vector<Task>& tasks, const Options& options = {}, const Progress& progress = {}) {
    return tune(tasks, registry, {&worker}, database, options, progress);
  }

  TemporaryFolder folder;
  Database database{folder.path()};
  client::Worker worker{{.target = "cpu", .threads = 1}};
  script::Registry registry = planted_registry();
};

TEST_F(Tuner, TunesEqualGroupsOnceAndNothingAgain) {
  const std::vector<Task> tasks = tasks_for({16, 32, 32, 32, 32, 8});
  ASSERT_EQ(tasks.size(), 3U);
  EXPECT_EQ(tasks[1].groups, (std::vector<fusion::GroupId>{1, 2, 3}));
  std::vector<Event> events;
  const Result first = run(tasks, {.listener = [&](const Event& event) { events.push_back(event); }});
  EXPECT_EQ(first.faults, std::vector<std::string>());
  double total = 0;
  for (size_t task = 0; task < tasks.size(); ++task) {
    const Record* winner = fastest(first.records[task]);
    EXPECT_TRUE(winner->finalist);
    EXPECT_EQ(to_string(database.best(tasks[task].workload, worker.device(), registry)), to_string(winner->candidate));
    total += winner->measurement.microseconds * static_cast<double>(tasks[task].groups.size());
  }
  EXPECT_DOUBLE_EQ(events.back().total, total);

  events.clear();
  EXPECT_EQ(run(tasks, {.listener = [&](const Event& event) { events.push_back(event); }}).measured, 0);
  EXPECT_TRUE(events.empty());
}

TEST_F(Tuner, ABudgetThatEndsBeforeAnyCandidateIsNoFault) {
  const Result result = run(tasks_for({16, 32}), {.budget = 1e-9});
  EXPECT_EQ(result.measured, 0);
  EXPECT_EQ(result.faults, std::vector<std::string>());
}

TEST_F(Tuner, SearchesALesserPointLess) {
  registry = script::Registry::built_in();
  std::vector<Task> tasks = tasks_for({64, 96, 128});
  tasks.at(1).point = 1;
  tasks.at(1).importance = 1e-4;
  const Result result = run(tasks);
  EXPECT_EQ(result.faults, std::vector<std::string>());
  EXPECT_NE(fastest(result.records[1]), nullptr);
  EXPECT_LT(result.records[1].size(), result.records[0].size());
}

TEST_F(Tuner, RecordsEachFaultWithItsReasonAndGoesOn) {
  const std::vector<Task> tasks = tasks_for({64, 100});
  const Result result = run(tasks, {.budget = 1000});
  std::map<std::string, Outcome> outcomes;
  for (const Record& record : result.records[0]) {
    outcomes[to_string(record.candidate)] = record.measurement.outcome;
    EXPECT_EQ(record.measurement.reason.empty(), record.timed());
  }
  EXPECT_EQ(outcomes["planted fault=1 repeats=1"], Outcome::wrong);
  EXPECT_EQ(outcomes["planted fault=2 repeats=1"], Outcome::crashed);
  EXPECT_EQ(outcomes["planted fault=3 repeats=1"], Outcome::timed_out);
  EXPECT_EQ(outcomes.at("planted fault=4 repeats=1"), Outcome::rejected);
  EXPECT_NE(fastest(result.records[0]), nullptr);
  EXPECT_CONTAINS(result.warnings.at(0), "3 candidates failed");
  EXPECT_TRUE(result.faults.empty());
}

TEST_F(Tuner, AChangedTemplateIsMeasuredAgainFromItsFormerWinner) {
  std::vector<Task> tasks = tasks_for({16, 32});
  const schedule::Candidate last = {"planted", {{"fault", 0}, {"repeats", 1}}};
  tasks[0].requested = {last};
  EXPECT_EQ(run(tasks).measured, 1);
  EXPECT_EQ(database.records(tasks[0].workload.key, worker.device(), registry).size(), 1U);

  registry = planted_registry("# Changed.\n");
  EXPECT_TRUE(database.records(tasks[0].workload.key, worker.device(), registry).empty());
  EXPECT_EQ(to_string(database.former_winners(tasks[0].workload.key).at(0)), to_string(last));
}

TEST_F(Tuner, PausesResumesAndCancelsWithoutLoss) {
  const std::vector<Task> tasks = tasks_for({16, 32, 32, 8});
  const Progress progress;
  std::jthread user;
  int64_t events = 0;
  const auto listener = [&](const Event& /*event*/) {
    if (++events == 8) progress.cancel();
    if (events > 1) return;
    progress.pause();
    user = std::jthread([&] {
      std::this_thread::sleep_for(std::chrono::milliseconds(300));
      progress.resume();
    });
  };
  const Result stopped = run(tasks, {1000, listener}, progress);
  EXPECT_TRUE(stopped.cancelled);
  EXPECT_EQ(database.summaries().at(0).records, stopped.measured);
  const Result resumed = run(tasks, {1000});
  EXPECT_EQ(database.summaries().at(0).records, stopped.measured + resumed.measured);
}

TEST_F(Tuner, SurvivesKilledWorkersAndLeavesOutUnlikeOnes) {
  client::Worker first({.command = marked_worker(folder / "first"), .target = "cpu", .threads = 1});
  client::Worker second({.command = marked_worker(folder / "second"), .target = "cpu", .threads = 1});
  client::Worker unlike({.target = "cpu", .threads = 3});
  client::Worker absent({.command = "false"});
  const std::vector<Task> tasks = tasks_for({16, 32, 32, 8});
  second.device();
  unlike.device();
  int64_t events = 0;
  const auto listener = [&](const Event& /*event*/) {
    if (++events != 2) return;
    for (const char* name : {"first", "second"}) {
      for (const int id : processes_of(folder / name, "weft")) kill(id, SIGKILL);
    }
  };
  const Result result = tune(tasks, registry, {&first, &second, &unlike, &absent}, database, {1000, listener});
  for (const std::vector<Record>& records : result.records) {
    EXPECT_TRUE(!records.empty() && std::all_of(records.begin(), records.end(), std::mem_fn(&Record::timed)));
  }
  std::string warnings;
  for (const std::string& warning : result.warnings) warnings += warning + "\n";
  EXPECT_CONTAINS(warnings, "lost the worker");
  EXPECT_CONTAINS(warnings, "3 processors");
  EXPECT_CONTAINS(warnings, "left out the worker on false");
  EXPECT_FALSE(list_folder(folder / "second/weft/binaries").empty());
}

}  // namespace
}  // namespace weft::tuner
