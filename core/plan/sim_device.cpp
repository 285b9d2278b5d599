#include "plan/sim_device.h"

#include "ir/serialize.h"
#include "runtime/error.h"
#include "simulator/simulate.h"
#include "support/error.h"

namespace weft::plan {
namespace {

class SimSequence : public runtime::Sequence {
 public:
  explicit SimSequence(std::span<const runtime::Call> calls) : calls_(calls) {}

  void run() override {
    for (const runtime::Call& call : calls_) {
      if (call.empty()) continue;
      std::vector<std::span<std::byte>> globals;
      for (size_t i = 0; i < call.addresses.size(); ++i) {
        globals.emplace_back(static_cast<std::byte*>(call.addresses[i]), call.sizes[i]);
      }
      simulator::simulate(*static_cast<const ir::Kernel*>(call.function), globals, call.symbols);
    }
  }

  double time(int /*repeats*/) override { refuse_to_time(); }

 private:
  [[noreturn]] static void refuse_to_time() { fail(ErrorKind::unsupported, "the simulator reports no time"); }

  std::span<const runtime::Call> calls_;
};

class SimQueue : public runtime::Queue {
 public:
  std::unique_ptr<runtime::Sequence> prepare(std::span<const runtime::Call> calls) override {
    return std::make_unique<SimSequence>(calls);
  }
};

class SimDevice : public runtime::Device {
 public:
  void check(const runtime::Plan& plan) const override {
    if (plan.device != "sim") {
      throw runtime::Error(runtime::Status::wrong_device, "the plan is for " + plan.device + ", not for sim");
    }
  }

  runtime::Function load(const runtime::EntryPoint& /*kernel*/, const runtime::Code& code) override {
    return std::make_shared<ir::Kernel>(ir::deserialize(code.image));
  }

  std::unique_ptr<runtime::Queue> make_queue() override { return std::make_unique<SimQueue>(); }
  size_t alignment() const override { return 16; }

  /// All ones is NaN in every float type, so a result that depends on unwritten memory shows it.
  runtime::Allocation allocate(size_t bytes) override {
    runtime::Allocation memory = Device::allocate(bytes);
    fill(memory.get(), std::byte{0xFF}, bytes);
    return memory;
  }
};

}  // namespace

std::shared_ptr<runtime::Device> open_sim() { return std::make_shared<SimDevice>(); }

}  // namespace weft::plan
