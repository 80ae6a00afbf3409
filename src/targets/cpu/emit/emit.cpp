// Each kernel is a function with one `restrict` parameter for each tensor and each large tile, because that is where
// C compilers make use of the promise. A small exported function unpacks the call for it.
#include "targets/cpu/emit/emit.h"

#include <algorithm>

#include "arith/linear.h"
#include "ir/combiner.h"
#include "ir/make.h"
#include "ir/queries.h"
#include "ir/traverse.h"
#include "passes/effects.h"
#include "support/integer.h"
#include "targets/cpu/emit/expressions.h"
#include "targets/cpu/emit/library.h"
#include "targets/cpu/ops.h"
#include "targets/cpu/passes/tiles.h"

namespace tilewright::cpu {
namespace {

constexpr int64_t largest_stack_buffer = 256;
constexpr int64_t stack_budget = int64_t{16} << 10;
constexpr int64_t largest_arena = int64_t{1} << 30;

std::string memory_order(const ir::Op& op) {
  std::string order(op.attributes.text("order", "relaxed"));
  // C has no load that releases and no store that acquires.
  const bool is_load = op.is(ir::ops::atomic_load);
  if (!op.is(ir::ops::atomic) && order != "relaxed" && order != (is_load ? "acquire" : "release")) order = "seq_cst";
  for (char& letter : order) letter = letter == '_' ? letter : static_cast<char>(letter - 'a' + 'A');
  return "__ATOMIC_" + order;
}

// Where the access starts, if it then moves on by one element with each trip of the loop.
std::optional<ir::Region> start_of_row(ir::Region place, const ir::Expr& index) {
  if (place.starts.empty() || !ir::is_constant(ir::strides_of(place.buffer).back(), 1)) return std::nullopt;
  ir::Expr& last = place.starts.back();
  if (last.type() != index.type()) return std::nullopt;
  last = arith::to_expr(arith::linear_form(last - index), index.type());
  const auto is_fixed = [&](const ir::Expr& start) { return !start->reads_memory && !ir::uses(start, index); };
  return std::ranges::all_of(place.starts, is_fixed) ? std::optional(place) : std::nullopt;
}

class KernelEmitter {
 public:
  KernelEmitter(const ir::Program& program, const ir::Kernel& kernel, size_t number)
      : program_(program), kernel_(kernel), number_(number), emitted_{.symbol = format("tw_kernel_{}", number)} {}

  void append_to(Source& source) {
    Scope scope(program_.options.fast_math);
    declare_parameters(scope);
    declare_buffers(scope);
    emit(kernel_.body, scope);
    source.text += format(
        "// {0}: one block of {1} threads.\n"
        "static __attribute__((noinline)) int tw_block_{2}(\n    {3}) {{\n{4}  return 0;\n}}\n\n"
        "int {5}(const unsigned long *slots, char *arena, const int *place) {{\n"
        "  return tw_block_{2}(\n      {6});\n}}\n\n",
        comment_text(kernel_.name), kernel_.threads, number_, join(parameters_, ",\n    "), body_, emitted_.symbol,
        join(arguments_, ",\n      "));
    source.kernels.push_back(std::move(emitted_));
  }

 private:
  template <typename... Values>
  void line(std::string_view pattern, const Values&... values) {
    body_ += std::string(2 * depth_, ' ') + format(pattern, values...) + "\n";
  }

  void pass(std::string parameter, std::string argument) {
    parameters_.push_back(std::move(parameter));
    arguments_.push_back(std::move(argument));
  }

  static std::string declaration(const ir::Expr& variable, Scope& scope) {
    const ir::Type type = variable.type();
    return format("{} {}", type.is_boolean() ? "_Bool" : c_type(type.scalar), scope.declare(variable));
  }

  void declare_parameters(Scope& scope) {
    const passes::BufferSet written = passes::effects_of(kernel_.body).writes;
    const bool may_overlap = tensors_may_overlap(kernel_, program_);
    for (size_t slot = 0; slot < program_.parameters.size(); ++slot) {
      const ir::Parameter& parameter = program_.parameters[slot];
      if (const ir::Buffer& tensor = parameter.buffer) {
        pass(format("{}{} *{}{}", written.contains(tensor) ? "" : "const ", c_type(tensor->element.scalar),
                    may_overlap ? "" : "restrict ", scope.declare(tensor)),
             format("(void *)slots[{}]", slot));
        continue;
      }
      const ir::Type type = parameter.variable.type();
      const bool is_c_float = type.is_float() && type.bits() >= 32;
      pass(declaration(parameter.variable, scope),
           format(is_c_float ? "tw_bits_as_{1}(slots[{0}])" : "slots[{0}]", slot, type));
    }
    for (size_t axis = 0; axis < kernel_.block_index.size(); ++axis) {
      pass(declaration(kernel_.block_index[axis], scope), format("place[{}]", axis));
    }
    if (program_.processor_count.defined()) pass(declaration(program_.processor_count, scope), "place[3]");
  }

