#pragma once

#include <condition_variable>
#include <list>
#include <mutex>

#include "support/progress.h"

namespace weft::worker {

/// A number of places, given out in the order of asking.
class Gate {
 public:
  explicit Gate(int places) : places_(places), free_(places) {}
  int places() const { return places_; }

  /// Holds some places while it exists. Waiting for them throws once `progress` is cancelled.
  class Pass {
   public:
    Pass(Gate& gate, int places, const Progress& progress);
    Pass(const Pass&) = delete;
    Pass& operator=(const Pass&) = delete;
    ~Pass();

   private:
    Gate& gate_;
    int places_;
  };

 private:
  int places_;
  std::mutex mutex_;
  std::condition_variable changed_;
  int free_;
  std::list<const Pass*> queue_;
};

}  // namespace weft::worker
