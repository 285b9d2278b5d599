// The main job through the program itself, under faults. Each case ends in an export, which checks its library.

#include <gtest/gtest.h>
#include <unistd.h>

#include <csignal>
#include <nlohmann/json.hpp>
#include <random>

#include "tuner/database.h"
#include "worker/models.h"
#include "worker/sshd.h"

namespace weft::tuner {
namespace {

using namespace worker::test;  // NOLINT(google-build-using-namespace)

class MainJob : public testing::Test {
 protected:
  MainJob() { share_runtime(cache); }

  /// An export compiles the runtime, which is too slow to do in each case.
  static void share_runtime(const std::string& cache) {
    const std::string shared = join_path(default_cache_folder(), "runtime");
    make_folders(shared);
    make_folders(cache);
    ASSERT_EQ(symlink(shared.c_str(), join_path(cache, "runtime").c_str()), 0);
  }

  Command job(Command words) const {
    words.insert(words.begin(), weft_program());
    words.insert(words.end(), source.begin(), source.end());
    words.insert(words.end(), {"--target=cpu", "--threads=1"});
    return words;
  }
  ProcessOptions options() const { return {.environment = {"XDG_CACHE_HOME=" + folder.path()}}; }
  /// All that a command printed. It must end with that status.
  std::string run(const Command& command, int status = 0) const {
    const ProcessResult result = run_process(command, {}, 0, options());
    EXPECT_EQ(to_string(result.status), to_string(ExitStatus{status})) << result.errors;
    return result.output + result.errors;
  }
  int64_t records() const {
    const std::vector<Database::Summary> summaries = Database(cache).summaries();
    return summaries.empty() ? 0 : summaries[0].records;
  }

  nlohmann::json json(Command words) const {
    words.emplace_back("--json");
    const ProcessResult result = run_process(job(words), {}, 0, options());
    EXPECT_TRUE(result.status.ok()) << result.errors;
    return nlohmann::json::parse(result.output);
  }
  /// Nothing is left to measure, and the tuned library agrees with the unoptimised model.
  void expect_a_right_library() const {
    EXPECT_EQ(json({"tune"})["candidates"], 0);
    const nlohmann::json check = json({"export", "-o", folder / "library"})["check"];
    EXPECT_EQ(check["passed"], true);
    EXPECT_LT(check["error"].get<double>(), 1e-5);
  }

