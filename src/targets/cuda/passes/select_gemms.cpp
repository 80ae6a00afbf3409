// Chooses the instruction for each product: wgmma if it applies, then mma, then plain arithmetic.
//
// The choice fixes the layouts of the fragments involved and the panels of shared operands. An operand
// that cannot take what the instruction needs is copied to a temporary that can. Those copies are
// ordinary parallel loops, so ldmatrix, conversions and padding with zeros need nothing special here.
#include <numeric>
#include <tuple>

#include "ir/traverse.h"
#include "support/integer.h"
#include "targets/cuda/passes/mma_layouts.h"
#include "targets/cuda/passes/pass_list.h"
#include "targets/cuda/passes/product.h"
#include "targets/cuda/passes/tiles.h"
#include "targets/cuda/passes/walk.h"

namespace tilewright::cuda {
namespace {

using ir::Scalar;

bool is_fp8(ir::Type type) { return type == Scalar::float8_e4m3fn || type == Scalar::float8_e5m2; }

// The type in which tensor cores can take an operand without losing anything.
std::optional<ir::Type> tensor_core_type(ir::Type type, const Target& target) {
  if (type == Scalar::int4) return Scalar::int8;
  if (type == Scalar::uint4) return Scalar::uint8;
  if (type == Scalar::float4_e2m1fn || (is_fp8(type) && target.architecture < 89)) return Scalar::float16;
  const bool is_native = is_fp8(type) || type == Scalar::float16 || type == Scalar::bfloat16 ||
                         type == Scalar::float32 || type == Scalar::int8 || type == Scalar::uint8;
  return is_native ? std::optional(type) : std::nullopt;
}

bool can_multiply(ir::Type left, ir::Type right) {
  return left == right || (is_fp8(left) && is_fp8(right)) || (left.is_integer() && right.is_integer());
}

bool is_plain_matrix(const ir::Region& region) {
  return region.buffer->space == ir::Space::fragment && !region.buffer->base && region.starts.size() == 2 &&
         ir::is_whole(region);
}

class Selection {
 public:
  Selection(const ir::Op& op, const Place& place, ir::Kernel& kernel, const ir::Program& program, Plan& plan)
      : op_(op), product_(op), place_(place), kernel_(kernel), program_(program), plan_(plan) {}

  ir::Block select() {
    const auto left = tensor_core_type(product_.left.type(), plan_.target);
    const auto right = tensor_core_type(product_.right.type(), plan_.target);
    const ir::Type result = product_.result.type();
    const bool suits_tensor_cores = left && right && can_multiply(*left, *right) && result.bits() <= 32 &&
                                    result.is_float() == left->is_float() && place_.team.is_made_of(warp_size);
    if (suits_tensor_cores) {
      left_type_ = *left;
      right_type_ = *right;
      if (auto block = with_wgmma()) return *block;
    }
    // The user's waits count this product, so the ones before it must not be left for them.
    ir::Block block;
    if (op_.attributes.flag("async"))
      block.emplace_back(ir::ops::gemm_wait, std::vector<ir::Region>{}, Indices{}, ir::Attributes{}, op_.span);
    ir::append(block, suits_tensor_cores ? with_mma() : with_arithmetic());
    return block;
  }

 private:
  int64_t warps() const { return place_.team.count / warp_size; }
  int64_t step() const { return step_bits / left_type_.bits(); }
  const ir::Expr& clear() const { return op_.operands[0]; }
  void remark(std::string text) const { kernel_.remarks.push_back({op_.span, std::move(text)}); }

  std::optional<WarpSplit> earlier_split() const {
    const auto found = plan_.warp_splits.find(product_.result.region.buffer);
    if (found == plan_.warp_splits.end() || found->second.rows * found->second.columns != warps()) return std::nullopt;
    return found->second;
  }

  // Rows first, whatever the policy: each group then reads its own rows of A, and reductions stay in a warp.
  WarpSplit group_split() const {
    const int64_t groups = warps() / warps_per_group;
    const int64_t along_rows = std::gcd(groups, product_.rows / (warp_rows * warps_per_group));
    return earlier_split().value_or(WarpSplit{along_rows * warps_per_group, groups / along_rows});
  }

