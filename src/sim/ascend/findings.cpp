// The words for what a port finds.
#include <algorithm>
#include <cctype>

#include "sim/ascend/port.h"

namespace tilewright::sim::npu {
namespace {

ascend::Pipe pipe_of_line(const Stamp& stamp) {
  return stamp.own_line() >= load_line ? ascend::Pipe::s : static_cast<ascend::Pipe>(stamp.own_line());
}

std::string in_lower_case(ascend::Pipe pipe) {
  std::string name = to_string(pipe);
  std::ranges::transform(name, name.begin(), [](unsigned char letter) { return std::tolower(letter); });
  return name;
}

std::string remedy(const Stamp& earlier, const Stamp& now, bool is_adapter) {
  const ascend::Pipe from = pipe_of_line(earlier);
  const ascend::Pipe to = pipe_of_line(now);
  if (earlier.own_line() == cache_line) {
    return "a scalar store stays in its core's cache: write it back before handing it over, or copy it from UB";
  }
  if (earlier.core() / cores_per_group != now.core() / cores_per_group) {
    return "give each block its own part, or put a barrier of all cores between the two";
  }
  if (earlier.core() % cores_per_group != 0 && now.core() % cores_per_group != 0 && earlier.core() != now.core()) {
    return "both vector cores of a group run this code, so split the data by their index";
  }
  if (earlier.core() != now.core()) {
    return is_adapter
               ? format(
                     "put T.set_cross_flag(\"{}\", id) after the first, and T.wait_cross_flag(id) before "
                     "the second",
                     from)
               : format("set a cross-core flag on PIPE_{} after the first, and wait for it on PIPE_{}", from, to);
  }
  if (from == to) {
    return is_adapter ? format("put T.pipe_barrier(\"{}\") between the two", in_lower_case(to))
                      : format("put T.ascend_pipe_barrier(\"PIPE_{}\") between the two", to);
  }
  const std::string ends =
      is_adapter ? format(R"("{}", "{}")", in_lower_case(from), in_lower_case(to)) : format("\"{}_{}\"", from, to);
  return format("put T.{0}set_flag({1}, id) after the first, and T.{0}wait_flag({1}, id) before the second",
                is_adapter ? "" : "ascend_", ends);
}

}  // namespace

std::string Machine::core_name(int64_t core) const {
  const int64_t block = (core - first_core) / cores_per_group;
  const int64_t member = core % cores_per_group;
  return member == 0 ? format("the cube core of block {}", block)
                     : format("vector core {} of block {}", member - 1, block);
}

void Port::report_outside(const Place& place, int64_t begin, int64_t end) const {
  if (place.is_bound && size_of(place) == 0) {
    throw ir::CheckError(place.span, "bad pointer: `{}` was made from an address where there is no such memory",
                         place.buffer->name)
        .note("found on {}", machine.core_name(core));
  }
  throw ir::CheckError(place.span, "this access is outside `{}`", place.buffer->name)
      .note("{} touches bytes {} to {}, and the buffer has {}", machine.core_name(core), begin, end - 1,
            size_of(place));
}

void Port::report_race(const Stamp& earlier, bool was_write, const Stamp& now, bool is_write) const {
  const std::string& name = now.place->buffer->name;
  const std::string& other = earlier.place->buffer->name;
  const std::string whose = earlier.core() == core ? "" : " of " + machine.core_name(earlier.core());
  ir::CheckError error(now.place->span, "pipe {} {} `{}` while pipe {}{} may still be {} it", pipe_of_line(now),
                       is_write ? "writes" : "reads", name, pipe_of_line(earlier), whose,
                       was_write ? "writing" : "reading");
  error.note_at(earlier.place->span, "nothing orders it after this {}{}", was_write ? "write" : "read",
                name == other ? "" : format(" of `{}`, which has the same address", other));
  error.note("found on {}", machine.core_name(core));
  throw error.hint("{}", remedy(earlier, now, machine.kernel->kernel.attributes.text("dialect") == "adapter"));
}

void Port::report_meaningless(Origin origin, const ir::Span& span, std::string_view use) const {
  const Cause& cause = machine.causes_[origin];
  const std::string& name = cause.read->buffer->name;
  if (cause.is_before_axis) {
    throw ir::CheckError(span, "a value from before the start of an axis of `{}` {}", name, use)
        .note_at(cause.read->span, "it was read here, from the rows in front")
        .note("found on {}", machine.core_name(core))
        .hint("a copy is cut off at a tensor's far edges only: start it at 0, or overwrite those values");
  }
  const bool is_lost = cause.intruder != nullptr && cause.read->is_fixed;
  ir::CheckError error(span, "a value from {} part of `{}` {}", is_lost ? "an overwritten" : "an unwritten", name, use);
  error.note_at(cause.read->span, "it was read here");
  if (is_lost) {
    error.note_at(cause.intruder->span, "`{}` has the same address, and was written here",
                  cause.intruder->buffer->name);
  }
  error.note("found on {}", machine.core_name(core));
  if (is_lost) throw error.hint("buffers that are live together need addresses of their own");
  if (cause.read->memory == ascend::Memory::l0c) throw error.hint("the first product must clear its accumulator");
  if (cause.read->is_atomic) throw error.hint("an atomic adds to what is there, so pass the tensor in, zeroed");
  throw error.hint("fill the buffer first, or leave its tail out");
}

void Port::report_shared_line(const Stamp& earlier, const Stamp& now) const {
  throw ir::CheckError(now.place->span, "two cores make scalar stores to one {}-byte line of `{}`",
                       ascend::cache_line_bytes, now.place->buffer->name)
      .note_at(earlier.place->span, "{} stores here, and {} has its own copy of the line",
               machine.core_name(earlier.core()), machine.core_name(core))
      .hint("each writes the whole line back, so one update is lost: store to UB, and copy from there");
}

}  // namespace tilewright::sim::npu