  void declare_buffers(Scope& scope) {
    int64_t stack_bytes = 0;
    for (const ir::Buffer& buffer : kernel_.buffers) {
      if (buffer->base) continue;
      const std::string_view type = c_type(buffer->element.scalar);
      const std::string& name = scope.declare(buffer);
      if (buffer->space == ir::Space::global) {
        line("{} *{} = 0;", type, name);
        continue;
      }
      const int64_t bytes = ir::byte_count(buffer);
      if (bytes <= largest_stack_buffer && stack_bytes + bytes <= stack_budget) {
        stack_bytes += bytes;
        line("{} {}[{}];", type, name, bytes * 8 / std::max(buffer->element.scalar_bits(), 8));
        continue;
      }
      pass(format("{} *restrict {}", type, name), format("(void *)(arena + {})", emitted_.arena_bytes));
      // The extra line keeps tiles whose sizes are powers of two from starting in the same cache set.
      emitted_.arena_bytes += round_up(bytes, arena_alignment) + arena_alignment;
      if (emitted_.arena_bytes > largest_arena) {
        throw ir::CompileError(buffer->span, "one block's storage needs more than {} MiB on the CPU",
                               largest_arena >> 20)
            .note("{} alone takes {} bytes", buffer->name, bytes)
            .hint("use smaller tiles, or fewer threads if it is a local");
      }
    }
  }

  void emit(const ir::Block& block, Scope& scope) {
    for (auto first = block.begin(); first != block.end();) {
      const auto next = std::find_if(first, block.end(), [](const ir::Op& op) { return !op.is(ops::move); });
      if (next != block.end() && next->is(ops::gemm)) {
        emit_gemm(*next, {first, next}, scope);
      } else {
        if (next != first) ir::internal_error("a cpu.move has lost its product");
        emit(*next, scope);
      }
      first = next + 1;
    }
  }

  void emit_nested(const ir::Block& block, Scope& scope) {
    ++depth_;
    scope.nest([&] { emit(block, scope); });
    --depth_;
  }

  void emit(const ir::Op& op, Scope& scope) {
    if (op.is(ir::ops::let)) {
      const Code value = scope.print(op.operands[0]);
      return line("const {} = {};", declaration(op.results[0], scope), value);
    }
    if (op.is(ir::ops::store)) return emit_store(op.regions[0], scope.print(op.operands[0]), scope);
    if (op.is(ir::ops::loop) && emit_row_conversion(op, scope)) return;
    if (op.is(ir::ops::loop)) return scope.nest([&] { emit_loop(op, scope); });
    if (op.is(ir::ops::while_loop) || op.is(ir::ops::branch)) return emit_conditional(op, scope);
    if (ir::is_loop_jump(op)) return line("{};", op.info->name);
    if (op.is(ir::ops::exit_thread)) return line("return 0;");
    if (op.is(ir::ops::atomic) || op.is(ir::ops::atomic_load) || op.is(ir::ops::atomic_store)) {
      if (!op.results.empty()) line("{};", declaration(op.results[0], scope));
      return scope.nest([&] { emit_atomic(op, scope); });
    }
    if (op.is(ops::stream)) return emit_stream(op, scope);
    if (op.is(ir::ops::print)) return emit_print(op, scope);
    if (op.is(ir::ops::bind_pointer)) {
      return line("{} = (void *){};", scope.name_of(op.regions[0].buffer),
                  scope.print(op.operands[0]).at_least(Code::unary));
    }
    if (op.is(ir::ops::assertion)) {
      emitted_.assertions.push_back({std::string(op.attributes.text("message")), op.span});
      return line("if ({}) return {};", scope.print(!op.operands[0]), emitted_.assertions.size());
    }
    throw ir::CompileError(op.span, "`{}` cannot run on the CPU", op.info->name);
  }

  void emit_store(const ir::Region& place, const Code& value, const Scope& scope) {
    if (place.buffer->element.bits() != 4) return line("{} = {};", scope.element(place), value);
    line("tw_store_{}nibble({}, {}, {});", place.buffer->space == ir::Space::global ? "tensor_" : "",
         scope.name_of(place.buffer), scope.offset(place), value);
  }

