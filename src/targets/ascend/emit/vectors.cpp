// The functions of functions.h, as PTO instructions. The few that have none run on the scalar unit.
#include <algorithm>

#include "ir/combiner.h"
#include "ir/make.h"
#include "ir/ops.h"
#include "support/integer.h"
#include "support/text.h"
#include "targets/ascend/emit/writer.h"
#include "targets/ascend/functions.h"
#include "targets/ascend/window.h"

namespace tilewright::ascend {
namespace {

using ir::Expr;
using ir::Op;
using ir::Scalar;

// Instructions over `$o`, the sources `$a` and `$b`, the scalar `$x` and the scratch tile `$t`.
struct Recipe {
  std::string_view function;
  std::string_view with_tiles;
  std::string_view with_scalar;
  std::string_view expanded;  // The end of the name of the instruction that spreads `$b`.
};

constexpr auto recipes = std::to_array<Recipe>({
    {"add", "TADD($o, $a, $b)", "TADDS($o, $a, $x)", "ADD"},
    {"subtract", "TSUB($o, $a, $b)", "TSUBS($o, $a, $x)", "SUB"},
    {"multiply", "TMUL($o, $a, $b)", "TMULS($o, $a, $x)", "MUL"},
    {"divide", "TDIV($o, $a, $b)", "TEXPANDS($t, $x);TDIV($o, $a, $t)", "DIV"},
    {"maximum", "TMAX($o, $a, $b)", "TMAXS($o, $a, $x)", "MAX"},
    {"minimum", "TMIN($o, $a, $b)", "TMINS($o, $a, $x)", "MIN"},
    {"bit_and", "TAND($o, $a, $b)", "TANDS($o, $a, $x)"},
    {"bit_or", "TOR($o, $a, $b)", "TORS($o, $a, $x)"},
    {"bit_xor", "TAND($t, $a, $b);TNOT($t, $t);TOR($o, $a, $b);TAND($o, $o, $t)",
     "TANDS($t, $a, $x);TNOT($t, $t);TORS($o, $a, $x);TAND($o, $o, $t)"},
    {"shift_left", "TSHL($o, $a, $b)", "TSHLS($o, $a, $x)"},
    {"shift_right", "TSHR($o, $a, $b)", "TSHRS($o, $a, $x)"},
    {"leaky_relu", "", "TLRELU($o, $a, $x)"},
    {"multiply_add", "TMUL($t, $a, $b);TADD($o, $o, $t)", "TMULS($t, $a, $x);TADD($o, $o, $t)"},
    {"exp", "TEXP($o, $a)"},
    {"log", "TLOG($o, $a)"},
    {"sqrt", "TSQRT($o, $a)"},
    {"rsqrt", "TSQRT($o, $a);TEXPANDS($t, 1);TDIV($o, $t, $o)"},  // The hardware's own has about eight good bits.
    {"reciprocal", "TEXPANDS($t, 1);TDIV($o, $t, $a)"},
    {"abs", "TABS($o, $a)"},
    {"relu", "TRELU($o, $a)"},
    {"bit_not", "TNOT($o, $a)"},
    {"round_even", "TCVT($o, $a, pto::RoundMode::CAST_RINT)"},
    {"sigmoid", "TMULS($t, $a, -1);TEXP($t, $t);TADDS($t, $t, 1);TEXPANDS($o, 1);TDIV($o, $o, $t)"},
    {"silu", "TMULS($t, $a, -1);TEXP($t, $t);TADDS($t, $t, 1);TDIV($o, $a, $t)"},
    {"fill", "", "TEXPANDS($o, $x)"},
});

const Recipe* find_recipe(std::string_view function) {
  const auto* found = std::ranges::find(recipes, function, &Recipe::function);
  return found == recipes.end() ? nullptr : found;
}

bool is_on_grid(const Operand& tile) { return tile.most_rows == 1 || tile.pitch * tile.size() % block_bytes == 0; }

void write_steps(Writer& writer, std::string_view recipe) {
  bool is_first = true;
  for (const std::string_view step : split(recipe, ";")) {
    if (!std::exchange(is_first, false)) writer.barrier(Pipe::v);
    writer.line("pto::{};", join(split(step, "$"), "tw_"));
  }
}

// By their letters in a recipe. `m` is a mask of one bit for each element.
using Operands = std::map<char, Operand>;

// An instruction steps from row to row by whole blocks, so an operand without gaps must fall into such rows.
void require_rows_like(const Writer& writer, const Operand& shape, char letter, const Operand& operand) {
  const std::optional<int64_t> width = ir::as_integer(shape.columns);
  if (letter != 'm' && !operand.is_dense()) {
    if (width && ir::as_integer(operand.columns).value_or(*width) != *width)
      writer.refuse("operands that have gaps and different shapes");
  } else if (!width || *width * (letter == 'm' ? 1 : operand.type.bits()) % (block_bytes * 8) != 0) {
    writer.refuse("operands with gaps beside one without, unless its rows are a constant number of whole blocks");
  }
}

// Gives all the operands one shape. Opens a loop over the rows, and returns true, if they cannot be one tile each.
bool align_shapes(Writer& writer, Operands& operands, bool needs_one_row) {
  const auto is_strided = [](const auto& entry) { return entry.first != 'm' && !entry.second.is_dense(); };
  const auto strided = std::ranges::find_if(operands, is_strided);
  const Operand shape =
      strided != operands.end() ? strided->second : operands.at(operands.contains('o') ? 'o' : 'a').as_one_row();
  const int64_t width = ir::as_integer(shape.columns).value_or(shape.pitch);
  for (auto& entry : operands) {
    Operand& operand = entry.second;
    if (shape.most_rows > 1) require_rows_like(writer, shape, entry.first, operand);
    if (!is_strided(entry)) operand.pitch = shape.most_rows == 1 ? shape.pitch : width;
    needs_one_row = needs_one_row || operand.pitch != shape.pitch;
    operand = {operand.type, operand.address, shape.rows, shape.columns, shape.most_rows, operand.pitch};
  }
  if (shape.most_rows == 1 || !needs_one_row) return false;
  const Expr row = ir::variable("row");
  writer.open("for (int32_t {0} = 0; {1}; ++{0})", row, row < shape.rows);
  for (auto& [letter, operand] : operands) {
    const Expr address = operand.address + row * (letter == 'm' ? operand.pitch / 8 : operand.pitch * operand.size());
    operand = {operand.type, address, 1, shape.columns, 1, width};
  }
  return true;
}

// With scratch, it goes in pieces that fit there. With `period`, each that many elements start the mask again.
void write_elementwise(Writer& writer, std::string_view recipe, Operands operands, int64_t period = 0) {
  constexpr int64_t unit = 256;  // The elements of one block of a mask.
  const bool has_scratch = recipe.find("$t") != std::string::npos;
  int loops = align_shapes(writer, operands, has_scratch || period != 0 || operands.contains('m')) ? 1 : 0;
  const Operand shape = operands.at(operands.contains('a') ? 'a' : 'o');
  int64_t piece = shape.pitch;
  if (has_scratch) {
    const int64_t needed = round_up(std::min(piece, unit), block_bytes) * shape.size() + block_bytes;
    const int64_t room = (writer.scratch_bytes(needed) - block_bytes) / shape.size();
    if (round_up(piece, block_bytes) > room) piece = room / unit * unit;
  }
  if (period != 0) piece = std::min(piece, period);
  Expr done = 0;
  if (piece < shape.pitch) {
    done = ir::variable("done");
    writer.open("for (int32_t {0} = 0; {1}; {0} += {2})", done, done < shape.columns, piece);
    ++loops;
  }
  const Expr count = piece < shape.pitch ? ir::minimum(shape.columns - done, piece) : shape.columns;
  const int64_t pitch = shape.most_rows == 1 ? round_up(piece, block_bytes) : shape.pitch;
  for (const auto& [letter, operand] : operands) {
    const Expr skipped = period != 0 ? Expr(0) : done / 8;
    declare_tile(writer, format("tw_{}", letter),
                 letter == 'm' ? Operand{Scalar::uint8, operand.address + skipped, 1, (count + 7) / 8, 1, pitch / 8}
                               : Operand{operand.type, operand.address + done * operand.size(), shape.rows, count,
                                         shape.most_rows, pitch});
  }
  if (has_scratch)
    declare_tile(writer, "tw_t", {shape.type, writer.scratch_address() + block_bytes, 1, count, 1, pitch});
  if (has_scratch) writer.barrier(Pipe::v);
  write_steps(writer, recipe);
  for (; loops > 0; --loops) writer.close();
}

void declare_column(Writer& writer, std::string_view name, const Operand& values, const Expr& address, const Expr& rows,
                    int64_t most_rows) {
  writer.line("auto {} = tw::ub<{}, {}, 1, pto::BLayout::ColMajor>({}, {}, 1);", name, writer.tile_type(values.type),
              round_up(most_rows, block_bytes / values.size()), address, rows);
}

std::string mode_of(std::string_view rounding) {
  std::string mode(rounding == "even" ? "RINT" : rounding == "away" ? "ROUND" : rounding);
  std::ranges::transform(mode, mode.begin(), [](unsigned char letter) { return std::toupper(letter); });
  return mode;
}

class VectorWriter {
 public:
  VectorWriter(Writer& writer, const Op& op) : writer_(writer), op_(op), function_(op.attributes.text("function")) {
    for (const ir::Region& region : op.regions) tiles_.push_back(ub_operand(writer, region));
    if (!op.attributes.flag("scratch")) return;
    const Operand& arena = tiles_.back();
    if (arena.is_dense() && element_count(op.regions.back()).is(ir::ExprKind::constant))
      writer.arena = arena.as_one_row();
    tiles_.pop_back();
  }