  WarpSplit warp_split() const {
    if (const auto split = earlier_split()) return *split;
    const std::string_view policy = op_.attributes.text("policy", "square");
    const auto cost = [&](const WarpSplit& split) {
      const int64_t height = bands_per_warp(product_.rows, split) * warp_rows;
      const int64_t width = columns_per_warp(product_.columns, split);
      return std::tuple(height * width,
                        policy == "full_row"      ? height
                        : policy == "full_column" ? width
                                                  : height + width,
                        height);
    };
    WarpSplit best{1, warps()};
    for (int64_t rows = 2; rows <= warps(); ++rows) {
      if (warps() % rows == 0 && cost({rows, warps() / rows}) < cost(best)) best = {rows, warps() / rows};
    }
    return best;
  }

  // The panels in which wgmma can read the operand, `run` rows or columns to an instruction.
  std::optional<layout::StorageLayout> panels_for(const Operand& operand, int64_t run) const {
    const ir::Buffer& view = operand.region.buffer;
    const layout::StorageLayout current = plan_.storage_layout(view);
    if (!operand.lies_in(ir::Space::shared) || (!operand.is_k_major && operand.type().bits() != 16))
      return std::nullopt;
    if (current.is_panelled() ? !current.has_rows_of(view)
                              : current.annotation && has_address_taken(kernel_, ir::storage_of(view)))
      return std::nullopt;

    const int64_t bytes = operand.type().bits() / 8;
    const int64_t start_bytes = place_.facts.divisor(operand.region.starts.back()) % 128 * bytes;
    if (place_.facts.divisor(operand.region.starts.end()[-2]) % 8 != 0 || (operand.is_k_major && start_bytes % 32 != 0))
      return std::nullopt;
    int64_t widest = current.is_panelled() ? current.panel_bytes : 128;
    if (!operand.is_k_major)
      widest = std::gcd(std::gcd(widest, start_bytes), run < operand.outer_extent() ? run * bytes : 0);
    const layout::StorageLayout panels = layout::panelled(view, widest);
    return panels.is_panelled() ? std::optional(panels) : std::nullopt;
  }

  std::string_view why_not_wgmma(const WarpSplit& split) const {
    if (product_.left.type() != left_type_ || product_.right.type() != right_type_)
      return "its operands must be widened";
    if (product_.depth % step() != 0) return "K is not a multiple of 32 bytes";
    if (split.rows % warps_per_group != 0 || product_.rows % (split.rows * warp_rows) != 0)
      return "M does not split into 64 rows a warp group";
    const int64_t run = instruction_columns(product_.columns, split);
    if (product_.columns % (split.columns * warp_columns) != 0 ||
        (left_type_.is_integer() && run > 24 && run % 16 != 0)) {
      return "N does not split into whole instructions";
    }
    if (!panels_for(product_.right, run)) return "B is not an aligned shared tile in an order that wgmma reads";
    return {};
  }

  std::optional<ir::Block> with_wgmma() {
    if (!plan_.target.is_hopper() || !program_.options.allows("wgmma")) return std::nullopt;
    const bool has_groups = place_.team.is_made_of(warp_group_size);
    const WarpSplit split = has_groups ? group_split() : WarpSplit{};
    const std::string_view obstacle =
        has_groups ? why_not_wgmma(split) : "the threads are not whole warp groups of 128";
    if (!obstacle.empty()) {
      remark(format("this product uses mma rather than wgmma, because {}", obstacle));
      return std::nullopt;
    }
    plan_.storage[ir::storage_of(product_.right.region.buffer)] =
        panels_for(product_.right, instruction_columns(product_.columns, split)).value();

    ir::Block block;
    ir::Op product = op_;
    product.info = &planned::group_gemm;
    if (const auto panels = panels_for(product_.left, warp_rows * warps_per_group)) {
      plan_.storage[ir::storage_of(product_.left.region.buffer)] = *panels;
    } else {
      const Operand left = left_in_registers(split, block);
      product.regions[0] = left.region;
      product.attributes.set("transpose_a", left.is_k_major ? 0 : 1);
    }
    ir::Block after;
    product.regions[2] = ir::whole(accumulator(split, block, after));
    // The user's waits protect only the user's own buffers.
    if (!block.empty() || !after.empty()) product.attributes.erase("async");
    block.push_back(std::move(product));
    ir::append(block, std::move(after));
    return block;
  }

