#pragma once

#include "support/progress.h"

// Cancelling work that lies too deep to be handed a `Progress`, such as the simplifier's.

namespace weft {

/// While it lives, `check_cancellation` on this thread throws once `progress` is cancelled.
class CancellationScope {
 public:
  explicit CancellationScope(const Progress& progress);
  CancellationScope(const CancellationScope&) = delete;
  CancellationScope& operator=(const CancellationScope&) = delete;
  ~CancellationScope();

 private:
  const Progress* outer_;
};

/// Does nothing outside a `CancellationScope`.
void check_cancellation();

}  // namespace weft
