// A value that one thread loop hands to a later one is computed again there if it is plain index arithmetic,
// which keeps it visible to range analysis and to the vectoriser. Anything else is kept in an array.
#include "targets/cpu/passes/expand_threads.h"

#include <map>
#include <utility>

#include "ir/make.h"
#include "ir/traverse.h"
#include "targets/cpu/ops.h"
#include "targets/cpu/passes/tiles.h"

namespace tilewright::cpu {
namespace {

void edit_each_run(ir::Block& block, bool is_repeated, FunctionRef<void(ir::Op&, bool is_repeated)> edit) {
  for (ir::Op& op : block) {
    if (op.is(ops::each_thread)) {
      edit(op, is_repeated);
      continue;
    }
    for (ir::Block& inner : op.blocks) edit_each_run(inner, is_repeated || is_loop(op), edit);
  }
}

class VariableCarrier {
 public:
  VariableCarrier(ir::Kernel& kernel, passes::BufferSet& private_storage)
      : kernel_(kernel), private_storage_(private_storage) {}

  void run() {
    edit_each_run(kernel_.body, false, [&](ir::Op& run, bool) { import_into(run); });
    ir::rewrite_ops(kernel_.body, [&](ir::Op op, ir::Block& out) {
      const auto found = op.results.empty() ? definitions_.end() : definitions_.find(op.results[0]);
      out.push_back(std::move(op));
      if (found != definitions_.end() && found->second.cell)
        out.push_back(write_cell(found->second.cell, found->first));
    });
  }

 private:
  struct Definition {
    ir::Expr formula;  // Undefined if the value cannot be computed again.
    ir::Buffer cell;
  };

  void import_into(ir::Op& run) {
    ir::Block imports;
    ir::Substitution copies;
    ir::for_each_op(run.body(), [&](const ir::Op& op) {
      ir::for_each_expr(op, [&](const ir::Expr& value) { import_variables(value, imports, copies); });
      for (const ir::Expr& result : op.results) copies[result] = result;
    });
    ir::for_each_op(run.body(), [&](const ir::Op& op) {
      if (!op.blocks.empty() || op.results.empty()) return;
      const bool is_index = op.is(ir::ops::let) && !op.operands[0]->reads_memory && !op.results[0].type().is_float();
      definitions_[op.results[0]].formula = is_index ? op.operands[0] : ir::Expr();
    });
    ir::substitute(run.body(), copies);
    run.body().insert(run.body().begin(), imports.begin(), imports.end());
  }

  void import_variables(const ir::Expr& value, ir::Block& imports, ir::Substitution& copies) {
    ir::for_each_node(value, [&](const ir::Expr& node) {
      if (!node.is(ir::ExprKind::variable) || copies.contains(node)) return;
      const auto found = definitions_.find(node);
      if (found == definitions_.end()) return;
      auto& [formula, cell] = found->second;
      if (formula.defined()) {
        import_variables(formula, imports, copies);
      } else if (!cell) {
        cell = add_cell(kernel_, node->name + "_of", node.type());
        private_storage_.insert(cell);
      }
      copies[node] = define(imports, node->name, formula.defined() ? ir::substitute(formula, copies) : read_cell(cell));
    });
  }

  ir::Kernel& kernel_;
  passes::BufferSet& private_storage_;
  std::map<ir::Expr, Definition, ir::ExprOrder> definitions_;  // Those of the loops seen so far.
};

// Each thread keeps its own pointer in a cell, and binds it again in every thread loop that uses the tensor.
void carry_pointer(ir::Kernel& kernel, const ir::Buffer& tensor, const ir::Buffer& cell) {
  bool is_bound = false;
  edit_each_run(kernel.body, false, [&](ir::Op& run, bool) {
    const bool needs_pointer = is_bound && passes::effects_of(run).touches(tensor);
    ir::rewrite_ops(run.body(), [&](ir::Op op, ir::Block& out) {
      if (op.is(ir::ops::bind_pointer) && op.regions[0].buffer == tensor) {
        out.push_back(write_cell(cell, std::exchange(op.operands[0], read_cell(cell))));
        is_bound = true;
      }
      out.push_back(std::move(op));
    });
    if (needs_pointer) {
      run.body().insert(run.body().begin(), ir::Op(ir::ops::bind_pointer, {ir::whole(tensor)}, {read_cell(cell)}));
    }
  });
}

// One copy is enough for storage that each thread is done with before the next thread starts.
passes::BufferSet find_outliving(ir::Kernel& kernel, const passes::BufferSet& private_storage) {
  passes::BufferSet seen;
  passes::BufferSet outliving;
  edit_each_run(kernel.body, false, [&](const ir::Op& run, bool is_repeated) {
    passes::Effects effects = passes::effects_of(run);
    effects.reads.merge(effects.writes);
    for (const ir::Buffer& storage : effects.reads) {
      if (!private_storage.contains(storage)) continue;
      if (!seen.insert(storage).second || (is_repeated && !starts_afresh(run.body(), storage))) {
        outliving.insert(storage);
      }
    }
  });
  return outliving;
}

void add_thread_axis(ir::Kernel& kernel, const passes::BufferSet& storage) {
  const auto expand = [&](const ir::Buffer& buffer, ir::BufferNode& copy) {
    copy.shape.insert(copy.shape.begin(), kernel.threads);
    return storage.contains(ir::storage_of(buffer));
  };
  edit_buffers(kernel, expand,
               [&](ir::Region& place) { place.starts.insert(place.starts.begin(), kernel.thread_index); });
}

}  // namespace

void expand_threads(ir::Kernel& kernel, passes::BufferSet private_storage) {
  for (const ir::Buffer& storage : passes::BufferSet(private_storage)) {
    if (storage->space != ir::Space::global) continue;
    const ir::Buffer cell = add_cell(kernel, storage->name + "_of", ir::Scalar::pointer);
    carry_pointer(kernel, storage, cell);
    private_storage.erase(storage);
    private_storage.insert(cell);
  }
  VariableCarrier(kernel, private_storage).run();
  add_thread_axis(kernel, find_outliving(kernel, private_storage));
  edit_each_run(kernel.body, false, [&](ir::Op& run, bool) {
    const ir::Expr thread = ir::variable(kernel.thread_index->name);
    ir::substitute(run.body(), {{kernel.thread_index, thread + run.attributes.integer("first")}});
    run = ir::make_loop(thread, run.attributes.integer("count"), std::move(run.body()));
  });
}

}  // namespace tilewright::cpu
