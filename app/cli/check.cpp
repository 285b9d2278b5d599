#include "measure/check.h"

#include "commands.h"
#include "console.h"
#include "json.h"
#include "support/error.h"

namespace weft::cli {

int check(const Arguments& arguments, const Progress& progress) {
  const project::Environment environment = {.cache = arguments.cache};
  const project::PluginCheck result =
      project::check_plugin(environment, arguments.source, arguments.candidates, progress);
  if (arguments.json) {
    print_line(check_json(result));
    return result.passed() ? status_done : status_failed;
  }
  for (const std::string& name : result.operators) print_line(fmt::format("{}: its formula has no errors.", name));
  for (const project::KernelCheck& kernel : result.kernels) {
    if (kernel.fault.empty()) {
      print_line(fmt::format("{}: right {} ({} on {}, relative error at most {:.1e}).", kernel.kernel,
                             kernel.gpu ? "in the simulator" : "on the CPU", counted(kernel.candidates, "candidate"),
                             counted(kernel.problems, "problem"), kernel.error));
    } else {
      print_line(fmt::format("{}: FAILED: {}", kernel.kernel, kernel.fault));
    }
  }
  return result.passed() ? status_done : status_failed;
}

}  // namespace weft::cli
