// Moves and the cube's product.
//
// The IR sees every tile row-major, but the cube's memories hold fractals. In L1 and L0C a matrix is stored as blocks
// of columns, so a part of it that starts on a block is the same tile at another address. L0A and L0B have no pitch:
// a matrix there is laid out for the extents of its product.
#include <algorithm>

#include "ir/make.h"
#include "ir/traverse.h"
#include "support/integer.h"
#include "targets/ascend/emit/writer.h"
#include "targets/ascend/ops.h"
#include "targets/ascend/window.h"

namespace tilewright::ascend {
namespace {

using ir::Expr;
using ir::Op;
using ir::Region;

constexpr int64_t fractal_rows = 16;

struct Matrix {
  std::string helper;
  std::string type;
  int64_t rows = 0;  // As stored, in whole fractals.
  int64_t columns = 0;
  int64_t block = 0;  // The columns of a fractal.
  int64_t bits = 0;
  Expr start;  // The address of the whole matrix.
  Expr row;    // Where the region starts in it.
  Expr column;

  Expr address() const { return start + (column * rows + row * block) * bits / 8; }
  std::string tile(Writer& writer, const Expr& at, const std::string& extents = "") const {
    return format("tw::{}<{}, {}, {}>({}{})", helper, type, rows, columns, writer.value(at), extents);
  }
};

// The extents for which a matrix in L0 is laid out. Where the 950 knows one only at run time, the buffer's stands in:
// the cube then computes rows and columns that nothing reads.
std::array<int64_t, 2> laid_out_extents(const Writer& writer, const Region& region) {
  const Window window = window_of(region, writer.span);
  const std::vector<Expr>& shape = region.buffer->shape;
  const bool is_constant = window.rows.is(ir::ExprKind::constant) && window.columns.is(ir::ExprKind::constant);
  if (!is_constant && (writer.kernel.chip != Chip::a5 || !ir::same(window.rows, region.extents.rbegin()[1]))) {
    writer.refuse("a part of `{}` whose extents are not constant", region.buffer->name);
  }
  return {ir::as_integer(window.rows).value_or(shape.rbegin()[1]->integer),
          ir::as_integer(window.columns).value_or(shape.back()->integer)};
}

// The parts of the same storage, in the same shape, that statements of this kind have at this position.
std::vector<const Region*> parts_of(const Writer& writer, const ir::Buffer& buffer, const ir::OpInfo& kind,
                                    size_t position) {
  std::vector<const Region*> found;
  ir::for_each_op(writer.kernel.cube, [&](const Op& op) {
    if (!op.is(kind) || position >= op.regions.size()) return;
    const ir::Buffer& other = op.regions[position].buffer;
    if (ir::storage_of(other) == ir::storage_of(buffer) && ir::constant_shape(other) == ir::constant_shape(buffer)) {
      found.push_back(&op.regions[position]);
    }
  });
  return found;
}

// The extents with which the statements of this kind write the buffer, through any view.
std::set<std::array<int64_t, 2>> written_extents(const Writer& writer, const ir::Buffer& buffer,
                                                 const ir::OpInfo& kind) {
  std::set<std::array<int64_t, 2>> found;
  ir::for_each_op(writer.kernel.cube, [&](const Op& op) {
    if (!op.is(kind)) return;
    const Region& target = op.regions[kind.regions - 1];
    if (ir::storage_of(target.buffer) == ir::storage_of(buffer)) found.insert(laid_out_extents(writer, target));
  });
  return found;
}

// On the 950 an operand lies as blocks of its depth, each with this many rows of L0A or columns of L0B.
int64_t operand_pitch(const Writer& writer, const Region& region) {
  const size_t side = writer.kernel.memory_of(region.buffer) == Memory::l0a ? 0 : 1;
  std::set<int64_t> pitches;
  for (const Region* part : parts_of(writer, region.buffer, ops::matmul, side)) {
    pitches.insert(round_up(laid_out_extents(writer, *part)[side], fractal_rows));
  }
  const int64_t own = round_up(laid_out_extents(writer, region)[side], fractal_rows);
  if (pitches.size() <= 1) return pitches.empty() ? own : *pitches.begin();
  if (!pitches.contains(own) || !ir::is_constant(region.starts.rbegin()[1 - side], 0)) {
    writer.refuse("a part of `{}`, which holds products of several shapes", region.buffer->name);
  }
  return own;
}

Matrix matrix_of(Writer& writer, const Region& region) {
  const ir::Buffer& buffer = region.buffer;
  const Memory memory = writer.kernel.memory_of(buffer);
  const size_t rank = buffer->shape.size();
  const int64_t bits = buffer->element.bits();
  const bool is_fp4 = buffer->element == ir::Scalar::float4_e2m1fn;
  if (rank < 2 || (bits < 8 && !is_fp4))
    writer.refuse("`{}` in {}, which is no matrix of whole bytes", buffer->name, memory);
  std::array extents{buffer->shape[rank - 2]->integer, buffer->shape[rank - 1]->integer};
  const int64_t count = extents[0] * extents[1];
  std::vector<Expr> corner = region.starts;
  corner[rank - 2] = corner[rank - 1] = 0;
  Matrix matrix{.helper = memory == Memory::l1    ? "l1"
                          : memory == Memory::l0a ? "l0a"
                          : memory == Memory::l0b ? "l0b"
                                                  : "l0c",
                .type = is_fp4 ? "float4_e2m1x2_t" : writer.tile_type(buffer->element),
                .block = memory == Memory::l0c ? fractal_rows : block_bytes * 8 / bits,
                .bits = bits,
                .start = writer.address_of(buffer) + offset_of(buffer, corner) * bits / 8,
                .row = region.starts[rank - 2],
                .column = region.starts[rank - 1]};
  const bool is_operand = memory == Memory::l0a || memory == Memory::l0b;
  if (is_operand && writer.kernel.chip == Chip::a5) {
    extents[memory == Memory::l0a ? 0 : 1] = operand_pitch(writer, region);
  } else if (is_operand) {
    extents = laid_out_extents(writer, region);
    matrix.start = writer.address_of(buffer) + offset_of(buffer, region.starts) * bits / 8;
    if (!ir::is_constant(matrix.column, 0) || !written_extents(writer, buffer, ops::move).contains(extents)) {
      writer.refuse("a product of only a part of what was loaded into `{}`", buffer->name);
    }
  } else if (memory == Memory::l0c) {
    const auto products = written_extents(writer, buffer, ops::matmul);
    if (products.size() > 1) writer.refuse("products of several shapes in `{}`", buffer->name);
    if (!products.empty()) extents = *products.begin();
  }
  const int64_t widest = std::max(matrix.block, fractal_rows);
  matrix.rows = round_up(extents[0], memory == Memory::l0b ? widest : fractal_rows);
  matrix.columns = round_up(extents[1], memory == Memory::l0b ? fractal_rows : matrix.block);
  const bool is_alone = count == ir::element_count(buffer);
  const int64_t room = is_alone ? writer.kernel.placements.at(ir::storage_of(buffer)).version_bytes : count * bits / 8;
  if (matrix.rows * matrix.columns * bits / 8 > room) {
    writer.refuse("`{}`, whose fractals need a shape of ({}, {})", buffer->name, matrix.rows, matrix.columns);
  }
  if (memory != Memory::l0b && ir::as_integer(matrix.column).value_or(0) % matrix.block != 0) {
    writer.refuse("a part of `{}` that starts inside a block of {} columns", buffer->name, matrix.block);
  }
  return matrix;
}

// In L1 and beside L0, scales lie in fractals of 16 rows by one pair, along each band of rows in turn. Those of the
// right operand are the same bytes, seen transposed.
struct ScaleMatrix {
  int64_t rows = 0;  // As stored. Columns count bytes.
  int64_t columns = 0;
  Expr start;
  Expr row;
  Expr column;

