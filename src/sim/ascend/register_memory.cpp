// The instructions that move registers to and from UB.
#include <algorithm>
#include <bit>

#include "sim/ascend/port.h"
#include "sim/ascend/register.h"
#include "targets/ascend/chip.h"

namespace tilewright::sim::npu {
namespace {

using ascend::block_bytes;

// The buffer in UB is the first source of a load, and the result of a store.
class UnifiedBuffer {
 public:
  UnifiedBuffer(const VectorInstruction& instruction, size_t region, int64_t alignment)
      : work_(instruction.work()),
        place_(*work_.views[region].place),
        start_(first_byte(work_.views[region]) + work_.meaningful(work_.operands[0])),
        address_(work_.port.base_of(place_) + start_) {
    const View& own = work_.views[region == 0 ? 1 : 0];
    register_ = own.place->address + first_byte(own);
    if ((address_ & (alignment - 1)) != 0) work_.require_aligned({&place_, Scalar::uint8, start_}, alignment);
  }

  Register load(int64_t byte, int64_t count) const {
    Register value(Scalar::uint8);
    value.read(work_.port, place_, start_ + byte, count, /*may_overrun=*/true);
    // The hardware orders a load after a store only if they use one register. What is read past the buffer means
    // nothing.
    const int64_t end = address_ + std::min(byte + count, place_.bytes - start_);
    if (const auto* store = work_.port.unfenced_stores.find(address_ + byte, end, register_)) {
      throw ir::CheckError(work_.op.span, "this load of `{}` may overtake a store of the same function",
                           place_.buffer->name)
          .note_at(store->place->span, "the store is here")
          .hint("put T.simd.mem_bar(\"VST_VLD\") between them");
    }
    return value;
  }

  void store(int64_t byte, const Register& value, int64_t first, int64_t count) const {
    work_.port.write_row(place_, start_ + byte, count, &value.bytes[first], value.origins.from(first));
    work_.port.unfenced_stores.add(address_ + byte, address_ + byte + count, register_, place_);
  }

