// Loads, stores and atomics.
#include <algorithm>

#include "ir/ops.h"
#include "sim/check/findings.h"
#include "sim/models/memory.h"
#include "sim/models/models.h"

namespace tilewright::sim {
namespace {

// As much of one lane's access as fits a chunk.
struct Piece {
  int lane;
  int64_t offset;  // In the storage.
  int bytes;
  int first_bit;  // In the chunk.
  int first;      // Elements of the value.
  int end;
};

// The elements that a statement moves to or from its place.
struct Elements {
  Elements(Warp& warp, const Statement& statement, Lanes lanes)
      : place(*statement.places[0]),
        width(statement.width),
        count(statement.type.lanes),
        location(locate(warp, place, lanes, int64_t{count} * width.bits())) {}

  bool is_local() const { return place.storage->memory == Memory::local; }

  // Calls `visit(lanes, element, bit offset)`, for all lanes at once if they share an offset.
  template <typename Visit>
  void for_each_local(Visit visit) const {
    for (Lanes rest = location.lanes; rest != 0;) {
      const Lanes lanes = location.is_uniform ? rest : lane_bit(first_lane(rest));
      const int64_t start = location.bit_offsets[first_lane(lanes)];
      for (int element = 0; element < count; ++element) visit(lanes, element, start + int64_t{element} * width.bits());
      rest &= ~lanes;
    }
  }

  // Calls `visit(port, piece)`. Lowered code moves a piece with one instruction, which needs it aligned.
  template <typename Visit>
  void for_each_piece(Warp& warp, Visit visit) const {
    for (const int lane : EachLane{location.lanes}) {
      Port port(warp, lane_bit(lane), place);
      for (int element = 0; element < count;) {
        const int64_t start = location.bit_offsets[lane] + int64_t{element} * width.bits();
        const auto first_bit = static_cast<int>(start & 7);
        const int elements =
            count == 1 ? 1 : std::min(count - element, (Chunk::capacity * 8 - first_bit) / width.bits());
        const int bytes = (first_bit + elements * width.bits() + 7) / 8;
        if (warp.block->code->is_lowered)
          require_aligned(warp, lane, place, start >> 3, std::bit_floor<unsigned>(bytes));
        port.trim(first_bit != 0, (first_bit + elements * width.bits()) % 8 != 0);
        visit(port, Piece{lane, start >> 3, bytes, first_bit, element, element + elements});
        element += elements;
      }
    }
  }

