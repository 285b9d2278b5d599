#include "script/registry.h"

#include <algorithm>
#include <map>

#include "script/syntax.h"
#include "support/embedded.h"
#include "support/file.h"
#include "support/hash.h"

namespace weft {
std::span<const EmbeddedFile> built_in_kernels();
}

namespace weft::script {

namespace {

/// The definitions of a built-in file that its replacement lacks, as one written for an earlier release does. Null if
/// there are none.
std::shared_ptr<const Module> remainder_of(const Module& built_in, const Module& replacement) {
  Module rest{built_in.file, "# " + digest(built_in.source), built_in.imports, built_in.definitions};
  rest.built_in = true;
  std::erase_if(rest.definitions, [&](const Clause& definition) {
    return std::ranges::any_of(replacement.definitions,
                               [&](const Clause& other) { return other.names.front() == definition.names.front(); });
  });
  return rest.definitions.empty() ? nullptr : std::make_shared<const Module>(std::move(rest));
}

}  // namespace

struct Registry::Files {
  Modules modules;   ///< In the order that they were first added.
  Modules built_in;  ///< Those that came with Weft, replaced or not.
  /// For each replaced built-in file: what the other built-in files may still need of it.
  std::map<std::string, std::shared_ptr<const Module>> remainders;

  void put(const std::string& file, std::string source, bool is_built_in = false) {
    // A line may also end in a lone CR.
    for (size_t i = 0; i < source.size(); ++i) {
      if (source[i] == '\r' && source[i + 1] != '\n') source[i] = '\n';
    }
    auto module = std::make_shared<Module>(is_built_in ? parse_built_in(file, source) : parse(file, source));
    if (const auto own = std::ranges::find(built_in, file, &Module::file); own != built_in.end()) {
      remainders[file] = remainder_of(**own, *module);
    }
    const auto old = std::ranges::find(modules, file, &Module::file);
    (old == modules.end() ? modules.emplace_back() : *old) = std::move(module);
  }

  std::shared_ptr<const Module> find(const std::string& file) const {
    const auto found = std::ranges::find(modules, file, &Module::file);
    return found == modules.end() ? nullptr : *found;
  }

