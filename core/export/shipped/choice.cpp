// Which of a library's targets this machine runs.

#include <cstdlib>

#include "export/shipped/interface.h"
#include "runtime/device.h"
#include "runtime/error.h"
#include "runtime/processor.h"

namespace weft::shipped {
namespace {

bool runs_here(const Image& candidate) {
  const std::string_view architecture = candidate.architecture;
  if (!architecture.starts_with("sm_")) return runtime::processor_runs(architecture);
  try {
    return runtime::gpu_runs(runtime::describe_gpu().capability, architecture);
  } catch (const runtime::Error&) {
    return false;  // There is no driver, or no GPU.
  }
}

const Image& choose() {
  if (image_count == 1) return images[0];
  const std::span all(images, image_count);
  const char* variable = std::getenv("WEFT_TARGET");
  const std::string wanted = variable != nullptr ? variable : "";
  for (const Image& candidate : all) {
    if (wanted.empty() ? runs_here(candidate) : wanted == candidate.target) return candidate;
  }
  if (wanted.empty()) return all.back();  // Loading it says what the machine lacks.
  std::string known;
  for (const Image& candidate : all) known += std::string(" ") + candidate.target;
  throw runtime::Error(runtime::Status::wrong_device, "WEFT_TARGET is " + wanted + ", and the library has" + known);
}

}  // namespace

const Image& image() {
  static const Image& chosen = choose();
  return chosen;
}

std::string weights_file(std::string path) {
  constexpr std::string_view extension = ".weights";
  const std::string own = std::string(".") + image().architecture;
  if (image_count > 1 && path.ends_with(extension) && !path.ends_with(own + std::string(extension))) {
    path.insert(path.size() - extension.size(), own);
  }
  return path;
}

}  // namespace weft::shipped
