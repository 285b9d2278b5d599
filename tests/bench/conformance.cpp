// Runs cases in ONNX's test layout through generated kernels. A worker serves many cases, so a GPU is set up once.

#include <algorithm>
#include <atomic>
#include <cstdio>
#include <future>
#include <map>
#include <mutex>
#include <set>
#include <sstream>

#include "onnx/agreement.h"
#include "project/project.h"
#include "support/file.h"

namespace weft {
namespace {

constexpr std::string_view usage =
    "usage: weft_conformance [--target TARGET] [--shards N] [--cache DIR] [--worker COMMAND] [--known FILE] "
    "FOLDER...\n"
    "A folder is a case, with model.onnx and test_data_set_0, or holds cases. Each shard has its own worker.\n"
    "With --known, every case must pass but those that FILE lists, as this program prints them.";

struct Options {
  std::string target;
  std::string known;
  int shards = 1;
  project::Environment environment;
  std::vector<std::string> cases;
};

void add_cases(const std::string& folder, std::vector<std::string>& cases) {
  if (exists(join_path(folder, "model.onnx"))) return cases.push_back(folder);
  if (!is_folder(folder)) fail(ErrorKind::invalid, "`{}` is no folder\n{}", folder, usage);
  for (const std::string& name : list_folder(folder)) {
    if (exists(join_path(folder, name + "/model.onnx"))) cases.push_back(join_path(folder, name));
  }
}

Options parse_options(const std::vector<std::string>& words) {
  Options options;
  std::string shards = "1";
  const std::map<std::string, std::string*> values = {{"--target", &options.target},
                                                      {"--shards", &shards},
                                                      {"--known", &options.known},
                                                      {"--cache", &options.environment.cache},
                                                      {"--worker", &options.environment.worker}};
  for (size_t i = 0; i < words.size(); ++i) {
    if (values.contains(words[i]) && i + 1 < words.size()) {
      *values.at(words[i]) = words[i + 1];
      ++i;
    } else {
      add_cases(words[i], options.cases);
    }
  }
  options.shards = std::stoi(shards);
  if (options.cases.empty() || options.shards < 1) fail(ErrorKind::invalid, "{}", usage);
  return options;
}

/// What is wrong with the case's outputs, if anything.
std::string run_case(project::Session& session, const std::string& folder, const std::string& target) {
  project::Document document = project::open_document(join_path(folder, "model.onnx"));
  document.settings.target = target;
  const project::ModelPtr model = project::open_model(document.model);
  const project::Data data = project::read_data(*model, join_path(folder, "test_data_set_0"));
  const project::ImportPtr import = project::import_model(model, document.settings, data.inputs);
  const project::CompilationPtr compilation = project::compile(import, document, session.target_for(document).target);
  const std::vector<graph::Array> outputs = project::run(session, *compilation, document, data.inputs);
  for (size_t i = 0; i < outputs.size(); ++i) {
    const std::string difference = onnx::disagreement(outputs[i], data.expected.at(i));
    if (!difference.empty()) return fmt::format("output {}: {}", i, difference);
  }
  return "";
}

/// Of each line of the file, what comes before its reason: "refused test_add".
std::set<std::string> read_known(const std::string& path) {
  std::set<std::string> known;
  std::istringstream lines(read_file(path));
  for (std::string line; std::getline(lines, line);) known.insert(line.substr(0, line.find(':')));
  return known;
}

class Tally {
 public:
  explicit Tally(const std::string& known) {
    if (!known.empty()) known_ = read_known(known);
  }

  void add(const std::string& outcome, const std::string& folder, const std::string& detail) {
    const std::lock_guard lock(mutex_);
    ++counts_[outcome];
    const std::string name = file_name(folder);
    const auto is_known = [&](const std::string& as) { return known_ && known_->contains(as + " " + name); };
    if (outcome == "passed") {
      if (is_known("refused") || is_known("wrong") || is_known("failed"))
        fmt::print("{} now passes: unlist it\n", name);
    } else if (!is_known(outcome)) {
      std::string line = detail;
      std::ranges::replace(line, '\n', ' ');
      fmt::print("{} {}: {:.600}\n", outcome, name, line);
      sound_ = sound_ && !known_ && outcome == "refused";
    }
    // A run that is cut short still says how far it came.
    if (++total_ % 100 == 0) print();
    std::fflush(stdout);
  }

  void print() {
    fmt::print("{} cases: {} passed, {} refused, {} wrong, {} failed\n", total_, counts_["passed"], counts_["refused"],
               counts_["wrong"], counts_["failed"]);
  }
  bool sound() const { return sound_; }

 private:
  std::mutex mutex_;
  std::map<std::string, int> counts_;
  int total_ = 0;
  std::optional<std::set<std::string>> known_;
  bool sound_ = true;
};

int run_all(const Options& options) {
  Tally tally(options.known);
  std::atomic<size_t> next = 0;
  const auto serve = [&] {
    project::Session session(options.environment);
    for (size_t i = next++; i < options.cases.size(); i = next++) {
      const std::string& folder = options.cases[i];
      try {
        const std::string fault = run_case(session, folder, options.target);
        tally.add(fault.empty() ? "passed" : "wrong", folder, fault);
      } catch (const Error& error) {
        tally.add(error.kind() == ErrorKind::unsupported ? "refused" : "failed", folder, error.what());
      } catch (const std::exception& error) {
        tally.add("failed", folder, error.what());
      }
    }
  };
  std::vector<std::future<void>> shards(options.shards);
  for (std::future<void>& shard : shards) shard = std::async(std::launch::async, serve);
  for (std::future<void>& shard : shards) shard.get();
  tally.print();
  return tally.sound() ? 0 : 1;
}

}  // namespace
}  // namespace weft

int main(int count, char** words) {
  try {
    return weft::run_all(weft::parse_options({words + 1, words + count}));
  } catch (const std::exception& error) {
    std::fprintf(stderr, "%s\n", error.what());
    return 2;
  }
}