  Expr address() const { return start + row * columns + column * fractal_rows; }
  std::string tile(Writer& writer, std::string_view memory, bool is_right, const Expr& bytes) const {
    return format("tw::scales<pto::TileType::{}, {}, {}, {}>({}, {}, {})", memory, rows, columns, is_right,
                  writer.value(start), rows, writer.value(bytes));
  }
};

ScaleMatrix scales_of(Writer& writer, const Region& region) {
  const ir::Buffer& buffer = region.buffer;
  const size_t rank = buffer->shape.size();
  if (rank < 2) writer.refuse("`{}`, whose scales are no matrix", buffer->name);
  const int64_t size = buffer->element.bits() / 8;
  std::array extents{buffer->shape[rank - 2]->integer, buffer->shape[rank - 1]->integer};
  const int64_t count = extents[0] * extents[1];
  const int64_t room = writer.kernel.placements.at(ir::storage_of(buffer)).version_bytes;
  std::vector<Expr> corner = region.starts;
  corner[rank - 2] = corner[rank - 1] = 0;
  const Expr plane = offset_of(buffer, corner) / count;
  const bool is_in_l1 = writer.kernel.memory_of(buffer) == Memory::l1;
  if (!is_in_l1) extents = laid_out_extents(writer, region);
  const ScaleMatrix matrix{.rows = round_up(extents[0], fractal_rows),
                           .columns = round_up(extents[1] * size, 2),
                           .row = region.starts[rank - 2],
                           .column = region.starts[rank - 1] * size};
  const int64_t plane_bytes = is_in_l1 ? matrix.rows * matrix.columns : room / (ir::element_count(buffer) / count);
  const auto is_on_grid = [&](const Expr& start, int64_t step) {
    return is_in_l1 ? ir::as_integer(start).value_or(0) % step == 0 : ir::is_constant(start, 0);
  };
  if (!is_on_grid(matrix.row, fractal_rows) || !is_on_grid(matrix.column, 2)) {
    writer.refuse("scales that start inside `{}`, or inside a fractal of it", buffer->name);
  }
  return {matrix.rows, matrix.columns, writer.address_of(buffer) + plane * plane_bytes, matrix.row, matrix.column};
}

// Its type is that of the tile on the other side, if the move only carries bytes.
std::string global_tile(Writer& writer, const Region& region, const std::string& type, const Expr& rows,
                        const Expr& columns, const Expr& pitch, bool is_transposed = false) {
  const ir::Type element = region.buffer->element;
  const Expr offset = offset_of(region.buffer, region.starts);
  const std::string start = element.bits() == 4 || element.lanes > 1
                                ? format("(__gm__ uint8_t*){} + ({})", writer.name(ir::storage_of(region.buffer)),
                                         writer.value(offset * element.bits() / 8))
                                : "&" + writer.element(region.buffer, region.starts);
  return format("tw::gm<{}{}>({}, {}, {}, {})", type, is_transposed ? ", pto::Layout::DN" : "", start,
                writer.value(rows), writer.value(columns), writer.value(pitch));
}

class MoveWriter {
 public:
  MoveWriter(Writer& writer, const Op& op)
      : writer_(writer),
        op_(op),
        source_(op.regions[0]),
        target_(op.regions[1]),
        from_(writer.kernel.memory_of(source_.buffer)),
        to_(writer.kernel.memory_of(target_.buffer)),
        rows_(extent(op.operands[0], "rows")),
        columns_(extent(op.operands[1], "columns")) {}