  // for j in 0..n: to[x + j] = from[y + j], between float16 and float32. False for any other loop.
  bool emit_row_conversion(const ir::Op& loop, const Scope& scope) {
    if (loop.body().size() != 1 || !loop.body()[0].is(ir::ops::store)) return false;
    const ir::Op& store = loop.body()[0];
    const ir::Expr& value = store.operands[0];
    if (!value.is(ir::ExprKind::cast) || !value.operand(0).is(ir::ExprKind::load)) return false;
    const ir::Expr& load = value.operand(0);
    const bool widens = load.type() == ir::Scalar::float16 && value.type() == ir::Scalar::float32;
    const bool narrows = load.type() == ir::Scalar::float32 && value.type() == ir::Scalar::float16;
    if (!(widens || narrows) || loop.results[0].type() != ir::Scalar::int32) return false;
    const auto to = start_of_row(store.regions[0], loop.results[0]);
    const auto from = start_of_row(ir::point(load->buffer, load->operands), loop.results[0]);
    if (!to || !from || ir::storage_of(to->buffer) == ir::storage_of(from->buffer)) return false;
    line("tw_row_{}_float16(&{}, &{}, {});", widens ? "from" : "to", scope.element(*to), scope.element(*from),
         scope.print(loop.operands[0]));
    return true;
  }

  void emit_loop(const ir::Op& loop, Scope& scope) {
    const ir::Expr& index = loop.results[0];
    const ir::Expr& extent = loop.operands[0];
    std::string limit = scope.print(extent).at_least(Code::sum);
    if (extent->reads_memory) {
      const ir::Expr snapshot = ir::variable("trips", extent.type());
      line("{{ const {} = {};", declaration(snapshot, scope), limit);
      limit = scope.print(snapshot).text;
    }
    const std::string declared = declaration(index, scope);
    line("for ({0} = 0; {1} < {2}; ++{1}) {{", declared, scope.print(index), limit);
    scope.enter_loop(index, extent);
    emit_nested(loop.body(), scope);
    line(extent->reads_memory ? "}} }}" : "}}");
  }

  void emit_conditional(const ir::Op& op, Scope& scope) {
    line("{} ({}) {{", op.info->name, scope.print(op.operands[0]));
    emit_nested(op.blocks[0], scope);
    if (op.blocks.size() > 1 && !op.blocks[1].empty()) {
      line("}} else {{");
      emit_nested(op.blocks[1], scope);
    }
    line("}}");
  }

  // The list that the micro-kernel's helpers take, and its length.
  static std::string list_of_moves(std::span<const ir::Op> moves, const Scope& scope, std::string_view indent) {
    std::vector<std::string> entries;
    for (const ir::Op& move : moves) {
      const ir::Region& from = move.regions[0];
      const ir::Region& to = move.regions[1];
      const auto tile_bytes = [&](std::string_view name) {
        return move.attributes.integer(name) * to.buffer->element.bits() / 8;
      };
      const ir::Type source = from.buffer->element;
      entries.push_back(format(
          "\n{}    {{(const char *)({}), (char *)&{}, {}, {}, {}, {}, {}, tw_{}}}", indent,
          scope.print(ir::address(from.buffer, from.starts)), scope.element(to),
          scope.print(move.operands[1] * (source.bits() / 8)), tile_bytes("row_stride"), tile_bytes("line_stride"),
          scope.print(ir::select(move.operands[0], move.attributes.integer("rows"), 0)),
          move.attributes.integer("lines"), source == to.buffer->element ? "as_it_is" : format("widen_{}", source)));
    }
    return moves.empty() ? "0, 0" : format("(tw_move[]){{{}}}, {}", join(entries, ","), moves.size());
  }

  void emit_gemm(const ir::Op& op, std::span<const ir::Op> moves, const Scope& scope) {
    const auto setting = [&](std::string_view name) { return op.attributes.integer(name); };
    const auto matrix = [&](size_t index) { return "&" + scope.element(op.regions[index]).text; };
    const bool is_transposed = op.attributes.flag("transpose_a");
    line("tw_gemm_{}({}, {}, {}, {}, {}, {}, {}, {}, {}, {}, {}, {}, {}, {});", op.regions[2].buffer->element,
         setting("m"), setting("n"), setting("k"), matrix(0), is_transposed ? 1 : setting("a_stride"),
         is_transposed ? setting("a_stride") : 1, matrix(1), setting("b_stride"), setting("transpose_b"),
         setting("strip_stride"), matrix(2), setting("c_stride"), scope.print(op.operands[0]),
         list_of_moves(moves, scope, std::string(2 * depth_, ' ')));
  }

