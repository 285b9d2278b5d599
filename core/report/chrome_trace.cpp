#include "report/chrome_trace.h"

#include <nlohmann/json.hpp>

#include "measure/launch_overhead.h"
#include "measure/timeline.h"

namespace weft::report {

std::string chrome_trace(const tuner::Run& run) {
  using Json = nlohmann::json;
  Json events = Json::array();
  events.push_back({{"ph", "M"}, {"name", "process_name"}, {"pid", 0}, {"args", {{"name", run.device}}}});
  if (const double overhead = measure::launch_overhead(run.timeline); overhead > 0) {
    events.push_back({{"ph", "X"},
                      {"cat", "overhead"},
                      {"name", measure::launch_overhead_name},
                      {"ts", 0},
                      {"dur", overhead},
                      {"pid", 0},
                      {"tid", 0}});
  }
  const std::vector<int> lanes = measure::lanes_of(run.timeline);
  for (size_t launch = 0; launch < run.timeline.size(); ++launch) {
    const tuner::Span& span = run.timeline[launch];
    const tuner::KernelTime& kernel = run.kernels.at(span.kernel);
    events.push_back({{"ph", "X"},
                      {"cat", "kernel"},
                      {"name", kernel.name},
                      {"ts", span.start_us},
                      {"dur", span.end_us - span.start_us},
                      {"pid", 0},
                      {"tid", lanes[launch]},
                      {"args", {{"schedule", kernel.schedule}, {"nodes", kernel.nodes}}}});
  }
  const Json trace = {{"traceEvents", events},
                      {"displayTimeUnit", "ns"},
                      {"otherData", {{"shapes", run.description}, {"median_latency_us", run.median_us}}}};
  return trace.dump(-1, ' ', true, Json::error_handler_t::replace) + "\n";
}

}  // namespace weft::report