  void write() {
    const bool pads = op_.operands.size() > 4;
    if (op_.attributes.flag("transpose") && from_ != Memory::l1 && (from_ != Memory::global || to_ != Memory::l1)) {
      writer_.refuse("a transposing copy from {} to {}", from_, to_);
    }
    if (op_.attributes.flag("relu") && from_ != Memory::l0c) writer_.refuse("ReLU in a copy from {}", from_);
    const bool fills_scales =
        to_ == Memory::l1 && writer_.kernel.placements.at(ir::storage_of(target_.buffer)).holds_scales;
    if (fills_scales && from_ != Memory::global) writer_.refuse("scales that come from {}", from_);
    if (pads && to_ == Memory::l1) clear_l1(fills_scales);
    const Expr has_work = rows_ > 0 && columns_ > 0;
    if (!ir::is_constant(has_work, 1)) writer_.open("if ({})", has_work);
    for (const Region* side : {&source_, &target_}) require_short_pitch(*side);
    if (fills_scales) {
      load_scales();
    } else if (is_scale_memory(to_)) {
      extract_scales();
    } else if (from_ == Memory::l0c) {
      from_accumulator();
    } else if (to_ == Memory::l1) {
      from_ == Memory::ub ? from_ub_to_l1() : load_l1();
    } else {
      from_ == Memory::l1 ? load_l0() : through_ub();
    }
    if (!ir::is_constant(has_work, 1)) writer_.close();
    if (pads && to_ == Memory::ub) pad_ub();
  }

