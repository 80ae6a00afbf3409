#include "targets/ascend/build_mainline.h"

#include <algorithm>

#include "builder/program.h"
#include "builder/scalars.h"
#include "targets/ascend/build.h"
#include "targets/ascend/ops.h"

namespace tilewright::ascend {
namespace {

using builder::Builder;
using ir::Access;
using ir::Block;
using ir::Expr;
using ir::Op;
using ir::Region;

constexpr int64_t most_threads = 2048;

void check_accesses(const Op& function) {
  ir::for_each_access(function, [&](const Region& region, Access access, const Op& op) {
    const ir::Buffer& buffer = region.buffer;
    if (buffer->space == ir::Space::global && function.attributes.text("kind") == "simd") {
      throw ir::CompileError(op.span, "`{}` is in global memory, which T.SimdVF cannot reach", buffer->name)
          .hint("copy it into UB, or read it into a name before the function");
    }
    if (buffer->space == ir::Space::local && access != Access::read && !belongs_to(buffer, function)) {
      throw ir::CompileError(op.span, "a vector function cannot assign to `{}`, which was made outside it",
                             buffer->name)
          .hint("store the value in UB");
    }
  });
}

// A load follows a store of the same register with no fence, so `v = vld(...)` must load into `v` itself.
void load_variables_directly(Op& function) {
  std::map<ir::Buffer, int, ir::BufferOrder> uses;
  ir::for_each_access(function,
                      [&](const Region& region, Access, const Op&) { ++uses[ir::storage_of(region.buffer)]; });
  const auto is_instruction = [](const Op& op, std::string_view name) {
    return op.is(ops::simd) && op.attributes.text("instruction") == name;
  };
  ir::rewrite_ops(function.body(), [&](Op op, Block& block) {
    const bool takes_load = is_instruction(op, "vmov") && !block.empty() && is_instruction(block.back(), "vlds") &&
                            block.back().regions[0].buffer == op.regions[1].buffer && uses[op.regions[1].buffer] == 2;
    if (takes_load) {
      block.back().regions[0] = op.regions[0];
    } else {
      block.push_back(std::move(op));
    }
  });
}

void check_nothing_escapes(const Block& body) {
  std::map<ir::Buffer, const Op*, ir::BufferOrder> owners;
  ir::for_each_op(body, [&](const Op& function) {
    if (!function.is(ops::vector_function)) return;
    ir::for_each_access(function, [&](const Region& region, Access, const Op&) {
      if (belongs_to(region.buffer, function)) owners.emplace(ir::storage_of(region.buffer), &function);
    });
  });
  const auto check = [&](const auto& self, const Block& block) -> void {
    for (const Op& op : block) {
      if (!op.is(ops::vector_function) && !op.blocks.empty()) {
        for (const Block& inner : op.blocks) self(self, inner);
        continue;
      }
      ir::for_each_access(op, [&](const Region& region, Access, const Op& user) {
        const auto owner = owners.find(ir::storage_of(region.buffer));
        if (owner == owners.end() || owner->second == &op) return;
        throw ir::CompileError(user.span, "`{}` is used outside its vector function", region.buffer->name)
            .note_at(region.buffer->span, "it was made here")
            .hint("pass the values through UB");
      });
    }
  };
  check(check, body);
}

// Copies and registers find their place in such a view as they are traced. This does the same for single elements.
void store_in_column_blocks(Builder& builder, Block& body) {
  std::map<ir::Buffer, ir::Buffer, ir::BufferOrder> stored_forms;
  ir::for_each_op(body, [&](const Op& op) {
    if (!op.is(ops::place) || !op.attributes.has("block_columns")) return;
    const int64_t width = op.attributes.integer("block_columns");
    const ir::Buffer& view = op.regions[0].buffer;
    ir::BufferNode stored = *view;
    stored.base = view;
    stored.shape.insert(stored.shape.end() - 2, stored.shape.back() / width);
    stored.shape.back() = width;
    stored_forms[view] = builder.add_buffer(std::move(stored));
  });
  if (stored_forms.empty()) return;
  ir::for_each_op(body, [&](const Op& op) {
    const bool is_fill = op.is(ir::ops::fill) && ir::is_whole(op.regions[0]);
    if (is_fill || op.is(ops::copy) || op.is(ops::place) || op.is(ops::own) || op.is(ops::simd) ||
        op.is(ops::simd_pair))
      return;
    for (const Region& region : op.regions) {
      if (!stored_forms.contains(region.buffer) || (region.is_point() && !op.is(ir::ops::copy))) continue;
      throw ir::CompileError(op.span, "`{}` is stored in blocks of columns, which this cannot follow",
                             region.buffer->name)
          .hint("use T.Parallel, or a T.copy outside the vector function");
    }
  });
  ir::rewrite_accesses(body, [&](Region region) {
    const auto found = stored_forms.find(region.buffer);
    if (found == stored_forms.end() || !region.is_point()) return region;
    const Expr column = region.starts.back();
    region.buffer = found->second;
    region.starts.insert(region.starts.end() - 2, column / region.buffer->shape.back());
    region.starts.back() = column % region.buffer->shape.back();
    return region;
  });
}

// A stage says which trip of a pipelined loop a statement works on, so within one trip a lower stage comes first. The
// others are in stage 0, and a value that reads no memory is ready as soon as its parts are.
void sort_by_stages(Block& block) {
  for (Op& op : block) {
    for (Block& inner : op.blocks) sort_by_stages(inner);
  }
  if (std::ranges::count(block, &ops::stage, &Op::info) == 0) return;
  std::vector<int64_t> open{0};
  std::map<Expr, int64_t, ir::ExprOrder> ready;
  std::multimap<int64_t, Op> sorted;
  for (Op& op : block) {
    if (op.is(ops::stage)) {
      op.attributes.has("number") ? open.push_back(op.attributes.integer("number")) : open.pop_back();
      continue;
    }
    int64_t earliest = 0;
    for (const auto& [variable, stage] : ready) {
      if (stage > earliest && ir::uses(op, variable)) earliest = stage;
    }
    const bool is_pure = op.is(ir::ops::let) && !op.operands[0]->reads_memory;
    if (!is_pure && earliest > open.back()) {
      throw ir::CompileError(op.span, "this is in stage {}, but it needs a value of stage {}", open.back(), earliest);
    }
    const int64_t stage = is_pure ? earliest : open.back();
    if (op.blocks.empty() && !op.results.empty()) ready[op.results[0]] = stage;
    sorted.emplace(stage, std::move(op));
  }
  block.clear();
  for (auto& entry : sorted) block.push_back(std::move(entry.second));
}

// The mode may be set under run-time conditions, so it becomes a variable on which each store branches.
void apply_atomic_modes(Builder& builder, Block& body) {
  std::vector<std::string> modes{""};
  ir::for_each_op(body, [&](const Op& op) {
    if (op.is(ops::set_atomic) && std::ranges::count(modes, op.attributes.text("combiner")) == 0) {
      modes.emplace_back(op.attributes.text("combiner"));
    }
  });
  if (!ir::any_op(body, [](const Op& op) { return op.is(ops::set_atomic); })) return;
  const ir::Buffer mode = builder.add_buffer(
      {.name = "atomic_mode", .element = ir::Scalar::int32, .space = ir::Space::local, .shape = {1}});
  ir::rewrite_ops(body, [&](Op op, Block& block) {
    if (op.is(ops::set_atomic)) {
      op = ir::make_store(mode, {0}, std::ranges::find(modes, op.attributes.text("combiner")) - modes.begin(), op.span);
    } else if (op.is(ops::copy) && op.regions[1].buffer->space == ir::Space::global) {
      const Op plain = op;
      for (int64_t index = 1; index < std::ssize(modes); ++index) {
        Op atomic = plain;
        atomic.attributes.set("combiner", modes[index]);
        op = ir::make_branch(ir::equal(ir::load(mode, {0}), index), {atomic}, {op}, plain.span);
      }
    }
    block.push_back(std::move(op));
  });
  body.insert(body.begin(), ir::make_store(mode, {0}, 0, builder.span()));
}

}  // namespace

Expr begin_vector_function(Builder& builder, const std::string& kind, const std::vector<Expr>& threads) {
  builder::KernelState& state = builder.kernel();
  if (threads.size() > state.thread_extents.size()) throw builder.error("threads have at most 3 axes");
  int64_t total = 1;
  for (size_t axis = 0; axis < threads.size(); ++axis) {
    const int64_t extent = builder::constant_number(builder, threads[axis], "the number of threads");
    if (extent < 1 || extent > most_threads / total) {
      throw builder.error("a vector function has from 1 to {} threads, not {}", most_threads, join(threads, " x "));
    }
    state.thread_extents[axis] = extent;
    total *= extent;
  }
  state.kernel.threads = total;
  state.random_state = nullptr;
  return std::exchange(state.kernel.thread_index,
                       begin_statement(builder, "vector_function", {total}, {{"kind", kind}}).at(0));
}

void end_vector_function(Builder& builder, const Expr& outer_thread) {
  builder::KernelState& state = builder.kernel();
  Op function = builder.close();
  if (!function.is(ops::vector_function)) throw builder.error("the function ends inside an unfinished statement");
  // Its variables start at zero in each call.
  const auto own = std::ranges::stable_partition(
      state.prologue, [&](const Op& op) { return op.regions.empty() || !belongs_to(op.regions[0].buffer, function); });
  function.body().insert(function.body().begin(), own.begin(), own.end());
  state.prologue.erase(own.begin(), own.end());
  check_accesses(function);
  load_variables_directly(function);
  builder.append(std::move(function));
  state.thread_extents = {1, 1, 1};
  state.kernel.threads = 1;
  state.kernel.thread_index = outer_thread;
}

void end_mainline_kernel(Builder& builder, int64_t vector_cores) {
  builder.kernel().kernel.grid[1] = vector_cores;
  Block& body = builder.innermost().body();
  sort_by_stages(body);
  store_in_column_blocks(builder, body);
  check_nothing_escapes(body);
  apply_atomic_modes(builder, body);
  builder::end_kernel(builder);
}

}  // namespace tilewright::ascend
