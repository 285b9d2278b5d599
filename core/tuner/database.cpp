#include "tuner/database.h"

#include <algorithm>
#include <cmath>
#include <cstdio>
#include <ctime>
#include <mutex>
#include <set>
#include <sstream>
#include <utility>

#include "support/file.h"
#include "support/hash.h"
#include "tuner/sqlite.h"

namespace weft::tuner {
namespace {

constexpr int64_t database_version = 1;
constexpr int64_t application_id = 0x57454654;  // "WEFT".

// The first six columns are the key. A row's id gives the order in which candidates were first tried.
constexpr const char* schema = R"(CREATE TABLE IF NOT EXISTS records (
  workload TEXT, device TEXT, toolchain TEXT, schedule TEXT, template TEXT, choices TEXT,
  cost REAL, outcome INTEGER, reason TEXT, microseconds REAL, spread REAL, error REAL,
  registers INTEGER, shared_bytes INTEGER, spill_bytes INTEGER, blocks INTEGER, occupancy REAL,
  finalist INTEGER, measured INTEGER, checksum TEXT, id INTEGER PRIMARY KEY,
  UNIQUE (workload, device, toolchain, schedule, template, choices)))";
constexpr const char* columns =
    "workload, device, toolchain, schedule, template, choices, cost, outcome, reason, microseconds, spread, error, "
    "registers, shared_bytes, spill_bytes, blocks, occupancy, finalist, measured, checksum";

/// The `schedule` of a row whose `reason` holds a model's trials of choice points. No template can have this name.
constexpr const char* choices_row = "choice points";

/// Follows the `workload` of a row whose `microseconds` are the sustained time of the like row without it.
constexpr const char* sustained_suffix = " sustained";

/// A row of that table.
struct Entry {
  std::string workload;
  std::string device;
  std::string toolchain;
  std::string template_hash;
  Record record;
  int64_t measured = 0;
};

bool same_candidate(const Entry& a, const Entry& b) {
  const auto key = [](const Entry& entry) {
    const schedule::Candidate& candidate = entry.record.candidate;
    return std::tie(entry.device, entry.toolchain, entry.template_hash, candidate.schedule, candidate.choices);
  };
  return key(a) == key(b);
}

std::string device_name(const Target& target) {
  return fmt::format("{} ({}, {} {})", target.name, target.architecture, target.processors,
                     target.is_gpu() ? "multiprocessors" : "threads");
}

std::string template_hash(const script::Registry& registry, const std::string& schedule) {
  if (schedule == schedule::rule_based) return "";
  const script::Template* found = registry.find(schedule);
  return found != nullptr ? fmt::format("{:016x}", found->hash) : "missing";
}

bool is_current(const Entry& entry, const script::Registry& registry) {
  return entry.template_hash == template_hash(registry, entry.record.candidate.schedule);
}

std::vector<Record> records_on(const protocol::Device& device, std::vector<Entry> entries) {
  const std::string name = device_name(device.target);
  std::erase_if(entries, [&](const Entry& entry) { return entry.device != name; });
  std::vector<Record> found;
  if (entries.empty()) return found;
  const std::string toolchain = device.toolchain.empty() ? entries.back().toolchain : device.toolchain;
  for (Entry& entry : entries) {
    if (entry.toolchain == toolchain) found.push_back(std::move(entry.record));
  }
  return found;
}

std::string to_text(const script::Choices& choices) {
  std::string text;
  for (const auto& [name, value] : choices) text += fmt::format("{}{}={}", text.empty() ? "" : " ", name, value);
  return text;
}

script::Choices to_choices(const std::string& text) {
  script::Choices choices;
  std::istringstream stream(text);
  std::string name;
  for (int64_t value = 0; std::getline(stream >> std::ws, name, '=') && stream >> value;)
    choices.emplace_back(name, value);
  return choices;
}

/// SQLite notices a damaged structure, but not a changed value.
std::string checksum_of(const Row& row) {
  Hasher hasher;
  for (const Value& value : row) {
    hasher.add(static_cast<int64_t>(value.index()));
    hasher.add(std::visit([](const auto& content) { return fmt::format("{}", content); }, value));
  }
  return hasher.digest().substr(0, 16);
}

