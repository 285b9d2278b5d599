#include "tuner/database.h"

#include <gtest/gtest.h>

#include <ctime>
#include <random>
#include <thread>

#include "support/file.h"
#include "tuner/sqlite.h"
#include "worker/models.h"

namespace weft::tuner {
namespace {

using worker::test::message_of;

class Results : public testing::Test {
 protected:
  static Record record(int64_t lanes) {
    return {{std::string(schedule::rule_based), {{"lanes", lanes}, {"shift", -1}}, "", 2.5},
            {protocol::Outcome::passed,
             "it's \"fine\"",
             100.0 + static_cast<double>(lanes),
             0.25,
             1e-7,
             {32, 1024, 0, 2, 0.5}}};
  }
  void fill(Database& database, int64_t begin, int64_t end) const {
    for (int64_t lanes = begin; lanes < end; ++lanes) database.store({.key = "key"}, device, registry, record(lanes));
  }
  std::vector<Record> read(Database& database) const { return database.records("key", device, registry); }

  TemporaryFolder folder;
  std::string path = folder / "results.sqlite";
  protocol::Device device = {.target = typical_gpu("sm_90"), .toolchain = "NVRTC 13.0"};
  script::Registry registry;
};

TEST_F(Results, ReadsVersion1) {
  write_file(path, read_file("tests/tuner/version_1.sqlite"));
  Database database(folder.path());
  const std::vector<Record> records = read(database);
  ASSERT_EQ(records.size(), 2U);
  EXPECT_EQ(to_string(records[1].candidate), "rule_based lanes=2 shift=-1");
  EXPECT_EQ(records[1].measurement.microseconds, 102);
  EXPECT_EQ(records[1].measurement.reason, "it's \"fine\"");
  EXPECT_EQ(records[1].measurement.resources.occupancy, 0.5);
}

TEST_F(Results, RefusesANewerVersionAndLeavesItAlone) {
  write_file(path, read_file("tests/tuner/version_1.sqlite"));
  Sqlite(path, true).run("PRAGMA user_version = 99");
  EXPECT_CONTAINS(message_of([&] { Database newer(folder.path()); }), "has version 99");
  EXPECT_EQ(Sqlite(path, false).number("SELECT count(*) FROM records"), 2);
}

TEST_F(Results, ATimeTakenAgainKeepsItsPlace) {
  Database database(folder.path());
  fill(database, 1, 3);
  Record again = record(1);
  again.finalist = true;
  database.store({.key = "key"}, device, registry, again);
  ASSERT_EQ(read(database).size(), 2U);
  EXPECT_TRUE(read(database)[0].finalist);
}

TEST_F(Results, ASustainedTimeOutlivesANewBurst) {
  Database database(folder.path());
  fill(database, 1, 3);
  Record held = record(2);
  held.sustained = 150;
  database.store({.key = "key"}, device, registry, held);
  fill(database, 1, 3);
  ASSERT_EQ(read(database).size(), 2U);
  EXPECT_EQ(read(database)[0].sustained, 0);
  EXPECT_EQ(read(database)[1].sustained, 150);
  EXPECT_EQ(read(database)[1].measurement.microseconds, 102);
  EXPECT_EQ(database.summaries().at(0).workloads, 1);
}

TEST_F(Results, UnlikeDevicesAndToolchainsStayApart) {
  Database database(folder.path());
  fill(database, 1, 3);
  device.toolchain = "NVRTC 12.8";
  fill(database, 5, 6);
  EXPECT_EQ(read(database).size(), 1U);
  device.toolchain = "";
  EXPECT_EQ(read(database).at(0).measurement.microseconds, 105);
  device.target.processors = 114;
  EXPECT_TRUE(read(database).empty());
}

TEST_F(Results, TwoWritersLoseNothing) {
  const auto write = [&](int64_t begin) {
    Database database(folder.path());
    fill(database, begin, begin + 100);
  };
  std::thread other(write, 100);
  write(0);
  other.join();
  Database database(folder.path());
  EXPECT_EQ(read(database).size(), 200U);
}

TEST_F(Results, DamageNeverGivesAWrongRecord) {
  {
    Database database(folder.path());
    fill(database, 0, 200);
  }
  const std::string sound = read_file(path);
  std::mt19937 random(1);
  for (int round = 0; round < 60; ++round) {
    std::string damaged = sound;
    if (round % 3 == 0) damaged.resize(random() % damaged.size());
    for (int flip = 0; flip < round % 3 * 20; ++flip) damaged[random() % damaged.size()] = static_cast<char>(random());
    if (round % 10 == 1) damaged[random() % 60] = static_cast<char>(random());
    // A damaged version number reads as a newer version's, which is refused.
    if (damaged.size() > 64) damaged.replace(60, 4, sound, 60, 4);
    write_file(path, damaged);
    Database database(folder.path());
    for (const Record& found : read(database)) {
      ASSERT_EQ(found.measurement.microseconds, 100 + found.candidate.choices.at(0).second) << "round " << round;
    }
    fill(database, 1000, 1001);
  }
}

TEST_F(Results, WhatADamagedFileStillHoldsIsSaved) {
  {
    Database database(folder.path());
    fill(database, 0, 200);
  }
  constexpr size_t index_page = 2 * 4096;
  write_file(path, read_file(path).replace(index_page, 4096, 4096, 'x'));
  Database database(folder.path());
  EXPECT_EQ(read(database).size(), 200U);
  EXPECT_CONTAINS(database.take_warnings().at(0), "200 results were saved");
}

TEST_F(Results, CancellingEndsAWaitForAnotherProgramsLock) {
  const Progress progress;
  Database database(folder.path(), progress);
  fill(database, 0, 1);
  Sqlite other(path, true);
  other.run("BEGIN EXCLUSIVE");
  const std::jthread user([&] { progress.cancel(); });
  EXPECT_EQ(message_of([&] { read(database); }), "cancelled");
  EXPECT_EQ(message_of([&] { Database(folder.path(), progress); }), "cancelled");
  EXPECT_NO_THROW(fill(database, 1, 2));
}

TEST_F(Results, ExportsMergesAndPrunes) {
  Database ours(folder / "ours");
  Database theirs(folder / "theirs");
  fill(ours, 0, 3);
  fill(theirs, 2, 6);
  theirs.export_to(folder / "it's ?.db");
  EXPECT_EQ(ours.merge(folder / "it's ?.db"), 3);
  EXPECT_EQ(ours.summaries().at(0).records, 6);
  write_file(folder / "notes", std::string(500, 'x'));
  EXPECT_CONTAINS(message_of([&] { ours.merge(folder / "notes"); }), "holds no tuning results");
  EXPECT_EQ(ours.prune(std::time(nullptr) - 1000), 0);
  EXPECT_EQ(ours.shrink(1), 6);
  EXPECT_TRUE(ours.summaries().empty());
}

}  // namespace
}  // namespace weft::tuner
