#include <algorithm>
#include <array>
#include <mutex>

#include "export/library.h"
#include "export/names.h"
#include "export/templates.h"
#include "runtime/plan.h"
#include "support/error.h"
#include "support/file.h"
#include "support/hash.h"
#include "support/parallel.h"
#include "support/process.h"

// The compiler runs in a folder of its own and sees only relative paths, so what it makes is the same everywhere.

namespace weft::exporting {
namespace {

std::string run_compiler(const Toolchain& toolchain, const Command& arguments, const std::string& folder = {}) {
  const std::string program = find_program(toolchain.compiler);
  if (program.empty()) {
    fail(ErrorKind::failed, "linking a library needs the C++ compiler '{}': install g++", toolchain.compiler);
  }
  Command command = {join_path(canonical_path("."), program)};
  command.insert(command.end(), arguments.begin(), arguments.end());
  command.insert(command.end(), toolchain.flags.begin(), toolchain.flags.end());
  const ProcessResult result = run_process(command, {}, 0, {.folder = folder});
  if (!result.status.ok()) {
    fail(ErrorKind::failed, "{} could not make the library ({}):\n{}", toolchain.compiler, to_string(result.status),
         result.errors);
  }
  return result.output;
}

const Command& runtime_arguments() {
  static const Command arguments = split_command(WEFT_RUNTIME_FLAGS " -I. -c");
  return arguments;
}

std::string compile_runtime(const Toolchain& toolchain) {
  const TemporaryFolder folder;
  // The first export waits for this. Each part parses the standard headers again, so more would gain little. Their
  // number is fixed, since a library must not depend on the machine's cores.
  constexpr size_t count = 4;
  std::array<std::string, count> parts;
  std::array<size_t, count> sizes = {};
  for (const EmbeddedFile& file : shipped_sources()) {
    write_file(folder / file.name, file.content);
    if (!file.name.ends_with(".cpp")) continue;
    const auto smallest = std::ranges::min_element(sizes) - sizes.begin();
    parts[smallest] += fmt::format("#include \"{}\"\n", file.name);
    sizes[smallest] += file.content.size();
  }
  parallel_for(std::ssize(parts), [&](int64_t part) {
    Command arguments = runtime_arguments();
    write_file(folder / arguments.emplace_back(fmt::format("part{}.cpp", part)), parts[part]);
    run_compiler(toolchain, arguments, folder.path());
  });
  Command join = split_command("-r -nostdlib -o runtime.o");
  for (size_t part = 0; part < count; ++part) join.push_back(fmt::format("part{}.o", part));
  run_compiler(toolchain, join, folder.path());
  return read_file(folder / "runtime.o");
}

/// A compiler's macros tell its make, version and target.
bool is_prebuilt_for(const Toolchain& toolchain) {
  return toolchain.flags.empty() &&
         run_compiler(toolchain, split_command("-dM -E -x c++ /dev/null")) == prebuilt_runtime()[0].content;
}

std::string runtime_object(const Toolchain& toolchain) {
  if (is_prebuilt_for(toolchain)) return std::string(prebuilt_runtime()[1].content);
  if (toolchain.cache.empty()) return compile_runtime(toolchain);
  Hasher key;
  key.add(run_compiler(toolchain, {"--version"})).add(run_compiler(toolchain, {"-dumpmachine"}));
  key.add(quote_command(runtime_arguments())).add(quote_command(toolchain.flags));
  for (const EmbeddedFile& file : shipped_sources()) key.add(file.name).add(file.content);
  const std::string path = join_path(toolchain.cache, "runtime-" + key.digest());

  // A link waits for the compilation that `prepare_runtime` began.
  static std::mutex mutex;
  const std::lock_guard lock(mutex);
  // An entry is the object's digest and then the object, so that a damaged one is made again.
  if (exists(path)) {
    const std::string entry = read_file(path);
    std::string object = entry.substr(std::min(entry.size(), digest("").size()));
    touch(path);
    if (entry.starts_with(digest(object))) return object;
  }
  std::string object = compile_runtime(toolchain);
  try {
    write_file(path, digest(object) + object);
  } catch (const Error&) {
    return object;  // A cache that cannot be written costs only time.
  }
  return object;
}

/// Writes the files of a library's targets, and the C++ text that refers to them.
struct Images {
  void add(const std::string& serialised, uint64_t weights_checksum, const std::vector<std::string>& kernels) {
    const runtime::Plan plan = runtime::parse_plan(serialised);
    ensure(kernels.size() == plan.kernels.size(), "a plan of {} kernels came with {}", plan.kernels.size(),
           kernels.size());
    std::string entries;
    for (size_t i = 0; i < kernels.size(); ++i) {
      const std::string& entry = plan.kernels[i].entry;
      ensure(entry == plain_text(entry), "a kernel's entry is no identifier");
      entries += plan.device == "cpu" ? fmt::format("{{nullptr, nullptr, {}}}, ", link(entry, kernels[i]))
                                      : fmt::format("{{{}, nullptr}}, ", embed(kernels[i]));
    }
    const std::string range = embed(serialised);
    declarations += fmt::format("static const shipped::KernelImage kernels_{}[] = {{{}{{}}}};\n", embedded, entries);
    table += fmt::format("    {{\"{0}\", \"{1}:{2}\", \"{2}\", {3}, kernels_{4}, {5}U}},\n", name,
                         plain_text(plan.device), plain_text(plan.architecture), range, embedded, weights_checksum);
  }

