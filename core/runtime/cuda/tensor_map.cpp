#include "runtime/cuda/tensor_map.h"

#include <algorithm>

#include "runtime/error.h"

namespace weft::runtime::cuda {
namespace {

constexpr size_t max_rank = 5;

int element_type(DType type) {
  if (type == DType::f16) return map_f16;
  if (type == DType::bf16) return map_bf16;
  if (type == DType::f32) return map_f32;
  switch (size_of(type)) {
    case 1: return map_u8;
    case 2: return map_u16;
    case 4: return map_u32;
    default: return map_u64;
  }
}

int swizzle_mode(int bytes) {
  switch (bytes) {
    case 32: return map_swizzle_32;
    case 64: return map_swizzle_64;
    case 128: return map_swizzle_128;
    default: return 0;
  }
}

template <class T>
std::string list_text(const std::vector<T>& values) {
  std::string text;
  for (const T value : values) text += (text.empty() ? "" : ", ") + std::to_string(value);
  return "[" + text + "]";
}

/// A view as the driver takes it: innermost first, with strides in bytes.
struct Geometry {
  Geometry(const TensorMap& map, const Call::View& view) : rank(view.extents.size()), span(size_of(map.type)) {
    if (rank < 1 || rank > max_rank) throw Error(Status::internal, "a tensor map has rank " + std::to_string(rank));
    for (size_t i = 0; i < rank; ++i) {
      // The driver refuses an empty view, from which no kernel loads.
      extents[i] = std::max<int64_t>(view.extents[rank - 1 - i], 1);
      strides[i] = view.strides[rank - 1 - i] * size_of(map.type);
      span += (extents[i] - 1) * strides[i];
      // It also checks the stride of a dimension that has only one position.
      if (i > 0 && extents[i] == 1 && (strides[i] == 0 || strides[i] % 16 != 0)) strides[i] = (span + 15) / 16 * 16;
    }
  }

  size_t rank;
  uint64_t span;
  std::array<uint64_t, max_rank> extents = {};
  std::array<uint64_t, max_rank> strides = {};
};

void encode_tiled(Descriptor& descriptor, const TensorMap& map, void* address, const Geometry& geometry) {
  std::array<uint32_t, max_rank> box = {};
  std::copy(map.box.rbegin(), map.box.rend(), box.begin());
  const std::array<uint32_t, max_rank> steps = {1, 1, 1, 1, 1};
  driver().encode_tiled(&descriptor, element_type(map.type), geometry.rank, address, geometry.extents.data(),
                        &geometry.strides[1], box.data(), steps.data(), 0, swizzle_mode(map.swizzle),
                        map_l2_promotion_128, 0);
}

void encode_im2col(Descriptor& descriptor, const TensorMap& map, void* address, const Geometry& geometry) {
  // Corners are innermost first too, although the driver's manual lists them as {D, H, W}.
  const std::array<int, 2> lower = {map.lower[1], map.lower[0]};
  const std::array<int, 2> upper = {map.upper[1], map.upper[0]};
  const std::array<uint32_t, 4> steps = {1, static_cast<uint32_t>(map.stride[1]), static_cast<uint32_t>(map.stride[0]),
                                         1};
  driver().encode_im2col(&descriptor, element_type(map.type), geometry.rank, address, geometry.extents.data(),
                         &geometry.strides[1], lower.data(), upper.data(), map.box[1], map.box[0], steps.data(), 0,
                         swizzle_mode(map.swizzle), map_l2_promotion_128, 0);
}

}  // namespace

Descriptor encode(const TensorMap& map, const Call::View& view) {
  const Geometry geometry(map, view);
  Descriptor descriptor;
  try {
    (map.im2col ? encode_im2col : encode_tiled)(descriptor, map, view.address, geometry);
  } catch (const Error& error) {
    throw Error(error.status(), error.what() + (" (extents " + list_text(view.extents)) + ", strides " +
                                    list_text(view.strides) + ", box " + list_text(map.box) + ", swizzle " +
                                    std::to_string(map.swizzle) + ")");
  }
  // Drivers up to 13.1 set a bit that is wrong for tensors under 128 KiB. CUTLASS and Triton clear it likewise.
  if (driver().version_number <= 13010 && geometry.span < uint64_t{128} * 1024)
    descriptor.words[1] &= ~(uint64_t{1} << 21);
  return descriptor;
}

}  // namespace weft::runtime::cuda