  /// The sample's first convolution and its pooling.
  Command source = {"resources/samples/convnet.onnx", "--cut=/stem/pool/MaxPool_output_0"};
  TemporaryFolder folder;
  std::string cache = folder / "weft";
};

TEST_F(MainJob, SurvivesTwentyKillsAndADamagedCache) {
  std::mt19937 random(1);
  int64_t kept = 0;
  for (int round = 0; round < 20; ++round) {
    Process front_end(job({"tune", "--budget=1h"}), options());
    // Some rounds first wait for a new record, so that the moments are spread over the whole job on any machine.
    if (round % 4 == 3) {
      ASSERT_TRUE(eventually([&] { return records() > kept || front_end.wait_for(0); }));
      ASSERT_TRUE(records() > kept || front_end.wait().ok()) << "round " << round << " failed by itself";
    }
    std::this_thread::sleep_for(std::chrono::milliseconds(random() % 300));
    const int64_t finished = records();
    front_end.kill(round == 7 ? SIGINT : SIGKILL);
    front_end.wait();
    ASSERT_TRUE(eventually([&] { return processes_of(folder.path()).empty(); })) << "a worker outlived round " << round;
    ASSERT_GE(records(), std::max(kept, finished));
    kept = records();
  }
  EXPECT_GT(kept, 0);
  EXPECT_FALSE(exists(join_path(cache, "results.sqlite.damaged")));
  run(job({"tune"}));
  expect_a_right_library();

  for (const std::string& name : list_folder(cache + "/binaries")) write_file(cache + "/binaries/" + name, "damaged");
  write_file(cache + "/results.sqlite", read_file(cache + "/results.sqlite").replace(0, 7, "damaged"));
  EXPECT_CONTAINS(run(job({"export", "-o", folder / "second"})), "results.sqlite is damaged");
}

TEST_F(MainJob, SurvivesAKilledWorker) {
  const std::string home = folder / "worker";
  int64_t before = 0;
  std::jthread killer([&] {
    eventually([&] { return (before = records()) > 0; });
    for (const int id : processes_of(home, "weft")) kill(id, SIGKILL);
  });
  const ProcessResult result =
      run_process(job({"tune", "--budget=1h", "--json", "--worker=" + marked_worker(home)}), {}, 0, options());
  killer.join();
  ASSERT_TRUE(result.status.ok()) << result.errors;
  EXPECT_CONTAINS(result.errors, "lost the worker");
  EXPECT_GT(before, 0);
  EXPECT_GT(records(), before);
  // A measurement that was lost would have been made, and counted, twice.
  EXPECT_EQ(nlohmann::json::parse(result.output)["candidates"], records());
  expect_a_right_library();
}

TEST_F(MainJob, SurvivesKernelsThatAreWrongCrashOrHang) {
  source = {"resources/samples/transformer.onnx", "--cut=/encoder/layer.0/attention/query/MatMul_output_0",
            "--dim=batch=1", "--dim=sequence=8", "--plugin=tests/tuner/planted.weft"};
  const nlohmann::json tuning = json({"tune", "--budget=1h"});
  const nlohmann::json& product = tuning["kernels"].back();
  EXPECT_EQ(product["choice"], "tuned");
  EXPECT_EQ(product["choice_text"], "tuned, best of " + product["tried_schedules"].dump());
  std::map<std::string, nlohmann::json> trials;
  const nlohmann::json explained = json({"explain", "--kernel", product["name"]});
  for (const nlohmann::json& trial : explained.at("candidates")) trials[trial["schedule"]] = trial;
  for (const auto& [fault, reason] : {std::pair{1, "wrong: "}, {2, "crashed: "}, {3, "timed out: "}}) {
    const nlohmann::json& trial = trials[fmt::format("planted fault={} repeats=1", fault)];
    EXPECT_EQ(trial["outcome"], "failed");
    EXPECT_CONTAINS(trial["reason"].get<std::string>(), reason);
  }
  EXPECT_EQ(trials[product["schedule"]]["outcome"], "measured");
  EXPECT_EQ(json({"tune", "--budget=1h"})["candidates"], 0) << "a faulty candidate was tried again";
  expect_a_right_library();
}

TEST_F(MainJob, AFileThatCannotGrowGivesAMessageAndNoRecord) {
  Command command = job({"tune"});
  command.insert(command.begin(), {"sh", "-c", "trap '' XFSZ; ulimit -f 2; exec \"$@\"", "sh"});
  EXPECT_CONTAINS(run(command, 1), "File too large");
  EXPECT_EQ(records(), 0);
}

TEST_F(MainJob, WorksThroughSsh) {
  if (!SshServer::obstacle().empty()) GTEST_SKIP() << SshServer::obstacle();
  const TemporaryFolder logins;
  const SshServer server("echo >>" + logins / "log");
  share_runtime(server.cache_home() + "/weft");
  const std::string worker = "--worker=" + server.worker();
  const std::string weights = server.cache_home() + "/weft/weights";
  EXPECT_CONTAINS(run(job({"tune", worker}), 1), "gpu has no Weft. To copy this one there, run: weft device --install");
  EXPECT_CONTAINS(run({weft_program(), "device", "--install", "--target=cpu", worker}), "at once");
  remove_path(logins / "log");
  run(job({"tune", worker, worker}));
  EXPECT_EQ(read_file(logins / "log"), "\n\n") << "each --worker is a worker of its own";
  EXPECT_GE(records(), 2);
  EXPECT_TRUE(list_folder(weights).empty());

  const auto whole_model = [&](Command words) {
    words.insert(words.begin(), weft_program());
    words.insert(words.end(), {"resources/samples/convnet.onnx", "--cut=/layer1/layer1.0/relu/Relu_output_0",
                               "--target=cpu", "--threads=1", worker});
    return run(words);
  };
  remove_path(logins / "log");
  whole_model({"verify"});
  EXPECT_EQ(read_file(logins / "log"), "\n") << "the reference runs on the same worker";
  const std::vector<std::string> sent = list_folder(weights);
  EXPECT_FALSE(sent.empty());
  whole_model({"export", "-o", folder / "library"});
  EXPECT_EQ(list_folder(weights), sent);
  EXPECT_FALSE(exists(cache + "/binaries")) << "something was compiled on this side";
  EXPECT_TRUE(eventually([&] { return processes_of(server.cache_home()).empty(); }));
}

TEST_F(MainJob, ATeamSharesResults) {
  const std::string weft = weft_program();
  EXPECT_CONTAINS(run({weft, "cache"}), "There are no tuning results");
  EXPECT_CONTAINS(run({weft, "cache", "merge", "tests/tuner/version_1.sqlite"}), "Added 2 results");
  EXPECT_CONTAINS(run({weft, "cache", "list"}), "NVRTC 13.0");
  run({weft, "cache", "export", folder / "team.sqlite"});
  EXPECT_CONTAINS(run({weft, "cache", "merge", folder / "team.sqlite", "--cache", folder / "other"}),
                  "Added 2 results");
  EXPECT_CONTAINS(run({weft, "cache", "merge", folder / "missing"}, 2), "No such file");
  EXPECT_CONTAINS(run({weft, "cache", "limit", "many"}, 2), "'many' is not a size");
  EXPECT_CONTAINS(run({weft, "cache", "limit", "2GB"}), "Removed 0 results");
  EXPECT_CONTAINS(run({weft, "cache", "prune", "--older-than", "100000d"}), "Removed 0 results");
  EXPECT_CONTAINS(run({weft, "cache", "clear"}), "Removed 2 results");
}

}  // namespace
}  // namespace weft::tuner
