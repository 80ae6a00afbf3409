// Statements that only talk to the user: prints, assertions and promises.
#include "ir/ops.h"
#include "sim/check/findings.h"
#include "sim/check/names.h"
#include "sim/models/models.h"

namespace tilewright::sim {
namespace {

std::string format_scalar(ir::Type type, uint64_t bits) {
  if (type.is_float()) return format("{:g}", decode(type.scalar, bits));
  if (type.scalar == Scalar::pointer) return format("{:#x}", bits);
  return type.is_signed() ? format("{}", static_cast<int64_t>(bits)) : format("{}", bits);
}

void print(Warp& warp, const Statement& statement) {
  for (const int lane : EachLane{warp.active}) {
    std::string_view rest = statement.op->attributes.text("message");
    std::string line;
    for (size_t index = 0; index < statement.operands.size(); ++index) {
      const size_t gap = rest.find("{}");
      if (gap == std::string_view::npos) break;
      std::vector<std::string> elements;
      for (const RegisterId id : statement.operands[index]) {
        const ir::Type type = statement.op->operands[index].type();
        elements.push_back(warp[id].origin(lane) != 0 ? "<unwritten>" : format_scalar(type, warp[id].bits[lane]));
      }
      line += std::string(rest.substr(0, gap)) + (elements.size() == 1 ? elements[0] : format("({})", join(elements)));
      rest.remove_prefix(gap + 2);
    }
    if (rest.ends_with('\n')) rest.remove_suffix(1);
    warp.block->grid->launch->settings->print(line.append(rest));
  }
}

void assertion(Warp& warp, const Statement& statement) {
  const Register& condition = warp.operand(statement, 0);
  require_defined(warp, condition, warp.active, statement.span, Use::operand);
  const Lanes failed = warp.active & ~condition.true_lanes();
  if (failed == 0) return;
  const std::string_view message = statement.op->attributes.text("message");
  throw ir::DeviceError(statement.span, "an assertion failed in {}{}{}",
                        name_threads(warp, lane_bit(first_lane(failed))), message.empty() ? "" : ": ", message);
}

void assume(Warp& warp, const Statement& statement) {
  const Register& condition = warp.operand(statement, 0);
  const Lanes failed = warp.active & ~condition.true_lanes() & ~condition.undefined;
  if (failed == 0 || !warp.block->is_checked) return;
  throw ir::CheckError(statement.span, "this assumption is false in {}",
                       name_threads(warp, lane_bit(first_lane(failed))))
      .hint("the compiler drops guards that an assumption covers, so assume only what always holds");
}

}  // namespace

ModelTable report_models() {
  static constexpr auto table = std::to_array<ModelEntry>({
      {&ir::ops::print, print},
      {&ir::ops::assertion, assertion},
      {&ir::ops::assume, assume},
  });
  return table;
}

}  // namespace tilewright::sim
