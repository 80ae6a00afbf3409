// A kernel's budget, and a chart of what each pipe does, in the order of issue. It shows order and not time.
#include <algorithm>

#include "targets/ascend/lower.h"
#include "targets/ascend/ops.h"
#include "targets/ascend/uses.h"

namespace tilewright::ascend {
namespace {

using ir::Op;

constexpr size_t lane_width = 24;

std::string entry_for(const Op& op) {
  const auto name = [&](size_t region) { return op.regions[region].buffer->name; };
  const auto id = [&] { return ir::as_integer(op.operands[0]) ? to_string(op.operands[0]) : "n"; };
  if (op.is(ops::move)) return format("{} <- {}", name(1), name(0));
  if (op.is(ops::matmul)) return format("{} <- product", name(2));
  if (op.is(ops::vector)) return format("{} <- {}", name(0), op.attributes.text("function"));
  if (op.is(ops::vector_function)) return format("{} function", op.attributes.text("kind"));
  if (op.is(ir::ops::store) && op.regions[0].buffer->space != ir::Space::local) return format("{} <- scalar", name(0));
  std::string text;
  if (op.is(ops::set_flag)) text = format("set {} for {}", id(), op.attributes.text("to"));
  if (op.is(ops::wait_flag)) text = format("wait {} of {}", id(), op.attributes.text("from"));
  if (op.is(ops::set_cross_flag)) text = format("set cross-core {}", id());
  if (op.is(ops::wait_cross_flag)) text = format("wait cross-core {}", id());
  if (op.is(ops::barrier)) text = op.attributes.has("pipe") ? "barrier" : "barrier of all pipes";
  if (op.is(ops::sync_all)) text = "barrier of all cores";
  if (op.is(ops::flush)) text = "write back the cache";
  return op.attributes.flag("automatic") ? text + " *" : text;
}

class Chart {
 public:
  Chart(const LoweredKernel& kernel, Core core) : kernel_(kernel) {
    using enum Pipe;
    lanes_ = core == Core::cube ? std::vector{s, mte2, mte1, m, fix} : std::vector{s, mte2, v, mte3};
    std::string header;
    for (const Pipe pipe : lanes_) header += format("{:{}}", pipe, lane_width);
    add_row("line", header.erase(header.find_last_not_of(' ') + 1));
    add(core == Core::cube ? kernel.cube : kernel.vector, "");
  }

  std::string text;

 private:
  void add_row(const std::string& line, const std::string& row) { text += format("  {:>4}  {}\n", line, row); }

  void add(const ir::Block& block, const std::string& margin) {
    for (const Op& op : block) {
      const std::string line = op.span.line > 0 ? format("{}", op.span.line) : "";
      if (const std::string entry = entry_for(op); !entry.empty()) {
        const size_t lane = std::ranges::find(lanes_, pipe_of(op, kernel_)) - lanes_.begin();
        add_row(line, format("{:{}}{}", margin, lane * lane_width, entry));
      }
      if (!is_loop(op) && !op.is(ir::ops::branch)) continue;
      add_row(line, margin + (op.is(ir::ops::loop) ? format("for {} in 0..{}", op.results[0], op.operands[0])
                                                   : format("{} {}", op.info->name, op.operands[0])));
      add(op.body(), margin + "| ");
      if (op.blocks.size() == 1 || op.blocks[1].empty()) continue;
      add_row("", margin + "else");
      add(op.blocks[1], margin + "| ");
    }
  }

  const LoweredKernel& kernel_;
  std::vector<Pipe> lanes_;
};

}  // namespace

std::string explain(const Lowered& lowered) {
  std::string text;
  for (const LoweredKernel& kernel : lowered.kernels) {
    const std::string title = format("{} ({}), for the Ascend {}", kernel.kernel.name, kernel.kernel.span, kernel.chip);
    text += format("{}\n{}\n\nMemory\n", title, std::string(title.size(), '='));
    for (const Memory memory : on_chip_memories) {
      for (const std::string& line : itemise(kernel, memory)) text += format("  {}\n", line);
    }
    if (!kernel.kernel.remarks.empty()) text += "\nRemarks\n";
    for (const ir::Remark& remark : kernel.kernel.remarks) text += format("  {}  {}\n", remark.span, remark.text);
    if (!kernel.cube.empty()) text += "\nPipes of the cube core\n" + Chart(kernel, Core::cube).text;
    if (!kernel.vector.empty()) text += "\nPipes of each vector core\n" + Chart(kernel, Core::vector).text;
    text += "\n  Each pipe runs its column from the top, held only by its waits. The compiler added what has a *.\n\n";
  }
  return text;
}

}  // namespace tilewright::ascend