 private:
  Expr extent(const Expr& given, const char* name) {
    if (given.is(ir::ExprKind::constant)) return ir::cast(ir::Scalar::int32, given);
    const Expr variable = ir::variable(name);
    writer_.block({ir::make_let(variable, ir::cast(ir::Scalar::int32, ir::maximum(given, 0)))});
    return variable;
  }
  // A tensor's pitch may be an int32, which is too narrow for a multiple of it.
  Expr pitch_of(const Region& side) const {
    const Expr& pitch = op_.operands[&side == &source_ ? 2 : 3];
    return side.buffer->space == ir::Space::global ? ir::cast(ir::Scalar::int64, pitch) : pitch;
  }
  // PTO cuts a pitch down to its instruction's field without a word.
  void require_short_pitch(const Region& side) const {
    if (side.buffer->space != ir::Space::global) return;
    const bool is_narrow = to_ == Memory::l1 && writer_.kernel.chip == Chip::a3;
    const int64_t most = is_narrow ? UINT16_MAX : int64_t{INT32_MAX} * 8 / std::max(side.buffer->element.bits(), 8);
    const Expr rows = op_.attributes.flag("transpose") ? columns_ : rows_;
    const Expr is_too_far = pitch_of(side) > most;
    if (ir::is_constant(rows > 1, 0) || ir::is_constant(is_too_far, 0)) return;
    if (ir::is_constant(is_too_far, 1)) {
      writer_.refuse("a copy from {} to {} whose rows are more than {} elements apart", from_, to_, most);
    }
    writer_.line("if ({}) trap();  // The rows are too far apart.", rows > 1 && is_too_far);
  }
  std::string extents() const { return format(", {}, {}", writer_.value(rows_), writer_.value(columns_)); }

  // The move may see the box in another shape. Four-bit elements move as bytes.
  Operand rows_in_ub(const Region& region, const Expr& given_pitch) const {
    const Operand operand = ub_operand(writer_, ir::point(region.buffer, region.starts));
    const int64_t all = ir::element_count(region.buffer);
    const int64_t pitch = std::max<int64_t>(ir::as_integer(given_pitch).value_or(all), 1);
    const Window box = window_of(region, op_.span);
    const Expr most_rows = ir::same(box.pitch, given_pitch) ? box.rows : element_count(region) / pitch;
    const int bits = region.buffer->element.bits();
    return {operand.type,
            operand.address,
            rows_,
            columns_ * bits / operand.type.bits(),
            std::max<int64_t>(ir::as_integer(most_rows).value_or(all / pitch), 1),
            pitch * bits / operand.type.bits()};
  }

