#include "script/comments.h"

#include <fmt/format.h>

#include <algorithm>
#include <set>
#include <sstream>

#include "script/syntax.h"

namespace weft::script {
namespace {

std::string comment_at(const std::string& source, int line) {
  std::istringstream lines(source);
  std::string comment;
  std::string text;
  const auto after_sign = [&](size_t sign) {
    return text.substr(std::min(text.find_first_not_of(' ', sign + 1), text.size()));
  };
  for (int number = 1; std::getline(lines, text); ++number) {
    if (text.ends_with('\r')) text.pop_back();
    const size_t sign = text.find('#');
    if (number == line) return sign == std::string::npos ? comment : after_sign(sign);
    if (sign == std::string::npos || sign != text.find_first_not_of(" \t")) {
      comment.clear();
    } else if (const std::string words = after_sign(sign); !words.empty()) {
      comment += (comment.empty() ? "" : " ") + words;
    }
  }
  return "";
}

/// Follows a kernel into the functions that it names.
class TuneFinder {
 public:
  explicit TuneFinder(const Modules& modules) : modules_(modules) {}

  void visit(const std::vector<Clause>& clauses, const Module& module) {
    for (const Clause& clause : clauses) {
      if (clause.kind == Clause::Kind::tune)
        comments.try_emplace(clause.names.at(0), comment_at(module.source, clause.location.line));
      for (const Term& term : clause.terms) note_names(term);
      visit(clause.body.clauses(), module);
      visit(clause.otherwise, module);
    }
  }

  void follow_calls() {
    while (!pending_.empty()) {
      const std::string name = pending_.extract(pending_.begin()).value();
      for (const auto& module : modules_) {
        for (const Clause& definition : module->definitions) {
          if (definition.kind == Clause::Kind::function && definition.names[0] == name)
            visit(definition.body.clauses(), *module);
        }
      }
    }
  }

  std::map<std::string, std::string> comments;

 private:
  void note_names(const Term& term) {
    if (term.kind == Term::Kind::name && seen_.insert(term.text).second) pending_.insert(term.text);
    for (const Term& part : term.parts) note_names(part);
  }

  const Modules& modules_;
  std::set<std::string> seen_;
  std::set<std::string> pending_;
};

}  // namespace

std::map<std::string, std::string> parameter_comments(const Template& kernel) {
  TuneFinder finder(kernel.syntax->modules);
  finder.visit(kernel.syntax->definition->body.clauses(), *kernel.syntax->modules.back());
  finder.follow_calls();
  return std::move(finder.comments);
}

std::vector<Definition> definitions_in(const Registry& registry, const std::string& file) {
  std::vector<Definition> definitions;
  std::vector<std::string> files = {file};
  for (size_t next = 0; next < files.size(); ++next) {
    const Module module = parse(files[next], registry.source(files[next]));
    for (const Import& import : module.imports) {
      if (std::ranges::count(files, import.file) == 0) files.push_back(import.file);
    }
    for (const Clause& clause : module.definitions) {
      const std::vector<std::string>& names = clause.names;
      const std::string comment = comment_at(module.source, clause.location.line);
      if (clause.kind == Clause::Kind::function) {
        definitions.push_back(
            {names[0], fmt::format("fn {}({})", names[0], fmt::join(names.begin() + 1, names.end(), ", ")), comment});
        continue;
      }
      for (const std::string& name : names) definitions.push_back({name, "let " + name, comment});
    }
  }
  return definitions;
}

}  // namespace weft::script