  /// Returns the labels of its beginning and its end.
  std::string embed(const std::string& bytes) {
    const std::string label = fmt::format("weft_bytes_{}", ++embedded);
    write_file(folder / label, bytes);
    declarations += fmt::format("EMBED({0}, \"{0}\");\n", label);
    return fmt::format("{0}, {0}_end", label);
  }

  /// An entry's name stands for its text. Targets that share one get the object of the last, which all of them run.
  std::string link(const std::string& entry, const std::string& object) {
    write_file(folder / ("kernel_" + entry + ".o"), object);
    std::erase(objects, "kernel_" + entry + ".o");
    objects.push_back("kernel_" + entry + ".o");
    declarations += fmt::format("extern \"C\" void {}();\n", entry);
    return entry;
  }

  const std::string& name;
  const TemporaryFolder& folder;
  std::string declarations;
  std::string table;
  Command objects;
  int embedded = 0;
};

}  // namespace

void prepare_runtime(const Toolchain& toolchain) {
  if (!toolchain.cache.empty()) runtime_object(toolchain);
}

std::string link_library(const LibrarySource& source, const std::vector<std::string>& kernels,
                         const Toolchain& toolchain) {
  check_library_name(source.name);
  const TemporaryFolder folder;
  Command arguments = split_command(
      "-std=c++20 -O1 -fPIC -shared -pthread -I. -s -Wl,--version-script=exports.map,--gc-sections,--as-needed "
      "-Wl,-z,relro,-z,now,-z,noexecstack -o library.so library.cpp runtime.o");
  // A sanitizer leaves its own functions for the program to supply.
  if (toolchain.flags.empty()) arguments.emplace_back("-Wl,--no-undefined");
  arguments.push_back(fmt::format("-Wl,-soname,lib{}.so", source.name));
  Images images{source.name, folder};
  images.add(source.plan, source.weights_checksum, kernels);
  for (const Fallback& fallback : source.fallbacks)
    images.add(fallback.plan, fallback.weights_checksum, fallback.kernels);
  // The linker keeps the first copy of an inline function, which must be the one that every processor runs.
  arguments.insert(arguments.end(), images.objects.rbegin(), images.objects.rend());
  arguments.emplace_back("-ldl");

  const std::map<std::string, std::string> values = {
      {"NAME", source.name}, {"DECLARATIONS", images.declarations}, {"IMAGES", images.table}};
  for (const std::string name : {"library.cpp", "exports.map"})
    write_file(folder / name, fill_template(name + ".in", values));
  for (const char* path : {"export/shipped/interface.h", "export/shipped/types.h"})
    write_file(folder / path, shipped_source(path));
  write_file(folder / "runtime.o", runtime_object(toolchain));
  run_compiler(toolchain, arguments, folder.path());
  return read_file(folder / "library.so");
}

}  // namespace weft::exporting