  ir::Block with_mma() {
    const WarpSplit split = warp_split();
    ir::Block block;
    ir::Block after;
    const bool loads_left = !product_.left.lies_in(ir::Space::fragment);
    Operand left = loads_left ? Operand{} : left_in_registers(split, block);
    const ir::Buffer total = accumulator(split, block, after);
    ir::append(block, ir::guarded(clear(), fill_loop(ir::whole(total), ir::zero(total->element), op_.span), op_.span));

    const int64_t first = place_.team.first;
    block.push_back(
        counted_loop("k_step", ceil_divide(product_.depth, step()), "unrolled", op_.span, [&](const ir::Expr& index) {
          const ir::Expr k = index * step();
          ir::Block steps;
          if (loads_left)
            left =
                load(product_.left, left_type_,
                     left_operand_layout(padded_rows(split), step(), left_type_.bits(), split, first), true, k, steps);
          const Operand right =
              load(product_.right, right_type_,
                   right_operand_layout(product_.columns, right_type_.bits(), split, first), false, k, steps);
          steps.emplace_back(planned::warp_gemm, std::vector{left.region, right.region, ir::whole(total)},
                             Indices{loads_left ? 0 : k}, ir::Attributes{{"transpose_a", left.is_k_major ? 0 : 1}},
                             op_.span);
          return steps;
        }));
    ir::append(block, std::move(after));
    return block;
  }

  ir::Block with_arithmetic() const {
    remark(
        "this product does not use the tensor cores: they do not take its types, or its threads are not whole warps");
    const Operand& result = product_.result;
    const ir::Type type =
        result.type().is_float() && result.type().bits() < 32 ? ir::Type(Scalar::float32) : result.type();
    const ir::Buffer sum = make_temporary("sum", type, ir::Space::local, {}, op_.span);
    const auto value = [&](const Operand& operand, const ir::Expr& outer, const ir::Expr& k) {
      return ir::cast(type, ir::load(operand.region.buffer, operand.element(outer, k)));
    };
    return only(parallel_over({product_.rows, product_.columns}, "gemm", op_.span, [&](const Indices& at) {
      ir::Block block =
          only(ir::make_store(sum, {0}, ir::select(clear(), ir::zero(type), value(result, at[0], at[1])), op_.span));
      block.push_back(counted_loop("k", product_.depth, "serial", op_.span, [&](const ir::Expr& k) {
        return only(ir::make_store(
            sum, {0}, ir::load(sum, {0}) + value(product_.left, at[0], k) * value(product_.right, at[1], k), op_.span));
      }));
      block.push_back(ir::make_store(result.region.buffer, result.element(at[0], at[1]),
                                     ir::cast(result.type(), ir::load(sum, {0})), op_.span));
      return block;
    }));
  }

  int64_t padded_rows(const WarpSplit& split) const {
    return bands_per_warp(product_.rows, split) * warp_rows * split.rows;
  }

  // Gives a whole fragment the layout, unless it already has another.
  bool claim(const ir::Region& region, ir::Type type, const layout::FragmentLayout& wanted) {
    return is_plain_matrix(region) && region.buffer->element == type &&
           plan_.layouts.try_emplace(region.buffer, wanted).first->second == wanted;
  }

