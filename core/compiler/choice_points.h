#pragma once

#include "compiler/decisions.h"

// A compilation's choice points (graph/choices.h), as the tuner and the user see them.

namespace weft::compiler {

/// One choice point in each repeat of a layer.
struct ChoiceFamily {
  std::string kind;
  bool on = false;
  std::vector<std::string> tensors;
  std::set<fusion::GroupId> groups;  ///< Those whose time it bears on.
};

/// Points are of one family if they have the same kind, answer and work, and bear on identical kernels.
std::vector<ChoiceFamily> choice_families(const Compilation& compilation);

/// What the user has decided for a point, if anything.
std::optional<bool> decision_on(const Decisions& decisions, const std::string& kind, const std::string& tensor);

/// The tensors to set the other way, to reverse a family. Fusing takes in the rest of a chain, as `fuse_across` does.
std::vector<std::string> tensors_to_reverse(const Compilation& compilation, const Decisions& decisions,
                                            const ChoiceFamily& family);

/// Applies what a user typed: "KIND=on" or "KIND=off" for all points of a kind, or with ":TENSOR" after it for one.
/// Throws `ErrorKind::invalid` if there is no such point.
void choose(const Compilation& compilation, const std::string& text, Reach reach, Decisions& decisions);

/// Takes back the user's answer at a point of any kind but fusion's.
void reset_choice(const Compilation& compilation, const std::string& kind, const std::string& tensor, Reach reach,
                  Decisions& decisions);

/// The text that `choose` takes for one point.
std::string choice_text(const std::string& kind, bool on, const std::string& tensor);

}  // namespace weft::compiler