  void write() {
    const Recipe* recipe = find_recipe(function_);
    const bool has_scalar =
        op_.operands.size() == 1 && (recipe != nullptr || function_ == "compare" || function_ == "select");
    if (has_scalar) writer_.line("const auto tw_x = {};", writer_.tile_value(op_.operands[0]));
    if (op_.attributes.has("expand")) {
      expand(recipe);
    } else if (recipe != nullptr) {
      apply(has_scalar ? recipe->with_scalar : recipe->with_tiles);
    } else if (function_ == "cast" && tiles_[0].type == tiles_[1].type && tiles_[0].type.is_float()) {
      apply(format("TCVT($o, $a, pto::RoundMode::CAST_{})", mode_of(op_.attributes.text("rounding", "even"))));
    } else if (function_ == "cast") {
      write_conversion(writer_, tiles_[0], tiles_[1], op_.attributes.text("rounding", "even"));
    } else if (function_ == "reduce") {
      reduce();
    } else if (function_ == "reduce_repeats") {
      reduce_repeats();
    } else if (function_ == "gather_blocks") {
      gather_blocks();
    } else if (function_ == "compare") {
      require_no_gaps(0);
      Operands operands{{'m', tiles_[0]}, {'a', tiles_[1]}};
      if (!has_scalar) operands.emplace('b', tiles_[2]);
      const char* pattern = has_scalar ? "TCMPS($m, $a, $x, pto::CmpMode::{})" : "TCMP($m, $a, $b, pto::CmpMode::{})";
      write_elementwise(writer_, format(pattern, op_.attributes.text("mode")), operands);
    } else if (function_ == "select") {
      select();
    } else if (function_ == "sort32") {
      for (size_t index = 0; index < tiles_.size(); ++index) require_no_gaps(index);
      const Operand tags = tiles_[2].as_one_row();
      declare_tile(writer_, "tw_o", tiles_[0].as_one_row());
      declare_tile(writer_, "tw_a", tiles_[1].as_one_row());
      declare_tile(writer_, "tw_b", {Scalar::uint32, tags.address, 1, tags.columns, 1, tags.pitch});
      write_steps(writer_, "TSORT32($o, $a, $b)");
    } else {
      function_ == "sort" || function_ == "merge" ? order() : by_elements();
    }
  }

