#include "runtime/entries.h"

#include <algorithm>
#include <cstring>

namespace weft::runtime {

Entries::Entries(std::shared_ptr<const Executable> model, const std::vector<std::string_view>& mirrored,
                 int64_t cache_limit)
    : model_(std::move(model)), plan_(model_->plan()), cache_(model_->device(), plan_, cache_limit), shapes_(plan_) {
  Device& device = model_->device();
  std::vector<int64_t> offsets(plan_.states.size());
  int64_t bytes = 0;
  for (const bool is_mirrored : {true, false}) {
    for (size_t i = 0; i < offsets.size(); ++i) {
      const State& state = plan_.states[i];
      if (state.token_bytes > 0 || (std::ranges::count(mirrored, state.name) > 0) != is_mirrored) continue;
      offsets[i] = bytes;
      bytes += aligned_size(state.bytes);
    }
    if (is_mirrored) mirrored_bytes_ = bytes;
  }
  memory_ = device.allocate(bytes + plan_.arena_bytes + buffer_alignment);
  mirror_ = device.allocate_pinned(mirrored_bytes_);
  std::memset(mirror_.get(), 0, mirrored_bytes_);
  for (size_t i = 0; i < offsets.size(); ++i) {
    addresses_.push_back(plan_.states[i].token_bytes > 0 ? cache_.address(i) : memory_.get() + offsets[i]);
  }
  queue_ = device.make_queue();
  engine_.emplace(*model_, *queue_, shapes_, memory_.get() + bytes, addresses_);
}

std::byte* Entries::on_device(std::string_view state) const {
  const auto found = std::ranges::find(plan_.states, state, &State::name);
  return found == plan_.states.end() ? nullptr : static_cast<std::byte*>(addresses_[found - plan_.states.begin()]);
}

int64_t Entries::most_of(std::string_view entry) const {
  int64_t most = 0;
  for (const Variant& variant : plan_.variants) {
    if (variant.entry == entry) most = std::max(most, variant.most[0]);
  }
  return most;
}

void Entries::run(std::span<const Run> runs) {
  std::vector<size_t> variants;
  std::vector<int64_t> values;
  for (const Run& wanted : runs) {
    const auto found = std::ranges::find_if(plan_.variants, [&](const Variant& variant) {
      return variant.entry == wanted.first && wanted.second >= variant.least[0] && wanted.second <= variant.most[0];
    });
    if (found == plan_.variants.end()) {
      throw Error(Status::internal,
                  "the plan has no entry '" + std::string(wanted.first) + "' for " + std::to_string(wanted.second));
    }
    variants.push_back(found - plan_.variants.begin());
    values.push_back(wanted.second);
  }
  engine_->run_joined(variants, values);
}

}  // namespace weft::runtime
