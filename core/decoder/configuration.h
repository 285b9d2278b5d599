#pragma once

#include <string>

#include "runtime/plan.h"

namespace weft::decoder {

/// Takes the way to sample, the stop tokens and an encoder-decoder's start tokens from the `genai_config.json`,
/// `generation_config.json` or `config.json` beside a model. Throws `ErrorKind::invalid` for a broken file.
void read_configuration(const std::string& model_path, runtime::Generation& generation);
/// The most positions that those files give the model; 0 if they do not say.
int64_t configured_context(const std::string& model_path);

/// The path of a file of that name beside the model; empty if there is none.
std::string file_beside(const std::string& model_path, const std::string& name);

}  // namespace weft::decoder