 private:
  // The A2 and A3 combine bits only in lanes of 16.
  void apply(std::string_view recipe) {
    Operands operands;
    for (size_t index = 0; index < tiles_.size(); ++index) {
      Operand tile = tiles_[index];
      if (function_.starts_with("bit_") && op_.operands.empty()) {
        if (tile.size() == 1 && !ir::is_constant(tile.columns % 2, 0) && !ir::is_whole(op_.regions[0]))
          writer_.refuse("`{}` of a slice whose rows may have an odd number of bytes", function_);
        tile = {Scalar::uint16, tile.address,
                tile.rows,      (tile.columns * tile.size() + 1) / 2,
                tile.most_rows, ceil_divide(tile.pitch * tile.size(), 2)};
      }
      operands.emplace("oab"[index], tile);
    }
    if (function_ == "fill" && tiles_[0].size() > 4) return by_elements();
    write_elementwise(writer_, recipe, operands);
  }

  void require_no_gaps(size_t index) const {
    if (tiles_[index].is_dense()) return;
    writer_.refuse("`{}` with a slice of `{}` that has gaps", function_, op_.regions[index].buffer->name);
  }

  void select() {
    require_no_gaps(1);
    Operands operands{{'o', tiles_[0]}, {'m', tiles_[1]}, {'a', tiles_[2]}};
    if (op_.operands.empty()) operands.emplace('b', tiles_[3]);
    writer_.scratch_bytes(block_bytes);
    declare_tile(writer_, "tw_w", {Scalar::uint8, writer_.scratch_address(), 1, block_bytes, 1, block_bytes});
    writer_.barrier(Pipe::v);
    write_elementwise(writer_,
                      op_.operands.empty() ? "TSEL($o, $m, $a, $b, $w)" : "TEXPANDS($t, $x);TSEL($o, $m, $a, $t, $w)",
                      operands, op_.attributes.flag("repeats_mask") ? repeat_bytes / tiles_[0].size() : 0);
  }

