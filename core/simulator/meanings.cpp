#include "simulator/meanings.h"

#include <cfloat>
#include <cmath>
#include <cstring>

#include "support/half.h"

namespace weft::simulator {
namespace {

template <bool IsButterfly>
void shuffle(const Step& step) {
  for_lanes(step.lanes, [&](int lane) {
    const int source = static_cast<int>(step.integer(1, lane) ^ (IsButterfly ? lane : 0)) & (warp_size - 1);
    if ((step.lanes & only(source)) == 0) step.fault(only(lane), "shuffle from lane {}, which does not exist", source);
    step.warp.slots[step.result][lane] = step.argument(0)[source];
  });
}

void elect(const Step& step) {
  for_lanes(step.lanes,
            [&](int lane) { step.warp.slots[step.result][lane].integer = lane == first_of(step.lanes) ? 1 : 0; });
}

void ballot(const Step& step) {
  int64_t bits = 0;
  for_lanes(step.lanes, [&](int lane) { bits |= step.integer(0, lane) != 0 ? int64_t{1} << lane : 0; });
  for_lanes(step.lanes, [&](int lane) { step.warp.slots[step.result][lane].integer = bits; });
}

void pack_pair(const Step& step) {
  const auto narrow = static_cast<DType>(step.uniform(0)) == DType::f16 ? to_f16 : to_bf16;
  for_lanes(step.lanes, [&](int lane) {
    const int64_t low = narrow(static_cast<float>(step.argument(1)[lane].real));
    const int64_t high = narrow(static_cast<float>(step.argument(2)[lane].real));
    step.warp.slots[step.result][lane].integer = high << 16 | low;
  });
}

void fma_pair(const Step& step) {
  const bool is_f16 = static_cast<DType>(step.uniform(0)) == DType::f16;
  for_lanes(step.lanes, [&](int lane) {
    int64_t pair = 0;
    for (const int shift : {0, 16}) {
      const auto part = [&](size_t position) {
        return (is_f16 ? from_f16 : from_bf16)(static_cast<uint16_t>(step.integer(position, lane) >> shift));
      };
      pair |= int64_t{(is_f16 ? to_f16 : to_bf16)(std::fma(part(1), part(2), part(3)))} << shift;
    }
    step.warp.slots[step.result][lane].integer = pair;
  });
}

void and_or(const Step& step) {
  for_lanes(step.lanes, [&](int lane) {
    step.warp.slots[step.result][lane].integer =
        (step.integer(0, lane) & step.integer(1, lane)) | step.integer(2, lane);
  });
}

/// Rounds to 10 bits of fraction, halves away from zero.
void to_tf32(const Step& step) {
  for_lanes(step.lanes, [&](int lane) {
    const auto value = static_cast<float>(step.argument(0)[lane].real);
    const uint32_t rounded = std::bit_cast<uint32_t>(value) + 0x1000U;
    step.warp.slots[step.result][lane].integer = (std::isnan(value) ? 0x7FFFFFFFU : rounded) & 0xFFFFE000U;
  });
}

template <int words>
void dot_bytes(const Step& step) {
  for_lanes(step.lanes, [&](int lane) {
    int64_t sum = step.integer(0, lane);
    for (int i = 0; i < 4 * words; ++i) {
      const auto byte = [&](int side) { return step.integer(1 + i / 4 * 2 + side, lane) >> i % 4 * 8; };
      sum += (byte(0) & 0xFF) * static_cast<int8_t>(byte(1));
    }
    step.warp.slots[step.result][lane].integer = static_cast<int32_t>(sum);
  });
}

void dot_halves(const Step& step) {
  for_lanes(step.lanes, [&](int lane) {
    int64_t sum = step.integer(0, lane);
    for (int i = 0; i < 2; ++i) {
      sum += int64_t{static_cast<int16_t>(step.integer(1, lane) >> 16 * i)} *
             static_cast<int8_t>(step.integer(2, lane) >> 8 * i);
    }
    step.warp.slots[step.result][lane].integer = static_cast<int32_t>(sum);
  });
}

void load_word(const Step& step) {
  SharedMemory& shared = step.block().shared;
  for_lanes(step.lanes, [&](int lane) {
    uint32_t word = 0;
    const int64_t address = step.address(0, lane);
    shared.check_range(step, lane, address, sizeof word, sizeof word);
    std::memcpy(&word, shared.load(step, lane, address, sizeof word), sizeof word);
    step.warp.slots[step.result][lane].integer = word;
  });
}

/// The special function unit flushes subnormals to zero, on the way in and out.
template <float (*Function)(float)>
void special_function(const Step& step) {
  const auto flush = [](float value) { return std::abs(value) < FLT_MIN ? std::copysign(0.0F, value) : value; };
  for_lanes(step.lanes, [&](int lane) {
    step.warp.slots[step.result][lane].real = flush(Function(flush(static_cast<float>(step.argument(0)[lane].real))));
  });
}

float power_of_two(float value) { return std::exp2(value); }
float reciprocal(float value) { return 1.0F / value; }
void no_effect(const Step& /*step*/) {}

constexpr std::array value_meanings = {
    Meaning{"ballot", Party::warp, ballot},
    Meaning{"shuffle_xor", Party::warp, shuffle<true>},
    Meaning{"elect", Party::warp, elect},
    Meaning{"shuffle", Party::warp, shuffle<false>},
    Meaning{"pack_pair", Party::thread, pack_pair},
    Meaning{"fma_pair", Party::thread, fma_pair},
    Meaning{"and_or", Party::thread, and_or},
    Meaning{"to_tf32", Party::thread, to_tf32},
    Meaning{"dot_bytes", Party::thread, dot_bytes<1>},
    Meaning{"dot_small_bytes", Party::thread, dot_bytes<1>},
    Meaning{"dot_eight_bytes", Party::thread, dot_bytes<2>},
    Meaning{"dot_halves", Party::thread, dot_halves},
    Meaning{"load_word", Party::thread, load_word},
    Meaning{"exp2", Party::thread, special_function<power_of_two>},
    Meaning{"reciprocal", Party::thread, special_function<reciprocal>},
    Meaning{"launch_next", Party::thread, no_effect},
    Meaning{"pin_registers", Party::thread, no_effect},
    Meaning{"prefetch", Party::thread, no_effect},
    Meaning{"prefetch_map", Party::thread, no_effect},
};

}  // namespace

const Meaning* find_meaning(std::string_view intrinsic) {
  for (const std::span<const Meaning> family : {std::span<const Meaning>(value_meanings), synchronisation_meanings(),
                                                copy_meanings(), tensor_core_meanings()}) {
    const auto found = std::ranges::find(family, intrinsic, &Meaning::name);
    if (found != family.end()) return &*found;
  }
  return nullptr;
}

}  // namespace weft::simulator
