// Each repeat reads all that it needs, and then writes, before the next one starts.
#include "sim/ascend/repeats.h"

#include <algorithm>
#include <cmath>

#include "ir/combiner.h"
#include "sim/ascend/bulk.h"
#include "sim/ascend/port.h"
#include "targets/ascend/functions.h"

namespace tilewright::sim::npu {
namespace {

using ascend::blocks_per_repeat;

class Repeater {
 public:
  explicit Repeater(const Work& work)
      : work_(work),
        type_(work.views[0].type),
        size_(ir::Type(type_).bits() / 8),
        block_(ascend::block_bytes / size_),
        repeats_(scalar(0, "the number of repeats", 0, ascend::most_repeats)) {}

  void reduce() const {
    const std::string_view results = work_.op.attributes.text("results");
    const int64_t width = ascend::results_per_repeat(results, size_);
    const int64_t mask = scalar(ascend::reduce_mask, "the mask", 1, blocks_per_repeat * block_);
    const int64_t result_stride = stride(ascend::reduce_result_stride);
    const int64_t block_stride = stride(ascend::reduce_block_stride);
    const int64_t repeat_stride = stride(ascend::reduce_repeat_stride);
    if (repeats_ > 0) work_.require_aligned(work_.views[0], results == "blocks" ? size_ : width * size_);
    for (int64_t repeat = 0; repeat < repeats_; ++repeat) {
      Tile values(type_, mask);
      for (int64_t first = 0; first < mask; first += block_) {
        const int64_t block = repeat * repeat_stride + first / block_ * block_stride;
        const Tile read = work_.read(part(1, block * block_, std::min(block_, mask - first)));
        for (int64_t index = 0; index < read.count; ++index) values.set(first + index, read.get(index));
      }
      const Tile keys = widened(std::move(values));
      const Tile joined = results == "blocks" ? of_blocks(keys) : of_repeat(keys, results);
      const int64_t start = repeat * result_stride * width;
      work_.write(part(0, start, joined.count), joined);
      const int64_t left_out = std::min(width, work_.views[0].count() - start) - joined.count;
      if (left_out > 0) work_.port.spoil(part(0, start + joined.count, left_out));
    }
  }

  void gather() const {
    const int64_t block_stride = stride(1);
    const int64_t repeat_stride = stride(2);
    for (int64_t number = 0; number < repeats_ * blocks_per_repeat; ++number) {
      const int64_t byte = work_.meaningful(work_.read(part(2, number, 1)).get(0));
      if (byte % ascend::block_bytes != 0) {
        work_.fail(format("the offset {} is not that of a block", byte),
                   "use multiples of 32: the offsets count bytes");
      }
      const int64_t block = number / blocks_per_repeat * repeat_stride + number % blocks_per_repeat * block_stride;
      work_.write(part(0, block * block_, block_), work_.read(part(1, byte / size_, block_)));
    }
  }

 private:
  int64_t scalar(size_t index, std::string_view what, int64_t least, int64_t most) const {
    const int64_t value = work_.meaningful(work_.operands[index]);
    if (value < least || value > most)
      work_.fail(format("{} is {}", what, value), format("the instruction takes from {} to {}", least, most));
    return value;
  }
  int64_t stride(size_t index) const { return scalar(index, "a stride", 0, UINT16_MAX); }

  View part(size_t region, int64_t first, int64_t count) const {
    const View& whole = work_.views[region];
    if (first < 0 || first + count > whole.count()) {
      work_.fail(format("this reaches element {} of `{}`, but is given {}", first < 0 ? first : first + count - 1,
                        whole.place->buffer->name, whole.count()),
                 "check its repeats, strides and offsets");
    }
    View view = whole.first(count);
    view.offset += first;
    return view;
  }

  Number join(const Tile& keys, int64_t first, int64_t count) const {
    Number result{encode(type_, join_row(ir::combiner_of(work_.op), keys.floats().subspan(first, count)))};
    for (int64_t index = first; index < first + count; ++index)
      result.origin = std::max(result.origin, keys.origin(index));
    return result;
  }

  Tile of_blocks(const Tile& keys) const {
    Tile result(type_, (keys.count + block_ - 1) / block_);
    for (int64_t block = 0; block < result.count; ++block)
      result.set(block, join(keys, block * block_, std::min(block_, keys.count - block * block_)));
    return result;
  }

  Tile of_repeat(const Tile& keys, std::string_view results) const {
    const Number value = join(keys, 0, keys.count);
    const double extreme = decode(type_, value.bits);
    const auto found =
        std::ranges::find_if(keys.floats(), [&](float key) { return key == extreme || std::isnan(key); });
    const Number index{static_cast<uint64_t>(found - keys.floats().begin()), value.origin};
    Tile result(type_, ascend::results_per_repeat(results, size_));
    result.set(0, results.starts_with("index") ? index : value);
    if (results.ends_with("_index")) result.set(1, index);
    if (results.ends_with("_value")) result.set(1, value);
    return result;
  }

  const Work& work_;
  ir::Scalar type_;
  int size_;
  int64_t block_;  // In elements.
  int64_t repeats_;
};

}  // namespace

void run_repeats(const Work& work) {
  work.op.attributes.text("function") == "gather_blocks" ? Repeater(work).gather() : Repeater(work).reduce();
}

}  // namespace tilewright::sim::npu