  // The count of the values says how the destination is cut into rows.
  void expand(const Recipe* recipe) {
    const bool is_broadcast = function_ == "broadcast";
    if (!is_broadcast && (recipe == nullptr || recipe->expanded.empty()))
      writer_.refuse("a broadcasting `{}`", function_);
    const bool by_rows = op_.attributes.text("expand") == "rows";
    const Operand& values = tiles_.back();
    const bool is_spaced = op_.attributes.flag("blocks");
    const int64_t block = is_spaced ? block_bytes / values.size() : 1;
    const Expr given = values.as_one_row().columns / block;
    const auto shaped = [&](const Operand& tile) {
      const Expr& extent = by_rows ? tile.rows : tile.columns;
      if (!tile.is_dense() || ir::same(extent, given) || !given.is(ir::ExprKind::constant)) return tile;
      const Operand all = tile.as_one_row();
      const int64_t count = given->integer;
      return by_rows ? Operand{tile.type, tile.address, count, all.columns / count, count, all.pitch / count}
                     : Operand{tile.type, tile.address, all.columns / count, count, all.pitch / count, count};
    };
    const Operand out = shaped(tiles_[0]);
    if (!is_on_grid(out) || !values.is_dense() || (!is_broadcast && !is_on_grid(shaped(tiles_[1])))) {
      expand_by_elements(out.columns, by_rows, block);
      return;
    }
    declare_tile(writer_, "tw_o", out);
    if (!is_broadcast) declare_tile(writer_, "tw_a", shaped(tiles_[1]));
    if (is_spaced) {
      declare_tile(writer_, "tw_b", {values.type, values.address, out.rows, block, out.most_rows, block});
    } else if (by_rows) {
      declare_column(writer_, "tw_b", values, values.address, out.rows, out.most_rows);
    } else {
      declare_tile(writer_, "tw_b", {values.type, values.address, 1, out.columns, 1, out.pitch});
    }
    const bool has_scratch = by_rows && !is_broadcast && !is_spaced;
    if (has_scratch) {
      const int64_t count = round_up(out.most_rows, 8) * block_bytes / out.size();
      writer_.scratch_bytes(count * out.size());
      declare_tile(writer_, "tw_t", {out.type, writer_.scratch_address(), 1, count, 1, count});
      writer_.barrier(Pipe::v);
    }
    write_steps(writer_,
                format("T{}EXPAND{}($o, {}$b{})", by_rows ? "ROW" : "COL", is_broadcast ? "" : recipe->expanded,
                       is_broadcast ? "" : "$a, ", has_scratch ? ", $t" : ""));
  }

