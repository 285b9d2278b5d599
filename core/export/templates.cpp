#include "export/templates.h"

#include "support/error.h"

namespace weft::exporting {
namespace {

std::string_view content_of(std::span<const EmbeddedFile> files, std::string_view name) {
  for (const EmbeddedFile& file : files) {
    if (file.name == name) return file.content;
  }
  fail(ErrorKind::internal, "{} is not built into this program", name);
}

}  // namespace

std::string_view shipped_source(std::string_view path) { return content_of(shipped_sources(), path); }

std::string fill_template(std::string_view name, const std::map<std::string, std::string>& values) {
  std::string_view rest = content_of(export_templates(), name);
  std::string text;
  for (size_t open = rest.find('@'); open != std::string_view::npos; open = rest.find('@')) {
    const size_t close = rest.find_first_not_of("ABCDEFGHIJKLMNOPQRSTUVWXYZ", open + 1);
    if (close == std::string_view::npos || rest[close] != '@') {
      // No key, but for instance a decorator in Python.
      text.append(rest.substr(0, open + 1));
      rest.remove_prefix(open + 1);
      continue;
    }
    const auto value = values.find(std::string(rest.substr(open + 1, close - open - 1)));
    ensure(value != values.end(), "the template {} has a key without a value", name);
    text.append(rest.substr(0, open)).append(value->second);
    rest.remove_prefix(close + 1);
  }
  return text.append(rest);
}

}  // namespace weft::exporting
