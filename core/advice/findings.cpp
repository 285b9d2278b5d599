#include "advice/findings.h"

#include <fmt/format.h>

#include <algorithm>

#include "compiler/decisions.h"
#include "compiler/regions.h"
#include "support/text.h"
#include "support/units.h"
#include "tuner/kernel_status.h"
#include "tuner/roofline.h"

namespace weft::advice {
namespace {

using compiler::Compilation;
using compiler::Decisions;
using compiler::KernelId;
using compiler::ModelKernel;
using compiler::Names;
using tuner::Basis;
using tuner::Choice;
using tuner::Trial;

// Each proposal costs a compilation and a comparison, so only the costliest of a kind are measured alone.
constexpr size_t most_parts = 4;
constexpr size_t most_fusions = 2;
constexpr size_t most_leads = 3;
constexpr double least_share = 0.05;  // Of the latency, for a kernel to be worth the user's attention.
constexpr double far_from_roofline = 2.5;

/// "`a`", or "`a` and 11 more".
std::string tensors_text(const std::string& first, size_t count) {
  if (count < 2) return fmt::format("`{}`", first);
  return fmt::format("`{}` and {} more", first, count - 1);
}

/// A model with the time that each of its kernels took in a run.
class Survey {
 public:
  Survey(const Contender& model, const tuner::Run& run)
      : compilation_(*model.compilation), document_(model.document), run_(run), times_(times_in(run, compilation_)) {
    for (size_t group = 0; group < run.kernels.size(); ++group) {
      for (const fusion::Member& member : compilation_.partition.groups[group].members) {
        const graph::Operator& op = compilation_.graph.operators[member.op];
        touching_[compilation_.graph[op.output].name].insert(compilation_.kernel_of[group]);
        for (const graph::TensorId input : op.inputs) {
          touching_[compilation_.graph[input].name].insert(compilation_.kernel_of[group]);
        }
      }
    }
  }

  std::vector<Finding> schedules() const;
  std::vector<Finding> splits() const;
  std::vector<Finding> forced_fusions() const;
  std::vector<Finding> kept_in_float32(const std::string& inputs, bool own_inputs) const;
  std::vector<Finding> fusions() const;
  std::vector<Finding> outputs() const;
  std::vector<Finding> precision(const std::string& inputs) const;
  std::vector<Finding> threads(int64_t processors) const;
  std::vector<Finding> tuning_point(const measure::Data& data) const;
  std::optional<Finding> untuned() const;
  std::optional<Finding> random_inputs() const;
  std::optional<Finding> slow_kernel(KernelId id) const;

 private:
  using Describe = std::function<Finding(const std::string& tensors)>;

  /// Completes a finding with the kernels that it is about, and their time above the roofline.
  Finding about(Finding finding, const std::set<KernelId>& kernels) const {
    std::vector<KernelId> order(kernels.begin(), kernels.end());
    std::ranges::stable_sort(order, std::greater(), [&](KernelId id) { return times_[id]; });
    for (const KernelId id : order) {
      finding.kernels.push_back(compilation_.kernels[id].name);
      finding.stake_us += std::max(0.0, times_[id] - least_time(id));
    }
    return finding;
  }

  Finding about_tensors(Finding finding, const Names& tensors) const {
    std::set<KernelId> kernels;
    for (const std::string& tensor : tensors) {
      if (touching_.contains(tensor)) kernels.insert(touching_.at(tensor).begin(), touching_.at(tensor).end());
    }
    return about(std::move(finding), kernels);
  }

  /// The roofline of all of a kernel's launches; 0 without ceilings.
  double least_time(KernelId id) const {
    const tuner::Ceilings* ceilings = ceilings_of(compilation_, document_.results);
    if (ceilings == nullptr) return 0;
    const ModelKernel& kernel = compilation_.kernels[id];
    return bound_of(kernel, choice(id).schedule, *ceilings).us * launches_[id];
  }

  Choice choice(KernelId id) const { return choice_of(compilation_, document_, id); }
  std::vector<Finding> take_back(Names Decisions::*decided, const Describe& describe) const;