  void expand_by_elements(const Expr& columns, bool by_rows, int64_t block) {
    using enum ir::ExprKind;
    const std::map<std::string_view, ir::ExprKind> kinds{{"add", add},           {"subtract", subtract},
                                                         {"multiply", multiply}, {"divide", divide},
                                                         {"maximum", maximum},   {"minimum", minimum}};
    write_scalar_loop(writer_, element_count(op_.regions[0]), [&](const Expr& index) {
      const Expr value =
          this->load(tiles_.size() - 1, by_rows ? index / columns * block + index % columns % block : index % columns);
      return store(index,
                   kinds.contains(function_) ? ir::binary(kinds.at(function_), this->load(1, index), value) : value);
    });
  }

  void reduce_by_elements(bool joins_rows, bool clears) {
    const Operand& source = tiles_[1];
    write_scalar_loop(writer_, source.rows * source.columns, [&](const Expr& index) {
      const Expr row = index / source.columns;
      const Expr column = index % source.columns;
      const Expr joined = ir::combine(ir::combiner_of(op_), load(0, joins_rows ? row : column), load(1, index));
      const Expr is_first = ir::boolean(clears) && ir::equal(joins_rows ? column : row, 0);
      return store(joins_rows ? row : column, ir::select(is_first, load(1, index), joined));
    });
  }

  const char* instruction_of_combiner() const {
    const std::string_view combiner = op_.attributes.text("combiner");
    if (combiner != "sum" && combiner != "max" && combiner != "min") writer_.refuse("a reduction by {}", combiner);
    return combiner == "sum" ? "SUM" : combiner == "max" ? "MAX" : "MIN";
  }

  // Unless it clears, the results go to scratch first.
  void reduce() {
    const std::string_view name = instruction_of_combiner();
    const Operand& source = tiles_[1];
    const bool joins_rows = op_.attributes.integer("axis") == 1;
    const bool clears = op_.attributes.flag("clear");
    if (!tiles_[0].is_dense() || !is_on_grid(source)) {
      reduce_by_elements(joins_rows, clears);
      return;
    }
    const Operand out{source.type, tiles_[0].address,
                      1,           joins_rows ? source.rows : source.columns,
                      1,           joins_rows ? source.most_rows : source.pitch};
    const int64_t kept = clears ? 0 : round_up(out.pitch * out.size(), block_bytes);
    const Expr results = clears ? out.address : writer_.scratch_address();
    writer_.scratch_bytes(kept);
    writer_.barrier(Pipe::v);
    if (joins_rows) {
      reduce_rows(name, results, kept);
    } else {
      declare_tile(writer_, "tw_r", {out.type, results, 1, out.columns, 1, out.pitch});
      declare_tile(writer_, "tw_s", source);
      write_steps(writer_, format("TCOL{}($r, $s)", name));
    }
    if (clears) return;
    declare_tile(writer_, "tw_o", out);
    declare_tile(writer_, "tw_a", {out.type, results, 1, out.columns, 1, out.pitch});
    writer_.barrier(Pipe::v);
    write_steps(writer_, format("T{}($o, $o, $a)", name == "SUM" ? "ADD" : name));
  }

