#pragma once

#include "measure/measure.h"

namespace weft::measure {

/// What running one kernel of a plugin on sample problems showed.
struct KernelCheck {
  std::string kernel;
  bool gpu = false;
  int problems = 0;    ///< Those for which it had a candidate.
  int candidates = 0;  ///< Those that ran, over all problems.
  double error = 0;    ///< The largest relative error of one.
  std::string fault;   ///< The first, with its problem and its candidate. Empty if all were right.
};

struct PluginCheck {
  std::vector<std::string> operators;  ///< Its formulas, which were applied to samples without a mistake.
  std::vector<KernelCheck> kernels;
  bool passed() const;
};

/// Runs each kernel that is in, or imports, a Weft Script file or a folder of them against the reference evaluator:
/// those for `cuda` in the simulator, those for `cpu` on the worker's processor. On each problem it takes at most
/// `most_candidates`, spread over the space. A mistake in a script throws a `script::ScriptError`.
PluginCheck check_plugin(const Environment& environment, const std::string& path, int most_candidates = 8,
                         const Progress& progress = {});

/// The kernels of a model that can run one of a plugin's kernels, or that compute one of its operators.
std::vector<KernelId> kernels_using(const Compilation& compilation, const PluginCheck& plugin);

/// Applies each formula of one of the registry's files to the samples, and instantiates each of its kernels once. It
/// runs nothing, and so is quick. A mistake throws a `script::ScriptError`.
void proofread(const script::Registry& registry, const std::string& file);

/// Where a file of Weft Script that the settings load lies; empty for a built-in one.
std::string plugin_path(const Settings& settings, const std::string& file);

}  // namespace weft::measure
