#pragma once

#include "compiler/compilation.h"

// What the rest of the compiler needs to know of chains (fusion/chain.h).

namespace weft::compiler {

/// The choice points at the tensors that a group keeps on the chip.
std::vector<graph::ChoicePoint> links_in(const Compilation& compilation, fusion::GroupId group);
/// A sentence that says why it is kept there.
std::string why_chained(const Compilation& compilation, const graph::ChoicePoint& link);

/// The partition in which nothing is chained.
fusion::Partition unchained(const graph::Graph& graph, const Target& target, const script::Registry& registry,
                            fusion::Overrides overrides);

/// A pinned kernel must stay a kernel, in all its repeats. Turns off each chain that has one of them as a stage, unless
/// `choices` asks for that chain, or it is pinned itself. `apart` is `chained` with nothing chained.
void unchain_pinned(const Compilation& chained, const Compilation& apart, Decisions decisions,
                    graph::ChoiceMap& choices);

}  // namespace weft::compiler
