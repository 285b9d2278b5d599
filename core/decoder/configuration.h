#pragma once

#include <string>

#include "runtime/plan.h"

namespace weft::decoder {

/// Takes the way to sample, the stop tokens and an encoder-decoder's start tokens from the `genai_config.json`,
/// `generation_config.json` or `config.json` beside a model. Throws `ErrorKind::invalid` for a broken file.
void read_configuration(const std::string& model_path, runtime::Generation& generation);

}  // namespace weft::decoder
