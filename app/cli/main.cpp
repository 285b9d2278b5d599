#include <csignal>

#include "commands.h"
#include "console.h"
#include "support/allocator.h"
#include "support/error.h"
#include "worker/serve.h"

namespace weft::cli {
namespace {

const Progress& progress() {
  static const Progress instance(show_progress);
  return instance;
}

/// The first signal asks the job to stop, which keeps its results. A second ends the program at once.
void cancel_on_signals() {
  progress();
  struct sigaction action = {};
  action.sa_handler = [](int /*signal*/) { progress().cancel(); };
  action.sa_flags = static_cast<int>(SA_RESETHAND | SA_RESTART);
  for (const int signal : {SIGINT, SIGTERM}) sigaction(signal, &action, nullptr);
}

int status_of(ErrorKind kind) {
  switch (kind) {
    case ErrorKind::invalid: return status_invalid;
    case ErrorKind::unsupported: return status_unsupported;
    case ErrorKind::cancelled: return status_interrupted;
    default: return status_failed;
  }
}

int dispatch(const Arguments& arguments) {
  if (arguments.command == "worker") return worker::serve(arguments.gpu);
  keep_freed_memory();
  if (arguments.command == "cache") return cache(arguments);
  if (arguments.command == "sample") return sample(arguments);
  if (arguments.command == "compare") return compare(arguments);

  const std::map<std::string, int (*)(Job&)> commands = {{"inspect", inspect}, {"explain", explain},
                                                         {"report", report},   {"run", run},
                                                         {"verify", verify},   {"tune", tune},
                                                         {"bench", bench},     {"export", export_library},
                                                         {"advise", advise},   {"quantise", quantise_model},
                                                         {"diff", diff},       {"compile", compile},
                                                         {"reduce", reduce},   {"generate", generate}};
  cancel_on_signals();
  if (arguments.command == "check") return check(arguments, progress());
  return offer_to_install(arguments, progress(), [&] {
    if (arguments.command == "device") return device(arguments, progress());
    Job job(arguments, progress());
    const int status = commands.at(arguments.command)(job);
    job.save();
    return status;
  });
}

}  // namespace
}  // namespace weft::cli

int main(int count, char** words) {
  using namespace weft;
  try {
    const std::optional<cli::Arguments> arguments = cli::parse_arguments(count, words);
    return arguments ? cli::dispatch(*arguments) : cli::status_done;
  } catch (const Error& error) {
    cli::print_message(error.kind() == ErrorKind::internal ? "internal error" : "error", error.what());
    return cli::status_of(error.kind());
  } catch (const std::bad_alloc&) {
    cli::print_message("error", "out of memory");
  } catch (const std::exception& error) {
    cli::print_message("error", error.what());
  }
  return cli::status_failed;
}