  void store(const std::string& tile, const std::string& tensor) const {
    const std::string_view combiner = op_.attributes.text("combiner");
    if (!combiner.empty() && combiner != "sum") writer_.refuse("a copy that takes the {}", combiner);
    writer_.line("auto tw_from = {};", tile);
    writer_.line("auto tw_to = {};", tensor);
    const bool has_relu = op_.attributes.flag("relu");
    const std::string options =
        format("<decltype(tw_from), decltype(tw_to), pto::AtomicType::Atomic{}{}>", combiner.empty() ? "None" : "Add",
               has_relu ? ", pto::ReluPreMode::NormalRelu" : "");
    writer_.line("pto::TSTORE{}(tw_to, tw_from);", combiner.empty() && !has_relu ? "" : options);
  }

  void through_ub() const {
    const bool is_load = from_ == Memory::global;
    Operand near = is_load ? rows_in_ub(target_, op_.operands[3]) : rows_in_ub(source_, op_.operands[2]);
    if (from_ == to_) {
      write_conversion(writer_, rows_in_ub(target_, op_.operands[3]), near, op_.attributes.text("rounding", "even"));
      return;
    }
    const Region& far = is_load ? source_ : target_;
    const Expr pitch = pitch_of(far) * far.buffer->element.bits() / near.type.bits();
    if (near.is_dense() && ir::is_constant(pitch, near.pitch)) near = near.as_one_row();
    if (source_.buffer->element != target_.buffer->element ||
        (near.most_rows > 1 && near.pitch * near.size() % block_bytes != 0)) {
      by_elements();
      return;
    }
    const std::string tensor = global_tile(writer_, far, writer_.tile_type(near.type), near.rows, near.columns,
                                           near.most_rows == 1 ? near.columns : pitch);
    declare_tile(writer_, "tw_tile", near);
    if (is_load) {
      writer_.line("auto tw_from = {};", tensor);
      writer_.line("pto::TLOAD(tw_tile, tw_from);");
    } else {
      store("tw_tile", tensor);
    }
  }

  // No engine converts on this way, or steps by less than a block.
  void by_elements() const {
    if (op_.attributes.has("combiner"))
      writer_.refuse("an atomic copy that converts, or whose rows are not whole blocks");
    writer_.line("tw::flush();");
    write_scalar_loop(writer_, rows_ * columns_, [&](const Expr& index) {
      const auto place = [&](const Region& region) {
        return offset_of(region.buffer, region.starts) + index / columns_ * pitch_of(region) + index % columns_;
      };
      const Expr value = ir::load(flat_view(source_), {place(source_)});
      return ir::make_store(flat_view(target_), {place(target_)}, ir::cast(target_.buffer->element, value));
    });
    writer_.line("tw::flush();");
  }

  void pad_ub() const {
    const Operand tile = rows_in_ub(target_, op_.operands[3]);
    const int64_t block = block_bytes / tile.size();
    if (tile.most_rows > 1 && tile.pitch % block != 0) {
      write_scalar_loop(writer_, op_.operands[4] * op_.operands[5], [&](const Expr& index) {
        const Expr row = index / op_.operands[5];
        const Expr column = index % op_.operands[5];
        const Expr place = offset_of(target_.buffer, target_.starts) + row * op_.operands[3] + column;
        return ir::make_branch(row >= rows_ || column >= columns_,
                               {ir::make_store(flat_view(target_), {place}, op_.operands[6])});
      });
      return;
    }
    writer_.line("tw::pad<{}, {}>({}{}, {}, {}, {});", writer_.scalar_type(target_.buffer->element),
                 round_up(tile.pitch, block), tile.address, extents(), op_.operands[4], op_.operands[5],
                 op_.operands[6]);
  }