  // As many rows at a time as have room for their partial results.
  void reduce_rows(std::string_view name, const Expr& results, int64_t kept) {
    const Operand& source = tiles_[1];
    const int64_t size = source.size();
    const int64_t row_bytes =
        round_up(ceil_divide(ir::as_integer(source.columns).value_or(source.pitch) * size, 2), repeat_bytes);
    const int64_t piece = std::min(source.most_rows, (writer_.scratch_bytes(kept + row_bytes) - kept) / row_bytes);
    const Expr done = piece < source.most_rows ? ir::variable("done") : Expr(0);
    if (piece < source.most_rows)
      writer_.open("for (int32_t {0} = 0; {1}; {0} += {2})", done, done < source.rows, piece);
    const Expr rows = ir::minimum(source.rows - done, piece);
    declare_column(writer_, "tw_r", source, results + done * size, rows, piece);
    declare_tile(
        writer_, "tw_s",
        {source.type, source.address + done * (source.pitch * size), rows, source.columns,
         round_up(piece, block_bytes / size), round_up(source.pitch, source.most_rows == 1 ? block_bytes / size : 1)});
    declare_tile(writer_, "tw_t",
                 {source.type, writer_.scratch_address() + kept, rows, row_bytes / size, piece, row_bytes / size});
    write_steps(writer_, format("TROW{}($r, $s, $t)", name));
    if (piece == source.most_rows) return;
    writer_.barrier(Pipe::v);
    writer_.close();
  }

  std::string start(size_t index) const {
    return format("tw::at<{}>({})", writer_.scalar_type(tiles_[index].type), writer_.value(tiles_[index].address));
  }

  // Where the parts to reduce are evenly spaced rows and their results are packed, this is a reduction of rows.
  bool reduce_repeats_as_rows() {
    const auto constant = [&](ReduceScalar which) { return ir::as_integer(op_.operands[which]).value_or(0); };
    const std::string_view results = op_.attributes.text("results");
    const Operand whole = tiles_[1].as_one_row();
    const int64_t block = block_bytes / whole.size();
    const int64_t mask = constant(reduce_mask);
    const bool is_single = constant(reduce_count) == 1;
    const Expr repeats = ir::cast(Scalar::int32, op_.operands[reduce_count]);
    Operand rows{whole.type, whole.address,
                 repeats,    mask,
                 1,          block * (is_single ? blocks_per_repeat : constant(reduce_repeat_stride))};
    if (results == "blocks") {
      const bool is_even =
          is_single || constant(reduce_repeat_stride) == blocks_per_repeat * constant(reduce_block_stride);
      if (!is_even || mask != blocks_per_repeat * block) return false;
      rows = {whole.type, whole.address, repeats * blocks_per_repeat, block, 1, block * constant(reduce_block_stride)};
    } else if (results != "value" || mask == 0 || constant(reduce_block_stride) != 1 || mask > rows.pitch) {
      return false;
    }
    if (rows.pitch == 0 || (!is_single && constant(reduce_result_stride) != 1)) return false;
    rows.most_rows = ir::as_integer(rows.rows).value_or(ceil_divide(whole.pitch, rows.pitch));
    tiles_[1] = rows;
    writer_.open("if ({})", repeats > 0);
    writer_.barrier(Pipe::v);
    reduce_rows(instruction_of_combiner(), tiles_[0].address, 0);
    writer_.close();
    return true;
  }

  void reduce_repeats() {
    if (ir::is_constant(op_.operands[reduce_count], 0) || reduce_repeats_as_rows()) return;
    if (tiles_[0].type == Scalar::bfloat16) writer_.refuse("this mask or these strides in a reduction of bfloat16");
    const std::string_view results = op_.attributes.text("results");
    const std::string_view combiner = op_.attributes.text("combiner");
    const int value_place = results == "index" ? -1 : results == "index_value" ? 1 : 0;
    const int index_place = results.starts_with("index") ? 0 : results == "value_index" ? 1 : -1;
    writer_.drain();
    writer_.line("tw::reduce_repeats<{}, {}, {}, {}>({}, {}, {}, {}, {}, {}, {});",
                 combiner == "sum"   ? 0
                 : combiner == "max" ? 1
                                     : -1,
                 results_per_repeat(results, static_cast<int>(tiles_[0].size())), value_place, index_place, start(0),
                 start(1), op_.operands[0], op_.operands[1], op_.operands[2], op_.operands[3], op_.operands[4]);
    writer_.drain();
  }

