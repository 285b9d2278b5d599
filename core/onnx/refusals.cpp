#include "onnx/refusals.h"

#include <fmt/core.h>

#include <string_view>
#include <unordered_map>

namespace weft::onnx {
namespace {

/// Whether what follows in backquotes is the name of a node or a tensor, and not of an attribute or a mode.
bool precedes_a_name(std::string_view text) {
  return text.ends_with("node ") || text.ends_with("values of ") || text.ends_with(": ");
}

/// The reason without the names that differ from one node to the next.
std::string cause_of(std::string_view reason) {
  std::string cause;
  for (size_t open = reason.find('`'); open != std::string_view::npos; open = reason.find('`')) {
    const size_t close = reason.find('`', open + 1);
    if (close == std::string_view::npos) break;
    cause += reason.substr(0, precedes_a_name(reason.substr(0, open)) ? open : close + 1);
    reason.remove_prefix(close + 1);
  }
  return cause += reason;
}

std::string_view first_name(std::string_view reason) {
  const size_t open = reason.find('`');
  return open == std::string_view::npos ? reason : reason.substr(open, reason.find('`', open + 1) + 1 - open);
}

}  // namespace

std::vector<std::string> reasons_by_cause(const std::vector<Unsupported>& unsupported) {
  constexpr size_t most_named = 3;
  std::unordered_map<std::string, size_t> positions;
  std::vector<std::vector<std::string_view>> groups;
  for (const Unsupported& item : unsupported) {
    const auto [entry, fresh] = positions.try_emplace(cause_of(item.reason), groups.size());
    if (fresh) groups.emplace_back();
    groups[entry->second].emplace_back(item.reason);
  }
  std::vector<std::string> sentences;
  for (const std::vector<std::string_view>& group : groups) {
    std::string& sentence = sentences.emplace_back(group[0]);
    for (size_t i = 1; i < group.size() && i < most_named; ++i) {
      sentence += fmt::format("{}{}", i == 1 ? " (and likewise " : ", ", first_name(group[i]));
    }
    if (group.size() > most_named) sentence += fmt::format(" and {} more", group.size() - most_named);
    if (group.size() > 1) sentence += ")";
  }
  return sentences;
}

}  // namespace weft::onnx
