// One instruction, as its model sees it. Models only compute: reading and writing do all the checks.
#pragma once

#include <functional>
#include <memory>
#include <span>
#include <vector>

#include "ir/op.h"

namespace tilewright::sim::npu {

// Names the read that a meaningless value came from. 0 is none.
using Origin = uint16_t;

inline constexpr int64_t register_bytes = 256;

// A scalar, held as machine/numbers.h says.
struct Number {
  uint64_t bits = 0;
  Origin origin = 0;

  int64_t integer() const { return static_cast<int64_t>(bits); }
};

// Elements on their way, dense and row-major.
class Tile {
 public:
  ir::Scalar type = ir::Scalar::uint8;
  int64_t count = 0;
  std::vector<Origin> origins;  // One for each element, or none if all are meaningful.

  Tile() = default;
  Tile(ir::Scalar element, int64_t elements);  // Zeros.
  static Tile unset(ir::Scalar element, int64_t elements);
  static Tile borrowed(ir::Scalar element, int64_t elements, uint8_t* memory);

  std::span<uint8_t> bytes() const { return {bytes_, size_}; }
  std::span<float> floats() const { return {reinterpret_cast<float*>(bytes_), size_ / sizeof(float)}; }

  Number get(int64_t index) const;
  void set(int64_t index, Number value);
  Origin origin(int64_t index) const { return origins.empty() ? 0 : origins[index]; }
  void taint(int64_t index, Origin origin, int64_t length = 1);  // Does nothing for origin 0.
  void fill(Number value, int64_t first, int64_t length);

 private:
  std::unique_ptr<uint8_t[]> owned_;
  uint8_t* bytes_ = nullptr;
  size_t size_ = 0;
};

Tile widened(Tile tile);                      // To float32.
Tile narrowed(Tile floats, ir::Scalar type);  // From it, to the nearest.
Tile transposed(const Tile& tile, int64_t rows);
// As the function "cast" of targets/ascend/functions.h. To its own type, a float rounds to a whole number.
Tile converted(Tile tile, ir::Scalar type, std::string_view rounding);

struct Place;

// Where a region lies. A model may change all but `place`: accesses are tested against the buffer, not the region.
struct View {
  const Place* place = nullptr;
  ir::Scalar type = ir::Scalar::uint8;
  int64_t offset = 0;  // From the start of the buffer. These count elements of `type`.
  int64_t rows = 1;
  int64_t columns = 1;
  int64_t pitch = 0;
  // Elements past the end of the buffer read as meaningless, where they would be a finding.
  bool may_overrun = false;

  int64_t count() const { return rows * columns; }
  View first(int64_t elements) const { return {place, type, offset, 1, elements, elements, may_overrun}; }
};

class Port;

struct Work {
  const ir::Op& op;
  std::span<const View> views;       // One for each region.
  std::span<const Number> operands;  // Scalars all. Two more follow a move's own if its box may overhang its tensor.
  Port& port;

  Tile read(const View& view) const;
  // The same, but the tile may be the memory itself, so it must not be changed unless it is then written back.
  Tile borrow(const View& view) const;
  void write(const View& view, const Tile& tile) const;
  // These raise a CheckError at the statement.
  void require_aligned(const View& view, int64_t bytes) const;  // Its start, and its pitch if its rows have gaps.
  int64_t meaningful(Number value) const;                       // For what becomes an address or a count.
  [[noreturn]] void fail(std::string_view message, std::string_view hint) const;
};

// It holds what it needs of the statement's attributes, so that they are looked up only once.
using Model = std::function<void(const Work& work)>;

// Null if the statement is not one of theirs.
Model find_tile_model(const ir::Op& op);
Model find_vector_model(const ir::Op& op);
Model find_register_model(const ir::Op& op);
Model find_output_model(const ir::Op& op);

}  // namespace tilewright::sim::npu
