#include "tuner/client/address.h"

#include <algorithm>
#include <cctype>
#include <cstring>

#include "protocol/jobs.h"
#include "protocol/stream.h"
#include "tuner/client/worker.h"

namespace weft::client {
namespace {

std::string local_program() {
  const std::string self = executable_path();
  for (const char* place : {"weft", "../bin/weft"}) {
    if (const std::string path = join_path(parent_path(self), place); !find_program(path).empty()) {
      return canonical_path(path);
    }
  }
  fail(ErrorKind::failed, "the program weft, which is the worker, is missing from {}", parent_path(self));
}

bool is_host(const std::string& word) {
  const auto allowed = [](unsigned char letter) {
    return std::isalnum(letter) != 0 ||
           std::string_view("._-@:/[]+").find(static_cast<char>(letter)) != std::string::npos;
  };
  return !word.empty() && word[0] != '-' && word.find("@-") == std::string::npos &&
         std::all_of(word.begin(), word.end(), allowed);
}

/// Shell text that sets `d` to the folder on a host for this version. Nothing of the user's is in it.
std::string remote_folder() {
  return fmt::format(R"(d="${{XDG_CACHE_HOME:-$HOME/.cache}}/weft/programs/{}-{}"; )", weft_version(),
                     protocol_version);
}

/// Runs a script of Weft's own in `sh`, whatever the user's login shell is.
Command on_host(Command ssh, const std::string& script) {
  ssh.push_back(quote_command({"sh", "-c", remote_folder() + script}));
  return ssh;
}

Address ssh_address(Command words) {
  const std::string host = words.size() > 1 ? words.back() : "";
  if (!is_host(host)) fail(ErrorKind::invalid, "\"{}\" is not a host name: write \"ssh [OPTION...] HOST\"", host);
  words.pop_back();
  // The first value of an option wins, so the user's own come before these. There is no terminal to ask on,
  // and ssh refuses a command if its configuration has one for the host.
  words.insert(words.end(),
               {"-T", "-o", "RemoteCommand=none", "-o", "BatchMode=yes", "-o", "ConnectTimeout=20", "--", host});
  const std::string start = R"(if [ -x "$d/bin/weft" ]; then exec "$d/bin/weft" worker; else exec weft worker; fi)";
  return {.name = host, .command = on_host(words, start), .ssh = words};
}

/// The libraries of a program that a host may lack: all but those that belong with its loader and its compiler.
std::vector<std::string> libraries_of(const std::string& program) {
  constexpr std::array system = {"ld-",           "libc.so",  "libm.so",     "libdl.so",
                                 "libpthread.so", "librt.so", "libgcc_s.so", "libstdc++.so"};
  std::vector<std::string> paths;
  const std::string listing = run_process({"ldd", program}).output;
  for (size_t begin = listing.find("=> /"); begin != std::string::npos; begin = listing.find("=> /", begin)) {
    begin += 3;
    std::string path = listing.substr(begin, listing.find(" (0x", begin) - begin);
    const auto is_it = [&](const char* name) { return file_name(path).starts_with(name); };
    if (std::none_of(system.begin(), system.end(), is_it)) paths.push_back(std::move(path));
  }
  return paths;
}

/// A compressed tar file of bin/weft and lib/weft/, where the program's run path finds the libraries.
std::string make_archive(const Progress& progress) {
  const TemporaryFolder folder;
  const std::string program = local_program();
  FileWriter copy(folder / "bin/weft", /*executable=*/true);
  copy.write(map_file(program).bytes());
  copy.commit();
  for (const std::string& library : libraries_of(program)) {
    write_file(folder / join_path("lib/weft", file_name(library)), read_file(library));
  }
  ProcessResult tar = run_process({"tar", "-czf", "-", "."}, {}, 0, {.folder = folder.path()}, progress);
  if (!tar.status.ok()) fail(ErrorKind::failed, "tar failed: {}", excerpt(tar.errors));
  return std::move(tar.output);
}

}  // namespace

Address parse_address(const std::string& text) {
  Command words = split_command(text);
  if (words.empty()) return {.name = "this machine", .command = {local_program(), "worker"}, .local = true};
  const auto names_worker = [](const std::string& program, const std::string& next) {
    return file_name(program) == "weft" && next == "worker";
  };
  const auto holds_worker = [](const std::string& word) { return word.find("weft worker") != std::string::npos; };
  if (std::adjacent_find(words.begin(), words.end(), names_worker) == words.end() &&
      std::none_of(words.begin(), words.end(), holds_worker)) {
    if (file_name(words[0]) == "ssh") return ssh_address(std::move(words));
    if (file_name(words[0]) == "srun") {
      // Several tasks would share one stream.
      words.insert(words.end(), {"--ntasks=1", local_program(), "worker"});
    }
  }
  const auto sets_command = [](const std::string& word) {
    return strcasestr(word.c_str(), "RemoteCommand") != nullptr;
  };
  if (file_name(words[0]) == "ssh" && std::ranges::none_of(words, sets_command)) {
    words.insert(words.begin() + 1, {"-T", "-o", "RemoteCommand=none"});
  }
  return {.name = text, .command = std::move(words)};
}

void install(const Options& options, const Progress& progress) {
  const Address address = parse_address(options.command);
  if (address.ssh.empty()) fail(ErrorKind::invalid, "Weft can copy itself only to a worker given as \"ssh HOST\"");
  progress.report("Copying Weft to " + address.name);
  // The copy takes its place only once it has started there, so a broken one never hides a `weft` on the PATH.
  constexpr int does_not_start = 86;
  const std::string script = fmt::format(
      R"(t="$d.$$"; mkdir -p "$t" && tar -xzf - -C "$t" || {{ rm -rf "$t"; exit 1; }}; )"
      R"("$t/bin/weft" worker </dev/null >/dev/null || {{ rm -rf "$t"; exit {}; }}; rm -rf "$d"; mv "$t" "$d")",
      does_not_start);
  const ProcessResult result = run_process(on_host(address.ssh, script), make_archive(progress), 0, {}, progress);
  if (result.status.code == does_not_start) {
    fail(ErrorKind::failed,
         "this build of Weft does not run on {}: {}\nBuild Weft there with `./build.sh build`, and put build/bin on "
         "the PATH, or give the whole command: \"ssh HOST PATH/weft worker\"",
         address.name, excerpt(result.errors));
  }
  if (!result.status.ok()) fail(ErrorKind::failed, "cannot copy Weft to {}: {}", address.name, excerpt(result.errors));
}

}  // namespace weft::client
