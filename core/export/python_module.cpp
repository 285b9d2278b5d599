#include "export/python_module.h"

#include <algorithm>
#include <array>
#include <set>
#include <sstream>
#include <vector>

#include "export/templates.h"
#include "support/text.h"

namespace weft::exporting {
namespace {

/// Each imports only from those before it.
constexpr std::array<std::string_view, 6> modules = {"c_interface", "ports", "arrays", "torch_calls", "batch", "model"};

/// What the modules import, but for each other.
class Imports {
 public:
  void add(std::string statement) {
    if (statement.starts_with("import ")) {
      whole_.insert(std::move(statement));
      return;
    }
    std::ranges::replace_if(
        statement, [](char c) { return c == '(' || c == ')' || c == ','; }, ' ');
    std::istringstream words(statement);
    std::string keyword;
    std::string source;
    words >> keyword >> source >> keyword;
    if (std::ranges::count(modules, source) > 0) return;
    for (std::string name; words >> name;) names_[source].insert(name);
  }

  /// `__future__` sorts first, where Python needs it.
  std::string text() const {
    std::string text;
    for (const auto& [source, names] : names_) {
      text += "from " + source + " import " + joined(std::vector(names.begin(), names.end())) + "\n";
    }
    for (const std::string& statement : whole_) text += statement + "\n";
    return text;
  }

 private:
  std::map<std::string, std::set<std::string>> names_;
  std::set<std::string> whole_;
};

/// A module is a docstring of one line, its imports, and its code. This returns the code, under that line as a comment.
std::string code_of(const std::string& module, Imports& imports) {
  std::istringstream lines(module);
  std::string line;
  std::getline(lines, line);
  constexpr size_t quotes = 3;
  std::string code = "\n\n# " + line.substr(quotes, line.size() - 2 * quotes) + "\n\n";
  while (std::getline(lines, line) && (line.empty() || line.starts_with("from ") || line.starts_with("import "))) {
    std::string names;
    if (line.ends_with('(')) std::getline(lines, names, ')');
    if (!line.empty()) imports.add(line + names);
  }
  do {
    code += line + "\n";
  } while (std::getline(lines, line));
  return code;
}

}  // namespace

std::string python_module(std::map<std::string, std::string> values) {
  Imports imports;
  std::string code;
  for (const std::string_view name : modules) {
    code += code_of(fill_template("python/" + std::string(name) + ".py", values), imports);
  }
  values["IMPORTS"] = imports.text();
  values["MODULES"] = std::move(code);
  return fill_template("bindings.py.in", values);
}

}  // namespace weft::exporting
