#include "script/template.h"

#include <algorithm>
#include <bit>
#include <mutex>
#include <unordered_map>

#include "ir/print.h"
#include "ir/rewrite.h"
#include "script/elaborator.h"
#include "support/hash.h"

namespace weft::script {
namespace {

constexpr size_t max_points = 20'000;
/// Of all the spaces that are remembered, which then take some tens of megabytes.
constexpr size_t most_remembered_points = 200'000;

/// All that a script can see before its `launch`.
std::string key_of(const Template& schedule, const Problem& problem) {
  Hasher hasher;
  hasher.add(schedule.name).add(static_cast<int64_t>(schedule.hash));
  const auto add = [&](const ir::Expr& expr) {
    hasher.add(ir::to_string(expr)).add(name_of(expr->type));
    ir::visit(expr, [&](const ir::Expr& node) {
      hasher.add(node->bounds.min).add(node->bounds.max).add(std::bit_cast<int64_t>(node->value));
    });
  };
  // These name every field, so that a new one cannot be forgotten.
  for (const auto& [type, shape, constant, optional, written] : problem.operands) {
    hasher.add(fmt::format("{} {} {} {} {}", name_of(type), shape.size(), constant, optional, written));
    std::ranges::for_each(shape, add);
  }
  for (const auto& [name, value] : problem.attributes) {
    hasher.add(name);
    add(value);
  }
  const auto& [backend, name, architecture, processors, capability, threads, shared, vector_bytes, registers, l1, l2,
               cluster, vnni] = problem.target;
  hasher.add(static_cast<int64_t>(backend)).add(name).add(architecture);
  for (const int64_t number :
       {processors, capability, threads, shared, vector_bytes, registers, l1, l2, cluster, vnni}) {
    hasher.add(number);
  }
  return hasher.digest();
}

std::vector<Point> survey_all(const Template& schedule, const Problem& problem) {
  Elaborator elaborator(schedule, problem);
  std::vector<Point> points;
  while (std::optional<Point> point = elaborator.survey()) {
    if (points.size() == max_points) {
      fail_at(schedule.syntax->definition->location, "the tuning space of `{}` has more than {} points", schedule.name,
              max_points);
    }
    points.push_back(std::move(*point));
  }
  return points;
}

}  // namespace

// Fusion asks for the same spaces as scheduling does, and so do kernels that differ only in their epilogues.
std::vector<Point> enumerate(const Template& schedule, const Problem& problem) {
  static std::mutex mutex;
  static std::unordered_map<std::string, std::vector<Point>> spaces;
  static size_t remembered = 0;
  std::string key = key_of(schedule, problem);
  {
    const std::lock_guard lock(mutex);
    if (const auto found = spaces.find(key); found != spaces.end()) return found->second;
  }
  std::vector<Point> points = survey_all(schedule, problem);
  const std::lock_guard lock(mutex);
  remembered += points.size();
  if (remembered > most_remembered_points) {
    spaces.clear();
    remembered = points.size();
  }
  spaces.emplace(std::move(key), points);
  return points;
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
