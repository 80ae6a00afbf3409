// Finds the fragments that cannot be spread over threads, and gives them another home.
//
// One that thread-level code writes is replicated in every thread, as the language promises. One that
// no single set of threads can hold, or that thread-level code only reads, moves to shared memory.
// That is always right, because a fragment is one logical array per block.
#include <algorithm>

#include "ir/traverse.h"
#include "targets/cuda/passes/pass_list.h"
#include "targets/cuda/passes/tiles.h"
#include "targets/cuda/passes/walk.h"

namespace tilewright::cuda {
namespace {

constexpr int64_t always_replicated_elements = 8;
constexpr int64_t most_replicated_elements = 4096;

struct Usage {
  std::vector<ir::Team> teams;
  bool is_read_by_threads = false;
  bool is_written_by_threads = false;
  std::optional<ir::Team> widest_gemm_team;
  bool is_reducer = false;
  bool needs_addresses = false;  // It is viewed at another width, or a pointer is taken.

  ir::Team narrowest_team() const { return std::ranges::min(teams, {}, &ir::Team::count); }
  bool has_common_threads() const {
    const ir::Team home = widest_gemm_team.value_or(narrowest_team());
    return std::ranges::all_of(teams, [&](const ir::Team& team) { return team.contains(home); });
  }
  bool has_one_team() const { return std::ranges::count(teams, teams.front()) == std::ssize(teams); }
};
using Usages = std::map<ir::Buffer, Usage, ir::BufferOrder>;

Usages find_usages(ir::Kernel& kernel, const ir::Program& program) {
  Usages usages;
  walk(kernel.body, Place(kernel, program), [&](ir::Op& op, const Place& place) {
    const bool is_in_loop = place.innermost(ir::ops::parallel) != nullptr;
    const auto record = [&](const ir::Buffer& buffer, ir::Access access, bool is_element, ir::Type type) -> Usage* {
      if (buffer->space != ir::Space::fragment) return nullptr;
      Usage& usage = usages[ir::storage_of(buffer)];
      usage.teams.push_back(place.team);
      usage.needs_addresses = usage.needs_addresses || type.bits() != ir::storage_of(buffer)->element.bits();
      if (is_element && !is_in_loop)
        (access == ir::Access::read ? usage.is_read_by_threads : usage.is_written_by_threads) = true;
      if (!is_element && op.is(ir::ops::gemm) && usage.widest_gemm_team.value_or(ir::Team{}).count < place.team.count) {
        usage.widest_gemm_team = place.team;
      }
      usage.is_reducer = usage.is_reducer || (!is_element && op.is(planned::all_reduce));
      return &usage;
    };
    ir::for_each_expr(op, [&](const ir::Expr& value) {
      ir::for_each_node(value, [&](const ir::Expr& node) {
        if (!node->buffer) return;
        Usage* usage = record(node->buffer, ir::Access::read, true, node.type());
        if (usage != nullptr && node.is(ir::ExprKind::address)) usage->needs_addresses = true;
      });
    });
    for (size_t index = 0; index < op.regions.size(); ++index) {
      const ir::Region& region = op.regions[index];
      if (op.info->access_to(index) == ir::Access::none) continue;
      const ir::Type type = op.is(ir::ops::store) ? op.operands[0].type() : region.buffer->element;
      record(region.buffer, op.info->access_to(index), op.info->scope == ir::Scope::thread, type);
    }
  });
  return usages;
}

}  // namespace

void place_fragments(ir::Kernel& kernel, const ir::Program& program, Plan& plan) {
  for (const auto& [fragment, usage] : find_usages(kernel, program)) {
    if (usage.is_reducer && !usage.has_one_team()) {
      throw ir::CompileError(fragment->span, "the reducer {} is used by different sets of threads", fragment->name)
          .hint("initialise, update and finalise it under the same condition on the thread index");
    }
    const bool is_thread_level = usage.is_read_by_threads || usage.is_written_by_threads;
    const auto annotated = plan.layouts.find(fragment);
    const bool is_pinned =
        usage.widest_gemm_team || (annotated != plan.layouts.end() && !annotated->second.is_fully_replicated());
    const int64_t replication_limit =
        usage.is_written_by_threads ? most_replicated_elements : always_replicated_elements;
    const bool can_replicate = !is_pinned && ir::element_count(fragment) <= replication_limit;

    if (!usage.needs_addresses && is_thread_level && (can_replicate || usage.is_reducer)) {
      // Every team sees its own threads' copies, so the whole block's replicas serve them all.
      const ir::Team widest = std::ranges::max(usage.teams, {}, &ir::Team::count);
      if (usage.has_one_team() || usage.is_written_by_threads) {
        plan.layouts[fragment] = layout::fully_replicated(ir::constant_shape(fragment),
                                                          usage.has_one_team() ? widest : ir::Team{0, kernel.threads});
        continue;
      }
    }
    if (!usage.needs_addresses && !is_thread_level && usage.has_common_threads()) continue;

    plan.layouts.erase(fragment);
    move_to_space(kernel.body, fragment, ir::Space::shared);
    const std::string_view reason = usage.needs_addresses ? "it is reached by address or at another width"
                                    : is_thread_level     ? "it is indexed outside parallel loops"
                                                          : "separate teams use it";
    kernel.remarks.push_back({fragment->span, format("{} lives in shared memory, because {}", fragment->name, reason)});
  }
}

}  // namespace tilewright::cuda
