#include "script/template.h"

#include <algorithm>

#include "script/elaborator.h"

namespace weft::script {
namespace {

constexpr size_t max_points = 20'000;

}  // namespace

// A depth-first walk of the tree of choices. Each run replays the path so far, and takes first options beyond it.
std::vector<Point> enumerate(const Template& schedule, const Problem& problem) {
  struct Fork {
    size_t taken;
    size_t count;
  };
  std::vector<Fork> path;
  size_t depth = 0;
  const Elaborator::Chooser replay = [&](const std::string& /*name*/, const std::vector<int64_t>& options) {
    if (depth == path.size()) path.push_back({0, options.size()});
    return path[depth++].taken;
  };

  Elaborator elaborator(schedule, problem);
  std::vector<Point> points;
  while (points.size() < max_points) {
    depth = 0;
    points.push_back(elaborator.survey(replay));
    while (!path.empty() && ++path.back().taken == path.back().count) path.pop_back();
    if (path.empty()) return points;
  }
  fail_at(schedule.syntax->definition->location, "the tuning space of `{}` has more than {} points", schedule.name,
          max_points);
}

Instance instantiate(const Template& schedule, const Problem& problem, const Choices& choices) {
  size_t used = 0;
  const Elaborator::Chooser follow = [&](const std::string& name, const std::vector<int64_t>& options) {
    const auto choice = std::ranges::find(choices, name, &Choices::value_type::first);
    if (choice == choices.end()) fail(ErrorKind::unsupported, "{} needs a choice of `{}`", schedule.name, name);
    const auto option = std::ranges::find(options, choice->second);
    if (option == options.end()) {
      fail(ErrorKind::unsupported, "{} has no option {} for `{}`", schedule.name, choice->second, name);
    }
    ++used;
    return static_cast<size_t>(option - options.begin());
  };
  Instance instance = Elaborator(schedule, problem).instantiate(follow);
  if (used != choices.size()) {
    fail(ErrorKind::unsupported, "{} takes {} choices, but is given {}", schedule.name, used, choices.size());
  }
  return instance;
}

}  // namespace weft::script
