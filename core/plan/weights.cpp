#include "plan/weights.h"

#include <algorithm>
#include <cstring>

#include "support/error.h"
#include "support/product.h"

namespace weft::plan {
namespace {

using graph::Constant;
using graph::ConstantPtr;

using Replacements = std::map<const Constant*, ConstantPtr>;

/// Null if the recipe reaches stored values that have no replacement.
ConstantPtr replace_inputs(const ConstantPtr& constant, Replacements& replacements) {
  if (const auto known = replacements.find(constant.get()); known != replacements.end()) return known->second;
  if (!constant->body.defined()) return nullptr;
  Constant copy = *constant;
  for (ConstantPtr& input : copy.inputs) {
    input = replace_inputs(input, replacements);
    if (!input) return nullptr;
  }
  return replacements[constant.get()] = std::make_shared<const Constant>(std::move(copy));
}

/// Of a little from each end, which tells most weights apart without paging them in.
size_t fingerprint(std::span<const std::byte> bytes) {
  const std::string_view text(reinterpret_cast<const char*>(bytes.data()), bytes.size());
  const size_t sample = std::min<size_t>(text.size(), 256);
  const std::hash<std::string_view> hash;
  return hash(text.substr(0, sample)) * 31 + hash(text.substr(text.size() - sample)) + text.size();
}

}  // namespace

int64_t bytes_of(const Constant& constant) { return product_of(constant.shape) * size_of(constant.type); }

int64_t WeightTable::add(const ConstantPtr& constant, bool looked_up) {
  const auto [entry, is_new] = places_.emplace(representative(constant), weights_.size());
  if (is_new) {
    weights_.push_back({bytes_, constant, looked_up});
    // Even an empty weight has an offset of its own, by which a plan names it.
    bytes_ += runtime::aligned_size(std::max<int64_t>(bytes_of(*constant), 1));
  }
  Weight& weight = weights_[entry->second];
  weight.looked_up = weight.looked_up && looked_up;
  return weight.offset;
}

const Constant* WeightTable::representative(const ConstantPtr& constant) {
  if (const auto known = representatives_.find(constant); known != representatives_.end()) return known->second;
  size_t hash = constant->body.defined() ? constant->body->hash : fingerprint(constant->stored.bytes());
  for (const ConstantPtr& input : constant->inputs)
    hash = hash * 31 + std::hash<const Constant*>()(representative(input));
  std::vector<const Constant*>& similar = by_hash_[hash];
  auto same =
      std::find_if(similar.begin(), similar.end(), [&](const Constant* other) { return equal(*constant, *other); });
  if (same == similar.end()) same = similar.insert(same, constant.get());
  return representatives_[constant] = *same;
}

bool WeightTable::equal(const Constant& left, const Constant& right) {
  if (left.type != right.type || left.shape != right.shape || left.body.defined() != right.body.defined()) return false;
  if (!left.body.defined()) {
    const std::span<const std::byte> bytes = left.stored.bytes();
    const std::byte* other = right.stored.bytes().data();
    return bytes.empty() || bytes.data() == other || std::memcmp(bytes.data(), other, bytes.size()) == 0;
  }
  const auto same = [&](const ConstantPtr& one, const ConstantPtr& other) {
    return representatives_.at(one) == representatives_.at(other);
  };
  return left.body == right.body &&
         std::equal(left.inputs.begin(), left.inputs.end(), right.inputs.begin(), right.inputs.end(), same);
}

std::optional<std::vector<schedule::BufferSource>> transfer(std::vector<schedule::BufferSource> bindings,
                                                            const schedule::Workload& from,
                                                            const schedule::Workload& to) {
  if (from.graph.tensors.size() != to.graph.tensors.size()) return std::nullopt;
  Replacements replacements;
  for (size_t i = 0; i < from.graph.tensors.size(); ++i) {
    const ConstantPtr& old = from.graph.tensors[i].constant;
    const ConstantPtr& replacement = to.graph.tensors[i].constant;
    if (!old != !replacement) return std::nullopt;
    // Where `from` uses one constant twice and `to` has two, a recipe does not say which it means.
    if (old && replacements.emplace(old.get(), replacement).first->second != replacement) return std::nullopt;
  }
  const std::vector<schedule::BufferSource> originals = bindings;  // The keys of `replacements` point into these.
  for (schedule::BufferSource& binding : bindings) {
    if (!binding.weight) continue;
    binding.weight = replace_inputs(binding.weight, replacements);
    if (!binding.weight) return std::nullopt;
  }
  return bindings;
}

void compute_weights(const Build& build, const std::function<void(int64_t, std::span<const std::byte>)>& receive) {
  for (const Weight& weight : build.weights) receive(weight.offset, graph::materialize(*weight.constant).bytes());
}

}  // namespace weft::plan
