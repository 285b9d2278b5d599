#include "tuner/results.h"

#include <algorithm>
#include <cmath>
#include <numeric>
#include <unordered_map>

#include "support/error.h"
#include "support/units.h"

namespace weft::tuner {
namespace {

/// Union-find over the numbers below a count.
class Sets {
 public:
  explicit Sets(size_t count) : parents_(count) { std::iota(parents_.begin(), parents_.end(), size_t{0}); }

  size_t find(size_t member) {
    while (parents_[member] != member) member = parents_[member] = parents_[parents_[member]];
    return member;
  }
  void join(size_t first, size_t second) { parents_[find(first)] = find(second); }

 private:
  std::vector<size_t> parents_;
};

}  // namespace

std::string_view name_of(Outcome outcome) {
  constexpr std::array<std::string_view, 5> names = {"untried", "measured", "checked", "rejected", "failed"};
  return names[static_cast<size_t>(outcome)];
}

std::string_view name_of(Verdict verdict) {
  constexpr std::array<std::string_view, 3> names = {"faster", "same", "slower"};
  return names[static_cast<size_t>(verdict)];
}

std::string describe(const Comparison& comparison) {
  const auto& [ratio, low, high, other_us, pairs, decided] = comparison;
  const std::string times = fmt::format("{} against {}", format_value(comparison.us(), Unit::microseconds),
                                        format_value(other_us, Unit::microseconds));
  const auto differing = [&](double factor, double least, double most) {
    const int decimals = least < 1.01 ? 3 : 2;
    return fmt::format("{:.2f}× {} ({:.{}f} to {:.{}f}): {}", factor, name_of(comparison.verdict()), least, decimals,
                       most, decimals, times);
  };
  if (comparison.verdict() == Verdict::faster) return differing(1 / ratio, 1 / high, 1 / low);
  if (comparison.verdict() == Verdict::slower) return differing(ratio, low, high);
  return fmt::format("no different{} ({:+.1f}% to {:+.1f}% in time): {}", decided ? "" : " within the noise",
                     100 * (low - 1), 100 * (high - 1), times);
}

std::string device_label(const Target& target) {
  if (target.backend == Backend::sim) return "simulated " + target.architecture;
  if (target.is_gpu()) return target.name;
  return fmt::format("{}, {} thread{}", target.name, target.processors, target.processors == 1 ? "" : "s");
}

std::vector<MatchedKernels> compare_runs(const Run& before, const Run& after) {
  const size_t split = before.kernels.size();
  const size_t count = split + after.kernels.size();
  const auto kernel = [&](size_t i) -> const KernelTime& {
    return i < split ? before.kernels[i] : after.kernels[i - split];
  };

  // Kernels that cover the very same nodes pair off first. A cheap node may be computed in many kernels, such as a
  // mask in every layer, and would otherwise join them all.
  Sets sets(count);
  std::vector<bool> paired(count);
  std::multimap<std::vector<std::string>, size_t> waiting;
  for (size_t i = 0; i < split; ++i) waiting.emplace(kernel(i).nodes, i);
  for (size_t i = split; i < count; ++i) {
    const auto twin = waiting.lower_bound(kernel(i).nodes);
    if (twin == waiting.end() || twin->first != kernel(i).nodes) continue;
    sets.join(i, twin->second);
    paired[i] = paired[twin->second] = true;
    waiting.erase(twin);
  }
  std::unordered_map<std::string_view, size_t> owners;
  for (size_t i = 0; i < count; ++i) {
    if (paired[i]) continue;
    for (const std::string& node : kernel(i).nodes) sets.join(i, owners.try_emplace(node, i).first->second);
  }

  std::vector<MatchedKernels> matches;
  std::unordered_map<size_t, size_t> positions;
  for (size_t i = 0; i < count; ++i) {
    const auto [position, is_new] = positions.try_emplace(sets.find(i), matches.size());
    MatchedKernels& match = is_new ? matches.emplace_back() : matches[position->second];
    (i < split ? match.before : match.after).push_back(i < split ? i : i - split);
    (i < split ? match.before_us : match.after_us) += kernel(i).us;
  }
  std::stable_sort(matches.begin(), matches.end(), [](const MatchedKernels& left, const MatchedKernels& right) {
    return std::abs(left.after_us - left.before_us) > std::abs(right.after_us - right.before_us);
  });
  return matches;
}

bool Verification::passed() const { return std::ranges::all_of(outputs, &OutputError::passed); }

double Verification::error() const {
  return outputs.empty() ? 0 : std::ranges::max(outputs, {}, &OutputError::error).error;
}

}  // namespace weft::tuner