  // PTO's instruction leaves no gaps in its destination.
  void gather_blocks() {
    const Expr blocks = ir::cast(Scalar::int32, op_.operands[0]) * blocks_per_repeat;
    const Expr& block_stride = op_.operands[1];
    const Expr& repeat_stride = op_.operands[2];
    if (ir::is_constant(block_stride, 1) && ir::is_constant(repeat_stride, blocks_per_repeat)) {
      const auto words = [&](size_t index, const Expr& count) {
        const int64_t most = ceil_divide(tiles_[index].as_one_row().pitch * tiles_[index].size(), 4);
        return Operand{Scalar::uint32, tiles_[index].address, 1, count.defined() ? count : Expr(most), 1, most};
      };
      writer_.open("if ({})", blocks > 0);
      declare_tile(writer_, "tw_o", words(0, blocks * (block_bytes / 4)));
      declare_tile(writer_, "tw_a", words(1, {}));
      declare_tile(writer_, "tw_b", words(2, blocks));
      write_steps(writer_, "TGATHERB($o, $a, $b)");
      return writer_.close();
    }
    const int64_t size = tiles_[0].size();
    const int64_t length = block_bytes / size;
    write_scalar_loop(writer_, blocks * length, [&](const Expr& index) {
      const Expr block = index / length;
      const Expr to = block / blocks_per_repeat * repeat_stride + block % blocks_per_repeat * block_stride;
      const Expr from = ir::cast(Scalar::int32, load(2, block)) / size;
      return store(ir::cast(Scalar::int32, to) * length + index % length, load(1, from + index % length));
    });
  }

  void order() {
    for (size_t index = 0; index < tiles_.size(); ++index) require_no_gaps(index);
    const auto pairs = [&](size_t index) { return element_count(op_.regions[index]) / 2; };
    writer_.drain();
    if (function_ == "sort") {
      writer_.line("tw::sort({}, {}, {}, {}, {});", start(0), pairs(0), start(1), (op_.operands[0] + 31) / 32 * 32,
                   op_.operands[0]);
    } else {
      writer_.line("int32_t tw_held = 0;");
      for (size_t index = 1; index < tiles_.size(); ++index) {
        writer_.line("tw_held = tw::merge({}, tw_held, {}, {});", start(0), start(index), pairs(index));
      }
    }
    writer_.drain();
  }

  Expr place(size_t region, const Expr& index) const {
    const Window window = window_of(op_.regions[region], op_.span);
    if (tiles_[region].is_dense()) return window.offset + index;
    return window.offset + index / window.columns * window.pitch + index % window.columns;
  }
  Expr load(size_t region, const Expr& index) const {
    return ir::load(flat_view(op_.regions[region]), {place(region, index)});
  }
  Op store(const Expr& index, const Expr& value) const {
    return ir::make_store(flat_view(op_.regions[0]), {place(0, index)}, value, op_.span);
  }

  Expr is_kept(const Expr& index) const {
    const Expr bits = op_.attributes.integer("pattern");
    return ir::not_equal(ir::binary(ir::ExprKind::shift_right, bits, ir::cast(bits.type(), index % 4)) % 2, 0);
  }

  void by_elements() {
    const Operand& out = tiles_[0];
    const ir::Buffer taken =
        ir::make_buffer({.name = "taken", .element = Scalar::int32, .space = ir::Space::local, .shape = {1}});
    const bool compresses = function_ == "compress";
    if (compresses) writer_.line("int32_t {}[1] = {{}};", writer_.name(taken));
    write_scalar_loop(writer_, element_count(op_.regions[compresses ? 1 : 0]), [&](const Expr& index) {
      if (function_ == "fill") return store(index, op_.operands[0]);
      if (function_ == "sequence") return store(index, op_.operands[0] + ir::cast(out.type, index) * op_.operands[1]);
      if (function_ == "transpose")
        return store(index, load(1, index % tiles_[1].rows * tiles_[1].columns + index / tiles_[1].rows));
      if (function_ == "gather") {
        const Expr offset = ir::cast(Scalar::int32, load(2, index)) + ir::cast(Scalar::int32, op_.operands[0]);
        const int64_t step = op_.attributes.flag("by_index") ? 1 : out.size();
        return store(index, ir::load(flat_view(op_.regions[1]), {place(1, 0) + offset / step}));
      }
      if (!compresses) writer_.refuse("`{}` of a tile", function_);
      const Expr next = ir::load(taken, {0});
      return ir::make_branch(is_kept(index), {store(next, load(1, index)), ir::make_store(taken, {0}, next + 1)});
    });
  }

