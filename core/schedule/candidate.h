#pragma once

#include "schedule/workload.h"

namespace weft::schedule {

/// The name that stands for the rule-based kernel where a template's would.
inline constexpr std::string_view rule_based = "rule_based";

/// One way to run a workload.
struct Candidate {
  std::string schedule;  ///< A template's name, or `rule_based`.
  script::Choices choices;
  std::string rejection;  ///< Why it cannot run, if it cannot.
  double cost = 0;        ///< An estimate in microseconds, which only orders the search.
};

/// "matmul_wgmma rows=64 columns=128".
std::string to_string(const Candidate& candidate);

/// The most promising first, and the rejected ones last. The first is the untuned default, and always lowers.
std::vector<Candidate> candidates(const Workload& workload, const Target& target, const script::Registry& registry);

/// The rule-based candidate that others are checked against.
Candidate reference_candidate(const Workload& workload, const Target& target);

}  // namespace weft::schedule