 private:
  const Work& work_;
  const Place& place_;
  int64_t start_;    // In the buffer.
  int64_t address_;  // The same, in UB.
  int64_t register_ = 0;
};

void load_register(const VectorInstruction& instruction) {
  const std::string_view mode = instruction.mode();
  const int64_t width = mode == "BLK" ? block_bytes : instruction.width();
  // How many lanes of the result each element of memory stands for.
  const int64_t spread = mode == "BRC" || mode == "BLK"   ? register_bytes / width
                         : mode == "E2B"                  ? block_bytes / width
                         : mode == "UNPK4"                ? 4
                         : mode == "UNPK" || mode == "US" ? 2
                                                          : 1;
  const int shift = std::countr_zero(static_cast<uint64_t>(spread));
  const int64_t count = register_bytes >> shift;
  const Register loaded = UnifiedBuffer(instruction, 1, std::min(count, block_bytes)).load(0, count);
  if (spread == 1) return instruction.finish(loaded);
  Register result = instruction.blank();
  const int64_t step = mode.starts_with("UNPK") ? spread : 1;
  with_width(width, [&](auto size) {
    for (int64_t lane = 0; lane * size < register_bytes; lane += step) {
      std::memcpy(&result.bytes[lane * size], &loaded.bytes[(lane >> shift) * size], size);
    }
  });
  if (!loaded.is_meaningful()) {
    for (int64_t lane = 0; lane * width < register_bytes; lane += step) {
      result.origins.copy(lane * width, loaded.origins, (lane >> shift) * width, width);
    }
  }
  instruction.finish(result);
}

void load_alternately(const VectorInstruction& instruction) {
  const int64_t results = instruction.work().op.info->regions;
  const UnifiedBuffer memory(instruction, results, block_bytes);
  const std::array halves{memory.load(0, register_bytes), memory.load(register_bytes, register_bytes)};
  for (int64_t parity = 0; parity < results; ++parity) {
    Register result = instruction.blank(parity);
    for (int64_t half = 0; half < 2; ++half) {
      result.copy_lanes(half * register_bytes / 2, 1, halves[half], parity * instruction.width(), 2,
                        instruction.width(), register_bytes / 2);
    }
    instruction.finish(result, parity);
  }
}

void load_any(const VectorInstruction& instruction) {
  (instruction.mode().starts_with('D') ? load_alternately : load_register)(instruction);
}

// Stores the first `kept` bytes of each active lane, that many bytes apart.
void store_active(const VectorInstruction& instruction, int64_t width, int64_t kept, int64_t pitch) {
  const UnifiedBuffer memory(instruction, 0, block_bytes);
  const Register source = instruction.source(0);
  const int64_t lanes = register_bytes / width;
  Register packed(Scalar::uint8);
  packed.copy_lanes(0, 1, source, 0, width / kept, kept, lanes * kept);
  const bool has_all = instruction.has_all_lanes(width);
  for (int64_t lane = 0; !has_all && lane < lanes; ++lane)
    packed.origins.add(lane * kept, instruction.mask_origin(lane * width));
  for (int64_t first = 0, past = 0; first < lanes; first = past) {
    past = first + 1;
    if (!instruction.is_active(first * width)) continue;
    while (pitch == kept && past < lanes && instruction.is_active(past * width)) ++past;
    memory.store(first * pitch, packed, first * kept, (past - first) * kept);
  }
}

void store_register(const VectorInstruction& instruction) {
  const std::string_view mode = instruction.mode();
  const int64_t width = instruction.width();
  if (mode == "ONEPT") {
    UnifiedBuffer(instruction, 0, width).store(0, instruction.source(0), 0, width);
  } else if (!mode.starts_with("PK") && instruction.has_all_lanes(width)) {
    UnifiedBuffer(instruction, 0, block_bytes).store(0, instruction.source(0), 0, register_bytes);
  } else {
    const int64_t kept = width / (mode == "PK4" ? 4 : mode == "PK" ? 2 : 1);
    store_active(instruction, width, kept, kept);
  }
}

void store_blocks(const VectorInstruction& instruction) {
  const int64_t pitch = instruction.work().meaningful(instruction.work().operands[1]) * block_bytes;
  store_active(instruction, block_bytes, block_bytes, pitch);
}

void gather_lanes(const VectorInstruction& instruction) {
  const bool takes_blocks = instruction.name() == "vgatherb";
  const int64_t size = takes_blocks ? block_bytes : instruction.width();
  const UnifiedBuffer memory(instruction, 1, size);
  const Register indices = instruction.source(1);
  Register result = instruction.blank();
  const int64_t width = takes_blocks ? block_bytes : result.width;
  for (int64_t byte = 0; byte < register_bytes; byte += width) {
    if (!instruction.is_active(byte)) continue;
    const Number index = indices.get(byte / width);
    const int64_t offset = static_cast<int64_t>(index.bits & Width(indices.type).mask()) * (takes_blocks ? 1 : size);
    if (index.origin == 0) result.copy(byte, memory.load(offset, size), 0, size);
    result.origins.add(byte, either(index.origin, instruction.mask_origin(byte)));
  }
  instruction.finish(result);
}

void scatter_lanes(const VectorInstruction& instruction) {
  const Register source = instruction.source(0);
  const Register indices = instruction.source(1);
  const UnifiedBuffer memory(instruction, 0, source.width);
  for (int64_t byte = 0; byte < register_bytes; byte += source.width) {
    if (!instruction.is_active(byte)) continue;
    const uint64_t index = instruction.work().meaningful(indices.get(byte / source.width)) & Width(indices.type).mask();
    memory.store(static_cast<int64_t>(index) * source.width, source, byte, source.width);
  }
}

void load_predicate(const VectorInstruction& instruction) {
  const int64_t count = instruction.mode() == "US"   ? block_bytes / 2
                        : instruction.mode() == "DS" ? block_bytes * 2
                                                     : block_bytes;
  const Register packed = UnifiedBuffer(instruction, 1, std::min(count, block_bytes)).load(0, count);
  Register result = instruction.blank();
  for (int64_t bit = 0; bit < register_bytes; ++bit) {
    const int64_t from = bit * count / block_bytes;
    result.set(bit, {packed.get(from / 8).bits >> (from % 8) & 1, packed.origins[from / 8]});
  }
  instruction.finish(result);
}

void store_predicate(const VectorInstruction& instruction) {
  const Register source = instruction.source(0);
  Register packed(Scalar::uint8);
  const int64_t step = instruction.mode() == "PK" ? 2 : 1;
  for (int64_t bit = 0; bit < register_bytes / step; ++bit) {
    const Number old = packed.get(bit / 8);
    packed.set(bit / 8,
               {old.bits | source.get(bit * step).bits << (bit % 8), either(old.origin, source.origins[bit * step])});
  }
  UnifiedBuffer(instruction, 0, block_bytes / step).store(0, packed, 0, block_bytes / step);
}

void fence_registers(const VectorInstruction& instruction) {
  if (instruction.mode() == "VST_VLD" || instruction.mode() == "VV_ALL")
    instruction.work().port.unfenced_stores.clear();
}

}  // namespace

LaneModel find_register_memory_model(std::string_view name) {
  if (name == "vlds") return load_any;
  if (name == "vsts") return store_register;
  if (name == "vsstb") return store_blocks;
  if (name.starts_with("vgather")) return gather_lanes;
  if (name == "vscatter") return scatter_lanes;
  if (name == "plds") return load_predicate;
  if (name == "psts") return store_predicate;
  return name == "mem_bar" ? fence_registers : nullptr;
}

}  // namespace tilewright::sim::npu
