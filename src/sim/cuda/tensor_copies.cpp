// The tensor memory accelerator: copies of a box between a tensor and shared memory.
#include <algorithm>

#include "sim/check/findings.h"
#include "sim/cuda/models.h"
#include "sim/models/barriers.h"
#include "sim/models/memory.h"
#include "targets/cuda/ops.h"

namespace tilewright::sim {
namespace {

constexpr int unit = 16;  // The bytes that move together.

// One lane's copy. Its constructor applies the rules of cuTensorMapEncodeTiled and of the instruction.
class BoxCopy {
 public:
  BoxCopy(Warp& warp, int lane, const Statement& statement, bool is_load)
      : warp_(warp),
        lane_(lane),
        statement_(statement),
        tensor_(*statement.places[is_load ? 0 : 1]),
        shared_(*statement.places[is_load ? 1 : 0]),
        swizzle_(statement.op->attributes.integer("swizzle", unit)) {
    if (tensor_.storage->memory != Memory::global) report_wrong_memory(tensor_, "global");
    if (shared_.storage->memory != Memory::shared) report_wrong_memory(shared_, "shared");
    const std::vector<int64_t> box = statement.op->attributes.list("box");
    if (box.empty() || box.size() > 5 || box.size() != tensor_.axes.size()) {
      refuse(
          format("a box of {} axes does not suit a tensor of {}, and the limit is 5", box.size(), tensor_.axes.size()));
    }
    for (size_t index = 0; index < box.size(); ++index) {
      const Place::Axis& axis = tensor_.axes[index];
      require_defined(warp, warp[axis.index], lane_bit(lane), statement.span, Use::address, &tensor_);
      axes_.push_back({warp[axis.index].integer(lane), box[index], warp[axis.extent].integer(lane),
                       warp[axis.stride].integer(lane)});
      validate(axes_.back(), index + 1 == box.size(), is_load);
    }
    start_ = locate(warp, shared_, lane_bit(lane), shared_.element_bits).byte_offset(lane);
    require_aligned(warp, lane, shared_, start_, 128);
    require_aligned(warp, lane, tensor_, 0, unit);
  }

  // Calls `visit(shared offset, tensor offset, bytes inside the tensor)` for each unit. Returns the box's bytes.
  template <typename Visit>
  int64_t for_each_unit(Visit visit) const {
    const Axis& inner = axes_.back();
    int64_t rows = 1;
    for (const Axis& axis : std::span(axes_).first(axes_.size() - 1)) rows *= axis.box;
    const int64_t base = shared_.storage->address;
    require_inside(warp_, lane_, shared_, start_, rows * bytes_of(inner.box));
    int64_t address = base + start_;
    for (int64_t row = 0; row < rows; ++row) {
      const std::optional<int64_t> row_offset = offset_of_row(row);
      for (int64_t byte = bytes_of(inner.start); byte < bytes_of(inner.start + inner.box); byte += unit) {
        const int64_t inside =
            row_offset && byte >= 0 ? std::clamp<int64_t>(bytes_of(inner.extent) - byte, 0, unit) : 0;
        const int64_t shared_offset = swizzled(address, swizzle_) - base;
        const int64_t tensor_offset = row_offset.value_or(0) + byte;
        require_inside(warp_, lane_, shared_, shared_offset, unit);
        if (inside > 0) require_inside(warp_, lane_, tensor_, tensor_offset, inside);
        visit(shared_offset, tensor_offset, static_cast<int>(inside));
        address += unit;
      }
    }
    return address - base - start_;
  }

 private:
  struct Axis {
    int64_t start;
    int64_t box;
    int64_t extent;
    int64_t stride;
  };

  int64_t bytes_of(int64_t elements) const { return elements * tensor_.element_bits / 8; }

  [[noreturn]] void refuse(const std::string& reason) const {
    throw ir::CheckError(statement_.span, "bad bulk copy of `{}`: {}", tensor_.buffer->name, reason)
        .hint("a plain T.copy with disable_tma=True has no such limits");
  }

