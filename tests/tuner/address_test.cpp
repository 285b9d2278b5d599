#include <gtest/gtest.h>

#include "tuner/client/address.h"
#include "worker/models.h"

namespace weft::worker::test {
namespace {

using client::parse_address;

TEST(Address, AHostNeverBecomesAnOptionOrShellText) {
  for (const char* text : {"ssh", "ssh -oProxyCommand=x", "ssh 'a;b'", "ssh '$(b)'", "ssh 'a b'", "ssh me@-x"}) {
    EXPECT_CONTAINS(message_of([&] { parse_address(text); }), "is not a host name");
  }
  const Command command = parse_address("ssh -p 2200 -F 'my config' me@gpu1").command;
  EXPECT_EQ(Command(command.begin(), command.begin() + 5), (Command{"ssh", "-p", "2200", "-F", "my config"}));
  EXPECT_EQ(Command(command.end() - 3, command.end() - 1), (Command{"--", "me@gpu1"}));
  EXPECT_EQ(command.back().find("gpu1"), std::string::npos);
}

TEST(Address, CompletesAPrefixAndLeavesAWholeCommand) {
  EXPECT_EQ(parse_address("srun --gpus=1").command.back(), "worker");
  EXPECT_EQ(parse_address("ssh gpu1 /opt/weft worker --gpu 1").command,
            (Command{"ssh", "-T", "-o", "RemoteCommand=none", "gpu1", "/opt/weft", "worker", "--gpu", "1"}));
  EXPECT_FALSE(parse_address("ssh worker").ssh.empty()) << "a host may have that name";
}

}  // namespace
}  // namespace weft::worker::test