  // The load itself fills only the rest of its last block of columns, and only with zeros.
  void clear_l1(bool holds_scales) const {
    const Expr is_short = rows_ < op_.operands[4] || columns_ < op_.operands[5];
    if (ir::is_constant(is_short, 0)) return;
    const Expr& padding = op_.operands[6];
    if (!padding.is(ir::ExprKind::constant) || padding->integer != 0 || padding->real != 0) {
      writer_.refuse("padding in L1 that is not zero");
    }
    const Expr& rows = op_.operands[4];
    const Expr& columns = op_.operands[5];
    const char* pattern = "if ({}) tw::clear_l1_blocks({}, {}, {}, {});";
    if (holds_scales) {
      const ScaleMatrix matrix = scales_of(writer_, target_);
      writer_.line(pattern, is_short, matrix.address(), matrix.columns / 2,
                   (columns * target_.buffer->element.bits() + 15) / 16, (rows + (fractal_rows - 1)) / fractal_rows);
      return;
    }
    const Matrix matrix = matrix_of(writer_, target_);
    const Expr blocks = (columns + (matrix.block - 1)) / matrix.block;
    if (rows.is(ir::ExprKind::constant)) {
      writer_.line("if ({}) tw::clear_l1<{}, {}>({}, {});", is_short, rows->integer, matrix.rows, matrix.address(),
                   blocks);
    } else {
      writer_.line(pattern, is_short, matrix.address(), matrix.rows, rows, blocks);
    }
  }

  void load_l1() const {
    const Matrix matrix = matrix_of(writer_, target_);
    const bool transposes = op_.attributes.flag("transpose");
    if (transposes && writer_.kernel.chip == Chip::a3) writer_.refuse("a transposing copy into L1 on the {}", Chip::a3);
    if (transposes && matrix.bits == 4) writer_.refuse("a transposing copy of four-bit floats into L1");
    writer_.line("auto tw_to = {};", matrix.tile(writer_, matrix.address(), extents()));
    writer_.line("auto tw_from = {};",
                 global_tile(writer_, source_, matrix.type, rows_, columns_, op_.operands[2], transposes));
    writer_.line("pto::TLOAD(tw_to, tw_from);");
  }

  void load_scales() const {
    const ScaleMatrix matrix = scales_of(writer_, target_);
    const int64_t size = target_.buffer->element.bits() / 8;
    const bool transposes = op_.attributes.flag("transpose");
    if (transposes && size != 2) writer_.refuse("a transposing copy of scales that are not held in pairs");
    writer_.line("tw::load_scales<{}, {}, {}>({}, &{}, {}, {}, {});", matrix.rows, matrix.columns, transposes,
                 matrix.address(), writer_.element(source_.buffer, source_.starts), rows_, columns_ * size,
                 pitch_of(source_) * size);
  }

  void extract_scales() const {
    const ScaleMatrix whole = scales_of(writer_, source_);
    const bool is_right = to_ == Memory::scale_b;
    writer_.line("auto tw_to = {};", scales_of(writer_, target_)
                                         .tile(writer_, is_right ? "ScaleRight" : "ScaleLeft", is_right,
                                               columns_ * (target_.buffer->element.bits() / 8)));
    writer_.line("auto tw_from = {};", whole.tile(writer_, "Mat", is_right, whole.columns));
    writer_.line("pto::TEXTRACT(tw_to, tw_from, {}, {});", is_right ? whole.column : whole.row,
                 is_right ? whole.row : whole.column);
  }

  void from_ub_to_l1() const {
    const Matrix matrix = matrix_of(writer_, target_);
    const Operand rows = rows_in_ub(source_, op_.operands[2]);
    if (matrix.bits == 4) writer_.refuse("a copy of four-bit floats from UB to L1");
    const Expr block = ir::variable("block");
    writer_.open("for (int32_t {0} = 0; {1}; ++{0})", block, block * matrix.block < columns_);
    writer_.line("copy_ubuf_to_cbuf((__cbuf__ void*)uint64_t({}), tw::at<uint8_t>({}), 0, {}, 1, {}, 0);",
                 matrix.address() + block * (matrix.rows * block_bytes), rows.address + block * block_bytes, rows_,
                 ceil_divide(rows.pitch, matrix.block) - 1);
    writer_.close();
  }

