#pragma once

#include "tuner/document.h"

namespace weft::tuner {

struct TunedPoint {
  const Compilation* compilation = nullptr;
  Document document;
};

/// Changes choices until all points pack each weight alike, so that it is stored once. A pinned schedule decides how,
/// and otherwise the packing that most points chose.
void share_packing(std::vector<TunedPoint>& points);
/// Likewise for a language model's entries, where a step counts for more than a prompt, and the last step breaks a tie.
void follow_packing(std::vector<TunedPoint>& points);

}  // namespace weft::tuner