  // Fills a new fragment from the operand, from depth `k` on, with zeros past the operand's ends.
  Operand load(const Operand& source, ir::Type type, const layout::FragmentLayout& wanted, bool is_k_major,
               const ir::Expr& k, ir::Block& block) {
    const std::string& name = source.region.buffer->name;
    const ir::Buffer fragment = make_temporary(name + "_operand", type, ir::Space::fragment, wanted.shape, op_.span);
    plan_.layouts[fragment] = wanted;
    const int64_t outer_extent = wanted.shape[is_k_major ? 0 : 1];
    block.push_back(parallel_over(fragment->shape, "load " + name, op_.span, [&](const Indices& at) {
      const ir::Expr& outer = at[is_k_major ? 0 : 1];
      const ir::Expr depth = k + at[is_k_major ? 1 : 0];
      ir::Expr is_real = ir::boolean(true);
      if (outer_extent > source.outer_extent()) is_real = outer < source.outer_extent();
      if (source.depth() % step() != 0) is_real = is_real && depth < source.depth();
      const ir::Expr value = ir::cast(type, ir::load(source.region.buffer, source.element(outer, depth)));
      return only(ir::make_store(fragment, at, ir::select(is_real, value, ir::zero(type)), op_.span));
    }));
    block.back().regions = {ir::whole(fragment)};
    return {ir::whole(fragment), is_k_major};
  }

  Operand left_in_registers(const WarpSplit& split, ir::Block& block) {
    const Operand& left = product_.left;
    const int64_t depth = round_up(product_.depth, step());
    const auto wanted = left_operand_layout(product_.rows, depth, left_type_.bits(), split, place_.team.first);
    if (depth == product_.depth &&
        claim(left.region, left_type_, left.is_k_major ? wanted : layout::transposed(wanted)))
      return left;
    return load(left, left_type_, wanted, true, 0, block);
  }

  ir::Buffer accumulator(const WarpSplit& split, ir::Block& before, ir::Block& after) {
    const Operand& result = product_.result;
    const bool keeps_half = result.type() == Scalar::float16 && left_type_ == Scalar::float16;
    const ir::Type type = left_type_.is_integer() ? Scalar::int32 : keeps_half ? Scalar::float16 : Scalar::float32;
    const auto wanted = accumulator_layout(product_.rows, product_.columns, split, place_.team.first);
    ir::Buffer total = result.region.buffer;
    if (!claim(result.region, type, wanted)) {
      total = make_temporary(total->name + "_total", type, ir::Space::fragment, wanted.shape, op_.span);
      plan_.layouts[total] = wanted;
      ir::append(before, ir::guarded(!clear(), copy_loop(result.region, ir::whole(total), op_.span), op_.span));
      after = copy_loop(ir::whole(total), result.region, op_.span);
    }
    plan_.warp_splits[total] = split;
    return total;
  }

  const ir::Op& op_;
  Product product_;
  const Place& place_;
  ir::Kernel& kernel_;
  const ir::Program& program_;
  Plan& plan_;
  ir::Type left_type_;
  ir::Type right_type_;
};

// A product reads its operands before it writes its accumulator, even if they are one fragment.
void separate_operands(ir::Op product, ir::Block& block) {
  for (size_t side = 0; product.is(ir::ops::gemm) && side < 2; ++side) {
    ir::Region& operand = product.regions[side];
    if (ir::storage_of(operand.buffer) != ir::storage_of(product.regions[2].buffer)) continue;
    const ir::Region held =
        ir::whole(make_temporary(operand.buffer->name + "_held", operand.buffer->element, ir::Space::fragment,
                                 constants({operand.extents.end() - 2, operand.extents.end()}), product.span));
    ir::append(block, copy_loop(std::exchange(operand, held), held, product.span));
  }
  block.push_back(std::move(product));
}

}  // namespace

void select_gemms(ir::Kernel& kernel, const ir::Program& program, Plan& plan) {
  ir::rewrite_ops(kernel.body, &separate_operands);
  replace_ops(kernel.body, Place(kernel, program), [&](ir::Op& op, const Place& place) -> Replacement {
    if (!op.is(ir::ops::gemm)) return std::nullopt;
    return Selection(op, place, kernel, program, plan).select();
  });
}

}  // namespace tilewright::cuda
