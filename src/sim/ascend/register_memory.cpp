// The instructions that move registers to and from UB.
#include <algorithm>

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
        view_(work_.views[region]),
        start_(work_.meaningful(work_.operands[0])),
        register_(work_.port.address_of(work_.views[region == 0 ? 1 : 0])) {
    work_.require_aligned(bytes_at(view_, start_, 1), alignment);
  }

  Register load(int64_t byte, int64_t count) const {
    View view = bytes_at(view_, start_ + byte, count);
    view.may_overrun = true;
    Register value(Scalar::uint8);
    work_.port.read_row(view, value.bytes.data(), value.origins.data());
    require_fenced(view);
    return value;
  }

  void store(int64_t byte, const Register& value, int64_t first, int64_t count) const {
    const View view = bytes_at(view_, start_ + byte, count);
    work_.port.write_row(view, &value.bytes[first], &value.origins[first]);
    const int64_t address = work_.port.address_of(view);
    work_.port.unfenced_stores.insert({address, {address + count, view.place, register_}});
  }

 private:
  // The hardware orders a load after a store only if they use one register. What is read past the buffer means nothing.
  void require_fenced(const View& view) const {
    const auto& stores = work_.port.unfenced_stores;
    const int64_t begin = work_.port.address_of(view);
    const int64_t end = begin + std::min(view.columns, view.place->bytes - view.offset);
    for (auto store = stores.upper_bound(begin - register_bytes); store != stores.end() && store->first < end;
         ++store) {
      if (store->second.end <= begin || store->second.source == register_) continue;
      throw ir::CheckError(work_.op.span, "this load of `{}` may overtake a store of the same function",
                           view.place->buffer->name)
          .note_at(store->second.place->span, "the store is here")
          .hint("put T.simd.mem_bar(\"VST_VLD\") between them");
    }
  }

  const Work& work_;
  const View& view_;
  int64_t start_;
  int64_t register_;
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
  const int64_t count = register_bytes / spread;
  const UnifiedBuffer memory(instruction, 1, std::min(count, block_bytes));
  Register loaded = memory.load(0, count);
  if (count == width) {
    for (int64_t done = width; done < register_bytes; done *= 2) loaded.copy(done, loaded, 0, done);
  }
  if (count == width || spread == 1) return instruction.finish(loaded);
  Register result = instruction.blank();
  const bool repeats = !mode.starts_with("UNPK");
  for (int64_t lane = 0; lane < register_bytes / width; lane += repeats ? 1 : spread) {
    result.copy(lane * width, loaded, lane / spread * width, width);
  }
  instruction.finish(result);
}

void load_alternately(const VectorInstruction& instruction) {
  const int64_t results = instruction.work().op.info->regions;
  const int64_t width = instruction.width();
  const UnifiedBuffer memory(instruction, results, block_bytes);
  const std::array halves{memory.load(0, register_bytes), memory.load(register_bytes, register_bytes)};
  for (int64_t parity = 0; parity < results; ++parity) {
    Register result = instruction.blank(parity);
    for (int64_t byte = 0; byte < register_bytes; byte += width) {
      const int64_t from = 2 * byte + parity * width;
      result.copy(byte, halves[from / register_bytes], from % register_bytes, width);
    }
    instruction.finish(result, parity);
  }
}

void load_any(const VectorInstruction& instruction) {
  (instruction.mode().starts_with('D') ? load_alternately : load_register)(instruction);
}

// Stores the first `kept` bytes of each active lane, packed. `place` gives the byte in memory of each packed one.
template <typename Placement>
void store_active(const VectorInstruction& instruction, int64_t width, int64_t kept, const Placement& place) {
  const UnifiedBuffer memory(instruction, 0, block_bytes);
  const Register source = instruction.source(0);
  const int64_t lanes = register_bytes / width;
  Register packed(Scalar::uint8);
  int64_t first = 0;  // Of the run of neighbours that is yet to be stored.
  for (int64_t lane = 0; lane <= lanes; ++lane) {
    const int64_t byte = lane * kept;
    const bool is_active = lane < lanes && instruction.is_active(lane * width);
    if (!is_active || place(byte) != place(first) + byte - first) {
      if (byte > first) memory.store(place(first), packed, first, byte - first);
      first = is_active ? byte : byte + kept;
    }
    if (!is_active) continue;
    packed.copy(byte, source, lane * width, kept);
    packed.origins[byte] = either(packed.origins[byte], instruction.mask_origin(lane * width));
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
    store_active(instruction, width,
                 width / (mode == "PK4"  ? 4
                          : mode == "PK" ? 2
                                         : 1),
                 [](int64_t byte) { return byte; });
  }
}

void store_blocks(const VectorInstruction& instruction) {
  const int64_t pitch = instruction.work().meaningful(instruction.work().operands[1]) * block_bytes;
  store_active(instruction, block_bytes, block_bytes, [&](int64_t byte) { return byte / block_bytes * pitch; });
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
    result.origins[byte] = either(result.origins[byte], either(index.origin, instruction.mask_origin(byte)));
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
  const Register packed = UnifiedBuffer(instruction, 1, block_bytes).load(0, block_bytes);
  Register result = instruction.blank();
  for (int64_t bit = 0; bit < register_bytes; ++bit) {
    result.set(bit, {packed.get(bit / 8).bits >> (bit % 8) & 1, packed.origins[bit / 8]});
  }
  instruction.finish(result);
}

void store_predicate(const VectorInstruction& instruction) {
  const Register source = instruction.source(0);
  Register packed(Scalar::uint8);
  for (int64_t bit = 0; bit < register_bytes; ++bit) {
    const Number old = packed.get(bit / 8);
    packed.set(bit / 8, {old.bits | source.get(bit).bits << (bit % 8), either(old.origin, source.origins[bit])});
  }
  UnifiedBuffer(instruction, 0, block_bytes).store(0, packed, 0, block_bytes);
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
