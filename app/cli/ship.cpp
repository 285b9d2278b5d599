// The commands that build a library.

#include <fmt/core.h>

#include <list>

#include "commands.h"
#include "console.h"
#include "json.h"
#include "project/cached_library.h"
#include "project/fit.h"
#include "project/triton_export.h"
#include "quantities.h"
#include "support/file.h"

namespace weft::cli {
namespace {

/// A job for one of the later `--target`s.
struct FurtherTarget {
  FurtherTarget(const Job& first, const std::string& target)
      : arguments(with_target(first.arguments, target)), job(arguments, first.progress, first.shared_session) {}

  static Arguments with_target(Arguments arguments, const std::string& target) {
    arguments.target = target;
    return arguments;
  }

  Arguments arguments;
  Job job;
};

project::ExportPreview show_preview(Job& job) {
  project::ExportPreview preview = project::preview_export(job.compilation(), job.document);
  report::Table facts{.title = "What will ship", .columns = {{"Of the library"}, {"Value"}}};
  for (const auto& [name, value, warning] : preview.facts) {
    facts.rows.push_back({name, value});
    if (!warning.empty()) print_message("warning", warning);
  }
  if (!job.arguments.json) print_table(facts);
  return preview;
}

void print_export(const project::Export& result, const project::Compilation& compilation) {
  report::Table table{.title = "Exported to " + result.folder, .columns = {{"File"}, {"Size", Unit::bytes}}};
  for (const std::string& file : result.files) {
    table.rows.push_back({file, static_cast<double>(file_status(join_path(result.folder, file)).size)});
  }
  print_line();
  print_table(table);
  print_line("\n" + headline(compilation) + ".");
  for (const exporting::TargetRecord& each : result.targets) {
    const std::string subject = result.targets.size() == 1 ? "The library" : "The library for " + each.target;
    print_line(each.error ? fmt::format("{} was loaded and run: its error against {} is {}.", subject, each.reference,
                                        format_value(*each.error, Unit::error))
                          : fmt::format("{} was {}.", subject, each.reference));
  }
}

}  // namespace

int export_library(Job& job) {
  const Arguments& arguments = job.arguments;
  project::ExportPreview preview = show_preview(job);
  std::vector<project::ExportTarget> targets = {{&job.compilation(), &job.document}};
  std::list<FurtherTarget> further;
  for (size_t i = 1; i < arguments.targets.size(); ++i) {
    Job& other = further.emplace_back(job, arguments.targets[i]).job;
    for (auto& fact : show_preview(other).facts) preview.facts.push_back(std::move(fact));
    targets.push_back({&other.compilation(), &other.document});
  }
  if (arguments.dry_run) {
    if (arguments.json) print_line(preview_json(preview));
    return status_done;
  }

  const project::ExportOptions options = {arguments.output, arguments.name, job.data(), arguments.tolerance,
                                          arguments.weights_only};
  const project::Export result = arguments.triton
                                     ? export_to_triton(job.session, targets, options, job.progress)
                                     : project::export_library(job.session, targets, options, job.progress);
  if (arguments.json) {
    print_line(export_json(result));
  } else {
    print_export(result, job.compilation());
  }
  return status_done;
}

int compile(Job& job) {
  const Arguments& arguments = job.arguments;
  const double budget = parse_seconds(arguments.budget);
  std::optional<project::SeenShapes> seen;
  if (arguments.fit) {
    seen.emplace(job.session, job.model(), job.document);
    job.set_import(seen->fit(job.data().inputs, job.document.settings));
  }
  const project::Compilation& compilation = job.compilation();
  const project::CachedLibrary library =
      project::cached_library(job.session, compilation, job.document,
                              {budget, job.data(), arguments.tolerance, arguments.output}, job.progress);
  if (seen) seen->remember();
  if (library.built) print_message("note", "compiled " + headline(compilation));
  print_line(arguments.json ? cached_library_json(library) : join_path(library.folder, "lib" + library.name + ".so"));
  return status_done;
}

}  // namespace weft::cli
