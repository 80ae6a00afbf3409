#include "targets/cuda/launch/variants.h"

#include <algorithm>
#include <map>
#include <mutex>

#include "ir/traverse.h"
#include "targets/cuda/launch/tensor_map.h"
#include "targets/cuda/ops.h"

namespace tilewright::cuda {
namespace {

constexpr int64_t widest_access = 16;

// A lowered program, and what it asks of a call.
class Form {
 public:
  explicit Form(ir::Program lowered) : program_(std::move(lowered)), alignments_(program_.parameters.size(), 1) {
    for (const ir::Expr& requirement : program_.requirements) requirements_.emplace_back(requirement, program_);
    std::vector<TensorMap> maps;
    for (const ir::Kernel& kernel : program_.kernels) {
      ir::for_each_op(kernel.body, [&](const ir::Op& op) {
        note_accesses(op);
        if (is_tma_copy(op) && std::ranges::find(maps, tensor_map_of(op)) == maps.end())
          maps.push_back(tensor_map_of(op));
      });
    }
    for (const TensorMap& map : maps) tensor_maps_.emplace_back(map, program_);
  }

  const ir::Program& program() const { return program_; }
  std::span<const int64_t> alignments() const { return alignments_; }

  bool accepts(std::span<const uint64_t> slots) const {
    return !find_misaligned(slots) && std::ranges::all_of(requirements_, [&](const auto& requirement) {
      return requirement.evaluate(slots) != 0;
    }) && std::ranges::all_of(tensor_maps_, [&](const TensorMapEncoder& map) { return map.accepts(slots); });
  }

  void refuse_misaligned(std::span<const uint64_t> slots) const {
    const std::optional<size_t> index = find_misaligned(slots);
    if (!index) return;
    const ir::Parameter& tensor = program_.parameters[*index];
    throw ir::ArgumentError(tensor.span,
                            "{}: {} must start at a multiple of {} bytes, since the kernel accesses that many at once",
                            program_.name, tensor.name(), alignments_[*index])
        .hint("pass a fresh copy, such as {}.clone()", tensor.name());
  }

 private:
  std::optional<size_t> find_misaligned(std::span<const uint64_t> slots) const {
    for (size_t index = 0; index < alignments_.size(); ++index) {
      if ((slots[index] & (alignments_[index] - 1)) != 0) return index;
    }
    return std::nullopt;
  }

  void note(const ir::Buffer& buffer, int64_t bytes) {
    if (const auto index = parameter_of(buffer, program_)) {
      alignments_[*index] = std::max(alignments_[*index], std::min(bytes, widest_access));
    }
  }

  void note_accesses(const ir::Op& op) {
    ir::for_each_expr(op, [&](const ir::Expr& root) {
      ir::for_each_node(root, [&](const ir::Expr& node) {
        if (node.is(ir::ExprKind::load)) note(node->buffer, node.type().bits() / 8);
      });
    });
    if (op.regions.empty() || op.regions[0].buffer->space != ir::Space::global) return;
    const ir::Buffer& tensor = op.regions[0].buffer;
    if (op.is(ir::ops::store) || op.is(ir::ops::atomic_store)) note(tensor, op.operands[0].type().bits() / 8);
    if (op.is(ir::ops::atomic_load)) note(tensor, op.results[0].type().bits() / 8);
    if (op.is(ir::ops::async_load)) note(tensor, op.attributes.integer("bytes"));
    if (op.is(ir::ops::atomic)) {
      // The emitter splits a vector as far as the program's alignment demands.
      note(tensor, tensor->element.bits() / 8);
      note(tensor, std::min<int64_t>(op.operands[0].type().bits() / 8, program_.tensor_alignment));
    }
  }

  ir::Program program_;
  std::vector<int64_t> alignments_;  // By parameter.
  std::vector<runtime::HostExpression> requirements_;
  std::vector<TensorMapEncoder> tensor_maps_;
};

}  // namespace

struct Variants::State {
  Lowering lowering;
  std::mutex mutex;
  std::map<std::pair<int, Variant>, Form> forms;

  const Form& form(const Target& target, Variant variant) {
    const std::lock_guard lock(mutex);
    const std::pair key(target.architecture, variant);
    const auto found = forms.find(key);
    return (found != forms.end() ? found : forms.emplace(key, lowering(target, variant)).first)->second;
  }
};

Variants::Variants(Lowering lowering) : state_(std::make_unique<State>()) { state_->lowering = std::move(lowering); }
Variants::~Variants() = default;

const ir::Program& Variants::lowered(const Target& target, Variant variant) {
  return state_->form(target, variant).program();
}

std::span<const int64_t> Variants::alignments(const Target& target, Variant variant) {
  return state_->form(target, variant).alignments();
}

Variant Variants::choose(const Target& target, std::span<const uint64_t> slots) {
  if (state_->form(target, Variant::aligned).accepts(slots)) return Variant::aligned;
  state_->form(target, Variant::general).refuse_misaligned(slots);
  return Variant::general;
}

}  // namespace tilewright::cuda