Row to_row(const Entry& entry) {
  const auto real = [](double value) {
    return std::isfinite(value) ? value + 0.0 : 0.0;
  };  // SQLite keeps no NaN, nor -0.
  const schedule::Candidate& candidate = entry.record.candidate;
  const protocol::Measurement& result = entry.record.measurement;
  const protocol::Resources& uses = result.resources;
  Row row = {entry.workload,       entry.device,
             entry.toolchain,      candidate.schedule,
             entry.template_hash,  to_text(candidate.choices),
             real(candidate.cost), static_cast<int64_t>(result.outcome),
             result.reason,        real(result.microseconds),
             real(result.spread),  real(result.error),
             uses.registers,       uses.shared_bytes,
             uses.spill_bytes,     uses.blocks,
             real(uses.occupancy), static_cast<int64_t>(entry.record.finalist),
             entry.measured};
  row.emplace_back(checksum_of(row));
  return row;
}

std::optional<Entry> to_entry(Row row) {
  const Value checksum = row.back();
  row.pop_back();
  if (checksum != Value(checksum_of(row))) return std::nullopt;
  try {
    const auto text = [&](size_t column) { return std::get<std::string>(row[column]); };
    const auto real = [&](size_t column) { return std::get<double>(row[column]); };
    const auto integer = [&](size_t column) { return std::get<int64_t>(row[column]); };
    if (integer(7) < 0 || integer(7) > static_cast<int64_t>(protocol::Outcome::out_of_memory)) return std::nullopt;
    Record record = {{text(3), to_choices(text(5)), "", real(6)},
                     {static_cast<protocol::Outcome>(integer(7)),
                      text(8),
                      real(9),
                      real(10),
                      real(11),
                      {integer(12), integer(13), integer(14), integer(15), real(16)}},
                     integer(17) != 0};
    if (record.measurement.outcome == protocol::Outcome::rejected)
      record.candidate.rejection = record.measurement.reason;
    return Entry{text(0), text(1), text(2), text(4), std::move(record), integer(18)};
  } catch (const std::bad_variant_access&) {
    return std::nullopt;
  }
}

/// Returns whether the row went in.
bool insert(Sqlite& file, const Entry& entry, bool replace) {
  Row row = to_row(entry);
  std::string places;
  for (size_t i = 1; i <= row.size(); ++i) places += fmt::format("?{}, ", i);
  file.run(fmt::format("INSERT OR {} INTO records ({}, id) VALUES ({}(SELECT id FROM records WHERE "
                       "(workload, device, toolchain, schedule, template, choices) = (?1, ?2, ?3, ?4, ?5, ?6)))",
                       replace ? "REPLACE" : "IGNORE", columns, places),
           row);
  return file.changes() > 0;
}

void check_version(Sqlite& file, const std::string& path) {
  const int64_t version = file.number("PRAGMA user_version");
  if (version > database_version && file.number("PRAGMA application_id") == application_id) {
    fail(ErrorKind::invalid, "{} has version {} of the tuning results, and this Weft reads up to version {}", path,
         version, database_version);
  }
}

bool holds_results(const std::string& path) {
  try {
    return Sqlite(path, false).number("PRAGMA application_id") == application_id;
  } catch (const Damaged&) {
    return false;
  }
}

void set_up(Sqlite& file, const std::string& path) {
  check_version(file, path);
  // A rollback journal works in a home folder on NFS, and survives a killed process without waiting for the disk.
  file.run("PRAGMA synchronous = OFF");
  if (file.number("PRAGMA user_version") == database_version) return;
  file.transact([&] {
    file.run(schema);
    file.run(fmt::format("PRAGMA application_id = {}", application_id));
    file.run(fmt::format("PRAGMA user_version = {}", database_version));
  });
}

}  // namespace

