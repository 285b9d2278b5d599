#include "tuner/session.h"

#include <algorithm>
#include <utility>

#include "compiler/candidates.h"
#include "compiler/earlier_kernels.h"
#include "passes/slice_early.h"
#include "tuner/parts.h"
#include "tuner/roofline.h"

namespace weft::tuner {
namespace {

/// The GPU that stands for "cuda" where there is none, and nothing is known of one.
constexpr std::string_view usual_architecture = "sm_90";

client::Options options_for(const Environment& environment, const Target& target) {
  client::Options options{environment.worker, environment.cache, "cpu"};
  if (target.backend == Backend::cpu) options.threads = static_cast<int>(target.processors);
  if (target.backend == Backend::cuda) options.target = "cuda:" + target.architecture;
  if (target.backend == Backend::sim) options.target = "sim";
  return options;
}

Session::Parts::Started& start(Session::Parts& parts, const client::Options& options) {
  const auto found = std::ranges::find_if(parts.started, [&](const Session::Parts::Started& started) {
    return started.options.target == options.target && started.options.threads == options.threads;
  });
  if (found != parts.started.end()) return *found;
  auto worker = parts.started.empty() ? std::make_unique<client::Worker>(options)
                                      : parts.started[0].worker->for_target(options.target, options.threads);
  return parts.started.emplace_back(Session::Parts::Started{options, std::move(worker)});
}

bool serves(const protocol::Device& device, const Target& target) {
  return device.target.backend == target.backend && device.target.architecture == target.architecture &&
         (target.is_gpu() || device.target.processors == target.processors);
}

/// The device of a worker that has already answered for this target; else one that only the cache knows.
protocol::Device known_device(const Session::Parts& parts, const Target& target) {
  for (const Session::Parts::Started& started : parts.started) {
    if (started.device && started.device->absence.empty() && serves(*started.device, target)) return *started.device;
  }
  return {.target = target};
}

/// Timing a model measures each kernel's default, and perhaps its pin, as finalists. That does not make it tuned.
bool only_default_timed(const ModelKernel& kernel, const std::vector<Record>& records) {
  const Record* best = fastest(records);
  if (best == nullptr || schedule_of(best->candidate) != schedule_of(kernel.candidates.front())) return false;
  const auto viable = std::ranges::count(kernel.candidates, "", &schedule::Candidate::rejection);
  return std::ssize(records) < std::min<int64_t>(viable, 3) && std::ranges::all_of(records, &Record::finalist);
}

/// Once the winner's template has changed, today's records hold only those that lost to it. A schedule of Weft's own
/// then stays the choice, as it does in a project, and the rule-based kernel does not win for want of rivals.
void choose_recalled(Results& results, const Compilation& compilation, const ModelKernel& kernel,
                     const std::vector<Record>& records, const std::vector<Record>& outdated) {
  const Record* best = fastest(records);
  const Record* former = fastest(outdated);
  if (former != nullptr && (best == nullptr || former->measurement.microseconds < best->measurement.microseconds)) {
    // One record alone is of a default that was timed.
    if (edition_of(compilation, former->candidate.schedule) == "built-in" && records.size() + outdated.size() > 1) {
      return choose_fastest(results, compilation, kernel, outdated);
    }
    const auto is_rule_based = [](const Record& record) { return record.candidate.schedule == schedule::rule_based; };
    if (std::ranges::all_of(records, is_rule_based)) return;
  }
  if (!only_default_timed(kernel, records)) choose_fastest(results, compilation, kernel, records);
}

/// Drops what was measured with another text of a template than the compilation's.
void forget_edited(Results& results, const Compilation& compilation, const ModelKernel& kernel) {
  const KernelResults& known = results_of(compilation, results, kernel);
  std::set<std::string> edited;
  for (const auto& [name, edition] : known.templates) {
    const std::string present = edition_of(compilation, name);
    if (!present.empty() && present != edition) edited.insert(name);
  }
  if (edited.empty()) return;
  KernelResults kept = known;
  std::erase_if(kept.trials, [&](const Trial& trial) { return edited.contains(trial.schedule.name); });
  std::erase_if(kept.templates, [&](const auto& entry) { return edited.contains(entry.first); });
  if (edited.contains(kernel.candidates.front().schedule)) {
    std::erase_if(kept.baselines, [](const Baseline& own) { return own.name == "untuned" || own.name == "unfused"; });
  }
  results.kernels[kernel.key] = std::make_shared<const KernelResults>(std::move(kept));
}

/// Gives the schedules that a project chose for an earlier release's kernels to their successors, and lists the rest.
void carry_choices(const Compilation& compilation, const Decisions& decisions, Results& results,
                   std::vector<std::string>& warnings) {
  const auto is_orphan = [&](const auto& entry) { return !compiler::has_kernel(compilation, entry.first); };
  const auto is_unknown = [&](const ModelKernel& kernel) {
    return !results.chosen.contains(kernel.key) && !results.kernels.contains(kernel.key);
  };
  // Slicing takes one repeat from a kernel, which may keep its key.
  const auto is_slice = [](const graph::ChoicePoint& point) { return point.on && point.kind == passes::slice_choice; };
  const auto may_have_lost = [&] {
    return std::ranges::any_of(results.chosen, is_orphan) ||
           (!results.chosen.empty() && std::ranges::any_of(compilation.choice_points, is_slice));
  };
  if (!may_have_lost() || std::ranges::none_of(compilation.kernels, is_unknown)) return;
  for (const compiler::EarlierKernel& earlier : compiler::earlier_kernels(compilation, decisions)) {
    const auto chosen = results.chosen.extract(earlier.key);
    if (chosen.empty()) continue;
    bool applies = false;
    for (const KernelId id : earlier.successors) {
      const auto schedule = compiler::carried(compilation, compilation.kernels[id], chosen.mapped());
      if (schedule) results.chosen.try_emplace(compilation.kernels[id].key, *schedule);
      applies = applies || schedule;
    }
    if (applies) continue;
    warnings.push_back(
        fmt::format("The schedule '{}' that the project chose for {} no longer applies: this version of "
                    "Weft does that work in other kernels.",
                    to_string(chosen.mapped()), earlier.name));
  }

  // The import, or the rules of precision, may have changed a kernel too. Then only the gap that it leaves shows.
  std::string unknown;
  for (const ModelKernel& kernel : compilation.kernels) {
    if (is_unknown(kernel)) unknown += (unknown.empty() ? "" : ", ") + kernel.name;
  }
  const bool is_tuned = 2 * std::ranges::count_if(compilation.kernels, is_unknown) <= std::ssize(compilation.kernels);
  const bool is_plain = compilation.graph.symbols.empty() && decisions.split.empty() && decisions.fuse.empty() &&
                        decisions.keep_in_float32.empty();
  if (!unknown.empty() && is_tuned && is_plain && may_have_lost()) {
    warnings.push_back(
        fmt::format("The project was tuned with other kernels in place of {}, and their schedules do not "
                    "apply. Tune it again.",
                    unknown));
  }
}

}  // namespace

client::Worker& Session::Parts::worker(const std::string& target, int threads, const Progress& progress) {
  Started& entry = start(*this, {environment.worker, environment.cache, target, threads});
  if (!entry.device) entry.device = entry.worker->device(progress);
  return *entry.worker;
}

client::Worker& Session::Parts::compiler_for(const Target& target, const Progress& progress) {
  for (const Started& entry : started) {
    if (entry.device && serves(*entry.device, target)) return *entry.worker;
  }
  const client::Options options = options_for(environment, target);
  return worker(options.target, options.threads, progress);
}

client::Worker& Session::Parts::runner_for(const Target& target, const Progress& progress) {
  client::Worker& runner = compiler_for(target, progress);
  const std::string absence = runner.device(progress).absence;
  if (!absence.empty()) {
    fail(ErrorKind::failed, "nothing can run for {} on {}: {}", target.architecture, runner.name(), absence);
  }
  return runner;
}

Session::Parts::Tuners Session::Parts::tuners_for(const Target& target, const Progress& progress) {
  Tuners tuners = {.all = {&runner_for(target, progress)}};
  for (const std::string& command : environment.helpers) {
    client::Options options = options_for(environment, target);
    options.command = command;
    tuners.all.push_back(tuners.helpers.emplace_back(std::make_unique<client::Worker>(options)).get());
  }
  return tuners;
}

Database& Session::Parts::database(const Progress& progress) {
  if (!opened_database) opened_database = std::make_unique<Database>(environment.cache, progress);
  opened_database->serve(progress);
  return *opened_database;
}

Session::Session(Environment environment) : parts_(std::make_unique<Parts>(Parts{std::move(environment)})) {}
Session::~Session() = default;

const Environment& Session::environment() const { return parts_->environment; }

std::vector<TargetOption> Session::targets(const Progress& progress) {
  std::vector<TargetOption> options = {target_for({}, progress)};
  const bool has_gpu = options[0].target.is_gpu();
  if (has_gpu) options.push_back(target_for({.settings = {.target = "cpu"}}, progress));
  for (const std::string architecture : {"sm_90", "sm_80"}) {
    const Target gpu = typical_gpu(architecture);
    if (has_gpu && gpu.capability >= options[0].target.capability) continue;
    options.push_back({"cuda:" + architecture, gpu, has_gpu ? "" : "there is no usable GPU"});
  }
  options.push_back({"sim", typical_gpu(std::string(usual_architecture), Backend::sim), ""});
  return options;
}

TargetOption Session::target_for(const Document& document, const Progress& progress) {
  const Settings& settings = document.settings;
  const std::optional<Target>& measured = document.results.device;
  std::string asked = settings.target;
  if (asked == "cuda" && !parts_->worker("", 0, progress).device(progress).target.is_gpu()) {
    asked = "cuda:" + (measured ? measured->architecture : std::string(usual_architecture));
  } else if (asked == "cuda") {
    asked = "";
  }
  const int threads = settings.target.empty() || settings.target == "cpu" ? settings.threads : 0;
  const protocol::Device device = parts_->worker(asked, threads, progress).device(progress);

  TargetOption option{settings.target, device.target, device.absence};
  if (option.name.empty()) option.name = device.target.is_gpu() ? "cuda" : "cpu";
  if (!device.absence.empty() && measured && serves(device, *measured)) option.target = *measured;
  return option;
}

Results Session::recall(const Compilation& compilation, const Document& document, const Progress& progress) {
  Results results = document.results;
  const protocol::Device device = known_device(*parts_, compilation.target);
  carry_choices(compilation, document.decisions, results, parts_->warnings);
  for (const ModelKernel& kernel : compilation.kernels) {
    const std::vector<Record> records =
        parts_->database(progress).records(kernel.workload.key, device, compilation.registry);
    forget_edited(results, compilation, kernel);
    add_trials(results, compilation, kernel, trials_of(records));
    const auto locked = results.chosen.find(kernel.key);
    if (locked != results.chosen.end()) {
      const std::string obstacle = obstacle_to(compilation, kernel, locked->second);
      if (obstacle.empty()) continue;
      parts_->warnings.push_back(fmt::format("{} can no longer run as '{}', which the project chose: {}", kernel.name,
                                             to_string(locked->second), obstacle));
      results.chosen.erase(locked);
    }
    const std::vector<Record> outdated =
        parts_->database(progress).outdated_records(kernel.workload.key, device, compilation.registry);
    choose_recalled(results, compilation, kernel, records, outdated);
  }
  raise_ceilings(compilation, results);
  return results;
}

std::vector<std::string> Session::take_warnings() {
  std::vector<std::string> warnings = std::exchange(parts_->warnings, {});
  const auto add = [&](const std::vector<std::string>& more) {
    warnings.insert(warnings.end(), more.begin(), more.end());
  };
  for (const Parts::Started& started : parts_->started) add(started.worker->take_warnings());
  if (parts_->opened_database) add(parts_->opened_database->take_warnings());
  return warnings;
}

}  // namespace weft::tuner