  void emit_stream(const ir::Op& op, const Scope& scope) {
    const int elements = ops::stream_bytes * 8 / op.regions[0].buffer->element.bits();
    for (const ir::Region& input : std::span(op.regions).subspan(ops::stream.regions)) {
      line("tw_prefetch({}, {});", scope.print(ir::address(input.buffer, input.starts)),
           elements * input.buffer->element.bits() / 8);
    }
    line("tw_stream(&{}, &{}, {});", scope.element(op.regions[0]), scope.element(op.regions[1]), ops::stream_bytes);
  }

  void emit_atomic(const ir::Op& op, Scope& scope) {
    const ir::Type type = op.regions[0].buffer->element;
    if (type.bits() == 4) throw ir::CompileError(op.span, "there are no atomic operations on {}", type);
    const std::string place = "&" + scope.element(op.regions[0]).text;
    const std::string value = op.operands.empty() ? "" : scope.print(op.operands[0]).text;
    const std::string order = memory_order(op);
    const ir::Expr previous = ir::variable("previous", type);
    const ir::Expr given = ir::variable("given", type);
    const std::string previous_name = scope.declare(previous);
    const std::string given_name = scope.declare(given);
    line("{{");
    ++depth_;
    line("{0} *tw_place = ({0} *){1}, {2}, {3} = {4};", c_type(type.scalar), place, previous_name, given_name,
         value.empty() ? "0" : value);
    if (op.is(ir::ops::atomic_store)) {
      line("__atomic_store(tw_place, &{}, {});", given_name, order);
    } else if (op.is(ir::ops::atomic_load)) {
      line("__atomic_load(tw_place, &{}, {});", previous_name, order);
    } else if (const ir::Combiner combiner = ir::combiner_of(op); combiner == ir::Combiner::sum && type.is_integer()) {
      line("{} = __atomic_fetch_add(tw_place, {}, {});", previous_name, given_name, order);
    } else {
      line("{} tw_next;", c_type(type.scalar));
      line("__atomic_load(tw_place, &{}, __ATOMIC_RELAXED);", previous_name);
      line("do tw_next = {};", scope.print(ir::combine(combiner, previous, ir::contribution(combiner, given))));
      line("while (!__atomic_compare_exchange(tw_place, &{}, &tw_next, 1, {}, __ATOMIC_RELAXED));", previous_name,
           order);
    }
    if (!op.results.empty()) line("{} = {};", scope.print(op.results[0]), previous_name);
    --depth_;
    line("}}");
  }

  void emit_print(const ir::Op& op, const Scope& scope) {
    std::string_view message = op.attributes.text("message");
    std::string pattern;
    std::string arguments;
    for (const ir::Expr& value : op.operands) {
      const ir::Type type = value.type();
      const size_t hole = std::min(message.find("{}"), message.size());
      const bool is_pointer = type == ir::Scalar::pointer;
      pattern += printf_text(message.substr(0, hole));
      pattern += type.is_float() ? "%g" : type.is_signed() ? "%ld" : is_pointer ? "%#lx" : "%lu";
      message.remove_prefix(std::min(hole + 2, message.size()));
      const ir::Type passed = type.is_float() ? ir::Scalar::float64 : ir::Scalar::int64;
      arguments += format(", {}", scope.print(ir::cast(passed, value)));
    }
    line("tw_print({}{});", string_literal(pattern + printf_text(message) + "\n"), arguments);
  }

  const ir::Program& program_;
  const ir::Kernel& kernel_;
  size_t number_;
  EmittedKernel emitted_;
  std::vector<std::string> parameters_;
  std::vector<std::string> arguments_;
  std::string body_;
  size_t depth_ = 1;
};

}  // namespace

Source emit(const ir::Program& lowered) {
  Source source;
  for (size_t number = 0; number < lowered.kernels.size(); ++number) {
    KernelEmitter(lowered, lowered.kernels[number], number).append_to(source);
  }
  source.text = format("// {}, for the CPU. Compile with -fwrapv -fno-strict-aliasing -ffp-contract=off.\n\n{}{}",
                       comment_text(lowered.name), helpers_for(source.text), source.text);
  return source;
}

}  // namespace tilewright::cpu
