#include "measure/timeline.h"

#include <algorithm>
#include <numeric>

#include "measure/launch_overhead.h"

namespace weft::measure {
namespace {

std::vector<size_t> order_by(const std::vector<Span>& timeline, double Span::*time) {
  std::vector<size_t> order(timeline.size());
  std::iota(order.begin(), order.end(), size_t{0});
  std::ranges::stable_sort(order, {}, [&](size_t i) { return timeline[i].*time; });
  return order;
}

Frame& child_of(Frame& parent, const std::string& name, fusion::GroupId group) {
  const auto found = std::find_if(parent.children.rbegin(), parent.children.rend(), [&](const Frame& child) {
    return child.name == name && (group < 0 ? !child.children.empty() : child.group >= 0);
  });
  return found != parent.children.rend() ? *found : parent.children.emplace_back(Frame{name, 0, group});
}

}  // namespace

double length_of(const std::vector<Span>& timeline) {
  if (timeline.empty()) return 0;
  return std::ranges::max(timeline, {}, &Span::end_us).end_us - launch_overhead(timeline);
}

std::vector<double> contributions(const std::vector<Span>& timeline) {
  // Going back from the end, each stretch in which anything runs belongs to the running launch that ends first.
  const std::vector<size_t> order = order_by(timeline, &Span::end_us);
  std::vector<double> times(timeline.size());
  std::vector<size_t> running;  // The first to end is last.
  double now = order.empty() ? 0 : timeline[order.back()].end_us;
  const auto go_back_to = [&](double time) {
    while (!running.empty() && now > time) {
      const double start = timeline[running.back()].start_us;
      const double stop = std::clamp(start, time, now);
      times[running.back()] += now - stop;
      now = stop;
      if (start >= now) running.pop_back();
    }
    now = time;
  };
  for (auto launch = order.rbegin(); launch != order.rend(); ++launch) {
    go_back_to(timeline[*launch].end_us);
    running.push_back(*launch);
  }
  go_back_to(std::min(now, 0.0));
  return times;
}

std::vector<int> lanes_of(const std::vector<Span>& timeline) {
  std::vector<int> lanes(timeline.size());
  std::vector<double> ends;
  for (const size_t launch : order_by(timeline, &Span::start_us)) {
    const auto free = std::ranges::find_if(ends, [&](double end) { return end <= timeline[launch].start_us; });
    lanes[launch] = static_cast<int>(free - ends.begin());
    (free == ends.end() ? ends.emplace_back() : *free) = timeline[launch].end_us;
  }
  return lanes;
}

Frame flame_graph(const Compilation& compilation, const Run& run) {
  const std::vector<onnx::Node>& nodes = compilation.import->model->onnx.graph.nodes;
  const std::vector<std::string> no_scope;
  const double overhead = launch_overhead(run.timeline);
  Frame root{"the whole run", overhead};
  if (overhead > 0) root.children.push_back({launch_overhead_name, overhead});
  for (fusion::GroupId group = 0; group < std::ssize(run.kernels); ++group) {
    const tuner::KernelTime& kernel = run.kernels[group];
    const std::vector<graph::NodeId>& origins =
        compilation.graph.operators[compilation.partition.groups.at(group).anchor].origins;
    Frame* frame = &root;
    root.us += kernel.us;
    for (const std::string& scope : origins.empty() ? no_scope : nodes[origins.front()].scope) {
      frame = &child_of(*frame, scope, -1);
      frame->us += kernel.us;
    }
    child_of(*frame, kernel.name, group).us += kernel.us;
  }
  if (const double gaps = overhead + length_of(run.timeline) - root.us; gaps > 1e-3) {
    root.children.push_back({"between kernels", gaps});
    root.us += gaps;
  }
  return root;
}

}  // namespace weft::measure
