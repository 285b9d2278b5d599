#pragma once

#include <netinet/in.h>
#include <sys/socket.h>
#include <unistd.h>

#include "worker/processes.h"

namespace weft::worker::test {

/// A real `sshd` on loopback, with keys of its own. Its sessions have an empty cache folder, and no `weft` on the PATH.
class SshServer {
 public:
  /// Why none can start here, or "".
  static std::string obstacle() {
    if (find_program(daemon).empty() || find_program("ssh").empty())
      return "OpenSSH's server and client are not installed";
    return "";
  }

  /// `prelude` is shell text that runs before each command, as a start-up file does.
  explicit SshServer(const std::string& prelude = "true") {
    for (const char* key : {"host", "user", "stranger"})
      run_process({"ssh-keygen", "-q", "-t", "ed25519", "-N", "", "-f", folder_ / key});
    make_folders(folder_ / "bin");
    for (const char* tool : {"sh", "c++", "as", "ld", "tar", "gzip", "mkdir", "rm", "mv"}) {
      ensure(symlink(find_program(tool).c_str(), (folder_ / join_path("bin", tool)).c_str()) == 0, "cannot link {}",
             tool);
    }
    const int port = free_port();
    write_file(
        folder_ / "sshd_config",
        fmt::format("ListenAddress 127.0.0.1:{1}\nHostKey {0}/host\nAuthorizedKeysFile {0}/user.pub\nPidFile none\n"
                    "StrictModes no\nUsePAM no\nPasswordAuthentication no\nKbdInteractiveAuthentication no\n"
                    "ForceCommand {2}; XDG_CACHE_HOME={0}/cache PATH={0}/bin /bin/sh -c \"$SSH_ORIGINAL_COMMAND\"\n",
                    folder_.path(), port, prelude));
    write_file(folder_ / "known_hosts", "server " + read_file(folder_ / "host.pub"));
    write_file(
        folder_ / "ssh_config",
        fmt::format(
            "Host refused\n IdentityFile {0}/stranger\nHost gpu\n IdentityFile {0}/user\n"
            " RemoteCommand tmux attach\n RequestTTY force\nHost unknown\n HostKeyAlias other\n"
            "Host *\n HostName 127.0.0.1\n Port {1}\n HostKeyAlias server\n IdentitiesOnly yes\n IdentityAgent none\n"
            " UserKnownHostsFile {0}/known_hosts\n GlobalKnownHostsFile /dev/null\n",
            folder_.path(), port));
    if (getuid() == 0) make_folders("/run/sshd");
    process_.emplace(Command{daemon, "-D", "-E", folder_ / "log", "-f", folder_ / "sshd_config"});
    const auto listens = [&] {
      return exists(folder_ / "log") && read_file(folder_ / "log").find("listening") != std::string::npos;
    };
    eventually([&] { return listens() || process_->wait_for(0); });
    ensure(listens(), "sshd did not start: {}", exists(folder_ / "log") ? read_file(folder_ / "log") : "");
  }

  /// The hosts are "gpu" (which is set up for logging in, with a command of its own),
  /// "refused" (whose key the server does not take) and "unknown" (whose key the client lacks).
  std::string worker(const std::string& host = "gpu") const {
    return quote_command({"ssh", "-F", folder_ / "ssh_config", host});
  }
  /// The sessions' XDG_CACHE_HOME.
  std::string cache_home() const { return folder_ / "cache"; }

 private:
  static constexpr const char* daemon = "/usr/sbin/sshd";

  static int free_port() {
    const Descriptor probe(socket(AF_INET, SOCK_STREAM | SOCK_CLOEXEC, 0));
    sockaddr_in address = {.sin_family = AF_INET, .sin_addr = {htonl(INADDR_LOOPBACK)}};
    socklen_t size = sizeof address;
    auto* generic = reinterpret_cast<sockaddr*>(&address);
    ensure(bind(probe.get(), generic, size) == 0 && getsockname(probe.get(), generic, &size) == 0, "no port is free");
    return ntohs(address.sin_port);
  }

  TemporaryFolder folder_;
  std::optional<Process> process_;
};

}  // namespace weft::worker::test
