#include "sim/check/names.h"

#include <algorithm>
#include <numeric>

#include "ir/ops.h"
#include "ir/traverse.h"
#include "support/integer.h"

namespace tilewright::sim {
namespace {

using Coordinates = std::vector<int64_t>;

std::string name_at(const ir::Buffer& buffer, std::span<const int64_t> coordinates) {
  return format("`{}[{}]`", buffer->name, join(coordinates));
}

Coordinates unflatten(int64_t element, const Coordinates& shape) {
  Coordinates coordinates(shape.size());
  for (size_t axis = shape.size(); axis-- > 0;) {
    coordinates[axis] = axis == 0 ? element : element % shape[axis];
    element /= std::max<int64_t>(shape[axis], 1);
  }
  return coordinates;
}

std::optional<Coordinates> coordinates_in(const Tensor& tensor, int64_t element) {
  std::vector<size_t> axes(tensor.shape.size());
  std::iota(axes.begin(), axes.end(), 0);
  std::ranges::stable_sort(axes, std::greater{}, [&](size_t axis) { return tensor.strides[axis]; });
  Coordinates coordinates(axes.size());
  for (const size_t axis : axes) {
    if (tensor.shape[axis] <= 1 || tensor.strides[axis] <= 0) continue;
    coordinates[axis] = element / tensor.strides[axis];
    element %= tensor.strides[axis];
  }
  return element == 0 ? std::optional(coordinates) : std::nullopt;
}

// Lowering leaves a storage annotation on each flat buffer, with the source's `shape`. It is searched, not inverted.
std::optional<std::string> name_before_lowering(const Code& code, const ir::Buffer& buffer, int64_t element) {
  for (const ir::Op& op : code.kernel.body) {
    if (!op.is(ir::ops::annotate_layout) || op.regions[0].buffer != buffer || !op.attributes.has("shape")) continue;
    const Coordinates shape = op.attributes.list("shape");
    const int64_t count = std::reduce(shape.begin(), shape.end(), int64_t{1}, std::multiplies{});
    for (int64_t candidate = 0; candidate < count; ++candidate) {
      const Coordinates coordinates = unflatten(candidate, shape);
      ir::Substitution values;
      for (size_t axis = 0; axis < shape.size(); ++axis) values.emplace(op.results.at(axis), coordinates[axis]);
      if (!ir::is_constant(ir::substitute(op.operands.at(0), values), element)) continue;
      if (!op.attributes.flag("versioned")) return name_at(buffer, coordinates);
      return format("{} (pipeline stage {})", name_at(buffer, std::span(coordinates).subspan(1)), coordinates[0]);
    }
  }
  return std::nullopt;
}

}  // namespace

std::string name_threads(const std::vector<int>& threads) {
  constexpr size_t most_runs = 4;
  std::vector<std::string> runs;
  for (size_t first = 0; first < threads.size();) {
    if (runs.size() == most_runs) {
      runs.push_back(format("{} more", threads.size() - first));
      break;
    }
    size_t last = first;
    while (last + 1 < threads.size() && threads[last + 1] == threads[last] + 1) ++last;
    runs.push_back(last == first ? format("{}", threads[first]) : format("{}-{}", threads[first], threads[last]));
    first = last + 1;
  }
  if (runs.size() <= 1) return format("thread{} {}", threads.size() == 1 ? "" : "s", join(runs));
  return format("threads {} and {}", join(std::span(runs).first(runs.size() - 1)), runs.back());
}

std::vector<int> threads_of(int warp, Lanes lanes) {
  std::vector<int> threads;
  for (const int lane : EachLane{lanes}) threads.push_back(warp * warp_size + lane);
  return threads;
}

std::string name_block(const Launch& launch, const std::array<int64_t, 3>& index) {
  const size_t axes = launch.extents[2] > 1 ? 3 : launch.extents[1] > 1 ? 2 : 1;
  return axes == 1 ? format("block {}", index[0]) : format("block ({})", join(std::span(index).first(axes)));
}

std::string name_threads(const Warp& warp, Lanes lanes) {
  const Launch& launch = *warp.block->grid->launch;
  const std::string threads = name_threads(threads_of(warp.index, lanes));
  return launch.blocks() == 1 ? threads : format("{} of {}", threads, name_block(launch, warp.block->index));
}

std::string name_element(const ThreadBlock& block, const Place& place, int64_t offset) {
  const Storage& storage = *place.storage;
  const bool is_flattened = block.code->is_lowered || storage.memory == Memory::global;
  const ir::Buffer& buffer = is_flattened ? storage.buffer : place.buffer;
  const int64_t element = floor_divide(offset * 8, buffer->element.bits());
  if (storage.parameter) {
    const auto coordinates = coordinates_in(block.grid->launch->tensors[*storage.parameter], element);
    if (coordinates) return name_at(buffer, *coordinates);
  } else if (!is_flattened) {
    return name_at(buffer, unflatten(element, ir::constant_shape(buffer)));
  }
  if (storage.memory == Memory::local) return format("register {} of `{}`", element, buffer->name);
  return name_before_lowering(*block.code, buffer, element)
      .value_or(format("element {} (byte {}) of `{}`", element, offset, buffer->name));
}

}  // namespace tilewright::sim
