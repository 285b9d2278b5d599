#include <fmt/core.h>

#include <algorithm>
#include <ctime>

#include "commands.h"
#include "console.h"
#include "quantities.h"
#include "support/file.h"
#include "tuner/database.h"
#include "worker/store.h"

namespace weft::cli {
namespace {

constexpr int64_t day = int64_t{24} * 3600;

std::string size_text(int64_t bytes) { return format_value(static_cast<double>(bytes), Unit::bytes); }

std::string date_text(int64_t seconds) {
  const std::time_t time = seconds;
  std::tm parts = {};
  localtime_r(&time, &parts);
  return fmt::format("{}-{:02}-{:02}", parts.tm_year + 1900, parts.tm_mon + 1, parts.tm_mday);
}

void list(const std::string& folder, tuner::Database& database) {
  report::Table table{
      .title = "Tuning results",
      .columns = {{"Device"}, {"Toolchain"}, {"Kernels", Unit::count}, {"Candidates", Unit::count}, {"Newest"}}};
  for (const tuner::Database::Summary& summary : database.summaries()) {
    table.rows.push_back({summary.device, summary.toolchain, static_cast<double>(summary.workloads),
                          static_cast<double>(summary.records), date_text(summary.newest)});
  }
  if (table.rows.empty()) print_line("There are no tuning results.");
  if (!table.rows.empty()) print_table(table);
  const worker::Usage binaries = worker::usage_of(folder, "binaries");
  print_line(fmt::format("{} holds {} of results, {} in {}, and {} of weights. Its limit is {}.", folder,
                         size_text(std::max<int64_t>(0, file_status(database.path()).size)), size_text(binaries.bytes),
                         counted(binaries.files, "compiled file"), size_text(worker::usage_of(folder, "weights").bytes),
                         size_text(worker::size_limit(folder))));
}

/// Removes what was last used before `stale`, and then the oldest, down to the limit.
void prune(const std::string& folder, tuner::Database& database, int64_t stale) {
  const int64_t records = database.prune(stale) + database.shrink(worker::results_limit(folder));
  const int64_t room = worker::size_limit(folder) - worker::results_limit(folder);
  const worker::Usage files = worker::prune_files(folder, room, stale, std::time(nullptr) + day);
  print_line(fmt::format("Removed {}, and {} of {}.", counted(records, "result"), counted(files.files, "file"),
                         size_text(files.bytes)));
}

}  // namespace

int cache(const Arguments& arguments) {
  const std::string folder = arguments.cache.empty() ? default_cache_folder() : arguments.cache;
  tuner::Database database(folder);
  const std::string& action = arguments.action;
  if (action == "prune") {
    prune(folder, database, arguments.age.empty() ? 0 : std::time(nullptr) - parse_age(arguments.age));
  } else if (action == "clear") {
    prune(folder, database, std::time(nullptr) + day);
  } else if (action == "limit") {
    worker::set_size_limit(folder, parse_bytes(arguments.operands.at(0)));
    prune(folder, database, 0);
  } else if (action == "export") {
    database.export_to(arguments.operands.at(0));
    print_line(fmt::format("Wrote the tuning results to {}.", arguments.operands[0]));
  } else if (action == "merge") {
    for (const std::string& path : arguments.operands) {
      print_line(fmt::format("Added {} from {}.", counted(database.merge(path), "result"), path));
    }
  } else {
    list(folder, database);
  }
  for (const std::string& warning : database.take_warnings()) print_message("warning", warning);
  return status_done;
}

}  // namespace weft::cli
