#include "plan/arena.h"

#include <algorithm>
#include <cstdlib>
#include <numeric>

#include "runtime/plan.h"

namespace weft::plan {
namespace {

/// A stretch of the arena, and the last storage placed on it. Whatever may follow that one may follow those before it.
struct Segment {
  int64_t begin = 0;
  int64_t end = 0;
  const Storage* occupant = nullptr;
};

bool may_follow(const Storage& earlier, const Storage& later, const Order& order) {
  const std::vector<int32_t>& firsts = later.writers.empty() ? later.users : later.writers;
  // The last user is the likeliest to refuse.
  return std::all_of(earlier.users.rbegin(), earlier.users.rend(), [&](int32_t user) {
    return std::all_of(firsts.begin(), firsts.end(), [&](int32_t first) { return order.precedes(user, first); });
  });
}

/// Where the tightest run of free segments that holds `bytes` starts; else the run at the end, which can grow.
size_t find_room(const std::vector<Segment>& segments, const Storage& storage, int64_t bytes, const Order& order) {
  size_t best = 0;
  int64_t best_room = 0;
  size_t start = 0;
  for (size_t i = 0; i <= segments.size(); ++i) {
    if (i < segments.size() && may_follow(*segments[i].occupant, storage, order)) continue;
    const int64_t room = i > start ? segments[i - 1].end - segments[start].begin : 0;
    if (room >= bytes && (best_room == 0 || room < best_room)) {
      best = start;
      best_room = room;
    }
    if (i < segments.size()) start = i + 1;
  }
  return best_room > 0 ? best : start;
}

int64_t place(std::vector<Segment>& segments, const Storage& storage, const Order& order) {
  const int64_t bytes = runtime::aligned_size(storage.bytes);
  const auto first = segments.begin() + find_room(segments, storage, bytes, order);
  const int64_t begin = first == segments.begin() ? 0 : (first - 1)->end;
  const int64_t end = begin + bytes;
  const auto kept = std::find_if(first, segments.end(), [&](const Segment& segment) { return segment.end > end; });
  if (kept != segments.end()) kept->begin = end;
  segments.insert(segments.erase(first, kept), {begin, end, &storage});
  return begin;
}

/// Takes the free growing memory that is nearest in size, or a new one. Each is a segment from 0.
int64_t place_growing(std::vector<Segment>& memories, const Storage& storage, const Order& order) {
  Segment* best = nullptr;
  for (Segment& memory : memories) {
    const bool nearer = best == nullptr || std::abs(memory.end - storage.bytes) < std::abs(best->end - storage.bytes);
    if (nearer && may_follow(*memory.occupant, storage, order)) best = &memory;
  }
  if (best == nullptr) best = &memories.emplace_back();
  *best = {0, std::max(best->end, storage.bytes), &storage};
  return best - memories.data();
}

}  // namespace

Arena lay_out(const std::vector<Storage>& storages, const Order& order) {
  std::vector<size_t> by_birth(storages.size());
  std::iota(by_birth.begin(), by_birth.end(), 0);
  std::erase_if(by_birth,
                [&](size_t i) { return (storages[i].bytes == 0 && !storages[i].grows) || storages[i].users.empty(); });
  std::stable_sort(by_birth.begin(), by_birth.end(),
                   [&](size_t left, size_t right) { return storages[left].users[0] < storages[right].users[0]; });
  Arena arena{std::vector<int64_t>(storages.size())};
  std::vector<Segment> segments;
  std::vector<Segment> growing;
  for (const size_t i : by_birth) {
    arena.offsets[i] =
        storages[i].grows ? place_growing(growing, storages[i], order) : place(segments, storages[i], order);
  }
  arena.growing_count = static_cast<int32_t>(growing.size());
  arena.bytes = segments.empty() ? 0 : segments.back().end;
  return arena;
}

}  // namespace weft::plan
