// Checks a call against a program's parameters, and turns it into slots.
#pragma once

#include "runtime/formals.h"

namespace tilewright::runtime {

// A tensor that the caller is to allocate, and whose address goes in its slot.
struct Allocation {
  size_t slot = 0;
  Geometry geometry;  // In elements of `allocated_type`.
};

struct Binding {
  std::vector<uint64_t> slots;  // As runtime::Call has them.
  std::vector<int64_t> bytes;   // For each slot, how much memory its tensor spans.
  std::vector<Allocation> allocations;
  std::optional<size_t> first_tensor;  // Its position in the call. Every tensor is on its device.
  dlpack::Device device;
  std::vector<std::string> warnings;
};

// The name of the type that holds these elements. Four-bit ones are packed, and lanes lengthen the last axis.
std::string allocated_type(ir::Type element);

// `bare_memory` also takes a dense tensor of another shape, with a warning unless it can be read in only one way.
enum class ShapeRule : uint8_t { exact, bare_memory };

class Binder {
 public:
  explicit Binder(const ir::Program& program, ShapeRule shape_rule = ShapeRule::exact);

  const std::vector<Formal>& formals() const { return formals_; }
  size_t argument_count() const { return argument_slots_.size(); }
  const Formal& argument(size_t position) const { return formals_[argument_slots_[position]]; }

  // Throws an ArgumentError at the first mismatch. Tensors of packed types come back in logical elements.
  Binding bind(std::span<Argument> arguments) const;

  // These are for the problems that show while a call is being converted.
  void check_count(size_t count) const;
  // The Ascend adapter ignores tensors that are passed for trailing outputs. If this call has such, the warning.
  std::optional<std::string> surplus(size_t count) const;
  ir::ArgumentError error(const Formal& formal, std::string_view problem) const;
  ir::ArgumentError error(std::string_view problem) const;

 private:
  class Attempt;
  struct Limit {
    Formula size;
    HostExpression is_reached;
    ir::Span span;
  };

  std::string name_;
  ir::Span span_;
  ShapeRule shape_rule_;
  std::vector<Formal> formals_;
  std::vector<size_t> argument_slots_;
  std::vector<Formula> assumptions_;
  std::vector<Limit> limits_;
};

}  // namespace tilewright::runtime
