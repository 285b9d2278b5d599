#pragma once

#include <gtest/gtest.h>

#include <nlohmann/json.hpp>

#include "support/file.h"
#include "support/process.h"

namespace weft::cli {

/// Runs the built program in a folder of the test's own. Compiled kernels are shared between tests.
class Weft : public ::testing::Test {
 protected:
  static std::string program() { return canonical_path(join_path(parent_path(executable_path()), "../bin/weft")); }

  ProcessResult weft(Command arguments) const {
    arguments.insert(arguments.begin(), program());
    return run_process(arguments, {}, 0, {.folder = folder.path()});
  }

  /// What a command that must succeed prints under `--json`.
  nlohmann::json json(Command arguments) const {
    arguments.emplace_back("--json");
    const ProcessResult result = weft(arguments);
    EXPECT_TRUE(result.status.ok()) << to_string(result.status) << "\n" << result.errors;
    return nlohmann::json::parse(result.output);
  }

  ::testing::AssertionResult refuses(const Command& arguments, int status, std::string_view words) const {
    const ProcessResult result = weft(arguments);
    if (result.status.code == status && result.errors.find(words) != std::string::npos) {
      return ::testing::AssertionSuccess();
    }
    return ::testing::AssertionFailure() << to_string(result.status) << ": " << result.errors;
  }

  std::string sample(const std::string& name) const {
    const std::string line = weft({"sample", name}).output;
    return line.substr(0, line.find('\n'));
  }

  /// A Python that has the module, or "". build.sh makes the virtual environment.
  static std::string python_with(const std::string& module) {
    for (const std::string& python :
         Command{environment_variable("VIRTUAL_ENV") + "/bin/python", "python3", "/usr/bin/python3"}) {
      if (!find_program(python).empty() && run_process({python, "-c", "import " + module}).status.ok()) return python;
    }
    return "";
  }

  TemporaryFolder folder;
};

}  // namespace weft::cli