  void extract(const std::string& tile, const Expr& row, const Expr& column) const {
    const Matrix whole = matrix_of(writer_, source_);
    writer_.line("auto tw_to = {};", tile);
    if (op_.attributes.flag("transpose")) {
      writer_.line("auto tw_from = tw::l1<{}, {}, {}, true>({});", whole.type, whole.columns, whole.rows, whole.start);
      writer_.line("pto::TEXTRACT(tw_to, tw_from, {}, {});", whole.column + row, whole.row + column);
    } else {
      writer_.line("auto tw_from = {};", whole.tile(writer_, whole.start));
      writer_.line("pto::TEXTRACT(tw_to, tw_from, {}, {});", whole.row + row, whole.column + column);
    }
  }

  // A part with fewer rows than the product goes in block by block, since PTO's tiles have no pitch of their own.
  void load_l0() const {
    Matrix part = matrix_of(writer_, target_);
    if (writer_.kernel.chip == Chip::a3) return extract(part.tile(writer_, part.start), 0, 0);
    const bool is_left = to_ == Memory::l0a;
    int64_t& width = is_left ? part.rows : part.columns;
    int64_t& depth = is_left ? part.columns : part.rows;
    const Expr& across = is_left ? part.row : part.column;
    const Expr& along = is_left ? part.column : part.row;
    const Expr& taken = is_left ? columns_ : rows_;
    const int64_t pitch =
        std::exchange(width, round_up(laid_out_extents(writer_, target_)[is_left ? 0 : 1], fractal_rows));
    if (op_.attributes.integer("l0_pitch", pitch / fractal_rows) * fractal_rows != pitch) {
      writer_.refuse("an `l0_pitch` that is not {}, that of the products of `{}`", pitch / fractal_rows,
                     target_.buffer->name);
    }
    const bool turns_fractals = op_.attributes.flag("transpose") == is_left;
    const int64_t step = turns_fractals ? std::max(part.block, fractal_rows) : part.block;
    if (ir::as_integer(across).value_or(0) % fractal_rows != 0 || ir::as_integer(along).value_or(0) % step != 0) {
      writer_.refuse("a part of `{}` that starts inside a fractal", target_.buffer->name);
    }
    const Expr start = part.start + (along * pitch + across * part.block) * part.bits / 8;
    if (width >= pitch && ir::is_constant(across, 0)) {
      width = pitch;
      if (taken.is(ir::ExprKind::constant)) {
        depth = round_up(taken->integer, is_left ? part.block : std::max(part.block, fractal_rows));
        return extract(part.tile(writer_, start), 0, 0);
      }
      part.helper += "_compact";
      const std::array sizes{format("{}", width), writer_.value(taken)};
      return extract(part.tile(writer_, start, format(", {}, {}", sizes[is_left ? 0 : 1], sizes[is_left ? 1 : 0])), 0,
                     0);
    }
    if ((turns_fractals && part.bits != 16) || !(is_left ? rows_ : columns_).is(ir::ExprKind::constant)) {
      writer_.refuse("filling `{}` in parts that are transposed, or whose size is not constant", target_.buffer->name);
    }
    depth = part.block;
    const Expr first = ir::variable("first");
    writer_.open("for (int32_t {0} = 0; {1}; {0} += {2})", first, first < taken, depth);
    extract(part.tile(writer_, start + first * (pitch * part.bits / 8)), is_left ? 0 : first, is_left ? first : 0);
    writer_.close();
  }

