#include "fusion/offers.h"

#include <fmt/core.h>

#include <algorithm>

#include "ir/print.h"

namespace weft::fusion {
namespace {

std::string signature(const Form& form, const script::Problem& problem) {
  std::string text = form.name;
  for (const script::Operand& operand : problem.operands) {
    text += fmt::format(" {}{}{}", operand.constant, name_of(operand.type), ir::to_string(operand.shape));
  }
  for (const auto& [name, value] : problem.attributes) text += " " + ir::to_string(value);
  return text;
}

}  // namespace

const std::vector<Offer>& Offers::of(const Form& form) {
  const script::Problem problem = problem_of(graph_, form, target_);
  const auto [entry, added] = known_.try_emplace(signature(form, problem));
  if (!added) return entry->second;
  for (const script::Template* schedule : templates_for(form, target_, registry_)) {
    Offer& offer = entry->second.emplace_back(Offer{schedule});
    for (const script::Point& point : script::enumerate(*schedule, problem)) {
      if (point.rejection.empty()) offer.cost = std::min(offer.cost, point.cost);
      if (offer.rejection.empty()) offer.rejection = point.rejection;
    }
  }
  return entry->second;
}

}  // namespace weft::fusion
