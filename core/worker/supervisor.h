#pragma once

#include <atomic>

#include "worker/compilers.h"

namespace weft::worker {

/// Does a worker's jobs, any number at once: it compiles in parallel, and lets them use the executor in turn.
class Supervisor {
 public:
  /// `setup` has its cache and scratch folders.
  explicit Supervisor(const Setup& setup);

  Reply serve(Job job, const Progress& progress);

 private:
  class Turn;

  Device find_gpu(const Progress& progress);
  Reply describe(const Describe& request, const Progress& progress);
  Reply measure(const Target& target, Measure request, const Progress& progress);
  Reply execute(const Job& job, const std::string& what, const Progress& progress);
  Reply execute_measure(const Job& job, const Progress& progress);
  void store_piece(const std::string& bytes);

  Setup setup_;
  Gate processors_;
  Compilers compilers_;
  Store weights_;
  std::atomic<int64_t> unchecked_bytes_ = 0;  ///< Stored since the cache's limit was last enforced.

  Gate device_;
  Child executor_;  ///< For the holder of `device_`.
};

}  // namespace weft::worker
