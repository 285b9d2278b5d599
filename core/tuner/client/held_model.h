#pragma once

#include "tuner/client/worker.h"

namespace weft::client {

/// A model that stays loaded on a worker's device, with its inputs, so that it can be timed in turns with another.
class HeldModel {
 public:
  /// The worker must outlive it.
  HeldModel(Worker& worker, plan::Build build, std::vector<graph::Array> inputs, const Progress& progress);
  HeldModel(const HeldModel&) = delete;
  HeldModel& operator=(const HeldModel&) = delete;
  ~HeldModel();

  /// The median microseconds of the runs that fit in about so many seconds.
  ///
  /// Two loads of a small model differ by up to 1% on a GPU and 10% on a CPU, through where their memory lies. So it is
  /// loaded anew between some turns, and a comparison sees several placements of each side.
  double time(double seconds, const Progress& progress);

 private:
  void load(const Progress& progress);

  Worker& worker_;
  RemoteBuild model_;
  std::vector<graph::Array> inputs_;
  std::string name_;
  Target target_;
  double seconds_until_reload_;  ///< Of turns.
};

}  // namespace weft::client
