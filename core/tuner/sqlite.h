#pragma once

#include <functional>
#include <memory>
#include <string>
#include <variant>
#include <vector>

#include "support/error.h"
#include "support/progress.h"

struct sqlite3;

namespace weft::tuner {

using Value = std::variant<int64_t, double, std::string>;
using Row = std::vector<Value>;

/// SQLite found that a file is no sound database.
class Damaged : public Error {
 public:
  explicit Damaged(const std::string& message) : Error(ErrorKind::invalid, message) {}
};

/// An open SQLite file. Errors name its path.
class Sqlite {
 public:
  /// A statement waits for a file that another program has locked, until `*progress` is cancelled if there is one.
  Sqlite(std::string path, bool writable, const Progress* progress = nullptr);

  /// Runs one statement with `arguments` in its `?`s, and gives each row to `receive`. NULL reads as "".
  void run(const std::string& statement, const Row& arguments = {}, const std::function<void(Row)>& receive = {});
  std::vector<Row> rows(const std::string& statement, const Row& arguments = {});
  /// The first column of the first row.
  int64_t number(const std::string& statement, const Row& arguments = {});
  /// Does all of `work`, or none of it.
  void transact(const std::function<void()>& work);

  /// The rows that the last statement changed.
  int64_t changes() const;
  /// Whether the path now names another file, or none.
  bool moved() const;

 private:
  [[noreturn]] void report(int code) const;

  std::string path_;
  const Progress* progress_;
  std::unique_ptr<sqlite3, int (*)(sqlite3*)> handle_;
};

}  // namespace weft::tuner