  void from_accumulator() const {
    const Matrix sums = matrix_of(writer_, source_);
    const std::string tile = sums.tile(writer_, sums.address(), extents());
    if (to_ == Memory::global) {
      store(tile, global_tile(writer_, target_, writer_.tile_type(target_.buffer->element), rows_, columns_,
                              op_.operands[3]));
      return;
    }
    writer_.line("auto tw_from = {};", tile);
    std::string options = op_.attributes.flag("relu") ? "pto::ReluPreMode::NormalRelu" : "pto::ReluPreMode::NoRelu";
    if (to_ == Memory::ub) {
      declare_tile(writer_, "tw_to", rows_in_ub(target_, op_.operands[3]));
      options = format("pto::AccToVecMode::SingleModeVec{}, {}", op_.attributes.integer("vector_core"), options);
    } else {
      const Matrix matrix = matrix_of(writer_, target_);
      writer_.line("auto tw_to = {};", matrix.tile(writer_, matrix.address(), extents()));
    }
    writer_.line("pto::TMOV<decltype(tw_to), decltype(tw_from), {}>(tw_to, tw_from);", options);
  }

  Writer& writer_;
  const Op& op_;
  const Region& source_;
  const Region& target_;
  Memory from_;
  Memory to_;
  Expr rows_;
  Expr columns_;
};

}  // namespace

void write_move(Writer& writer, const Op& op) { MoveWriter(writer, op).write(); }

void write_matmul(Writer& writer, const Op& op) {
  for (size_t index = 0; index < 3; ++index) {
    const Region& region = op.regions[index];
    const Matrix matrix = matrix_of(writer, region);
    const bool is_at_corner = ir::is_constant(matrix.row, 0) && ir::is_constant(matrix.column, 0);
    if (!is_at_corner && (index == 2 || writer.kernel.chip == Chip::a5)) {
      writer.refuse("a product {} the middle of `{}`", index == 2 ? "into" : "of", region.buffer->name);
    }
    const auto [rows, columns] = laid_out_extents(writer, region);
    // With one row the cube would switch to its layout for vectors.
    const Expr taken_rows = index == 1 ? region.extents.rbegin()[1] : rows == 1 ? fractal_rows : rows;
    const Expr taken_columns = index == 0 ? region.extents.back() : columns;
    writer.line(
        "auto tw_{} = {};", "abc"[index],
        matrix.tile(writer, matrix.start, format(", {}, {}", writer.value(taken_rows), writer.value(taken_columns))));
  }
  const Expr& clears = op.operands[0];
  const bool has_scales = op.regions.size() > 3;
  for (size_t side = 0; side < 2 && has_scales; ++side) {
    const Region& region = op.regions[3 + side];
    const auto is_as_deep = [&](const Region* loaded) {
      return ir::same(loaded->extents.back(), region.extents.back());
    };
    if (std::ranges::none_of(parts_of(writer, region.buffer, ops::move, 1), is_as_deep)) {
      writer.refuse("a product with only a part of the scales in `{}`", region.buffer->name);
    }
    const Expr bytes = region.extents.back() * (region.buffer->element.bits() / 8);
    writer.line("auto tw_{}_scales = {};", "ab"[side],
                scales_of(writer, region).tile(writer, side == 0 ? "ScaleLeft" : "ScaleRight", side == 1, bytes));
  }
  const char* first =
      has_scales ? "pto::TMATMUL_MX(tw_c, tw_a, tw_a_scales, tw_b, tw_b_scales);" : "pto::TMATMUL(tw_c, tw_a, tw_b);";
  const char* later = has_scales ? "pto::TMATMUL_MX(tw_c, tw_c, tw_a, tw_a_scales, tw_b, tw_b_scales);"
                                 : "pto::TMATMUL_ACC(tw_c, tw_c, tw_a, tw_b);";
  if (clears.is(ir::ExprKind::constant)) {
    writer.line("{}", clears->integer != 0 ? first : later);
  } else {
    writer.line("if ({}) {}", clears, first);
    writer.line("else {}", later);
  }
}

}  // namespace tilewright::ascend
