#include "compiler/choice_meanings.h"

#include <algorithm>
#include <array>

namespace weft::compiler {
namespace {

struct Meaning {
  std::string_view kind;
  const char* on;
  const char* off;
};

constexpr std::array meanings = {
    Meaning{"fuse", "The tensor is computed inside the kernel that reads it.",
            "The tensor gets a kernel of its own, and is stored."},
    Meaning{"concatenate_in_place", "The parts of the concatenation are written straight into it.",
            "The parts of the concatenation are stored apart, and then copied."},
    Meaning{"merge_siblings", "Matmuls of one input run as one.",
            "Matmuls of one input stay apart, and may run in parallel."},
    Meaning{"fold_upsampling", "The upsampling and the convolution run as one transposed convolution.",
            "The convolution reads the upsampled image."},
    Meaning{"widen_convolutions", "The convolution's few channels are rearranged for tensor cores.",
            "The convolution reads its few channels as they are."},
    Meaning{"fold_norms", "The norm is fused into the matmul after it.", "The norm is a kernel of its own."},
    Meaning{"sum_pixels", "The convolution sums its image for the norm or the mean after it.",
            "The norm or the mean reads the image to sum it."},
    Meaning{"chain", "The convolutions or matmuls on both sides of the tensor run as one kernel.",
            "The convolutions or matmuls on both sides of the tensor have a kernel each."},
    Meaning{"split_reductions", "Each long row is reduced in parts, which run in parallel.",
            "One block or cluster reduces each row."},
    Meaning{"keep_codes", "The filter stays quantised in memory.", "The filter is expanded to floats in memory."}};

}  // namespace

std::string meaning_of_choice(std::string_view kind, bool on) {
  const auto* const found = std::ranges::find(meanings, kind, &Meaning::kind);
  if (found == meanings.end()) return {};
  return on ? found->on : found->off;
}

}  // namespace weft::compiler