struct Database::State {
  std::string path;
  Progress progress;
  std::optional<TemporaryFolder> private_folder;
  std::mutex mutex;
  std::optional<Sqlite> file;
  std::vector<std::string> warnings;
  bool warned_of_rows = false;

  /// Runs `work` on the file. If that turns out to be damaged, it is replaced by what can be saved, and `work` runs
  /// again.
  template <class Work>
  auto use(const Work& work) {
    const std::lock_guard lock(mutex);
    try {
      return work(open());
    } catch (const Damaged& damage) {
      recover(damage);
      return work(open());
    }
  }

  Sqlite& open() {
    if (file && !file->moved()) return *file;
    make_folders(parent_path(path));
    file.reset();
    Sqlite opened(path, true, &progress);
    set_up(opened, path);
    return file.emplace(std::move(opened));
  }

  bool writable() const { return is_writable(path) && is_writable(parent_path(path)); }

  void leave_if_read_only() {
    const std::lock_guard lock(mutex);
    if (writable()) return;
    warnings.push_back(fmt::format(
        "the cache {} is read-only, so new results last only if --save puts them in a project", parent_path(path)));
    const std::string copy = private_folder.emplace() / file_name(path);
    if (exists(path)) open().run("VACUUM INTO ?", {copy});
    file.reset();
    path = copy;
  }

  void put(const Entry& entry) {
    leave_if_read_only();
    try {
      use([&](Sqlite& to) { insert(to, entry, true); });
    } catch (const Error& error) {
      // The job is ending anyway, and its caller keeps what it has found.
      if (error.kind() != ErrorKind::cancelled) throw;
    }
  }

  void recover(const Damaged& damage) {
    const bool mended_by_another = file && file->moved();
    file.reset();
    if (mended_by_another) return;
    const std::string aside = path + ".damaged";
    if (std::rename(path.c_str(), aside.c_str()) != 0 && exists(path)) {
      fail(ErrorKind::failed, "{}; and it cannot be moved aside: {}", damage.what(), system_error_text());
    }
    remove_path(path + "-journal");
    const int64_t saved = add_all(open(), salvage(aside));
    warnings.push_back(
        fmt::format("{}. It is now {}; {} results were saved from it, and the rest will be measured again",
                    damage.what(), file_name(aside), saved));
  }

  /// Reads from both ends of the table, as far as the damage.
  std::vector<Entry> salvage(const std::string& from) {
    std::vector<Entry> forward;
    std::vector<Entry> backward;
    const auto read_to_damage = [&](const char* order, std::vector<Entry>& entries) {
      try {
        Sqlite damaged(from, false);
        damaged.run("PRAGMA writable_schema = ON");  // Lets a file that was cut short be read.
        read(damaged, order, {}, entries);
        return true;
      } catch (const Error&) {
        return false;
      }
    };
    if (!read_to_damage("ORDER BY id", forward)) read_to_damage("ORDER BY id DESC", backward);
    forward.insert(forward.end(), backward.rbegin(), backward.rend());
    return forward;
  }

  void read(Sqlite& from, const std::string& clauses, const Row& arguments, std::vector<Entry>& entries) {
    from.run(fmt::format("SELECT {} FROM records {}", columns, clauses), arguments, [&](Row row) {
      if (std::optional<Entry> entry = to_entry(std::move(row))) {
        entries.push_back(std::move(*entry));
      } else if (!std::exchange(warned_of_rows, true)) {
        warnings.emplace_back("some tuning results are damaged; they are ignored, and will be measured again");
      }
    });
  }

  /// Oldest first. Only a writer makes the file, so reading works in a folder that cannot be written.
  std::vector<Entry> entries_of(const std::string& workload) {
    if (!exists(path)) return {};
    std::vector<Entry> found = use([&](Sqlite& from) {
      std::vector<Entry> entries;
      read(from, "WHERE workload IN (?, ?) ORDER BY id", {workload, workload + sustained_suffix}, entries);
      return entries;
    });
    for (const Entry& held : found) {
      if (held.workload != workload + sustained_suffix) continue;
      for (Entry& entry : found) {
        if (same_candidate(entry, held)) entry.record.sustained = held.record.measurement.microseconds;
      }
    }
    // A damaged index may lead to other rows.
    std::erase_if(found, [&](const Entry& entry) { return entry.workload != workload; });
    return found;
  }

