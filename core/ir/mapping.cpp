#include "ir/mapping.h"

#include <algorithm>

#include "ir/simplify.h"
#include "support/error.h"

namespace weft::ir {

TaskMapping::TaskMapping(Factor factor) {
  ensure(std::ranges::all_of(factor.shape, [](int64_t extent) { return extent > 0; }), "a task mapping is empty");
  factors_.push_back(std::move(factor));
}

TaskMapping TaskMapping::spatial(std::vector<int64_t> shape) { return TaskMapping({true, std::move(shape)}); }

TaskMapping TaskMapping::repeat(std::vector<int64_t> shape) { return TaskMapping({false, std::move(shape)}); }

TaskMapping operator*(TaskMapping outer, const TaskMapping& inner) {
  ensure(outer.rank() == inner.rank(), "task mappings of ranks {} and {} are composed", outer.rank(), inner.rank());
  outer.factors_.insert(outer.factors_.end(), inner.factors_.begin(), inner.factors_.end());
  return outer;
}

std::vector<int64_t> TaskMapping::shape() const {
  std::vector<int64_t> shape(rank(), 1);
  for (const Factor& factor : factors_) {
    for (size_t d = 0; d < rank(); ++d) shape[d] *= factor.shape[d];
  }
  return shape;
}

int64_t TaskMapping::count(bool spatial) const {
  int64_t product = 1;
  for (const Factor& factor : factors_) {
    if (factor.spatial != spatial) continue;
    for (const int64_t extent : factor.shape) product *= extent;
  }
  return product;
}

int64_t TaskMapping::workers() const { return count(true); }

int64_t TaskMapping::slots() const { return count(false); }

std::vector<int64_t> TaskMapping::loops() const {
  std::vector<int64_t> extents;
  for (const Factor& factor : factors_) {
    for (const int64_t extent : factor.shape) {
      if (!factor.spatial && extent > 1) extents.push_back(extent);
    }
  }
  return extents;
}

// Each extent of each factor is one digit of a task's coordinate. The spatial digits together spell the worker.
Indices TaskMapping::task(const Expr& worker, const Indices& counters) const {
  ensure(counters.size() == loops().size(), "{} is given {} counters", to_string(), counters.size());
  Indices coordinates(rank(), 0);
  int64_t weight = workers();
  size_t next_counter = 0;
  for (const Factor& factor : factors_) {
    for (size_t d = 0; d < rank(); ++d) {
      const int64_t extent = factor.shape[d];
      if (extent == 1) continue;
      if (factor.spatial) weight /= extent;
      const Expr digit = factor.spatial ? worker / weight % extent : counters[next_counter++];
      coordinates[d] = coordinates[d] * extent + digit;
    }
  }
  return simplify(coordinates);
}

std::vector<int32_t> TaskMapping::owners() const {
  // A worker's number is a sum with a term for each coordinate, so the table is an outer sum of short ones.
  std::vector<std::vector<int64_t>> terms(rank(), {0});
  int64_t weight = workers();
  const auto outer_sum = [](const std::vector<int64_t>& outer, int64_t extent, const auto& inner) {
    std::vector<int64_t> sums;
    sums.reserve(outer.size() * extent);
    for (const int64_t value : outer) {
      for (int64_t i = 0; i < extent; ++i) sums.push_back(value + inner(i));
    }
    return sums;
  };
  for (const Factor& factor : factors_) {
    for (size_t d = 0; d < rank(); ++d) {
      if (factor.spatial) weight /= factor.shape[d];
      terms[d] = outer_sum(terms[d], factor.shape[d], [&](int64_t i) { return factor.spatial ? i * weight : 0; });
    }
  }
  std::vector<int64_t> table = {0};
  for (const auto& term : terms) table = outer_sum(table, std::ssize(term), [&](int64_t i) { return term[i]; });
  return {table.begin(), table.end()};
}

std::string TaskMapping::to_string() const {
  std::string text;
  for (const Factor& factor : factors_) {
    if (!text.empty()) text += " * ";
    text += factor.spatial ? "spatial(" : "repeat(";
    for (size_t d = 0; d < rank(); ++d) text += (d > 0 ? ", " : "") + std::to_string(factor.shape[d]);
    text += ")";
  }
  return text;
}

}  // namespace weft::ir
