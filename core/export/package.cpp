#include "export/package.h"

#include <fcntl.h>
#include <sys/file.h>
#include <unistd.h>

#include <cstdio>
#include <filesystem>

#include "export/python_module.h"
#include "export/templates.h"
#include "runtime/checksum.h"
#include "runtime/shapes.h"
#include "runtime/weights_file.h"
#include "support/error.h"

namespace weft::exporting {
namespace {

/// The folder, or its nearest ancestor that exists: files made there move into it by renaming.
std::string staging_place(const std::string& folder) {
  std::string place = canonical_path(folder);
  while (!exists(place)) place = parent_path(place);
  if (!is_folder(place)) fail(ErrorKind::invalid, "cannot export to {}: {} is not a folder", folder, place);
  if (access(place.c_str(), W_OK | X_OK) != 0)
    fail(ErrorKind::invalid, "cannot export to {}: {}", folder, system_error_text());
  return place;
}

constexpr std::string_view staging_prefix = ".weft-export-";

/// Holds the folder's lock until it is closed or its process ends. Invalid if another holds it.
Descriptor lock_folder(const std::string& path) {
  Descriptor folder(open(path.c_str(), O_RDONLY | O_DIRECTORY | O_NOFOLLOW | O_CLOEXEC));
  return flock(folder.get(), LOCK_EX | LOCK_NB) == 0 ? std::move(folder) : Descriptor();
}

/// Removes what exports that were killed have left. An empty folder may be one whose export is about to lock it.
void remove_abandoned_stagings(const std::string& place) {
  std::error_code ignored;
  for (const auto& entry : std::filesystem::directory_iterator(place, ignored)) {
    if (!entry.path().filename().string().starts_with(staging_prefix) || is_empty(entry.path(), ignored)) continue;
    if (lock_folder(entry.path()).get() >= 0) remove_all(entry.path(), ignored);
  }
}

/// Those that come from templates.
std::vector<std::string> text_files(const std::string& name) {
  return {name + ".py", name + "Config.cmake", "example.c", name + ".h", name + ".pc"};
}

/// Lines of a C comment. They are the only place where the model's names meet code, so most characters stay out.
std::string list_ports(const runtime::Plan& plan) {
  const runtime::Shapes shapes(plan);
  std::string text;
  const auto add_line = [&](const std::string& line) { text += " *   " + plain_text(line, " .,:[]-") + "\n"; };
  const auto add_ports = [&](std::string_view side, const std::vector<runtime::Port>& ports) {
    for (size_t i = 0; i < ports.size(); ++i) {
      add_line(
          fmt::format("{} {}: {} {}{}", side, i, ports[i].name, name_of(ports[i].type), shapes.describe(ports[i])));
    }
  };
  add_ports("input", plan.inputs);
  add_ports("output", plan.outputs);
  if (const runtime::Generation& limits = plan.generation; limits.context > 0) {
    add_line(fmt::format("context: {} tokens, sequences: {}, vocabulary: {}", limits.context, limits.sequences,
                         limits.vocabulary));
    return text;
  }
  for (const runtime::Symbol& symbol : plan.symbols) {
    if (symbol.giver == runtime::Giver::caller)
      add_line(fmt::format("{}: {}..{}", symbol.name, symbol.min, symbol.max));
  }
  return text;
}

/// Those large enough for their unused rows to matter.
std::vector<runtime::LookupTable> lookup_tables(const plan::Build& build) {
  constexpr int64_t least_bytes = 1 << 20;
  std::vector<runtime::LookupTable> tables;
  for (const plan::Weight& weight : build.weights) {
    const int64_t bytes = plan::bytes_of(*weight.constant);
    if (weight.looked_up && bytes >= least_bytes) tables.push_back({weight.offset, bytes});
  }
  return tables;
}

/// Returns the checksum that the library expects.
uint64_t write_weights(const plan::Build& build, const std::string& path, const std::function<void(double)>& progress,
                       std::optional<uint64_t> replaced) {
  const std::vector<runtime::LookupTable> tables = lookup_tables(build);
  runtime::WeightsHeader header{.bytes = build.plan.weight_bytes, .tables = std::ssize(tables)};
  if (replaced) header.version = runtime::replacing_weights_version;
  FileWriter file(path);
  file.write(std::as_bytes(std::span(&header, 1)));
  runtime::Checksum checksum;
  int64_t written = int64_t{sizeof header} - weights_start(header);  // Counted from the first weight.
  const auto append = [&](std::span<const std::byte> bytes) {
    file.write(bytes);
    checksum.add(bytes);
    written += std::ssize(bytes);
  };
  const auto pad_to = [&](int64_t offset) {
    ensure(offset >= written, "a weight is larger than its place");
    append(std::vector<std::byte>(offset - written));
  };
  append(std::as_bytes(std::span(tables)));
  plan::compute_weights(build, [&](int64_t offset, std::span<const std::byte> bytes) {
    pad_to(offset);
    append(bytes);
    if (progress) progress(static_cast<double>(written) / static_cast<double>(header.bytes));
  });
  pad_to(header.bytes);
  const uint64_t sum = checksum.value();
  file.write(std::as_bytes(std::span(&sum, 1)));
  if (replaced) file.write(std::as_bytes(std::span(&*replaced, 1)));
  file.commit();
  return replaced.value_or(sum);
}

/// Renames, each undone in the end unless all succeed.
class Moves {
 public:
  Moves() = default;
  Moves(const Moves&) = delete;
  Moves& operator=(const Moves&) = delete;
  ~Moves() {
    for (auto move = done_.rbegin(); move != done_.rend(); ++move)
      std::rename(move->second.c_str(), move->first.c_str());
  }

