#pragma once

#include "tuner/document.h"

// Why a kernel takes as long as it does, and what its schedule's parameters mean. It needs no device.

namespace weft::advice {

struct ScheduleParameter {
  std::string name;
  int64_t value = 0;
  std::string meaning;         ///< From the template's comment; empty if there is none.
  std::vector<int64_t> legal;  ///< Those of some candidate of this template, for this kernel.
  /// The template's other values, each with the reason that it gives against one candidate.
  std::map<int64_t, std::string> rejected;
};

struct KernelPage {
  std::string limit;               ///< "arithmetic", "memory" or "the cache"; empty until the device is probed.
  std::vector<std::string> bound;  ///< Sentences, the main one first.
  std::vector<ScheduleParameter> parameters;
};

KernelPage kernel_page(const compiler::Compilation& compilation, const tuner::Document& document,
                       compiler::KernelId kernel, const compiler::Schedule& schedule);

}  // namespace weft::advice
