// Any program that the verifier accepts runs on the simulator, or stops with one of the errors that users see.
#include "ir/make.h"
#include "ir/ops.h"
#include "ir/traverse.h"
#include "programs.h"
#include "runtime/host_expression.h"
#include "sim/sim.h"

namespace {

using namespace tilewright;

struct TooLong {};

// Small scalars, and tensors with not a byte to spare, so that ASan sees any access past one.
class Arguments {
 public:
  Arguments(const ir::Program& program, fuzz::Random& random) {
    while (slots_.size() < program.parameters.size()) slots_.push_back(random() % 70);
    for (size_t slot = 0; slot < program.parameters.size(); ++slot) {
      if (const ir::Buffer& buffer = program.parameters[slot].buffer) {
        std::vector<uint8_t>& tensor = tensors_.emplace_back(bytes_of(buffer, program));
        for (size_t byte = 0; byte < tensor.size(); byte += 4) tensor[byte] = static_cast<uint8_t>(random() % 8);
        slots_[slot] = reinterpret_cast<uint64_t>(tensor.data());
      }
    }
  }

  runtime::Call call() const { return {slots_}; }

 private:
  // Sizes that the binder would refuse count as too long.
  size_t bytes_of(const ir::Buffer& buffer, const ir::Program& program) const {
    constexpr int64_t limit = 1 << 18;
    const std::vector<ir::Expr> strides = ir::strides_of(buffer);
    int64_t elements = 1;
    for (size_t axis = 0; axis < strides.size(); ++axis) {
      const int64_t extent = runtime::HostExpression(buffer->shape[axis], program).evaluate(slots_);
      const int64_t stride = runtime::HostExpression(strides[axis], program).evaluate(slots_);
      if (std::min(extent, stride) < 0 || std::max({extent, stride, elements}) > limit) throw TooLong{};
      elements += std::max<int64_t>(extent - 1, 0) * stride;
    }
    if (elements > limit) throw TooLong{};
    return (elements * buffer->element.bits() + 7) / 8;
  }

  std::vector<uint64_t> slots_;
  std::vector<std::vector<uint8_t>> tensors_;
};

// A made-up pointer may well name the fuzzer's own memory.
bool makes_pointers(const ir::Kernel& kernel) {
  return ir::any_op(kernel.body, [](const ir::Op& op) { return op.is(ir::ops::bind_pointer); });
}

std::string_view simulate(const ir::Program& program, fuzz::Random& random) {
  int polls = 0;
  const sim::Settings settings{.check = random() % 4 != 0,
                               .schedule_seed = random() % 3,
                               .trip_limit = 2000,
                               .print = [](std::string_view) {},
                               .notify = [](std::string_view) {},
                               .poll = [&] { ++polls < 100 ? void() : throw TooLong{}; }};
  try {
    sim::load(program, settings)->launch(Arguments(program, random).call());
    return "ran to the end";
  } catch (const ir::CheckError&) {
    return "a finding";
  } catch (const ir::CompileError&) {
    return "refused by the simulator";
  } catch (const ir::DeviceError&) {
    return "a device error";
  } catch (const TooLong&) {
    return "too large or too long";
  }
}

}  // namespace

int main(int count, char** arguments) {
  const fuzz::Programs programs;
  return fuzz::run_trials(count, arguments, [&](fuzz::Trial& trial) -> std::string_view {
    trial.input = programs.damaged(trial.random);
    const std::optional<ir::Program> program = fuzz::parse(trial.input);
    if (!program || std::ranges::any_of(program->kernels, makes_pointers)) return "not run";
    return simulate(*program, trial.random);
  });
}
