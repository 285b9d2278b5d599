#pragma once

#include <algorithm>
#include <list>
#include <mutex>

namespace weft::compiler {

/// Remembers the latest results of a stage by its inputs. Any thread may use it.
template <class Key, class Value>
class Memo {
 public:
  explicit Memo(size_t capacity) : capacity_(capacity) {}

  /// The value for `key`, from `compute()` unless it is remembered. Threads that ask at once may each compute it.
  template <class Compute>
  Value get(const Key& key, const Compute& compute) {
    {
      const std::lock_guard lock(mutex_);
      const auto found = std::ranges::find(entries_, key, &Entry::first);
      if (found != entries_.end()) {
        entries_.splice(entries_.begin(), entries_, found);
        return found->second;
      }
    }
    Value value = compute();
    const std::lock_guard lock(mutex_);
    entries_.emplace_front(key, value);
    if (entries_.size() > capacity_) entries_.pop_back();
    return value;
  }

 private:
  using Entry = std::pair<Key, Value>;

  size_t capacity_;
  std::mutex mutex_;
  std::list<Entry> entries_;  ///< The last used first.
};

}  // namespace weft::compiler
