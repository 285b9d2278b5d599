#pragma once

#include <array>
#include <map>
#include <string>
#include <string_view>
#include <vector>

#include "runtime/engine.h"
#include "runtime/paged_cache.h"

namespace weft::runtime {

/// Runs the entries of a plan with state, and owns that state.
class Entries {
 public:
  /// An entry, and the value of the plan's one symbol.
  using Run = std::pair<std::string_view, int64_t>;

  /// The states that `mirrored` names have a copy in host memory, and go to the device together.
  Entries(std::shared_ptr<const Executable> model, const std::vector<std::string_view>& mirrored, int64_t cache_limit);

  Queue& queue() { return *queue_; }
  PagedCache& cache() { return cache_; }
  const PagedCache& cache() const { return cache_; }
  /// Null if the plan has no such state.
  std::byte* on_device(std::string_view state) const;
  /// The copy. It may be written only while no `upload` is pending.
  template <class T>
  T* mirror(std::string_view state) const {
    return reinterpret_cast<T*>(mirror_.get() + (on_device(state) - memory_.get()));
  }
  void upload() { queue_->copy(memory_.get(), mirror_.get(), mirrored_bytes_); }

  /// The largest value that an entry takes.
  int64_t most_of(std::string_view entry) const;
  /// Sends them to the queue one after another, on a GPU as one graph.
  void run(std::span<const Run> runs);

 private:
  std::shared_ptr<const Executable> model_;
  const Plan& plan_;
  PagedCache cache_;
  Allocation memory_;
  Allocation mirror_;
  int64_t mirrored_bytes_ = 0;
  std::vector<void*> addresses_;
  Shapes shapes_;
  std::unique_ptr<Queue> queue_;
  std::optional<Engine> engine_;
};

}  // namespace weft::runtime
