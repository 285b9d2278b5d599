#pragma once

#include <string>
#include <string_view>
#include <utility>

#include "arguments.h"
#include "project/project.h"

// From options as they were typed to the settings that the compiler takes.

namespace weft::cli {

project::Environment environment_of(const Arguments& arguments);

/// Overrides those of a project's settings that the command line gives.
void apply_settings(const Arguments& arguments, const onnx::Model& model, project::Settings& settings);

/// The two sides of the `=` at `position`. Without one, the error quotes `usage`.
std::pair<std::string, std::string> split_at(const std::string& text, size_t position, std::string_view usage);

}  // namespace weft::cli