  static int64_t add_all(Sqlite& to, const std::vector<Entry>& entries) {
    int64_t added = 0;
    to.transact([&] {
      for (const Entry& entry : entries) added += insert(to, entry, false) ? 1 : 0;
    });
    return added;
  }
};

const Record* fastest(const std::vector<Record>& records) {
  const Record* best = nullptr;
  for (const Record& record : records) {
    if (record.timed() && (best == nullptr || record.measurement.microseconds < best->measurement.microseconds))
      best = &record;
  }
  std::vector<const Record*> contenders;
  for (const Record& record : records) {
    if (!record.timed() || record.sustained == 0) continue;
    if (record.measurement.microseconds <= contender_factor * best->measurement.microseconds)
      contenders.push_back(&record);
  }
  return contenders.size() < 2 ? best : std::ranges::min(contenders, {}, &Record::sustained);
}

Database::Database(const std::string& folder, const Progress& progress) : state_(std::make_unique<State>()) {
  state_->progress = progress;
  state_->path = join_path(folder.empty() ? default_cache_folder() : folder, "results.sqlite");
  if (exists(state_->path)) state_->use([](Sqlite&) {});
}

Database::~Database() = default;

const std::string& Database::path() const { return state_->path; }

void Database::serve(const Progress& progress) {
  const std::lock_guard lock(state_->mutex);
  state_->progress = progress;
}

std::vector<Record> Database::records(const std::string& workload_key, const protocol::Device& device,
                                      const script::Registry& registry) {
  std::vector<Entry> entries = state_->entries_of(workload_key);
  std::erase_if(entries, [&](const Entry& entry) { return !is_current(entry, registry); });
  return records_on(device, std::move(entries));
}

std::vector<Record> Database::outdated_records(const std::string& workload_key, const protocol::Device& device,
                                               const script::Registry& registry) {
  std::vector<Entry> entries = state_->entries_of(workload_key);
  const std::string name = device_name(device.target);
  std::set<std::string> renewed;
  for (const Entry& entry : entries) {
    if (entry.device == name && is_current(entry, registry)) renewed.insert(entry.record.candidate.schedule);
  }
  std::erase_if(entries, [&](const Entry& entry) { return renewed.contains(entry.record.candidate.schedule); });
  return records_on(device, std::move(entries));
}

schedule::Candidate Database::best(const schedule::Workload& workload, const protocol::Device& device,
                                   const script::Registry& registry) {
  const std::vector<Record> tried = records(workload.key, device, registry);
  if (const Record* winner = fastest(tried)) return winner->candidate;
  // Where all that were tried have failed, only the rule-based kernel is to be trusted.
  if (!tried.empty()) return schedule::reference_candidate(workload, device.target);
  return schedule::candidates(workload, device.target, registry).front();
}

std::vector<schedule::Candidate> Database::former_winners(const std::string& workload_key) {
  constexpr size_t most = 4;
  const std::vector<Entry> entries = state_->entries_of(workload_key);
  std::vector<std::string> eras;
  std::map<std::string, std::vector<Record>> records;
  for (auto entry = entries.rbegin(); entry != entries.rend(); ++entry) {
    if (entry->template_hash.empty()) continue;
    const std::string era = Hasher().add(entry->device).add(entry->toolchain).add(entry->template_hash).digest();
    if (!records.contains(era)) eras.push_back(era);
    records[era].push_back(entry->record);
  }
  std::vector<schedule::Candidate> winners;
  for (const std::string& era : eras) {
    if (const Record* winner = fastest(records[era]); winner != nullptr && winners.size() < most)
      winners.push_back(winner->candidate);
  }
  return winners;
}

