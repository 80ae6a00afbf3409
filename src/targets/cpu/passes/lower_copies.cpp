// Element-wise tile statements as loops.
//
//   copy [a[r +: 64, c +: 32], tile]   =>   parallel i, j in 0..64, 0..32: tile[i, j] = a[r + i, c + j]
//
// A copy tests each side against its buffer's shape. For tensors that is the ordinary bounds rule, which
// guard_tensors adds later. The other tests are written here, and `simplify` drops nearly all of them.
// A reducer becomes a shared array that contributions update atomically.
#include <map>

#include "ir/combiner.h"
#include "ir/make.h"
#include "ir/ops.h"
#include "ir/queries.h"
#include "ir/traverse.h"
#include "targets/cpu/passes/lowering.h"
#include "targets/cpu/passes/tiles.h"

namespace tilewright::cpu {
namespace {

class CopyLowering {
 public:
  CopyLowering(const ir::Kernel& kernel, const ir::Program& program) : options_(program.options) {
    ir::for_each_op(kernel.body, [&](const ir::Op& op) {
      if (op.is(ir::ops::annotate_safe_value)) safe_values_[op.regions[0].buffer] = op.operands[0];
    });
  }

  // `value` gives the destination's element at the loop's indices.
  ir::Block assign(const ir::Op& op, FunctionRef<ir::Expr(const Exprs&)> value) const {
    const ir::Region& destination = op.regions.back();
    return sweep(op, ir::long_extents(destination), [&](const Exprs& indices) {
      const Exprs element = element_of(destination, indices);
      const ir::Expr converted = convert(destination.buffer->element, value(indices));
      return ir::guarded(is_inside(destination, element),
                         {ir::make_store(destination.buffer, element, converted, op.span)});
    });
  }

  ir::Expr read(const ir::Region& source, const Exprs& indices) const {
    const Exprs element = element_of(source, indices);
    const ir::Type type = source.buffer->element;
    const auto annotated = safe_values_.find(source.buffer);
    const ir::Expr safe = annotated == safe_values_.end() ? ir::zero(type) : convert(type, annotated->second);
    return ir::select(is_inside(source, element), ir::load(source.buffer, element), safe);
  }

 private:
  static ir::Expr convert(ir::Type type, const ir::Expr& value) {
    return value.type().lanes == 1 ? ir::broadcast(ir::cast(type.element(), value), type.lanes) : ir::cast(type, value);
  }

  ir::Expr is_inside(const ir::Region& region, const Exprs& element) const {
    ir::Expr condition = ir::boolean(true);
    if (ir::is_whole(region) || (region.buffer->space == ir::Space::global && options_.bounds_guards)) return condition;
    for (size_t axis = 0; axis < element.size(); ++axis) {
      condition = condition && element[axis] >= 0 && element[axis] < region.buffer->shape[axis];
    }
    return condition;
  }

  const ir::Options& options_;
  std::map<ir::Buffer, ir::Expr, ir::BufferOrder> safe_values_;
};

}  // namespace

void lower_copies(ir::Kernel& kernel, const ir::Program& program) {
  const auto share_reducer = [](const ir::Buffer& buffer, ir::BufferNode& copy) {
    copy.space = ir::Space::shared;
    return buffer->space == ir::Space::reducer;
  };
  edit_buffers(kernel, share_reducer, [](ir::Region&) {});
  const CopyLowering lowering(kernel, program);
  ir::rewrite_ops(kernel.body, [&](ir::Op op, ir::Block& out) {
    const auto assign = [&](FunctionRef<ir::Expr(const Exprs&)> value) {
      for (ir::Region& region : op.regions) {
        if (region.is_point()) region = ir::whole(region.buffer);
      }
      evaluate_once(op, out);
      ir::append(out, lowering.assign(op, value));
    };
    if (op.is(ir::ops::copy)) {
      assign([&](const Exprs& indices) { return lowering.read(op.regions[0], indices); });
    } else if (op.is(ir::ops::fill)) {
      assign([&](const Exprs&) { return op.operands[0]; });
    } else if (op.is(ir::ops::reducer_init)) {
      assign([&](const Exprs&) { return ir::identity(ir::combiner_of(op), op.regions[0].buffer->element); });
    } else if (op.is(ir::ops::reducer_finish)) {
      assign([&](const Exprs& indices) {
        const ir::Expr gathered = lowering.read(op.regions[0], indices);
        return ir::combine(ir::combiner_of(op), ir::cast(gathered.type(), op.operands[0]), gathered);
      });
    } else {
      if (op.is(ir::ops::reducer_update)) op.info = &ir::ops::atomic;
      out.push_back(std::move(op));
    }
  });
}

}  // namespace tilewright::cpu
