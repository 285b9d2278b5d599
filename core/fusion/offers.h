#pragma once

#include <limits>
#include <unordered_map>

#include "fusion/form.h"

namespace weft::fusion {

/// The best that a template can do for a problem.
struct Offer {
  const script::Template* schedule = nullptr;
  double cost = std::numeric_limits<double>::infinity();  ///< Its own estimate, in microseconds.
  std::string rejection;                                  ///< Of its first candidate that has one.
};

/// Asks the templates once for each problem.
class Offers {
 public:
  Offers(const graph::Graph& graph, const Target& target, const script::Registry& registry)
      : graph_(graph), target_(target), registry_(registry) {}

  /// One for each template of the form.
  const std::vector<Offer>& of(const Form& form);

 private:
  const graph::Graph& graph_;
  const Target& target_;
  const script::Registry& registry_;
  std::unordered_map<std::string, std::vector<Offer>> known_;
};

}  // namespace weft::fusion
