#include "worker/timing.h"

#include <algorithm>
#include <cmath>

namespace weft::worker {

double quantile(std::vector<double> samples, double share) {
  std::sort(samples.begin(), samples.end());
  const double place = share * static_cast<double>(samples.size() - 1);
  const auto below = static_cast<size_t>(place);
  return std::lerp(samples.at(below), samples.at(std::min(below + 1, samples.size() - 1)), place - std::floor(place));
}

Timing time_runs(const std::function<double(int)>& time_chain, int64_t length, const Effort& effort) {
  if (effort.samples == 0) return {};
  const auto runs = static_cast<double>(length);
  const auto hopeless = [&](double chain) { return effort.hopeless > 0 && chain / runs > effort.hopeless; };
  // One slow run may be the machine's fault, so it takes two to give up.
  double probe = time_chain(1);
  if (hopeless(probe)) probe = std::min(probe, time_chain(1));
  if (hopeless(probe)) return {.median = probe / runs};

  const double repeats = std::clamp(std::ceil(effort.sample_microseconds / std::max(probe, 0.1)), 1.0, 10'000.0);
  // Long runs are steady enough for fewer samples.
  const double affordable = 20 * static_cast<double>(effort.samples) * effort.sample_microseconds / (probe * repeats);
  std::vector<double> samples(
      static_cast<size_t>(std::min(std::max(affordable, 3.0), static_cast<double>(effort.samples))));
  for (double& sample : samples) sample = time_chain(static_cast<int>(repeats)) / runs;
  return {quantile(samples, 0.5), quantile(samples, 0.75) - quantile(samples, 0.25)};
}

}  // namespace weft::worker
