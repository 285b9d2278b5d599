#include <unistd.h>

#include <array>
#include <cstdio>

#include "commands.h"
#include "console.h"
#include "support/process.h"
#include "tuner/client/worker.h"

namespace weft::cli {
namespace {

protocol::Device reach(const client::Options& options, bool may_install, const Progress& progress) {
  client::Worker worker(options);
  protocol::Device device;
  try {
    device = worker.device(progress);
  } catch (const protocol::NotInstalled&) {
    if (!may_install) throw;
    client::install(options, progress);
    device = worker.device(progress);
  }
  clear_progress();
  for (const std::string& warning : worker.take_warnings()) print_message("warning", warning);
  return device;
}

bool user_agrees(const std::string& question) {
  if (isatty(STDIN_FILENO) == 0 || isatty(STDERR_FILENO) == 0) return false;
  clear_progress();
  std::fprintf(stderr, "%s [y/N] ", question.c_str());
  std::array<char, 64> answer = {};
  return std::fgets(answer.data(), answer.size(), stdin) != nullptr && (answer[0] == 'y' || answer[0] == 'Y');
}

}  // namespace

int device(const Arguments& arguments, const Progress& progress) {
  for (const std::string& command : arguments.workers.empty() ? std::vector<std::string>(1) : arguments.workers) {
    const protocol::Device found = reach({command, arguments.cache, arguments.target}, arguments.install, progress);
    const Target& target = found.target;
    print_line(fmt::format("{}: {} ({}, {})", found.host, target.name, target.architecture,
                           counted(target.processors, target.is_gpu() ? "multiprocessor" : "thread")));
    if (target.max_cluster > 0) print_line(fmt::format("  Clusters of up to {}", counted(target.max_cluster, "block")));
    if (!found.toolchain.empty())
      print_line(fmt::format("  {}; compiles {} at once", found.toolchain, counted(found.compilers, "kernel")));
    if (!found.absence.empty()) print_line("  Nothing can run there: " + found.absence);
  }
  return status_done;
}

int offer_to_install(const Arguments& arguments, const Progress& progress, const std::function<int()>& command) {
  try {
    return command();
  } catch (const protocol::NotInstalled& error) {
    if (!user_agrees(fmt::format("{}. Copy this one into its ~/.cache/weft?", error.what()))) {
      Command advice = {"weft", "device", "--install"};
      for (const std::string& worker : arguments.workers) advice.insert(advice.end(), {"--worker", worker});
      fail(ErrorKind::failed, "{}. To copy this one there, run: {}", error.what(), quote_command(advice));
    }
  }
  for (const std::string& worker : arguments.workers) reach({worker, arguments.cache, "cpu"}, true, progress);
  return command();
}

}  // namespace weft::cli
