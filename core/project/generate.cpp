#include "project/generate.h"

#include <algorithm>
#include <nlohmann/json.hpp>

#include "decoder/configuration.h"
#include "decoder/decoder.h"
#include "measure/parts.h"
#include "measure/python.h"
#include "project/cached_library.h"
#include "protocol/stream.h"
#include "support/embedded.h"
#include "support/error.h"
#include "support/process.h"
#include "support/units.h"

namespace weft {
std::span<const EmbeddedFile> generation_scripts();
}  // namespace weft

namespace weft::project {
namespace {

using Json = nlohmann::json;

/// generate_text.py, which says what the messages hold.
class Script {
 public:
  Script(const std::string& python, const Progress& progress)
      : python_(python),
        progress_(progress),
        process_({python, "-B", written_to(folder_)}),
        replies_(process_.output(), process_.errors()) {}

  void send(const Json& request) {
    write_stream(process_.input(), request.dump(-1, ' ', true, Json::error_handler_t::replace) + "\n");
  }

  Json receive() {
    for (;; progress_.checkpoint()) {
      const std::optional<std::string> line = replies_.line(0.1);
      if (!line && replies_.ended()) {
        fail(ErrorKind::failed, "'{}' ended with {}\n{}", python_, to_string(process_.wait()), replies_.error_text());
      }
      // An interpreter's start-up files may print too.
      Json reply = Json::parse(line.value_or(""), nullptr, false);
      if (!reply.is_object()) continue;
      if (!reply.contains("error")) return reply;
      fail(reply["invalid"] ? ErrorKind::invalid : ErrorKind::failed, "{}", reply["error"].get<std::string>());
    }
  }

 private:
  static std::string written_to(const TemporaryFolder& folder) {
    write_file(folder / "script.py", generation_scripts()[0].content);
    return folder / "script.py";
  }

  std::string python_;
  const Progress& progress_;
  TemporaryFolder folder_;
  Process process_;
  protocol::Inbox replies_;
};

Json sampling_of(const GenerateOptions& options) {
  Json sampling = {{"seed", options.seed}};
  if (options.temperature) sampling["temperature"] = *options.temperature;
  if (options.top_k) sampling["top_k"] = *options.top_k;
  if (options.top_p) sampling["top_p"] = *options.top_p;
  if (options.repetition_penalty) sampling["repetition_penalty"] = *options.repetition_penalty;
  return sampling;
}

/// Returns how many tokens the prompt has.
int64_t tokenize(Script& script, const compiler::Import& import, const GenerateOptions& options) {
  const std::string& model = import.model->source().path;
  const std::string path =
      options.tokenizer.empty() ? decoder::file_beside(model, "tokenizer.json") : options.tokenizer;
  if (path.empty())
    fail(ErrorKind::invalid, "there is no tokenizer.json beside '{}': name one with --tokenizer", model);
  script.send({{"tokenizer", canonical_path(path)}, {"prompt", options.prompt}});
  const int64_t count = script.receive().at("count");
  const int64_t context = import.decoder->generation.context;
  if (count == 0) fail(ErrorKind::invalid, "the prompt has no tokens");
  if (count > context) fail(ErrorKind::invalid, "the prompt has {} tokens, and the context is {}", count, context);
  return count;
}

}  // namespace

bool takes_cache(const compiler::ModelFile& model) { return decoder::takes_cache(model.onnx); }

int64_t usual_context(const compiler::ModelFile& model) {
  constexpr int64_t most = 2048;
  const int64_t own = decoder::configured_context(model.source().path);
  return own > 0 ? std::min(own, most) : most;
}

Generated generate(measure::Session& session, const compiler::Compilation& compilation,
                   const measure::Document& document, const GenerateOptions& options, const Progress& progress) {
  if (compilation.import->decoder->generation.source_tokens > 0) {
    fail(ErrorKind::invalid, "the model's encoder takes floats, not text: export it, and call the library");
  }
  if (!session.environment().worker.empty()) {
    fail(ErrorKind::invalid,
         "text is generated on this machine, not on a worker: export the library, and run it there");
  }
  session.parts().runner_for(compilation.target, progress);
  const std::string python = measure::find_python(session.environment().python);
  if (find_program(python).empty()) {
    fail(ErrorKind::failed, "there is no '{}'. Install Python, then: python3 -m pip install numpy 'tokenizers>=1'",
         python);
  }
  Script script(python, progress);
  Generated generated{.prompt_tokens = tokenize(script, *compilation.import, options)};

  const TemporaryFolder spare;
  const CachedLibrary library =
      cached_library(session, compilation, document, {.spare_folder = spare.path()}, progress);
  progress.report("Generating");
  script.send({{"folder", library.folder},
               {"name", library.name},
               {"threads", document.settings.threads},
               {"max_new_tokens", options.max_new_tokens},
               {"sampling", sampling_of(options)}});
  while (generated.ending.empty()) {
    const Json reply = script.receive();
    const std::string piece = reply.at("text");
    const double us = 1e6 * reply.at("seconds").get<double>();
    if (generated.tokens.empty()) {
      generated.first_token_us = us;
    } else {
      generated.tokens_per_second =
          1e6 * static_cast<double>(generated.tokens.size()) / (us - generated.first_token_us);
    }
    generated.tokens.push_back(reply.at("token"));
    generated.text += piece;
    generated.ending = reply.at("ending");
    if (options.listener && !piece.empty()) options.listener(piece);
    progress.checkpoint();
  }
  return generated;
}

std::string describe(const Generated& generated) {
  std::string text = fmt::format("A prompt of {} {}, and the first new one after {}", generated.prompt_tokens,
                                 generated.prompt_tokens == 1 ? "token" : "tokens",
                                 format_value(generated.first_token_us, Unit::microseconds));
  if (generated.tokens_per_second) {
    text +=
        fmt::format("; then {} at {:.1f} tokens a second", generated.tokens.size() - 1, *generated.tokens_per_second);
  }
  return text + (generated.ending == "context" ? ". The context is full." : ".");
}

}  // namespace weft::project
