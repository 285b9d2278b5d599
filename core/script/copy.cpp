#include "script/copy.h"

#include <algorithm>
#include <set>
#include <utility>

#include "script/lexer.h"
#include "script/syntax.h"

namespace weft::script {
namespace {

/// A module's text without its imports, and without its kernels but for `kept`, which gets a new name.
std::string own_text(const Module& module, const std::string& kept, const std::string& new_name) {
  const std::string& source = module.source;
  const std::vector<Token> tokens = tokenize(source, {std::make_shared<const std::string>(module.file)});
  const auto start_of = [&](size_t token) { return static_cast<size_t>(tokens[token].text.data() - source.data()); };
  const auto end_of = [&](size_t token) { return start_of(token) + tokens[token].text.size(); };
  const auto is = [&](size_t token, std::string_view text) {
    return tokens[token].kind != TokenKind::text && tokens[token].text == text;
  };

  std::string text;
  size_t copied = 0;
  const auto replace = [&](size_t start, size_t end, const std::string& replacement) {
    text += source.substr(copied, start - copied) + replacement;
    copied = end;
  };
  const auto drop = [&](size_t start, size_t end) {
    replace(start, std::min(source.find_first_not_of(" ;\r\n", end), source.size()), "");
  };
  std::optional<size_t> dropped;  // Where a kernel began that is left out.
  size_t previous_end = 0;
  int depth = 0;
  for (size_t i = 0; i + 1 < tokens.size(); ++i) {
    if (depth == 0 && is(i, "import")) drop(start_of(i), end_of(i + 1) + 1);
    if (depth == 0 && is(i, "kernel")) {
      // A comment right above a kernel goes with it.
      const size_t gap = source.rfind("\n\n", start_of(i));
      const size_t start = gap != std::string::npos && gap >= previous_end ? gap + 2 : start_of(i);
      is(i + 1, kept) ? replace(start_of(i + 1), end_of(i + 1), new_name) : void(dropped = std::max(start, copied));
    }
    if (is(i, "{")) ++depth;
    if (is(i, "}") && --depth == 0 && dropped) drop(*std::exchange(dropped, std::nullopt), end_of(i));
    if (tokens[i].kind != TokenKind::end_of_statement) previous_end = end_of(i);
  }
  text += source.substr(copied);
  return text.substr(0, text.find_last_not_of('\n') + 1) + '\n';
}

}  // namespace

std::vector<std::string> files_of(const Template& kernel) {
  const Modules& modules = kernel.syntax->modules;
  std::vector<std::string> files(modules.size());
  std::ranges::transform(modules, files.rbegin(), &Module::file);
  return files;
}

Copy copy_of(const Registry& registry, const Template& kernel, const std::string& file) {
  Copy copy{"my_" + kernel.name};
  for (int number = 2; registry.find(copy.kernel) != nullptr; ++number) {
    copy.kernel = fmt::format("my_{}_{}", kernel.name, number);
  }
  std::set<std::string> taken = {file};
  std::string texts;
  for (const auto& module : kernel.syntax->modules) {
    const auto is_taken = [&](const Import& import) { return taken.contains(import.file); };
    if (module->file == file || std::ranges::any_of(module->imports, is_taken)) {
      taken.insert(module->file);
      texts += '\n' + own_text(*module, kernel.name, copy.kernel);
    } else {
      copy.source += fmt::format("import \"{}\"\n", module->file);
    }
  }
  copy.source = fmt::format("# A copy of {}, which competes with it.\n{}{}", kernel.name, copy.source, texts);
  return copy;
}

}  // namespace weft::script
