#include "targets/cuda/explain/explanation.h"

#include <algorithm>

#include "arith/linear.h"
#include "support/saturating.h"
#include "targets/cuda/launch/device.h"
#include "targets/cuda/lower.h"
#include "targets/cuda/ops.h"
#include "targets/cuda/passes/plan.h"

namespace tilewright::cuda {
namespace {

using ir::Buffer;
using ir::Expr;
using ir::Op;

constexpr int64_t pictured_rows = 16;
constexpr int64_t pictured_chunks = 16;
constexpr int64_t bank_groups = 8;

bool on_one_line(const ir::Span& left, const ir::Span& right) {
  return left.file == right.file && left.line == right.line;
}

std::string memory_access(const Buffer& buffer, std::string_view kind, ir::Type type) {
  return format("{} {} of {} B", buffer->space, kind, std::max(type.bits() / 8, 1));
}

// Empty if the statement is not worth a mention.
std::string instruction_name(const Op& op) {
  if (op.is(ops::wgmma)) return format("wgmma m64n{}", op.attributes.integer("n"));
  if (op.is(ops::mma)) return "mma";
  if (op.is(ops::load_matrix)) return "ldmatrix";
  if (op.is(ops::store_matrix)) return "stmatrix";
  if (is_tma_copy(op))
    return format("TMA {} of {}", op.is(ops::tma_load) ? "load" : "store", join(op.attributes.list("box"), "x"));
  if (op.is(ir::ops::async_load)) return format("cp.async of {} B", op.attributes.integer("bytes"));
  if (op.is(ir::ops::shuffle) || op.is(ir::ops::vote)) return std::string(op.info->name);
  const bool writes_memory =
      (op.is(ir::ops::store) || op.is(ir::ops::atomic)) && op.regions[0].buffer->space != ir::Space::local;
  return writes_memory ? memory_access(op.regions[0].buffer, op.info->name, op.operands[0].type()) : "";
}

std::string barrier_name(const Op& op) {
  if (op.is(ir::ops::sync_threads)) return format("barrier of {} threads", op.operands.at(1));
  if (op.is(ir::ops::sync_grid)) return "grid barrier";
  if (op.is(ir::ops::sync_cluster)) return "cluster barrier";
  if (op.is(ir::ops::barrier_wait)) return "wait on " + op.regions[0].buffer->name;
  if (op.is(ir::ops::barrier_arrive) || op.is(ir::ops::async_arrive)) return "arrive at " + op.regions[0].buffer->name;
  if (op.is(ir::ops::fence_async)) return "proxy fence";
  const char* awaited = op.is(ir::ops::gemm_wait)         ? "wgmma"
                        : op.is(ir::ops::async_wait)      ? "cp.async"
                        : op.is(ir::ops::bulk_store_wait) ? "TMA stores"
                                                          : nullptr;
  if (awaited == nullptr) return "";
  const int64_t pending = op.attributes.integer("pending");
  return format("wait for {}{}", awaited, pending == 0 ? "" : format(" ({} may be in flight)", pending));
}

void tally_lines(const ir::Block& block, const ir::Span& around, int64_t copies, std::vector<LineFacts>& lines) {
  for (const Op& op : block) {
    const ir::Span& span = op.span.file ? op.span : around;
    const auto count = [&](Tally LineFacts::* tally, const std::string& name) {
      if (name.empty()) return;
      const auto found =
          std::ranges::find_if(lines, [&](const LineFacts& line) { return on_one_line(line.span, span); });
      ((found != lines.end() ? *found : lines.emplace_back(LineFacts{span})).*tally)[name] += copies;
    };
    count(&LineFacts::instructions, instruction_name(op));
    count(&LineFacts::barriers, barrier_name(op));
    ir::for_each_expr(op, [&](const Expr& root) {
      ir::for_each_node(root, [&](const Expr& node) {
        if (!node.is(ir::ExprKind::load) || node->buffer->space == ir::Space::local) return;
        count(&LineFacts::instructions, memory_access(node->buffer, "load", node.type()));
      });
    });
    const bool is_unrolled = op.is(ir::ops::loop) && op.attributes.text("kind", "serial") != "serial";
    const int64_t trips = is_unrolled ? ir::as_integer(op.operands[0]).value_or(1) : 1;
    for (const ir::Block& inner : op.blocks) tally_lines(inner, span, saturating_multiply(copies, trips), lines);
  }
}

std::vector<std::vector<int64_t>> chunk_banks(const Buffer& tile, const layout::StorageLayout& storage,
                                              int64_t address) {
  const std::vector<int64_t> shape = ir::constant_shape(tile);
  const int64_t bits = tile->element.bits();
  const int64_t chunk_bits = 8 * layout::chunk_bytes;
  if (shape.size() < (storage.is_versioned ? 3U : 2U) || bits > chunk_bits || shape.back() * bits % chunk_bits != 0)
    return {};
  std::vector<std::vector<int64_t>> rows(std::min(shape.end()[-2], pictured_rows));
  std::vector<Expr> element(shape.size(), 0);
  for (int64_t row = 0; row < std::ssize(rows); ++row) {
    for (int64_t chunk = 0; chunk < std::min(shape.back() * bits / chunk_bits, pictured_chunks); ++chunk) {
      element.end()[-2] = row;
      element.back() = chunk * chunk_bits / bits;
      const auto offset = arith::evaluate(layout::storage_offset(storage, tile, element, layout::Swizzle::applied),
                                          [](const Expr&) { return std::nullopt; });
      if (!offset) return {};
      rows[row].push_back((address + *offset * bits / 8) / layout::chunk_bytes % bank_groups);
    }
  }
  return rows;
}

// `tiles` are the kernel's buffers before they were flattened. Each is taken out once it has been matched.
SharedFacts describe_shared(const Buffer& buffer, std::vector<Buffer>& tiles, const ir::Kernel& kernel,
                            const Plan& plan) {
  SharedFacts facts{.buffer = buffer, .shape = ir::constant_shape(buffer), .arrangement = "row-major"};
  const auto tile = std::ranges::find_if(tiles, [&](const Buffer& other) {
    return other->space == ir::Space::shared && !other->base && other->name == buffer->name &&
           on_one_line(other->span, buffer->span);
  });
  if (tile != tiles.end()) {
    const layout::StorageLayout storage = plan.storage_layout(*tile);
    facts.shape = ir::constant_shape(*tile);
    if (storage.is_versioned) {
      facts.slots = facts.shape.front();
      facts.shape.erase(facts.shape.begin());
    }
    if (storage.is_panelled())
      facts.arrangement = format(storage.panel_bytes == 16 ? "16 B panels" : "{} B swizzle", storage.panel_bytes);
    if (storage.annotation) facts.arrangement = "as annotated";
    facts.chunk_banks = chunk_banks(*tile, storage, buffer->address.value());
    tiles.erase(tile);
  }
  ir::for_each_op(kernel.body, [&](const Op& op) {
    if (op.is(ops::mbarrier_init) && ir::storage_of(op.regions[0].buffer) == buffer) {
      facts.arrivals = std::max(facts.arrivals, ir::as_integer(op.operands[0]).value_or(0));
    } else if ((op.is(ops::tma_load) || op.is(ir::ops::async_load)) && ir::storage_of(op.regions[1].buffer) == buffer) {
      facts.filled_by = op.is(ops::tma_load) ? "TMA" : "cp.async";
    }
  });
  return facts;
}

void find_teams(const ir::Block& block, std::vector<TeamFacts>& teams) {
  for (const Op& op : block) {
    if (!op.is(ir::ops::team)) {
      for (const ir::Block& inner : op.blocks) find_teams(inner, teams);
      continue;
    }
    TeamFacts team{op.attributes.integer("first"), op.attributes.integer("count"), op.attributes.flag("producer")};
    for (const Op& inner : op.body()) {
      if (inner.is(ir::ops::set_register_limit)) team.register_limit = inner.attributes.integer("count");
    }
    const auto is_same = [&](const TeamFacts& other) { return other.first == team.first && other.count == team.count; };
    if (std::ranges::none_of(teams, is_same)) teams.push_back(team);
  }
}

KernelFacts describe_kernel(const ir::Kernel& source, const ir::Kernel& lowered, const Plan& plan,
                            std::vector<Buffer> tiles) {
  KernelFacts facts{.lowered = lowered, .source_threads = source.threads, .banks = bank_uses(lowered)};
  find_teams(lowered.body, facts.teams);
  ir::for_each_op(source.body, [&](const Op& op) {
    if (op.is(ir::ops::loop) && op.attributes.integer("stages") > 0)
      facts.pipelines.push_back({op.span, op.attributes.integer("stages")});
  });

  for (const Buffer& buffer : lowered.buffers) {
    if (buffer->space == ir::Space::shared && !buffer->base)
      facts.shared.push_back(describe_shared(buffer, tiles, lowered, plan));
  }
  std::ranges::stable_sort(facts.shared, {}, [](const SharedFacts& shared) { return shared.buffer->address; });
  for (const auto& [fragment, layout] : plan.layouts) {
    if (fragment->origin == ir::Origin::user && !fragment->base) facts.fragments.push_back({fragment, layout});
  }
  tally_lines(lowered.body, lowered.span, 1, facts.lines);
  std::ranges::stable_sort(facts.lines, {}, [](const LineFacts& line) { return line.span.line; });
  std::ranges::stable_sort(facts.banks, {}, [](const BankUse& use) { return use.span.line; });
  return facts;
}

}  // namespace

Explanation explain(const ir::Program& program, const Target& target) {
  Explanation explanation;
  auto& times = explanation.pass_milliseconds;
  std::vector<Plan> plans;
  std::vector<std::vector<Buffer>> tiles(program.kernels.size());
  const auto observer = [&](std::string_view pass, const ir::Kernel& kernel, double milliseconds) {
    if (pass == "lower_tile_statements") tiles[plans.size()] = kernel.buffers;  // The last to keep their axes.
    const auto found = std::ranges::find(times, pass, [](const auto& entry) { return std::string_view(entry.first); });
    (found != times.end() ? *found : times.emplace_back(pass, 0)).second += milliseconds;
  };
  const ir::Program lowered = lower(program, target, Variant::aligned, observer, &plans);
  explanation.source = emit(lowered, target);
  std::vector<KernelReport> reports;
  if (nvrtc_status().is_available()) reports = compile_binary(explanation.source, lowered.options, target).kernels;
  for (size_t index = 0; index < lowered.kernels.size(); ++index) {
    explanation.kernels.push_back(
        describe_kernel(program.kernels[index], lowered.kernels[index], plans[index], tiles[index]));
    if (!reports.empty()) explanation.kernels.back().report = reports[index];
  }
  return explanation;
}

}  // namespace tilewright::cuda
