// The findings about memory, and their wording. Offsets are in bytes from the start of a place's storage.
#pragma once

#include "sim/machine/state.h"

namespace tilewright::sim {

// Thrown to the scheduler after a finding has been put in `Grid::held_finding`.
struct WarpStopped {};

// An index past its axis.
struct BadIndex : ir::CheckError {
  explicit BadIndex(ir::CheckError finding) : ir::CheckError(std::move(finding)) {}
};

enum class Use : uint8_t { address, branch, operand };

[[noreturn]] void report_undefined_use(Warp& warp, const Register& value, Lanes lanes, const ir::Span& span, Use use,
                                       const Place* place);
[[noreturn]] void report_undefined_output(Warp& warp, int lane, Origin origin, const Place& place, int64_t offset);

inline void require_defined(Warp& warp, const Register& value, Lanes lanes, const ir::Span& span, Use use,
                            const Place* place = nullptr) {
  if ((value.undefined & lanes) != 0) report_undefined_use(warp, value, lanes, span, use, place);
}

[[noreturn]] void report_bad_index(Warp& warp, int lane, const Place& place, int64_t elements);
[[noreturn]] void report_outside(Warp& warp, int lane, const Place& place, int64_t offset, int64_t bytes);
[[noreturn]] void report_misaligned(Warp& warp, int lane, const Place& place, int64_t offset, int64_t alignment,
                                    uint64_t excess);
[[noreturn]] void report_bad_pointer(Warp& warp, int lane, const Place& place, uint64_t pointer, int64_t offset);
[[noreturn]] void report_wrong_memory(const Place& place, std::string_view wanted);

[[noreturn]] void report_hazard(Warp& warp, const Access& access, int64_t offset, const Hazard& hazard);
[[noreturn]] void report_register_in_flight(Warp& warp, Lanes lanes, const Place& place, int64_t offset, bool is_write,
                                            const Place& product);
[[noreturn]] void report_untied_register(Warp& warp, const Place& place, int64_t offset, const Place& product);

}  // namespace tilewright::sim