  void make(const std::string& from, const std::string& to) {
    if (std::rename(from.c_str(), to.c_str()) != 0)
      fail(ErrorKind::failed, "cannot move {} to {}: {}", from, to, system_error_text());
    done_.emplace_back(from, to);
  }
  void keep() { done_.clear(); }

 private:
  std::vector<std::pair<std::string, std::string>> done_;
};

}  // namespace

Package::Package(const std::string& folder, const std::string& name)
    : folder_(canonical_path(folder)),
      name_(name),
      staging_(staging_place(folder), staging_prefix),
      lock_(lock_folder(staging_.path())) {
  check_library_name(name);
  remove_abandoned_stagings(parent_path(staging_.path()));
}

std::string Package::weights_path() const { return staging_ / (name_ + ".weights"); }

LibrarySource Package::write_sources(const plan::Build& build, const std::function<void(double)>& progress,
                                     std::optional<uint64_t> replaced) {
  if (build.plan.device == "sim")
    fail(ErrorKind::unsupported, "the simulator is part of Weft, so a library is for cpu or cuda");
  if (weights_apart_.empty()) plan_ = build.plan;
  targets_ = fmt::format("{}{} ({})", weights_apart_.empty() ? "" : targets_ + ", ", plain_text(build.plan.device),
                         plain_text(build.plan.architecture));
  const std::map<std::string, std::string> values = {{"NAME", name_},
                                                     {"TARGET", targets_},
                                                     {"PORTS", list_ports(plan_)},
                                                     {"TYPES", std::string(shipped_source("export/shipped/types.h"))}};
  write_file(staging_ / (name_ + ".py"), python_module(values));
  write_file(staging_ / (name_ + "Config.cmake"), fill_template("config.cmake.in", values));
  write_file(staging_ / "example.c",
             fill_template(plan_.generation.context > 0 ? "generate.c.in" : "example.c.in", values));
  write_file(staging_ / (name_ + ".h"), fill_template("header.h.in", values));
  write_file(staging_ / (name_ + ".pc"), fill_template("package.pc.in", values));
  return {name_, runtime::serialize(build.plan), write_weights(build, weights_path(), progress, replaced)};
}

std::string Package::set_weights_apart(const std::string& architecture) {
  std::string path = staging_ / weights_apart_.emplace_back(fmt::format("{}.{}.weights", name_, architecture));
  std::filesystem::rename(weights_path(), path);
  return path;
}

std::vector<std::string> Package::commit(std::string_view library, const Manifest& manifest) {
  ensure(exists(weights_path()) || !weights_apart_.empty(), "an export was committed without its sources");
  std::vector<std::string> files = {"lib" + name_ + ".so", name_ + ".json"};
  FileWriter library_file(staging_ / files[0], true);
  library_file.write(library);
  library_file.commit();
  write_file(staging_ / files[1], manifest_text(name_, plan_, manifest));
  const std::vector<std::string> weights = weights_apart_.empty() ? std::vector{name_ + ".weights"} : weights_apart_;
  files.insert(files.begin() + 1, weights.begin(), weights.end());
  for (const std::string& file : text_files(name_)) files.push_back(file);

  // A process that has the old files open keeps them: nothing is written in place.
  make_folders(folder_);
  Moves moves;
  for (const std::string& file : files) {
    const std::string path = join_path(folder_, file);
    if (is_folder(path)) fail(ErrorKind::invalid, "cannot export to {}: {} is a folder", folder_, file);
    if (exists(path)) moves.make(path, staging_ / ("previous-" + file));
    moves.make(staging_ / file, path);
  }
  moves.keep();
  return files;
}

}  // namespace weft::exporting
