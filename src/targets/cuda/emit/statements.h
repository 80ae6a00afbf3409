// Statements as CUDA C++. The printer's methods are spread over statements.cpp (control flow and stores),
// barriers.cpp (with asynchronous copies), matrices.cpp, atomics.cpp (with warp exchanges) and foreign.cpp.
#pragma once

#include "targets/cuda/emit/expressions.h"
#include "targets/cuda/emit/signature.h"

namespace tilewright::cuda {

// Declarations that pasted source may rely on, and whether they include the toolkit's headers.
struct ForeignEnvironment {
  std::string declarations;
  bool needs_headers = false;
};
bool has_foreign_code(const ir::Program& program);
ForeignEnvironment foreign_environment(const ir::Program& program);
void reserve_foreign_names(const ir::Program& program, Names& names);

// "attention.py:31: T.clear(mixed)", for a comment. Folders are left out, so moving a file recompiles nothing.
std::string describe(const ir::Span& span);

// Prints the body of one kernel.
class StatementPrinter {
 public:
  StatementPrinter(const ir::Program& program, const ir::Kernel& kernel, const Target& target, Prelude& prelude,
                   Names& names, ExpressionPrinter& values, ir::Expr warp_index);

  void print(const ir::Block& block);

  const std::string& text() const { return text_; }
  const std::vector<ir::Span>& origins() const { return origins_; }  // Of each line.
  const std::vector<TensorMap>& tensor_maps() const { return tensor_maps_; }
  std::string tensor_map_name(size_t number) const;
  bool uses_descriptors() const { return uses_descriptors_; }

 private:
  template <typename... Values>
  void line(std::string_view pattern, const Values&... values) {
    text_.append(2 * depth_, ' ').append(format(pattern, values...)).push_back('\n');
    origins_.push_back(origin_);
  }
  void assembly(std::string_view instructions) { line("asm volatile(\"{};\" ::: \"memory\");", instructions); }
  void nested(const ir::Op& op, size_t block = 0);
  std::string declare(const ir::Expr& variable);
  void define(const ir::Expr& variable, const Code& value);
  ir::Expr evaluate_once(const char* name, const ir::Expr& value);
  void require(int architecture, const ir::Op& op, std::string_view what) const;

  void statement(const ir::Op& op);
  // Each of these prints the statement and returns true if it is of its family.
  bool control_flow(const ir::Op& op);
  bool thread_barrier(const ir::Op& op);
  bool phase_barrier(const ir::Op& op);
  bool asynchronous_copy(const ir::Op& op);
  bool matrix_instruction(const ir::Op& op);
  bool exchange(const ir::Op& op);
  bool escape_hatch(const ir::Op& op);

  void store(const ir::Buffer& buffer, const ir::Expr& at, const ir::Expr& value);
  void loop(const ir::Op& op);
  Code entry_condition(const ir::Op& op, const ir::Expr& condition);
  void branch(const ir::Op& op);
  void team(const ir::Op& op);

  void sync_threads(const ir::Op& op);
  void sync_grid();
  void arrive(const ir::Op& op, const ir::Expr& condition);
  void async_load(const ir::Op& op);
  void tma_copy(const ir::Op& op);

  void move_matrices(const ir::Op& op);
  void mma(const ir::Op& op);
  void wgmma(const ir::Op& op);
  Code descriptor(const ir::Op& op, size_t region);
  void pin(const ir::Op& op);
  void pin_before_loop(const ir::Op& loop);
  bool is_constant_once_unrolled(const ir::Expr& value) const;

  void atomic(const ir::Op& op);
  void atomic_in_pieces(const ir::Op& op, int lanes);
  int atomic_lanes(const ir::Op& op) const;
  Code native_atomic(const ir::Op& op, const std::string& operation);
  void emulated_atomic(const ir::Op& op);
  void atomic_move(const ir::Op& op);
  void shuffle(const ir::Op& op);
  void vote(const ir::Op& op);

  void call_foreign(const ir::Op& op);
  void print_values(const ir::Op& op);

  Code address_of(const ir::Region& point);    // As PTX wants it: an offset if shared, and otherwise a pointer.
  Code words_of(const ir::Region& point);      // A pointer to 32-bit registers of a local.
  Code registers_of(const ir::Region& point);  // The same, but floats stay floats.

  const ir::Program& program_;
  const ir::Kernel& kernel_;
  Target target_;
  Prelude& prelude_;
  Names& names_;
  ExpressionPrinter& values_;
  ir::Expr warp_index_;

  std::string text_;
  std::vector<ir::Span> origins_;
  ir::Span origin_;
  size_t depth_ = 1;
  std::vector<std::string> declared_;  // In the open scopes, innermost last.
  std::set<uint64_t> unrolled_;        // Variables that unrolling turns into constants.
  int64_t team_first_ = 0;
  int64_t team_count_;
  // The chain of `if` and `else` that the last teams made: it spans threads [first, end), and holds `count` of them.
  struct TeamChain {
    size_t end_of_text = 0;
    size_t depth = 0;
    int64_t first = 0;
    int64_t end = 0;
    int64_t count = 0;
  } last_team_;
  std::vector<TensorMap> tensor_maps_;
  bool uses_descriptors_ = false;
};

}  // namespace tilewright::cuda
