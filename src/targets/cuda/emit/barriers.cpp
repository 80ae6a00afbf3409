// Barriers of every kind, and the asynchronous copies that they wait for.
#include <algorithm>

#include "ir/combiner.h"
#include "ir/make.h"
#include "support/integer.h"
#include "targets/cuda/emit/statements.h"
#include "targets/cuda/ops.h"

namespace tilewright::cuda {
namespace {

using ir::Expr;
using ir::Op;

constexpr int hopper = 90;
constexpr int last_barrier_id = 15;

std::string_view reduction_name(const Op& op) {
  switch (ir::combiner_of(op)) {
    case ir::Combiner::sum: return "add";
    case ir::Combiner::min: return "min";
    case ir::Combiner::max: return "max";
    case ir::Combiner::bit_and: return "and";
    case ir::Combiner::bit_or: return "or";
    case ir::Combiner::bit_xor: return "xor";
    default: ir::internal_error("TMA cannot reduce with {}", ir::combiner_of(op));
  }
}

std::string tma_definition(const std::string& name, const std::string& opcode, size_t rank, bool is_load) {
  std::string parameters = is_load ? ", u32 barrier" : "";
  std::string inputs = is_load ? ", \"r\"(barrier)" : "";
  std::vector<std::string> corner;
  for (size_t axis = 0; axis < rank; ++axis) {
    parameters += format(", int at{}", axis);
    inputs += format(", \"r\"(at{})", axis);
    corner.insert(corner.begin(), format("%{}", axis + (is_load ? 3 : 2)));  // PTX starts with the innermost.
  }
  return format(
      "TW_DEVICE void {}(u32 tile, const tw_tensor_map& map{}) {{\n"
      "  asm volatile(\"{} {};\"\n"
      "               ::\"r\"(tile), \"l\"(&map){} : \"memory\");\n}}",
      name, parameters, opcode, format(is_load ? "[%0], [%1, {{{}}}], [%2]" : "[%1, {{{}}}], [%0]", join(corner)),
      inputs);
}

}  // namespace

bool StatementPrinter::thread_barrier(const Op& op) {
  if (op.is(ir::ops::sync_threads)) {
    sync_threads(op);
  } else if (op.is(ir::ops::sync_warp)) {
    line("__syncwarp({});", ir::is_constant(op.operands[0], 0xffffffff) ? Code{} : values_.print(op.operands[0]));
  } else if (op.is(ir::ops::sync_grid)) {
    sync_grid();
  } else if (op.is(ir::ops::sync_cluster)) {
    if (target_.architecture >= hopper) {
      assembly("barrier.cluster.arrive; barrier.cluster.wait");
    } else {
      line("__syncthreads();");  // A kernel with a larger cluster has been refused.
    }
  } else if (op.is(ir::ops::launch_wait) || op.is(ir::ops::launch_release)) {
    // On older devices, launches never overlap.
    if (target_.architecture >= hopper) {
      assembly(op.is(ir::ops::launch_wait) ? "griddepcontrol.wait" : "griddepcontrol.launch_dependents");
    }
  } else if (op.is(ir::ops::set_register_limit)) {
    if (target_.is_hopper()) {
      line("asm volatile(\"setmaxnreg.{}.sync.aligned.u32 {};\");", op.attributes.flag("increase") ? "inc" : "dec",
           op.attributes.integer("count"));
    }
  } else {
    return false;
  }
  return true;
}

void StatementPrinter::sync_threads(const Op& op) {
  if (op.operands.size() != 2) ir::internal_error("a sync_threads from {} has no id", op.span);
  const bool waits = !op.attributes.flag("arrive_only");
  // The hardware counts whole warps.
  const auto threads = ir::as_integer(op.operands[1]);
  const Expr count = threads ? Expr(round_up(*threads, warp_size)) : op.operands[1];
  if (waits && ir::is_constant(op.operands[0], 0) && ir::is_constant(count, round_up(kernel_.threads, warp_size))) {
    return line("__syncthreads();");
  }
  line("tw_{}_threads({}, {});", waits ? "sync" : "arrive", values_.print(op.operands[0]), values_.print(count));
}

void StatementPrinter::sync_grid() {
  const Op meet(ir::ops::sync_threads, {}, {team_count_ == kernel_.threads ? 0 : last_barrier_id, team_count_});
  sync_threads(meet);
  line("if (threadIdx.x == {}) tw_meet_other_blocks();", team_first_);
  sync_threads(meet);
}

bool StatementPrinter::phase_barrier(const Op& op) {
  const bool is_hopper_or_newer = target_.architecture >= hopper;
  if (op.is(ops::mbarrier_init)) {
    line("tw_barrier_init({}, {});", address_of(op.regions[0]), values_.print(op.operands[0]));
  } else if (op.is(ops::mbarrier_init_fence)) {
    if (is_hopper_or_newer) assembly("fence.mbarrier_init.release.cluster");
  } else if (op.is(ir::ops::barrier_arrive)) {
    arrive(op, ir::boolean(true));
  } else if (op.is(ir::ops::barrier_expect)) {
    require(hopper, op, "a barrier that counts bytes");
    line("tw_barrier_expect({}, {});", address_of(op.regions[0]), values_.print(op.operands[0]));
  } else if (op.is(ir::ops::barrier_wait)) {
    line("tw_barrier_{}({}, {});", is_hopper_or_newer ? "wait" : "poll", address_of(op.regions[0]),
         values_.print(op.operands[0]));
  } else {
    return false;
  }
  return true;
}

void StatementPrinter::arrive(const Op& op, const Expr& condition) {
  const bool expects = !op.operands.empty() && !ir::is_constant(op.operands[0], 0);
  const bool is_remote = op.operands.size() > 1;
  if (expects) require(hopper, op, "a barrier that counts bytes");
  if (is_remote) require(hopper, op, "another block's barrier");
  std::vector<Code> arguments{address_of(op.regions[0])};
  if (expects) arguments.push_back(values_.print(op.operands[0]));
  if (is_remote) arguments.push_back(values_.print(op.operands[1]));
  if (!ir::is_constant(condition, 1)) arguments.push_back(values_.print(condition));
  line("tw_{}barrier_{}arrive({});", is_remote ? "remote_" : "", expects ? "expect_and_" : "", join(arguments));
}

bool StatementPrinter::asynchronous_copy(const Op& op) {
  const bool has_tma = target_.architecture >= hopper;
  if (op.is(ir::ops::async_load)) {
    async_load(op);
  } else if (op.is(ir::ops::async_commit)) {
    assembly("cp.async.commit_group");
  } else if (op.is(ir::ops::async_wait)) {
    assembly(format("cp.async.wait_group {}", op.attributes.integer("pending")));
  } else if (op.is(ir::ops::async_arrive)) {
    line("tw_async_arrive({});", address_of(op.regions[0]));
  } else if (is_tma_copy(op)) {
    tma_copy(op);
  } else if (op.is(ir::ops::bulk_store_commit)) {
    assembly("cp.async.bulk.commit_group");
  } else if (op.is(ir::ops::bulk_store_wait)) {
    const char* extent = op.attributes.flag("source_only") ? ".read" : "";
    if (has_tma) assembly(format("cp.async.bulk.wait_group{} {}", extent, op.attributes.integer("pending")));
  } else if (op.is(ir::ops::fence_async)) {
    if (has_tma) assembly("fence.proxy.async.shared::cta");
  } else {
    return false;
  }
  return true;
}

void StatementPrinter::async_load(const Op& op) {
  const int64_t bytes = op.attributes.integer("bytes");
  const bool is_guarded = !ir::is_constant(op.operands[0], 1);
  const std::string name = format("tw_async_load_{}{}", bytes, is_guarded ? "_if" : "");
  prelude_.define(name, [&] {
    return format(
        "TW_DEVICE void {}(u32 to, const void* from{}) {{\n"
        "  asm volatile(\"cp.async.{}.shared.global.L2::128B [%0], [%1], {}{};\" ::\"r\"(to), \"l\"(from){} : "
        "\"memory\");\n}}",
        name, is_guarded ? ", bool valid" : "", bytes == 16 ? "cg" : "ca", bytes, is_guarded ? ", %2" : "",
        is_guarded ? format(", \"r\"(valid ? {} : 0)", bytes) : "");
  });
  line("{}({}, {}{});", name, address_of(op.regions[1]), address_of(op.regions[0]),
       is_guarded ? format(", {}", values_.print(op.operands[0])) : "");
}

std::string StatementPrinter::tensor_map_name(size_t number) const {
  return format("tw_map{}_{}", number, values_.names.at(ir::storage_of(tensor_maps_[number].tensor)->id));
}

void StatementPrinter::tma_copy(const Op& op) {
  require(hopper, op, "a bulk copy");
  const bool is_load = op.is(ops::tma_load);
  const TensorMap map = tensor_map_of(op);
  const auto number = static_cast<size_t>(std::ranges::find(tensor_maps_, map) - tensor_maps_.begin());
  if (number == tensor_maps_.size()) tensor_maps_.push_back(map);

  std::vector<Expr> corner = tensor_point_of(op).starts;
  if (map.tensor->element.bits() == 4) corner.back() = corner.back() / 2;  // The map counts bytes.
  const size_t rank = corner.size();
  std::string name = format("tw_tma_{}_{}d", is_load ? "load" : "store", rank);
  // PTX has had the narrower form since Blackwell, where the other one can cost a function call.
  const char* window = target_.architecture >= 100 ? "cta" : "cluster";
  std::string opcode =
      is_load ? format("cp.async.bulk.tensor.{}d.shared::{}.global.mbarrier::complete_tx::bytes", rank, window)
              : format("cp.async.bulk.tensor.{}d.global.shared::cta.bulk_group", rank);
  if (op.attributes.has("combiner")) {
    name = format("tw_tma_{}_{}d", reduction_name(op), rank);
    opcode = format("cp.reduce.async.bulk.tensor.{}d.global.shared::cta.{}.bulk_group", rank, reduction_name(op));
  }
  prelude_.define(name, [&] { return tma_definition(name, opcode, rank, is_load); });

  std::vector<Code> arguments{address_of(op.regions[is_load ? 1 : 0]), {tensor_map_name(number)}};
  if (is_load) arguments.push_back(address_of(op.regions[2]));
  for (const Expr& start : corner) arguments.push_back(values_.index(start));
  line("{}({});", name, join(arguments));
}

}  // namespace tilewright::cuda
