#include "project/generate.h"

#include "commands.h"
#include "console.h"
#include "json.h"

namespace weft::cli {

int generate(Job& job) {
  const Arguments& arguments = job.arguments;
  project::Settings& settings = job.document.settings;
  if (settings.context == 0) settings.context = project::usual_context(*job.model());
  project::GenerateOptions options = {
      arguments.prompt, arguments.tokenizer, arguments.max_new_tokens,     arguments.temperature,
      arguments.top_k,  arguments.top_p,     arguments.repetition_penalty, arguments.seed};
  if (!arguments.json) options.listener = print_text;
  const project::Compilation& compilation = job.compilation();
  const project::Generated generated = project::generate(job.session, compilation, job.document, options, job.progress);
  print_line(arguments.json ? generated_json(generated) : "");
  if (!arguments.json) print_message("note", project::describe(generated));
  return status_done;
}

}  // namespace weft::cli