  const Place& place;
  Width width;
  int count;
  Location location;
};

void load_as(Warp& warp, const Statement& statement, const Elements& elements, Touch touch) {
  const Value& result = statement.results[0];
  const Width width = elements.width;
  if (elements.is_local()) {
    elements.for_each_local([&](Lanes lanes, int element, int64_t offset) {
      read_local(warp, elements.place, lanes, offset, width, warp[result[element]]);
    });
  } else {
    elements.for_each_piece(warp, [&](Port& port, const Piece& piece) {
      const Chunk chunk = port.read(piece.offset, piece.bytes, touch);
      for (int element = piece.first, bit = piece.first_bit; element < piece.end; ++element, bit += width.bits()) {
        warp[result[element]].set(piece.lane, width.wrap(chunk.get(bit, width.bits())),
                                  chunk.origin(bit, width.bits()));
      }
    });
  }
  if (!statement.type.is_boolean()) return;
  for (const RegisterId id : result) {
    for (const int lane : EachLane{elements.location.lanes}) warp[id].bits[lane] = warp[id].bits[lane] != 0 ? 1 : 0;
  }
}

void store_as(Warp& warp, const Statement& statement, const Elements& elements, Touch touch) {
  const Value& value = statement.operands[0];
  const int bits = elements.width.bits();
  if (elements.is_local()) {
    return elements.for_each_local([&](Lanes lanes, int element, int64_t offset) {
      write_local(warp, elements.place, lanes, offset, elements.width, warp[value[element]]);
    });
  }
  elements.for_each_piece(warp, [&](Port& port, const Piece& piece) {
    const bool fills_bytes = (piece.end - piece.first) * bits == piece.bytes * 8;
    Chunk chunk = fills_bytes ? Chunk{.bytes = piece.bytes} : port.peek(piece.offset, piece.bytes);
    for (int element = piece.first, bit = piece.first_bit; element < piece.end; ++element, bit += bits) {
      chunk.set(bit, bits, warp[value[element]].bits[piece.lane], warp[value[element]].origin(piece.lane));
    }
    port.write(piece.offset, chunk, touch);
  });
}

void store(Warp& warp, const Statement& statement) {
  store_as(warp, statement, Elements(warp, statement, warp.active), Touch::write);
}

void update(Warp& warp, const Statement& statement, const Elements& elements) {
  const ir::Combiner combiner = ir::combiner_of(*statement.op);
  const Width width = elements.width;
  elements.for_each_piece(warp, [&](Port& port, const Piece& piece) {
    Chunk chunk = port.peek(piece.offset, piece.bytes);
    for (int element = piece.first, bit = piece.first_bit; element < piece.end; ++element, bit += width.bits()) {
      const Register& value = warp[statement.operands[0][element]];
      const uint64_t previous = width.wrap(chunk.get(bit, width.bits()));
      const Origin origin = chunk.origin(bit, width.bits());
      if (!statement.results.empty()) warp[statement.results[0][element]].set(piece.lane, previous, origin);
      chunk.set(bit, width.bits(), combine(combiner, statement.type.scalar, previous, value.bits[piece.lane]),
                origin != 0 ? origin : value.origin(piece.lane));
    }
    port.write(piece.offset, chunk, Touch::atomic_write);
  });
}

// Each address that atomics release to has a clock, which those that acquire from it join.
void synchronize(Warp& warp, const Elements& elements, bool releases) {
  ThreadBlock& block = *warp.block;
  if (!block.is_checked) return;
  const bool is_shared = elements.place.storage->memory == Memory::shared;
  std::map<uint64_t, Lanes> lanes_by_address;
  for (const int lane : EachLane{elements.location.lanes}) {
    lanes_by_address[address_of(warp, lane, elements.place, elements.location.byte_offset(lane))] |= lane_bit(lane);
  }
  std::map<uint64_t, Clock>& clocks = is_shared ? block.released : block.grid->released;
  for (const auto& [address, lanes] : lanes_by_address) {
    if (releases) {
      release(warp, lanes, clocks[address]);
    } else if (const auto found = clocks.find(address); found != clocks.end()) {
      acquire(warp, lanes, found->second);
    }
  }
}

void atomic(Warp& warp, const Statement& statement) {
  const ir::Op& op = *statement.op;
  const Elements elements(warp, statement, warp.active);
  if (elements.is_local()) report_wrong_memory(elements.place, "shared or global");
  for (const Value& result : statement.results) {
    for (const RegisterId id : result) {
      for (const int lane : EachLane{warp.active}) warp[id].set(lane, 0, 0);
    }
  }
  const std::string_view order =
      warp.block->code->has_memory_fence ? "acq_rel" : op.attributes.text("order", "relaxed");
  const bool acquires = !op.is(ir::ops::atomic_store) && order != "relaxed" && order != "release";
  const bool releases = !op.is(ir::ops::atomic_load) && order != "relaxed" && order != "acquire";
  if (acquires) synchronize(warp, elements, false);
  if (op.is(ir::ops::atomic_load)) {
    load_as(warp, statement, elements, Touch::atomic_read);
  } else if (op.is(ir::ops::atomic_store)) {
    store_as(warp, statement, elements, Touch::atomic_write);
  } else {
    update(warp, statement, elements);
  }
  if (releases) synchronize(warp, elements, true);
  if (releases && acquires) synchronize(warp, elements, false);  // The lanes also see each other.
}

void bind_pointer(Warp& warp, const Statement& statement) {
  const Place& place = *statement.places[0];
  const Register& pointer = warp.operand(statement, 0);
  require_defined(warp, pointer, warp.active, statement.span, Use::address, &place);
  if (!place.storage->pointer) report_wrong_memory(place, "a global buffer of the kernel");
  for (const int lane : EachLane{warp.active}) warp[*place.storage->pointer].set(lane, pointer.bits[lane], 0);
}

}  // namespace

void load_elements(Warp& warp, const Statement& statement) {
  const Lanes lanes = statement.guard ? warp.active & warp[*statement.guard].true_lanes() : warp.active;
  const Elements elements(warp, statement, lanes);
  for (size_t element = 0; element < statement.results[0].size(); ++element) {
    Register& out = warp[statement.results[0][element]];
    out.undefined = 0;
    if (elements.location.lanes == lanes) continue;
    const Value& safe = statement.operands[0];
    out.bits = warp[safe[element % safe.size()]].bits;
    out.is_uniform = false;
  }
  load_as(warp, statement, elements, Touch::read);
}

void take_address(Warp& warp, const Statement& statement) {
  const Place& place = *statement.places[0];
  Register& out = warp[statement.results[0][0]];
  for (const int lane : EachLane{warp.active}) {
    uint64_t element = 0;
    Origin origin = 0;
    for (const Place::Axis& axis : place.axes) {
      element += warp[axis.index].bits[lane] * warp[axis.stride].bits[lane];
      origin = std::max(origin, warp[axis.index].origin(lane));
    }
    out.set(lane, address_of(warp, lane, place, static_cast<int64_t>(element * place.element_bits) >> 3), origin);
  }
}

ModelTable access_models() {
  static constexpr auto table = std::to_array<ModelEntry>({
      {&ir::ops::store, store},
      {&ir::ops::atomic, atomic},
      {&ir::ops::atomic_load, atomic},
      {&ir::ops::atomic_store, atomic},
      {&ir::ops::bind_pointer, bind_pointer},
  });
  return table;
}

}  // namespace tilewright::sim