  const Compilation& compilation_;
  const std::vector<double> launches_ = compiler::kernel_launches(compilation_);
  const Document& document_;
  const tuner::Run& run_;
  std::vector<double> times_;
  std::map<std::string, std::set<KernelId>> touching_;  ///< The kernels that read or compute each tensor.
};

void keep_costliest(std::vector<Finding>& findings, size_t count) {
  std::ranges::stable_sort(findings, std::greater(), &Finding::stake_us);
  findings.resize(std::min(findings.size(), count));
}

/// Taking back all decisions of a kind, and each with its repeats.
std::vector<Finding> Survey::take_back(Names Decisions::*decided, const Describe& describe) const {
  const auto finding_for = [&](const Names& tensors) {
    Finding finding = about_tensors(describe(tensors_text(*tensors.begin(), tensors.size())), tensors);
    finding.change.edit = [decided, tensors](Document& document) {
      for (const std::string& tensor : tensors) (document.decisions.*decided).erase(tensor);
    };
    return finding;
  };
  const Names& all = document_.decisions.*decided;
  std::vector<Finding> findings;
  for (Names left = all; !left.empty();) {
    Names family;
    for (const std::string& tensor : repeats_of(compilation_, *left.begin())) {
      if (left.erase(tensor) > 0) family.insert(tensor);
    }
    findings.push_back(finding_for(family));
  }
  if (findings.size() < 2) return findings;
  keep_costliest(findings, most_parts);
  findings.insert(findings.begin(), finding_for(all));
  return findings;
}

std::vector<Finding> Survey::splits() const {
  return take_back(&Decisions::split, [](const std::string& tensors) {
    return Finding{"split", "Take back the split at " + tensors,
                   "A split ends a kernel there, so the tensor goes through memory and takes another launch."};
  });
}

std::vector<Finding> Survey::forced_fusions() const {
  return take_back(&Decisions::fuse, [](const std::string& tensors) {
    return Finding{"forced_fusion", "Take back the forced fusion across " + tensors,
                   "The fusion was forced, so the tensor is computed again wherever it is read."};
  });
}

std::vector<Finding> Survey::kept_in_float32(const std::string& inputs, bool own_inputs) const {
  if (!can_keep_in_float32(compilation_)) return {};
  return take_back(&Decisions::keep_in_float32, [&](const std::string& tensors) {
    return Finding{.kind = "kept_in_float32",
                   .title = "Release " + tensors + " from float32",
                   .why = "It is kept in float32, and without that the error is within the limit on " + inputs + ".",
                   .change = {.narrows = true, .asks = !own_inputs}};  // It may be there for inputs that overflow.
  });
}

/// Pins, and schedules that the project has chosen although a faster one is known.
std::vector<Finding> Survey::schedules() const {
  std::vector<Finding> findings;
  std::set<KernelId> kernels;
  for (KernelId id = 0; id < std::ssize(compilation_.kernels); ++id) {
    const ModelKernel& kernel = compilation_.kernels[id];
    const Choice now = choice(id);
    std::optional<Trial> best;
    double sustained_us = 0;  // Of the present schedule.
    for (const Trial& trial : results_of(compilation_, document_.results, kernel).trials) {
      if (trial.outcome == tuner::Outcome::measured && (!best || trial.time.median < best->time.median)) best = trial;
      if (trial.schedule == now.schedule) sustained_us = trial.sustained_us;
    }
    const bool pinned = now.basis == Basis::pinned;
    const bool outlasts = best && sustained_us > 0 && sustained_us < best->sustained_us;
    const bool beaten = best && now.time && best->time.median < 0.9 * now.time->median && !outlasts;
    if (!pinned && (now.basis == Basis::untuned || (now.time && !beaten))) continue;

    Finding finding{pinned ? "pin" : "schedule", (pinned ? "Unpin " : "Choose the schedule again for ") + kernel.name,
                    fmt::format("{} '{}', which takes {} in a run.", pinned ? "It is pinned to" : "The project chose",
                                to_string(now.schedule), time_text(times_[id]))};
    if (beaten) finding.why += fmt::format(" '{}' was measured to be faster.", to_string(best->schedule));
    finding.change.edit = [key = kernel.key, pinned, best = beaten ? best : std::nullopt](Document& document) {
      document.decisions.pins.erase(key);
      if (!pinned) document.results.chosen.erase(key);
      if (best) document.results.chosen[key] = best->schedule;
    };
    findings.push_back(about(finding, {id}));
    kernels.insert(id);
  }
  if (findings.size() < 2) return findings;
  const auto pins = std::ranges::count(findings, "pin", &Finding::kind);
  Finding all{pins > 0 ? "pin" : "schedule",
              fmt::format("{} {} kernels", pins > 0 ? "Unpin" : "Choose the schedules again for", findings.size()),
              "Their schedules were pinned, or chosen earlier, and are not the fastest that are known."};
  all.change.edit = [findings](Document& document) {
    for (const Finding& finding : findings) finding.change.edit(document);
  };
  keep_costliest(findings, most_parts);
  findings.insert(findings.begin(), about(all, kernels));
  return findings;
}

/// Boundaries that fusion judged unprofitable to cross, after a kernel that only moves or maps its data.
std::vector<Finding> Survey::fusions() const {
  std::vector<Finding> findings;
  Names covered;
  for (const fusion::Boundary& boundary : compilation_.partition.boundaries) {
    const std::string& tensor = compilation_.graph[boundary.tensor].name;
    if (!boundary.forcible || boundary.writers.empty() || covered.contains(tensor)) continue;
    const KernelId writer = compilation_.kernel_of[boundary.writers[0]];
    const ModelKernel& kernel = compilation_.kernels[writer];
    if (!kernel.workload.anchor_op().injective() || times_[writer] < least_share * run_.median_us) continue;
    const Names repeats = repeats_of(compilation_, tensor);
    covered.insert(repeats.begin(), repeats.end());
    Decisions fused = document_.decisions;
    fuse_across(compilation_, tensor, compiler::Reach::all_repeats, fused);
    std::erase_if(fused.fuse, [&](const std::string& name) { return document_.decisions.fuse.contains(name); });
    Finding finding{kernel.flops > 0 ? "fusion" : "copy", "Fuse across " + tensors_text(tensor, repeats.size()),
                    fmt::format("{} takes {} only to store it. Weft had judged: {}", kernel.name,
                                time_text(times_[writer]), boundary.reason)};
    finding.change.edit = [added = fused.fuse](Document& document) {
      document.decisions.fuse.insert(added.begin(), added.end());
    };
    findings.push_back(about(finding, {writer}));
  }
  keep_costliest(findings, most_fusions);
  return findings;
}

/// Outputs that later operators read: were they no outputs, they might never be stored.
std::vector<Finding> Survey::outputs() const {
  const graph::Graph& graph = compilation_.import->onnx.graph;
  const graph::Uses uses(graph);
  Names inner;
  std::vector<std::string> last;
  for (const graph::Port& port : graph.outputs) {
    if (uses.readers[port.tensor].empty()) {
      last.push_back(port.name);
    } else {
      inner.insert(port.name);
    }
  }
  if (inner.empty() || last.empty()) return {};
  Finding finding{"output", "Drop the output " + tensors_text(*inner.begin(), inner.size()),
                  "An output is always stored, which can end a kernel there. Drop it only if no caller reads it."};
  finding.change = {.edit = [last](Document& document) { document.settings.cut = last; },
                    .asks = document_.settings.cut.empty()};
  return {about_tensors(finding, inner)};
}

std::vector<Finding> Survey::precision(const std::string& inputs) const {
  const passes::Precision precision = compilation_.precision;
  if (precision == passes::Precision::fp16 || precision == passes::Precision::bf16) {
    if (compilation_.target.is_gpu()) return {};
    return {{.kind = "precision",
             .title = "Use float32",
             .why = "The CPU's kernels compute in float32, so 16-bit floats are converted at every load and store.",
             .change = {[](Document& document) { document.settings.precision = passes::Precision::fp32; }}}};
  }
  const bool wide = std::ranges::count(compilation_.graph.tensors, DType::f32, &graph::Tensor::type) > 0;
  if (!compilation_.target.is_gpu() || !wide) return {};
  return {{.kind = "precision",
           .title = "Use float16",
           .why = "The model computes in float32. In float16 its error is within the limit on " + inputs + ".",
           .change = {.edit = [](Document& document) { document.settings.precision = passes::Precision::fp16; },
                      .narrows = true}}};
}

std::vector<Finding> Survey::threads(int64_t processors) const {
  const int64_t used = compilation_.target.processors;
  if (compilation_.target.is_gpu() || used == processors) return {};
  return {{.kind = "threads",
           .title = fmt::format("Use {} thread{}", processors, processors == 1 ? "" : "s"),
           .why = fmt::format("The threads are set to {}, and the machine can run {} at once.", used, processors),
           .change = {[](Document& document) { document.settings.threads = 0; }}}};
}

std::vector<Finding> Survey::tuning_point(const measure::Data& data) const {
  const onnx::Imported& imported = compilation_.import->onnx;
  std::map<std::string, int64_t> sizes;
  for (const graph::Port& port : imported.graph.inputs) {
    const ir::Shape& shape = imported.graph[port.tensor].shape;
    const auto given = data.inputs.find(port.name);
    if (given == data.inputs.end() || given->second.shape().size() != shape.size()) continue;
    for (size_t axis = 0; axis < shape.size(); ++axis) {
      if (ir::is_symbol(shape[axis])) sizes[shape[axis]->name] = given->second.shape()[axis];
    }
  }
  std::map<std::string, onnx::Extent> dimensions;
  std::vector<std::string> moved;
  for (const onnx::BoundDimension& dimension : imported.dimensions) {
    onnx::Extent& extent = dimensions[dimension.name] = dimension.extent;
    if (!sizes.contains(dimension.name) || extent.typical == sizes[dimension.name]) continue;
    extent.typical = sizes[dimension.name];
    moved.push_back(fmt::format("{}={}", dimension.name, sizes[dimension.name]));
  }
  if (moved.empty()) return {};
  const auto edit = [dimensions, import = compilation_.import](Document& document) {
    release_shapes(*import, document.settings);
    document.settings.dimensions = dimensions;
  };
  return {{.kind = "tuning_point",
           .title = fmt::format("Tune the range at {}", fmt::join(moved, ", ")),
           .why = fmt::format("Your inputs have that size, and the kernels are chosen for {}.", describe(compilation_)),
           .change = {edit}}};
}

std::optional<Finding> Survey::untuned() const {
  std::set<KernelId> kernels;
  double time = 0;
  for (KernelId id = 0; id < std::ssize(compilation_.kernels); ++id) {
    if (choice(id).basis != Basis::untuned || !tuner::has_alternatives(compilation_.kernels[id])) continue;
    kernels.insert(id);
    time += times_[id];
  }
  if (kernels.empty() || time < least_share * run_.median_us) return std::nullopt;
  const std::string what = kernels.size() == 1 ? "the untuned kernel " + compilation_.kernels[*kernels.begin()].name
                                               : fmt::format("{} untuned kernels", kernels.size());
  return about(
      {.kind = "untuned",
       .title = "Tune " + what,
       .why = fmt::format("{} of the run is in kernels for which no other schedule was tried.", time_text(time)),
       .change = {.search = Change::Search::untuned}},
      kernels);
}

/// For a run on random inputs.
std::optional<Finding> Survey::random_inputs() const {
  std::set<KernelId> kernels;
  double time = 0;
  for (KernelId id = 0; id < std::ssize(compilation_.kernels); ++id) {
    if (!tuner::depends_on_data(compilation_, id)) continue;
    kernels.insert(id);
    time += times_[id];
  }
  if (kernels.empty() || time < least_share * run_.median_us) return std::nullopt;
  return about({.kind = "random_inputs",
                .title = "Time the model on real inputs",
                .why = fmt::format("{} of the run is in kernels whose work depends on the data, and the inputs were "
                                   "random. Real ones may lead to much less work, or to more.",
                                   time_text(time))},
               kernels);
}

std::optional<Finding> Survey::slow_kernel(KernelId id) const {
  const ModelKernel& kernel = compilation_.kernels[id];
  const Choice now = choice(id);
  const bool searchable = tuner::has_alternatives(kernel);
  if (times_[id] < least_share * run_.median_us || now.basis == Basis::pinned) return std::nullopt;
  if (now.basis == Basis::untuned && searchable) return std::nullopt;

  Finding finding;
  for (const tuner::Baseline& vendor : baselines_of(compilation_, document_, id)) {
    if (vendor.estimate || vendor.name == "untuned" || vendor.name == "unfused") continue;
    if (!vendor.us || !now.time || *vendor.us > 0.85 * now.time->median) continue;
    finding = {"behind_vendor", "",
               fmt::format("Alone it took {}, and {} took {}.", time_text(now.time->median), vendor.name,
                           time_text(*vendor.us))};
  }
  const double least = least_time(id);
  if (finding.kind.empty() && (least == 0 || times_[id] < far_from_roofline * least)) return std::nullopt;
  if (finding.kind.empty()) {
    const std::string times =
        fmt::format("It takes {} in a run, and its roofline is {}.", time_text(times_[id]), time_text(least));
    if (kernel.flops == 0) {
      finding = {"copy", "", "It only moves data. " + times};
    } else if (now.schedule.name == schedule::rule_based) {
      finding = {"rule_based", "", "It runs the rule-based kernel, and no template. " + times};
    } else {
      finding = {"far_from_roofline", "", times};
    }
  }
  const auto untried =
      std::ranges::count(trials_of(compilation_, document_, id), tuner::Outcome::untried, &Trial::outcome);
  if (searchable && untried > 0) {
    finding.title = "Search longer for " + kernel.name;
    finding.why += fmt::format(" {} of its {} candidates are untried.", untried, kernel.candidates.size());
    finding.change = {.search = Change::Search::longer, .kernel = kernel.key};
  } else {
    finding.title = "Write a template for " + kernel.name;
    finding.why += " It has no candidate left to try.";
  }
  return about(finding, {id});
}

}  // namespace

std::vector<std::vector<Finding>> proposals(const Contender& model, const tuner::Run& run, const Options& options,
                                            int64_t processors) {
  const Survey survey(model, run);
  const std::string inputs =
      options.data ? "your inputs" : "random inputs, whose range may be narrower than your data's";
  std::vector<std::vector<Finding>> all = {
      survey.schedules(),       survey.splits(),
      survey.forced_fusions(),  survey.kept_in_float32(inputs, options.data.has_value()),
      survey.precision(inputs), survey.threads(processors),
      survey.outputs()};
  if (options.data) all.push_back(survey.tuning_point(*options.data));
  for (Finding& fusion : survey.fusions()) all.push_back({std::move(fusion)});
  std::erase_if(all, [](const std::vector<Finding>& rivals) { return rivals.empty(); });
  return all;
}

std::vector<Finding> leads(const Contender& model, const tuner::Run& run, const Options& options) {
  const Survey survey(model, run);
  std::vector<Finding> findings;
  for (KernelId id = 0; id < std::ssize(model.compilation->kernels); ++id) {
    if (!options.data && tuner::depends_on_data(*model.compilation, id)) continue;
    if (std::optional<Finding> slow = survey.slow_kernel(id)) findings.push_back(std::move(*slow));
  }
  keep_costliest(findings, most_leads);
  if (std::optional<Finding> untuned = survey.untuned()) findings.insert(findings.begin(), std::move(*untuned));
  if (std::optional<Finding> random = options.data ? std::nullopt : survey.random_inputs()) {
    findings.push_back(std::move(*random));
  }
  return findings;
}

}  // namespace weft::advice
