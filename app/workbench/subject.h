#pragma once

#include <compare>
#include <string>

namespace weft::workbench {

/// A thing in the document that can be selected, in whichever panel it shows.
struct Subject {
  enum class Kind : uint8_t { none, node, op, group, tensor, pass, module, removed_node };

  Kind kind = Kind::none;
  int index = -1;    ///< Of a node of the model, an operator or a group.
  std::string name;  ///< Of a tensor or a pass; of a module, its scopes, each followed by a slash.

  static Subject node(int index) { return {Kind::node, index}; }
  /// Of the earlier model that this one is compared with.
  static Subject removed_node(int index) { return {Kind::removed_node, index}; }
  static Subject op(int index) { return {Kind::op, index}; }
  static Subject group(int index) { return {Kind::group, index}; }
  static Subject tensor(std::string name) { return {Kind::tensor, -1, std::move(name)}; }
  static Subject pass(std::string name) { return {Kind::pass, -1, std::move(name)}; }
  static Subject module(std::string path) { return {Kind::module, -1, std::move(path)}; }

  explicit operator bool() const { return kind != Kind::none; }
  auto operator<=>(const Subject&) const = default;
};

}  // namespace weft::workbench
