#include "targets/cuda/launch/variants.h"

#include <algorithm>
#include <map>

#include "runtime/fork_safe_mutex.h"
#include "targets/cuda/launch/tensor_map.h"

namespace tilewright::cuda {
namespace {

// A recipe, and what it asks of a call.
class Form {
 public:
  explicit Form(Recipe recipe) : recipe_(std::move(recipe)) {
    for (const ir::Expr& condition : recipe_.outline.requirements)
      requirements_.emplace_back(condition, recipe_.outline);
    for (const Signature& kernel : recipe_.source.kernels) {
      for (const TensorMap& map : kernel.tensor_maps) tensor_maps_.emplace_back(map, recipe_.outline);
    }
  }

  const Recipe& recipe() const { return recipe_; }

  bool accepts(std::span<const uint64_t> slots) const {
    return !find_misaligned(slots) && std::ranges::all_of(requirements_, [&](const auto& requirement) {
      return requirement.evaluate(slots) != 0;
    }) && std::ranges::all_of(tensor_maps_, [&](const TensorMapEncoder& map) { return map.accepts(slots); });
  }

  std::optional<size_t> find_misaligned(std::span<const uint64_t> slots) const {
    for (size_t index = 0; index < recipe_.alignments.size(); ++index) {
      if ((slots[index] & (recipe_.alignments[index] - 1)) != 0) return index;
    }
    return std::nullopt;
  }

 private:
  Recipe recipe_;
  std::vector<runtime::HostExpression> requirements_;
  std::vector<TensorMapEncoder> tensor_maps_;
};

}  // namespace

struct Variants::State {
  using Key = std::pair<int, Variant>;

  Lowering lowering;
  std::optional<ir::Program> source;  // Without it there is no key for the disk cache.
  runtime::ForkSafeMutex programs_mutex;
  std::map<Key, ir::Program> programs;
  runtime::ForkSafeMutex forms_mutex;  // Taken before the other.
  std::map<Key, Form> forms;

  const ir::Program& lowered(const Target& target, Variant variant) {
    const std::lock_guard lock(programs_mutex);
    const Key key(target.architecture, variant);
    if (const auto found = programs.find(key); found != programs.end()) return found->second;
    return programs.emplace(key, source ? lower(*source, target, variant) : lowering(target, variant)).first->second;
  }

  const Form& form(const Target& target, Variant variant) {
    const std::lock_guard lock(forms_mutex);
    const Key key(target.architecture, variant);
    if (const auto found = forms.find(key); found != forms.end()) return found->second;
    const auto program = [&]() -> const ir::Program& { return lowered(target, variant); };
    return forms
        .emplace(key, source ? cached_recipe(*source, target, variant, program) : make_recipe(program(), target))
        .first->second;
  }
};

Variants::Variants(Lowering lowering) : state_(std::make_unique<State>()) { state_->lowering = std::move(lowering); }
Variants::Variants(ir::Program program) : state_(std::make_unique<State>()) { state_->source = std::move(program); }
Variants::~Variants() = default;

const ir::Program& Variants::lowered(const Target& target, Variant variant) { return state_->lowered(target, variant); }

const Recipe& Variants::recipe(const Target& target, Variant variant) { return state_->form(target, variant).recipe(); }

Variant Variants::choose(const Target& target, std::span<const uint64_t> slots) {
  if (state_->form(target, Variant::aligned).accepts(slots)) return Variant::aligned;
  const Form& general = state_->form(target, Variant::general);
  const std::optional<size_t> index = general.find_misaligned(slots);
  if (!index) return Variant::general;
  const ir::Program& program = lowered(target, Variant::general);
  const ir::Parameter& tensor = program.parameters[*index];
  throw ir::ArgumentError(tensor.span,
                          "{}: {} must start at a multiple of {} bytes, since the kernel accesses that many at once",
                          program.name, tensor.name(), general.recipe().alignments[*index])
      .hint("pass a fresh copy, such as {}.clone()", tensor.name());
}

}  // namespace tilewright::cuda