  /// Appends what `module` imports, and then `module`. `open` holds the files on the way here.
  void collect(const std::shared_ptr<const Module>& module, Modules& open, Modules& closed) const {
    const auto remainder = [&](const std::string& file) {
      return remainders.contains(file) ? remainders.at(file) : nullptr;
    };
    open.push_back(module);
    for (const Import& import : module->imports) {
      const std::shared_ptr<const Module> imported = find(import.file);
      if (imported == nullptr) fail_at(import.location, "there is no file \"{}\" to import", import.file);
      if (std::ranges::count(open, imported) > 0) fail_at(import.location, "\"{}\" would import itself", import.file);
      if (std::ranges::count(closed, imported) == 0) collect(imported, open, closed);
      const std::shared_ptr<const Module> rest = module->built_in ? remainder(import.file) : nullptr;
      if (rest != nullptr && std::ranges::count(closed, rest) == 0) collect(rest, open, closed);
    }
    open.pop_back();
    closed.push_back(module);
  }
};

namespace {

constexpr auto built_in_forms = std::to_array<std::string_view>({"matmul",
                                                                 "summing_matmul",
                                                                 "pixel_summing_matmul",
                                                                 "pixel_summing_convolution",
                                                                 "scaled_matmul",
                                                                 "fused_linear",
                                                                 "convolution",
                                                                 "convolution3d",
                                                                 "chain",
                                                                 "softmax",
                                                                 "norm",
                                                                 "partial_moments",
                                                                 "normalise",
                                                                 "attention",
                                                                 "cached_attention",
                                                                 "appending_attention",
                                                                 "quantised_matmul",
                                                                 "quantised_convolution",
                                                                 "quantised_convolution3d",
                                                                 "range",
                                                                 "block_matmul",
                                                                 "recurrence",
                                                                 "rounding_recurrence",
                                                                 "reset_first_recurrence",
                                                                 "sort",
                                                                 "merge",
                                                                 "scan",
                                                                 "compaction",
                                                                 "suppression",
                                                                 "scatter",
                                                                 "roi_align"});

uint64_t hash_of(const Modules& modules) {
  std::string texts;
  for (const auto& module : modules) texts += digest(module->source);
  return hash64(texts);
}

std::vector<Parameter> parameters_of(const KernelDefinition& definition) {
  std::vector<Parameter> parameters;
  parameters.reserve(definition.parameters.size());
  for (const ParameterSyntax& parameter : definition.parameters) {
    parameters.push_back({parameter.name, parameter.output, parameter.strided});
  }
  return parameters;
}

void add_formula(std::vector<Formula>& formulas, const KernelDefinition& definition, const Modules& modules) {
  if (std::ranges::count(built_in_forms, definition.name) > 0) {
    fail_at(definition.location, "`{}` is the name of a built-in form", definition.name);
  }
  const auto earlier = std::ranges::find(formulas, definition.name, &Formula::name);
  if (earlier != formulas.end()) fail_at(definition.location, "{} already defines {}", earlier->file, definition.name);
  formulas.push_back({.name = definition.name,
                      .parameters = parameters_of(definition),
                      .file = modules.back()->file,
                      .hash = hash_of(modules),
                      .syntax = std::make_shared<const KernelSyntax>(KernelSyntax{modules, &definition})});
}

void check_form(const KernelDefinition& kernel, const std::string& form, const Modules& modules) {
  if (std::ranges::count(built_in_forms, form) > 0) return;
  for (const auto& module : modules) {
    const auto found = std::ranges::find(module->operators, form, &KernelDefinition::name);
    if (found == module->operators.end()) continue;
    if (std::ranges::equal(kernel.parameters, found->parameters, {}, &ParameterSyntax::output,
                           &ParameterSyntax::output))
      return;
    fail_at(kernel.location, "a kernel needs the same inputs as {}, and that must have one output", form);
  }
  fail_at(kernel.location, "`{}` is neither a built-in form nor an `operator` of this file or its imports", form);
}

void add_template(std::vector<Template>& templates, const KernelDefinition& definition, const Modules& modules) {
  check_form(definition, definition.form, modules);
  for (const std::string& form : definition.other_forms) check_form(definition, form, modules);
  const auto earlier = std::ranges::find(templates, definition.name, &Template::name);
  if (earlier != templates.end()) {
    fail_at(definition.location, "{} already has a kernel named `{}`", earlier->file, definition.name);
  }
  templates.push_back({.name = definition.name,
                       .form = definition.form,
                       .other_forms = definition.other_forms,
                       .gpu = definition.gpu,
                       .parameters = parameters_of(definition),
                       .file = modules.back()->file,
                       .source = modules.back()->source,
                       .hash = hash_of(modules),
                       .syntax = std::make_shared<const KernelSyntax>(KernelSyntax{modules, &definition})});
}

}  // namespace

std::map<std::string, std::string> scripts_in(const std::string& folder) {
  std::vector<std::string> folders = {join_path(folder, "cpu"), join_path(folder, "cuda"), join_path(folder, "lib")};
  if (!std::ranges::all_of(folders, is_folder)) folders.clear();
  folders.push_back(folder);

  std::map<std::string, std::string> paths;
  for (const std::string& each : folders) {
    for (const std::string& name : list_folder(each)) {
      if (file_extension(name) != ".weft") continue;
      const auto [earlier, is_new] = paths.emplace(name, join_path(each, name));
      if (!is_new) fail(ErrorKind::invalid, "{} and {} have the same name", earlier->second, join_path(each, name));
    }
  }
  return paths;
}

bool Template::takes(const std::string& form_name) const {
  return form == form_name || std::ranges::count(other_forms, form_name) > 0;
}

const Registry& Registry::built_in() {
  static const Registry registry = [] {
    Registry result;
    if (const std::string folder = environment_variable("WEFT_KERNELS"); !folder.empty()) {
      if (!is_folder(folder)) fail(ErrorKind::invalid, "WEFT_KERNELS names {}, which is not a folder", folder);
      result.load(folder);
      return result;
    }
    std::map<std::string, std::string_view> sources;  // In the order that a folder of them is loaded.
    for (const EmbeddedFile& file : built_in_kernels()) sources[file_name(std::string(file.name))] = file.content;
    Files files;
    for (const auto& [name, source] : sources) files.put(name, std::string(source), true);
    files.built_in = files.modules;
    result.link(std::move(files));
    return result;
  }();
  return registry;
}

void Registry::add(const std::string& file, const std::string& source) {
  Files files = files_ != nullptr ? *files_ : Files();
  files.put(file, source);
  link(std::move(files));
}

std::vector<std::string> Registry::load(const std::string& path) {
  const bool whole_folder = is_folder(path);
  const std::string folder = whole_folder ? path : parent_path(path);
  const std::map<std::string, std::string> paths =
      whole_folder ? scripts_in(path) : std::map<std::string, std::string>{{file_name(path), path}};
  std::vector<std::string> named;
  named.reserve(paths.size());
  for (const auto& [name, where] : paths) named.push_back(name);

  Files files = files_ != nullptr ? *files_ : Files();
  std::vector<std::string> needed = named;
  for (size_t i = 0; i < needed.size(); ++i) {
    files.put(needed[i], read_file(i < named.size() ? paths.at(needed[i]) : join_path(folder, needed[i])));
    for (const Import& import : files.find(needed[i])->imports) {
      const bool beside = import.file == file_name(import.file) && exists(join_path(folder, import.file));
      if (beside && std::ranges::count(needed, import.file) == 0) needed.push_back(import.file);
    }
  }
  link(std::move(files));
  return named;
}

void Registry::link(Files files) {
  std::vector<Template> templates;
  std::vector<Formula> formulas;
  for (const auto& module : files.modules) {
    Modules open;
    Modules closed;
    files.collect(module, open, closed);
    for (const KernelDefinition& definition : module->operators) add_formula(formulas, definition, closed);
    for (const KernelDefinition& definition : module->kernels) add_template(templates, definition, closed);
  }
  for (Formula& formula : formulas)
    formula.has_kernel = std::ranges::count(templates, formula.name, &Template::form) > 0;
  formulas_ = std::move(formulas);
  files_ = std::make_shared<const Files>(std::move(files));
  templates_ = std::move(templates);
}

const std::string& Registry::source(const std::string& file) const {
  const auto module = files_ != nullptr ? files_->find(file) : nullptr;
  if (module == nullptr) fail(ErrorKind::invalid, "there is no script named {}", file);
  return module->source;
}

const Formula* Registry::find_formula(const std::string& name) const {
  const auto found = std::ranges::find(formulas_, name, &Formula::name);
  return found == formulas_.end() ? nullptr : &*found;
}

const Template* Registry::find(const std::string& name) const {
  const auto found = std::ranges::find(templates_, name, &Template::name);
  return found == templates_.end() ? nullptr : &*found;
}

}  // namespace weft::script
