// Control flow, scalar statements and flags.
#include "targets/ascend/emit/writer.h"

#include <algorithm>

#include "ir/combiner.h"
#include "ir/make.h"
#include "ir/traverse.h"
#include "support/integer.h"
#include "support/text.h"
#include "targets/ascend/ops.h"
#include "targets/ascend/uses.h"
#include "targets/ascend/window.h"

namespace tilewright::ascend {
namespace {

using ir::Expr;
using ir::Op;

// The compiler's own names that a user's variable could hide.
constexpr std::string_view device_names =
    "tw pto cce half bfloat16_t block_idx block_num threadIdx pipe_barrier set_flag wait_flag mem_bar trap dcci dsb "
    "event_t sqrtf expf logf AICORE NORM US DS BLK LOWER HIGHER POST_UPDATE pset_b8 pset_b16 pset_b32 plt_b8 plt_b16 "
    "plt_b32";

std::string pipe_of(const Op& op, std::string_view attribute) {
  return format("PIPE_{}", parse_pipe(op.attributes.text(attribute)).value_or(Pipe::s));
}

// The 950 has a set of flags for each vector core, and the cube names the second's from 16 on.
void write_cross_flag(Writer& writer, const Op& op) {
  const bool sets = op.is(ops::set_cross_flag);
  const int64_t reach = op.attributes.integer("reach", 2);
  const std::string pipe = pipe_of(op, "pipe");
  const Expr& id = op.operands[0];
  const bool is_a5 = writer.kernel.chip == Chip::a5;
  if (is_a5 && reach >= 2) {
    const int64_t peers = writer.core == Core::cube && reach == 2 ? writer.kernel.kernel.grid[1]->integer : 1;
    for (int64_t peer = 0; peer < peers; ++peer) {
      writer.line("{}_intra_block({}, {});", sets ? "set" : "wait", pipe, id + 16 * peer);
    }
  } else if (sets) {
    writer.line("ffts_cross_core_sync({}, {});", pipe, id * 256 + (reach * 16 + 1));
  } else {
    writer.line("wait_flag_dev({}{});", is_a5 ? pipe + ", " : "", id);
  }
}

void write_print(Writer& writer, const Op& op) {
  const bool has_c_format = op.is(ops::printf);
  std::string message(op.attributes.text("message"));
  if (!has_c_format) message = printf_text(message) + "\n";
  std::string values;
  for (const Expr& given : op.operands) {
    const bool is_float = given.type().is_float();
    const size_t hole = message.find("{}");
    if (!has_c_format && hole != std::string::npos) message.replace(hole, 2, is_float ? "%f" : "%ld");
    values += ", " + writer.value(is_float       ? ir::cast(ir::Scalar::float32, given)
                                  : has_c_format ? given
                                                 : ir::cast(ir::Scalar::int64, given));
  }
  writer.line("cce::printf({}{});", string_literal(message), values);
}

void write_dump(Writer& writer, const Op& op) {
  const ir::Buffer& buffer = op.regions[0].buffer;
  const Window window = window_of(op.regions[0], op.span);
  const ir::Buffer flat = flat_view(op.regions[0]);
  const Expr index = ir::variable("index");
  const Expr element = ir::load(flat, {window.offset + index / window.columns * window.pitch + index % window.columns});
  const Op print(ir::ops::print, {}, {index, element}, {{"message", format("{}[{{}}] = {{}}", buffer->name)}}, op.span);
  writer.drain();
  writer.line("cce::printf({});", string_literal(printf_text(op.attributes.text("message")) + "\n"));
  writer.block({ir::make_loop(
      index,
      ir::cast(index.type(), ir::minimum(window.rows * window.columns, op.attributes.integer("count", INT32_MAX))),
      {print}, "serial", op.span)});
}

// False if the statement orders nothing.
bool write_ordering(Writer& writer, const Op& op) {
  if (op.is(ops::set_flag) || op.is(ops::wait_flag)) {
    writer.line("{}_flag({}, {}, event_t({}));", op.is(ops::set_flag) ? "set" : "wait", pipe_of(op, "from"),
                pipe_of(op, "to"), op.operands[0]);
  } else if (op.is(ops::barrier)) {
    const std::optional<Pipe> pipe = parse_pipe(op.attributes.text("pipe"));
    pipe ? writer.barrier(*pipe) : writer.drain();
  } else if (op.is(ops::set_cross_flag) || op.is(ops::wait_cross_flag)) {
    write_cross_flag(writer, op);
  } else if (op.is(ops::sync_all)) {
    const char* cores = writer.kernel.cube.empty() ? "AIVOnly" : writer.kernel.vector.empty() ? "AICOnly" : "Mix";
    writer.line("pto::SYNCALL<pto::SyncCoreType::{}>();", cores);
  } else if (op.is(ops::flush)) {
    writer.line("tw::flush();");
  } else if (op.is(ir::ops::sync_threads) || op.is(ir::ops::sync_warp)) {
    if (!op.operands.empty() && op.is(ir::ops::sync_threads)) writer.refuse("a barrier of only some threads");
    if (writer.is_thread && op.is(ir::ops::sync_threads)) writer.line("asc_syncthreads();");
  } else {
    return false;
  }
  return true;
}

// False if the statement does not need SIMT threads.
bool write_thread_statement(Writer& writer, const Op& op) {
  std::string call;
  const std::string_view mode = op.attributes.text("mode");
  if (op.is(ir::ops::atomic)) {
    const std::string_view combiner = op.attributes.text("combiner");
    const std::string_view name = combiner == "sum" ? "add" : combiner.substr(combiner.starts_with("bit_") ? 4 : 0);
    if (name.find('_') != std::string::npos) writer.refuse("an atomic that takes the {}", combiner);
    call = format("asc_atomic_{}(&{}, {})", name, writer.element(op.regions[0].buffer, op.regions[0].starts),
                  writer.value(op.operands[0]));
    if (op.operands[0].type().bits() < 32) writer.refuse("an atomic on {}", op.operands[0].type());
  } else if (op.is(ir::ops::shuffle)) {
    call = format("asc_shfl{}({}, {}, {})", mode == "index" ? "" : format("_{}", mode), writer.value(op.operands[0]),
                  writer.value(op.operands[1]), writer.value(op.operands[2]));
  } else if (op.is(ir::ops::vote) && (mode == "any" || mode == "all" || mode == "ballot")) {
    const std::string lanes = writer.value(op.operands[1]);
    const std::string votes = format("asc_ballot({})", writer.value(op.operands[0]));
    call = mode == "all" ? format("(~{} & asc_activemask() & ({})) == 0", votes, lanes)
                         : format(mode == "any" ? "({} & ({})) != 0" : "{} & ({})", votes, lanes);
  } else if (op.is(ir::ops::vote) && mode == "active") {
    call = "asc_activemask()";
  } else {
    return false;
  }
  if (!writer.is_thread) writer.refuse("`{}` outside T.SimtVF", op.info->name);
  if (op.results.empty()) {
    writer.line("{};", call);
  } else {
    writer.line("const {} {} = {};", writer.scalar_type(op.results[0].type()), op.results[0], call);
  }
  return true;
}

// The vector unit's own loops count in 16 bits.
void open_loop(Writer& writer, const Expr& index, const Expr& end) {
  const std::string type = writer.scalar_type(end.type());
  if (!writer.has_registers) return writer.open("for ({} {} = 0; {}; ++{})", type, index, index < end, index);
  if (ir::as_integer(end) > UINT16_MAX) writer.refuse("a loop of more than {} trips in T.SimdVF", UINT16_MAX);
  const Expr trip = ir::variable("trip", ir::Scalar::uint16);
  writer.open("for (uint16_t {} = 0; {} < uint16_t({}); ++{})", trip, trip, ir::maximum(end, 0), trip);
  writer.line("const {} {} = {};", type, index, trip);
}

// False if the statement is not one of control flow.
bool write_control(Writer& writer, const Op& op) {
  namespace portable = ir::ops;
  if (op.is(portable::branch)) {
    writer.open("if ({})", op.operands[0]);
    writer.block(op.blocks[0]);
    if (!op.blocks[1].empty()) {
      writer.close();
      writer.open("else");
      writer.block(op.blocks[1]);
    }
  } else if (op.is(portable::loop)) {
    const Expr& extent = op.operands[0];
    const Expr end = extent->reads_memory ? ir::variable("end", extent.type()) : extent;
    if (extent->reads_memory) writer.block({ir::make_let(end, extent, op.span)});
    if (op.attributes.text("kind") == "unrolled") writer.line("#pragma unroll");
    open_loop(writer, op.results[0], end);
    writer.block(op.body());
  } else if (op.is(portable::while_loop)) {
    writer.open("while ({})", op.operands[0]);
    writer.block(op.body());
  } else if (op.is(portable::group)) {
    writer.block(op.body());
    return true;
  } else {
    const bool is_jump = op.is(portable::break_loop) || op.is(portable::continue_loop) || op.is(portable::exit_thread);
    if (is_jump) writer.line("{};", op.is(portable::exit_thread) ? "return" : op.info->name);
    return is_jump;
  }
  writer.close();
  return true;
}

}  // namespace

Writer::Writer(const LoweredKernel& lowered_kernel, Core kind, std::string& functions)
    : kernel(lowered_kernel), core(kind), callees(functions), span(lowered_kernel.kernel.span) {
  for (const std::string_view word : split(device_names, " ")) names_.reserve(word);
}

void Writer::add_line(const std::string& content) {
  text_ += std::string(2 * static_cast<size_t>(depth_), ' ') + content + "\n";
}

void Writer::close() {
  --depth_;
  add_line("}");
}

void Writer::refuse_text(const std::string& what) const {
  throw ir::CompileError(span, "there is no Ascend device source for {}", what)
      .note("the kernel still runs on the simulator");
}

void Writer::barrier(Pipe pipe) {
  if (pipe != Pipe::s && (pipe != Pipe::v || kernel.chip == Chip::a3)) line("pipe_barrier(PIPE_{});", pipe);
}

const std::string& Writer::name(const Expr& variable) {
  const auto [entry, is_new] = variable_names_.try_emplace(variable->id);
  if (is_new) entry->second = names_.claim(variable->name);
  return entry->second;
}

const std::string& Writer::name(const ir::Buffer& buffer) {
  const auto [entry, is_new] = buffer_names_.try_emplace(buffer->id);
  if (is_new) entry->second = names_.claim(buffer->name);
  return entry->second;
}

const Expr& Writer::address_of(const ir::Buffer& buffer) {
  const ir::Buffer& storage = ir::storage_of(buffer);
  const auto [entry, is_new] = addresses_.try_emplace(storage->id);
  if (is_new) entry->second = ir::variable(storage->name);
  return entry->second;
}

bool Writer::skips_cache(const ir::Buffer& buffer) {
  if (is_thread || buffer->space != ir::Space::global || kernel.caches_stores()) return false;
  const auto [entry, is_new] = are_written_.try_emplace(ir::storage_of(buffer)->id);
  const auto writes = [&](const Use& use) { return use.writes && use.storage() == ir::storage_of(buffer); };
  if (is_new)
    entry->second = std::ranges::any_of(uses_in(kernel.cube, kernel), writes) ||
                    std::ranges::any_of(uses_in(kernel.vector, kernel), writes);
  return entry->second;
}

Operand Writer::scratch() const {
  int64_t end = 0;
  for (const auto& [buffer, place] : kernel.placements) {
    if (place.memory == Memory::ub) end = std::max(end, place.address + place.versions * place.version_bytes);
  }
  end = round_up(end, block_bytes);
  const int64_t left = kernel.capacity(Memory::ub).usable - end;
  return arena && arena->pitch * arena->size() > left ? *arena : Operand{ir::Scalar::uint8, end, 1, left, 1, left};
}

Expr Writer::scratch_address() const { return scratch().address; }

int64_t Writer::scratch_bytes(int64_t needed) const {
  const int64_t left = scratch().pitch * scratch().size();
  if (left < needed) {
    throw ir::CompileError(span, "on the device this needs {} bytes of scratch in UB, but {} are left", needed, left)
        .hint("make the tiles smaller");
  }
  return left;
}

void Writer::declare_locals(const ir::Block& body) {
  std::set<ir::Buffer, ir::BufferOrder> registers;
  ir::for_each_op(body, [&](const Op& op) {
    if (!is_register_instruction(op)) return;
    for (const ir::Region& region : op.regions) registers.insert(ir::storage_of(region.buffer));
  });
  for (const Op& statement : body) {
    ir::for_each_access(statement, [&](const ir::Region& region, ir::Access, const Op&) {
      const ir::Buffer& storage = ir::storage_of(region.buffer);
      if (storage->space == ir::Space::global || kernel.placements.contains(storage) || has_name(storage)) return;
      const int64_t count = ir::element_count(storage);
      if (!registers.contains(storage)) {
        line("{} {}[{}];", scalar_type(storage->element), name(storage), count);
      } else if (storage->shape.size() == 1) {
        line("{} {};", register_type(*this, storage->element), name(storage));
      } else {
        line("{} {}[{}];", register_type(*this, storage->element), name(storage),
             count / storage->shape.back()->integer);
      }
    });
  }
}

void Writer::block(const ir::Block& body) {
  for (const Op& op : body) {
    if (op.span.file) span = op.span;
    arena.reset();
    if (!write_control(*this, op) && !write_ordering(*this, op) && !write_thread_statement(*this, op)) statement(op);
  }
}

void Writer::statement(const Op& op) {
  namespace portable = ir::ops;
  if (op.is(portable::let)) {
    line("const {} {} = {};", scalar_type(op.results[0].type()), op.results[0], op.operands[0]);
  } else if (op.is(portable::store)) {
    const ir::Region& point = op.regions[0];
    line(skips_cache(point.buffer) ? "tw::store_through(&{}, {});" : "{} = {};", element(point.buffer, point.starts),
         op.operands[0]);
  } else if (op.is(portable::assertion)) {
    line("if ({}) trap();  // {}", !op.operands[0], comment_text(op.attributes.text("message")));
  } else if (op.is(portable::bind_pointer)) {
    line("{} = decltype({})({});", name(op.regions[0].buffer), name(op.regions[0].buffer), op.operands[0]);
  } else if (op.is(ops::select_version)) {
    const Placement& place = kernel.placements.at(ir::storage_of(op.regions[0].buffer));
    line("{} = {};", address_of(op.regions[0].buffer), op.operands[0] * place.version_bytes + place.address);
  } else if (op.is(portable::print) || op.is(ops::printf)) {
    write_print(*this, op);
  } else if (op.is(ops::dump)) {
    write_dump(*this, op);
  } else if (is_register_instruction(op)) {
    write_register_instruction(*this, op);
  } else if (op.is(ops::move) || op.is(ops::matmul) || op.is(ops::vector) || op.is(ops::vector_function)) {
    const std::string place = to_string(span);
    line("{{  // {}", comment_text(place.substr(place.rfind('/') + 1)));
    ++depth_;
    (op.is(ops::move)     ? write_move
     : op.is(ops::matmul) ? write_matmul
     : op.is(ops::vector) ? write_vector
                          : write_vector_function)(*this, op);
    close();
  } else if (!op.is(portable::assume) && !op.is(portable::annotate_layout)) {
    refuse("`{}`", op.info->name);
  }
}

}  // namespace tilewright::ascend
