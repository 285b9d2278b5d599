#include "support/cancellation.h"

#include <utility>

namespace weft {
namespace {

thread_local const Progress* current = nullptr;

}  // namespace

CancellationScope::CancellationScope(const Progress& progress) : outer_(std::exchange(current, &progress)) {}

CancellationScope::~CancellationScope() { current = outer_; }

void check_cancellation() {
  if (current != nullptr && current->cancelled()) current->checkpoint();
}

}  // namespace weft
