// Damaged IR text is refused with a CompileError, or else is a program whose printed form reads back as itself.
#include "ir/text/printer.h"
#include "programs.h"

int main(int count, char** arguments) {
  using namespace tilewright;
  const fuzz::Programs programs;
  return fuzz::run_trials(count, arguments, [&](fuzz::Trial& trial) -> std::string_view {
    trial.input = programs.damaged(trial.random);
    const std::optional<ir::Program> program = fuzz::parse(trial.input);
    if (!program) return "refused";
    const std::string printed = to_string(*program);
    const std::optional<ir::Program> again = fuzz::parse(printed);
    if (!again || to_string(*again) != printed) throw std::runtime_error("this does not read back:\n" + printed);
    return "read back";
  });
}
