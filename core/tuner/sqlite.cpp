#include "tuner/sqlite.h"

#include <sqlite3.h>

#include "support/file.h"

namespace weft::tuner {
namespace {

/// SQLite's busy handler. A cancelled job still waits a moment, so that it can store what it has.
int keep_waiting(void* progress, int tries) {
  constexpr int pause_milliseconds = 10;
  const bool cancelled = progress != nullptr && static_cast<const Progress*>(progress)->cancelled();
  if (tries * pause_milliseconds >= (cancelled ? 200 : 30'000)) return 0;
  sqlite3_sleep(pause_milliseconds);
  return 1;
}

int bind_value(sqlite3_stmt* statement, int place, const Value& value) {
  if (const auto* integer = std::get_if<int64_t>(&value)) return sqlite3_bind_int64(statement, place, *integer);
  if (const auto* real = std::get_if<double>(&value)) return sqlite3_bind_double(statement, place, *real);
  const auto& text = std::get<std::string>(value);
  return sqlite3_bind_text(statement, place, text.data(), static_cast<int>(text.size()), nullptr);
}

Value column_value(sqlite3_stmt* statement, int column) {
  switch (sqlite3_column_type(statement, column)) {
    case SQLITE_INTEGER: return static_cast<int64_t>(sqlite3_column_int64(statement, column));
    case SQLITE_FLOAT: return sqlite3_column_double(statement, column);
    default: {
      const auto* text = reinterpret_cast<const char*>(sqlite3_column_text(statement, column));
      return text != nullptr ? std::string(text, sqlite3_column_bytes(statement, column)) : "";
    }
  }
}

}  // namespace

Sqlite::Sqlite(std::string path, bool writable, const Progress* progress)
    : path_(std::move(path)), progress_(progress), handle_(nullptr, sqlite3_close) {
  sqlite3* handle = nullptr;
  // An absolute path cannot pass for a URI, nor for ":memory:".
  const int code =
      sqlite3_open_v2(canonical_path(path_).c_str(), &handle,
                      writable ? SQLITE_OPEN_READWRITE | SQLITE_OPEN_CREATE : SQLITE_OPEN_READONLY, nullptr);
  handle_.reset(handle);
  if (code != SQLITE_OK) report(code);
  sqlite3_busy_handler(handle, keep_waiting, const_cast<Progress*>(progress));
}

void Sqlite::report(int code) const {
  if (code == SQLITE_BUSY && progress_ != nullptr && progress_->cancelled()) fail(ErrorKind::cancelled, "cancelled");
  const std::string cause = handle_ ? sqlite3_errmsg(handle_.get()) : sqlite3_errstr(code);
  // Weft's own statements are sound, so a plain error means that the tables are not what they should be.
  if (code == SQLITE_CORRUPT || code == SQLITE_NOTADB || code == SQLITE_ERROR) {
    throw Damaged(fmt::format("{} is damaged, or holds no tuning results: {}", path_, cause));
  }
  fail(ErrorKind::failed, "cannot use {}: {}", path_, cause);
}

void Sqlite::run(const std::string& statement, const Row& arguments, const std::function<void(Row)>& receive) {
  sqlite3_stmt* prepared = nullptr;
  int code = sqlite3_prepare_v2(handle_.get(), statement.c_str(), -1, &prepared, nullptr);
  const std::unique_ptr<sqlite3_stmt, int (*)(sqlite3_stmt*)> owner(prepared, sqlite3_finalize);
  for (size_t i = 0; i < arguments.size() && code == SQLITE_OK; ++i)
    code = bind_value(prepared, static_cast<int>(i + 1), arguments[i]);
  if (code != SQLITE_OK) report(code);
  while ((code = sqlite3_step(prepared)) == SQLITE_ROW) {
    Row row(sqlite3_column_count(prepared));
    for (size_t i = 0; i < row.size(); ++i) row[i] = column_value(prepared, static_cast<int>(i));
    if (receive) receive(std::move(row));
  }
  if (code != SQLITE_DONE) report(code);
}

std::vector<Row> Sqlite::rows(const std::string& statement, const Row& arguments) {
  std::vector<Row> all;
  run(statement, arguments, [&](Row row) { all.push_back(std::move(row)); });
  return all;
}

int64_t Sqlite::number(const std::string& statement, const Row& arguments) {
  const std::vector<Row> all = rows(statement, arguments);
  const int64_t* value = all.empty() ? nullptr : std::get_if<int64_t>(all[0].data());
  return value != nullptr ? *value : 0;
}

void Sqlite::transact(const std::function<void()>& work) {
  run("BEGIN IMMEDIATE");
  try {
    work();
    run("COMMIT");
  } catch (...) {
    sqlite3_exec(handle_.get(), "ROLLBACK", nullptr, nullptr, nullptr);
    throw;
  }
}

int64_t Sqlite::changes() const { return sqlite3_changes(handle_.get()); }

bool Sqlite::moved() const {
  int moved = 0;
  sqlite3_file_control(handle_.get(), "main", SQLITE_FCNTL_HAS_MOVED, &moved);
  return moved != 0;
}

}  // namespace weft::tuner
