#include "script/attributes.h"

#include <fmt/core.h>

namespace weft::script {
namespace {

std::string element_key(const std::string& name, size_t position) { return fmt::format("{}[{}]", name, position); }

}  // namespace

void add_list(Attributes& attributes, const std::string& name, const std::vector<ir::Expr>& elements) {
  attributes[name + "[]"] = std::ssize(elements);
  for (size_t i = 0; i < elements.size(); ++i) attributes[element_key(name, i)] = elements[i];
}

std::optional<std::vector<ir::Expr>> find_list(const Attributes& attributes, const std::string& name) {
  if (!attributes.contains(name + "[]")) return std::nullopt;
  std::vector<ir::Expr> elements;
  for (size_t i = 0; attributes.contains(element_key(name, i)); ++i) {
    elements.push_back(attributes.at(element_key(name, i)));
  }
  return elements;
}

std::string attribute_of(const std::string& key) { return key.substr(0, key.find('[')); }

}  // namespace weft::script