  Writer& writer_;
  const Op& op_;
  std::string_view function_;
  std::vector<Operand> tiles_;
};

}  // namespace

Operand Operand::as_one_row() const { return {type, address, 1, rows * columns, 1, most_rows * pitch}; }

Operand ub_operand(Writer& writer, const ir::Region& region) {
  const Window window = window_of(region, writer.span);
  const ir::Type element = region.buffer->element;
  const ir::Type type = element.bits() < 8 || element.is_boolean() ? Scalar::uint8 : element.element();
  const auto counted = [&](const Expr& count) { return ir::cast(Scalar::int32, count) * element.bits() / type.bits(); };
  const int64_t total = ir::byte_count(region.buffer) * 8 / type.bits();
  const bool is_row = ir::is_constant(window.rows, 1);
  const int64_t pitch =
      is_row ? ir::as_integer(counted(window.columns)).value_or(counted(region.buffer->shape.back())->integer)
             : counted(window.pitch)->integer;
  const Expr address = writer.address_of(region.buffer) +
                       (element.bits() < 8 ? window.offset / 2 : window.offset * (element.bits() / 8));
  return {type,
          address,
          window.rows,
          counted(window.columns),
          ir::as_integer(window.rows).value_or(total / std::max<int64_t>(pitch, 1)),
          pitch};
}

void declare_tile(Writer& writer, std::string_view name, const Operand& operand) {
  const int64_t pitch = round_up(operand.pitch, block_bytes / operand.size());
  if (operand.most_rows > 1 && pitch != operand.pitch) {
    writer.refuse("rows of {} bytes in UB, which are not whole blocks of {}", operand.pitch * operand.size(),
                  block_bytes);
  }
  const bool is_full = ir::is_constant(operand.rows, operand.most_rows) && ir::is_constant(operand.columns, pitch);
  writer.line("auto {} = tw::ub<{}, {}, {}>({}{});", name, writer.tile_type(operand.type), operand.most_rows, pitch,
              operand.address,
              is_full ? "" : format(", {}, {}", writer.value(operand.rows), writer.value(operand.columns)));
}

ir::Buffer flat_view(const ir::Region& region) {
  const ir::Buffer& buffer = region.buffer;
  return ir::make_buffer({.name = buffer->name,
                          .element = buffer->element,
                          .space = buffer->space,
                          .shape = {1},
                          .base = ir::storage_of(buffer)});
}

void write_scalar_loop(Writer& writer, const Expr& count, FunctionRef<Op(const Expr& index)> element) {
  const Expr index = ir::variable("index", count.type());
  writer.drain();
  writer.block({ir::make_loop(index, count, {element(index)})});
  writer.drain();
}

void write_conversion(Writer& writer, const Operand& destination, const Operand& source, std::string_view rounding) {
  const ir::Type from = source.type;
  const ir::Type to = destination.type;
  const bool is_exact = from.is_float() == to.is_float() ? !to.is_float() || to.bits() > from.bits()
                                                         : to.is_float() && to.bits() > from.bits();
  const std::string mode = is_exact ? "NONE" : mode_of(rounding);
  // A float that narrows may overflow to infinity, but an integer saturates.
  const char* saturation = to.is_float() ? "OFF" : "ON";
  write_elementwise(writer,
                    from == to
                        ? "TMOV($o, $a)"
                        : format("TCVT($o, $a, pto::RoundMode::CAST_{}, pto::SaturationMode::{})", mode, saturation),
                    {{'o', destination}, {'a', source}});
}

void write_vector(Writer& writer, const Op& op) {
  const auto is_empty = [](const ir::Region& region) { return ir::is_constant(element_count(region), 0); };
  const auto operands = std::span(op.regions).first(op.regions.size() - (op.attributes.flag("scratch") ? 1 : 0));
  const bool has_work =
      op.attributes.text("function") == "merge" ? !is_empty(operands[0]) : std::ranges::none_of(operands, is_empty);
  if (has_work) VectorWriter(writer, op).write();
}

}  // namespace tilewright::ascend