  void validate(const Axis& axis, bool is_inner, bool is_load) const {
    constexpr int64_t stride_limit = int64_t{1} << 40;
    if (axis.box < 1 || axis.box > 256) refuse(format("a box's extents run from 1 to 256, not {}", axis.box));
    if (axis.extent < 1 || axis.extent > int64_t{1} << 32)
      refuse(format("a tensor map cannot have an extent of {}", axis.extent));
    if (axis.start != static_cast<int32_t>(axis.start) || (axis.start < 0 && !is_load)) {
      refuse(format("it cannot start at coordinate {}", axis.start));
    }
    if (!is_inner) {
      if (axis.extent > 1 && (axis.stride < 0 || axis.stride >= stride_limit || bytes_of(axis.stride) % unit != 0)) {
        refuse(format("a stride of {} elements is not a multiple of 16 bytes below 2^40", axis.stride));
      }
      return;
    }
    const int64_t row = bytes_of(axis.box);
    if (axis.stride != 1 && axis.extent > 1) refuse(format("its last axis has stride {}, not 1", axis.stride));
    if (row == 0 || row % unit != 0) refuse(format("the box's rows have {} bytes, not a multiple of 16", row));
    if (!is_swizzle(swizzle_)) refuse(format("there is no swizzle of {} bytes", swizzle_));
    if (swizzle_ != unit && row != swizzle_)
      refuse(format("the box's rows have {} bytes, but the swizzle has {}", row, swizzle_));
    if (bytes_of(axis.start) % unit != 0)
      refuse(format("column {} does not lie on a multiple of 16 bytes", axis.start));
  }

  std::optional<int64_t> offset_of_row(int64_t row) const {
    uint64_t offset = 0;
    for (size_t index = axes_.size() - 1; index-- > 0;) {
      const Axis& axis = axes_[index];
      const int64_t coordinate = axis.start + row % axis.box;
      if (coordinate < 0 || coordinate >= axis.extent) return std::nullopt;
      if (coordinate > 0) offset += static_cast<uint64_t>(coordinate) * bytes_of(axis.stride);
      row /= axis.box;
    }
    return static_cast<int64_t>(offset);
  }

  Warp& warp_;
  int lane_;
  const Statement& statement_;
  const Place& tensor_;
  const Place& shared_;
  int64_t swizzle_;
  std::vector<Axis> axes_;
  int64_t start_ = 0;
};

void load_box(Warp& warp, const Statement& statement) {
  for (const int lane : EachLane{warp.active}) {
    const BoxCopy copy(warp, lane, statement, true);
    PhaseBarrier& barrier = find_phase_barrier(warp, lane, *statement.places[2]);
    Port source(warp, lane_bit(lane), *statement.places[0], Channel::bulk_load, barrier.agent);
    Port target(warp, lane_bit(lane), *statement.places[1], Channel::bulk_load, barrier.agent);
    const int64_t bytes = copy.for_each_unit([&](int64_t shared_offset, int64_t tensor_offset, int inside) {
      Chunk chunk = inside > 0 ? source.read(tensor_offset, inside) : Chunk{};
      chunk.bytes = unit;
      target.write(shared_offset, chunk);
    });
    land_bytes(warp, lane, barrier, bytes, statement);
  }
}

void reduce_into(Chunk& total, const Chunk& part, ir::Combiner combiner, Scalar type) {
  const Width width(type);
  const int bits = width.bits();
  for (int bit = 0; bit < total.bytes * 8; bit += bits) {
    total.set(bit, bits, combine(combiner, type, width.wrap(total.get(bit, bits)), width.wrap(part.get(bit, bits))),
              std::max(total.origin(bit, bits), part.origin(bit, bits)));
  }
}

void store_box(Warp& warp, const Statement& statement) {
  const Place& tensor = *statement.places[1];
  const bool reduces = statement.op->attributes.has("combiner");
  for (const int lane : EachLane{warp.active}) {
    const BoxCopy copy(warp, lane, statement, false);
    start_work(warp, Channel::bulk_source, statement, lane);
    Port source(warp, lane_bit(lane), *statement.places[0], Channel::bulk_source);
    Port target(warp, lane_bit(lane), tensor, Channel::bulk_store);
    copy.for_each_unit([&](int64_t shared_offset, int64_t tensor_offset, int inside) {
      if (inside == 0) return;
      const Chunk chunk = source.read(shared_offset, inside);
      if (!reduces) return target.write(tensor_offset, chunk);
      Chunk total = target.peek(tensor_offset, inside);
      reduce_into(total, chunk, ir::combiner_of(*statement.op), tensor.buffer->element.scalar);
      target.write(tensor_offset, total, Touch::atomic_write);
    });
  }
}

void commit_stores(Warp& warp, const Statement&) {
  close_group(warp, Channel::bulk_source);
  close_group(warp, Channel::bulk_store);
}

}  // namespace

ModelTable tensor_copy_models() {
  static constexpr auto table = std::to_array<ModelEntry>({
      {&cuda::ops::tma_load, load_box},
      {&cuda::ops::tma_store, store_box},
      {&ir::ops::bulk_store_commit, commit_stores},
  });
  return table;
}

}  // namespace tilewright::sim