void Database::store(const schedule::Workload& workload, const protocol::Device& device,
                     const script::Registry& registry, const Record& record) {
  Entry entry = {workload.key,     device_name(device.target),
                 device.toolchain, template_hash(registry, record.candidate.schedule),
                 record,           std::time(nullptr)};
  state_->put(entry);
  if (record.sustained == 0) return;
  entry.workload += sustained_suffix;
  entry.record.measurement.microseconds = record.sustained;
  state_->put(entry);
}

std::string Database::choices(const std::string& key, const Target& target) {
  for (const Entry& entry : state_->entries_of(key)) {
    if (entry.device == device_name(target)) return entry.record.measurement.reason;
  }
  return "";
}

void Database::store_choices(const std::string& key, const Target& target, const std::string& text) {
  state_->put({.workload = key,
               .device = device_name(target),
               .record = {{choices_row}, {protocol::Outcome::rejected, text}},
               .measured = std::time(nullptr)});
}

std::vector<Database::Summary> Database::summaries() {
  if (!exists(path())) return {};
  const std::vector<Entry> entries = state_->use([&](Sqlite& file) {
    std::vector<Entry> all;
    state_->read(file, "WHERE schedule != ? AND workload NOT LIKE '%' || ? ORDER BY device, toolchain, workload",
                 {std::string(choices_row), std::string(sustained_suffix)}, all);
    return all;
  });
  std::vector<Summary> found;
  const Entry* last = nullptr;
  for (const Entry& entry : entries) {
    const bool begins = last == nullptr || entry.device != last->device || entry.toolchain != last->toolchain;
    Summary& summary = begins ? found.emplace_back(Summary{entry.device, entry.toolchain}) : found.back();
    summary.workloads += begins || entry.workload != last->workload ? 1 : 0;
    summary.records += 1;
    summary.newest = std::max(summary.newest, entry.measured);
    last = &entry;
  }
  return found;
}

int64_t Database::prune(int64_t before) {
  if (!exists(path())) return 0;
  return state_->use([&](Sqlite& file) {
    file.run(
        "DELETE FROM records WHERE (workload, device, toolchain) IN "
        "(SELECT workload, device, toolchain FROM records GROUP BY 1, 2, 3 HAVING max(measured) < ?)",
        {before});
    const int64_t removed = file.changes();
    if (removed > 0) file.run("VACUUM");
    return removed;
  });
}

int64_t Database::shrink(int64_t bytes) {
  const int64_t size = file_status(path()).size;
  if (size <= bytes || !state_->writable()) return 0;
  const int64_t last_to_go = state_->use([&](Sqlite& file) {
    const double kept = static_cast<double>(file.number("SELECT count(*) FROM records")) * static_cast<double>(bytes) /
                        static_cast<double>(size);
    return file.number("SELECT measured FROM records ORDER BY measured DESC LIMIT 1 OFFSET ?",
                       {static_cast<int64_t>(kept)});
  });
  return prune(last_to_go + 1);
}

void Database::export_to(const std::string& path) {
  if (canonical_path(path) == canonical_path(state_->path)) fail(ErrorKind::invalid, "{} is the cache itself", path);
  if (file_status(path).size > 0 && !holds_results(path)) {
    fail(ErrorKind::invalid, "{} exists and holds no tuning results, so it is not replaced", path);
  }
  const TemporaryFolder folder;
  state_->use([&](Sqlite& file) {
    remove_path(folder / "copy");
    file.run("VACUUM INTO ?", {folder / "copy"});
  });
  write_file(path, read_file(folder / "copy"));
}

int64_t Database::merge(const std::string& path) {
  map_file(path);  // Says why, if it cannot be read.
  Sqlite other(path, false);
  check_version(other, path);
  std::vector<Entry> entries;
  {
    const std::lock_guard lock(state_->mutex);
    state_->read(other, "ORDER BY id", {}, entries);
  }
  return state_->use([&](Sqlite& file) { return State::add_all(file, entries); });
}

std::vector<std::string> Database::take_warnings() {
  const std::lock_guard lock(state_->mutex);
  return std::exchange(state_->warnings, {});
}

}  // namespace weft::tuner
