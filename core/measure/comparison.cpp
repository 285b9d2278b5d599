#include "measure/comparison.h"

#include <algorithm>
#include <cmath>
#include <random>
#include <set>

#include "measure/parts.h"
#include "tuner/client/held_model.h"

namespace weft::measure {
namespace {

constexpr double turn_seconds = 0.008;
constexpr size_t fewest_pairs = 6;  // Their range holds the true median 97 times in 100.
constexpr size_t enough_pairs = 16;
constexpr size_t most_pairs = 1000;
// The interval is looked at after every pair, and each look is another chance to be wrong. So each is far stricter than
// the 5% that is allowed in all.
constexpr double risk_of_a_look = 0.002;

double median_of(std::vector<double> values) {
  std::ranges::sort(values);
  return (values[(values.size() - 1) / 2] + values[values.size() / 2]) / 2;
}

/// How many of `count` sorted samples to drop at each end, so that the rest enclose the true median. This is the sign
/// test, which assumes nothing of the noise.
size_t samples_to_drop(size_t count) {
  double term = std::pow(0.5, count);
  double tail = term;
  for (size_t dropped = 0;; ++dropped) {
    term *= static_cast<double>(count - dropped) / static_cast<double>(dropped + 1);
    tail += term;
    if (2 * tail > risk_of_a_look) return dropped;
  }
}

/// The kernels of `side` that `other` lacks, by whether they are tuned. One with a single schedule is neither.
struct OwnKernels {
  OwnKernels(const Contender& side, const Contender& other) {
    std::set<std::string_view> shared;
    for (const ModelKernel& kernel : other.compilation->kernels) shared.insert(kernel.key);
    for (KernelId id = 0; id < std::ssize(side.compilation->kernels); ++id) {
      const ModelKernel& kernel = side.compilation->kernels[id];
      if (shared.contains(kernel.key) || !tuner::has_alternatives(kernel)) continue;
      const tuner::Basis basis = choice_of(*side.compilation, side.document, id).basis;
      if (basis == tuner::Basis::untuned) untuned.push_back(id);
      any_tuned = any_tuned || basis == tuner::Basis::tuned;
    }
  }

  std::vector<KernelId> untuned;
  bool any_tuned = false;
};

}  // namespace

double bias_of(const Target& target) { return target.is_gpu() ? 0.005 : 0.03; }

Comparison compare_pairs(const std::vector<std::pair<double, double>>& pairs, double bias) {
  std::vector<double> ratios;
  std::vector<double> others;
  for (const auto& [subject, other] : pairs) {
    // A model that launches nothing may take no time at all.
    ratios.push_back(std::max(subject, 1e-3) / std::max(other, 1e-3));
    others.push_back(other);
  }
  std::ranges::sort(ratios);
  const size_t dropped = samples_to_drop(ratios.size());
  const double low = ratios[dropped];
  const double high = ratios[ratios.size() - 1 - dropped];
  Comparison result{.ratio = median_of(ratios),
                    .low = low / (1 + bias),
                    .high = high * (1 + bias),
                    .other_us = median_of(others),
                    .pairs = std::ssize(pairs)};
  result.decided = result.verdict() != Verdict::same || (low * (1 + bias) >= 1 && high <= 1 + bias);
  return result;
}

Comparison compare(const Timer& subject, const Timer& other, const ComparisonOptions& options,
                   const Progress& progress) {
  const std::string stage = "Timing in turns";
  // A coin picks who goes first, so that no periodic disturbance favours a side.
  std::mt19937 coin(std::random_device{}());
  std::vector<std::pair<double, double>> pairs;
  progress.report(stage);
  subject(turn_seconds);
  other(turn_seconds);
  for (const Stopwatch watch;;) {
    progress.checkpoint();
    if (const double elapsed = watch.seconds(); !pairs.empty()) {
      const double longest =
          std::max({options.seconds, elapsed, elapsed * fewest_pairs / static_cast<double>(pairs.size())});
      progress.report(stage, elapsed / longest, longest - elapsed);
    }
    auto& [subject_us, other_us] = pairs.emplace_back();
    const bool subject_first = coin() % 2 == 0;
    if (subject_first) subject_us = subject(turn_seconds);
    other_us = other(turn_seconds);
    if (!subject_first) subject_us = subject(turn_seconds);
    if (pairs.size() < fewest_pairs) continue;

    const Comparison result = compare_pairs(pairs, options.bias);
    // A difference is worth a few more turns, until its size is known too.
    const double scatter = std::log(result.high / result.low) - 2 * std::log1p(options.bias);
    const bool sized = result.verdict() == Verdict::same || scatter < std::abs(std::log(result.ratio)) / 2;
    if (pairs.size() >= enough_pairs && result.decided && sized) return result;
    if (pairs.size() == most_pairs || watch.seconds() > options.seconds) return result;
  }
}

Timer timer_for(Session& session, const Compilation& compilation, const Document& document, const Tensors& inputs,
                const Progress& progress) {
  if (compilation.target.backend == Backend::sim) fail(ErrorKind::invalid, "the simulator measures no times");
  client::Worker& runner = session.parts().runner_for(compilation.target, progress);
  const auto model = std::make_shared<client::HeldModel>(
      runner, build_model(compilation, document, progress),
      ordered_inputs(compilation.graph, inputs.empty() ? random_data(*compilation.import).inputs : inputs), progress);
  return [model, progress](double seconds) { return model->time(seconds, progress); };
}

Comparison compare(Session& session, const Contender& subject, const Contender& other, const Tensors& inputs,
                   double seconds, const Progress& progress) {
  const Timer first = timer_for(session, *subject.compilation, subject.document, inputs, progress);
  const Timer second = timer_for(session, *other.compilation, other.document, inputs, progress);
  const double bias = std::max(bias_of(subject.compilation->target), bias_of(other.compilation->target));
  return compare(first, second, {seconds, bias}, progress);
}

bool unequally_tuned(const Contender& first, const Contender& second) {
  const OwnKernels left(first, second);
  const OwnKernels right(second, first);
  return (left.any_tuned && !right.untuned.empty()) || (right.any_tuned && !left.untuned.empty());
}

Judgement judge_change(Session& session, Contender before, Contender after, const tuner::TuneOptions& tuning,
                       const Tensors& inputs, const Progress& progress) {
  const OwnKernels removed(before, after);
  const OwnKernels added(after, before);
  const auto tune_own = [&](Contender& side, const OwnKernels& own, tuner::TuneOptions options) {
    options.kernels = own.untuned;
    if (own.untuned.empty()) return;
    side.document.results = tune(session, *side.compilation, side.document, options, progress).results;
    progress.checkpoint();
  };
  if (removed.any_tuned || added.any_tuned) {
    tune_own(before, removed, {.budget_seconds = tuning.budget_seconds});
    tune_own(after, added, tuning);
  }
  return {after.document.results, compare(session, after, before, inputs, ComparisonOptions().seconds, progress)};
}

}  // namespace weft::measure
