// The types and helper functions that stand above the kernels.
//
// Printers simply write a helper's name. When the kernels are done, the prelude reads their text and
// gives the definitions that it needs, and no others.
#pragma once

#include <map>
#include <set>
#include <vector>

#include "ir/type.h"
#include "support/function_ref.h"
#include "support/names.h"

namespace tilewright::cuda {

// A narrow float is held as its bits, and a four-bit value in a byte. A vector is an array of pieces:
// its lanes if they have 32 bits or more, and otherwise unsigned words packed from the low end. A vector
// of one piece is that integer itself.
std::string type_name(ir::Type type);
std::string memory_type_name(ir::Type type);  // Booleans and four-bit values lie in plain bytes.
ir::Type piece_type(ir::Type vector);
int piece_count(ir::Type vector);
ir::Type unsigned_type(int bits);
char register_constraint(ir::Type type);  // For inline assembly, which has no eight-bit registers.

// The fixed definitions, in paragraphs. Each defines the first name in it that starts with "tw_".
extern const std::string_view device_library;

class Prelude {
 public:
  Prelude();

  static void reserve_names(Names& names);

  // Returns `name`. `definition` is called only the first time.
  std::string define(const std::string& name, FunctionRef<std::string()> definition);
  // The name of a function that is one PTX instruction with no effect but its result.
  std::string instruction(const std::string& opcode, ir::Type result, const std::vector<ir::Type>& operands);

  // Each definition comes after those that it uses.
  std::string definitions_for(std::string_view text) const;

 private:
  void collect(std::string_view text, std::set<std::string_view>& seen, std::vector<std::string_view>& order) const;

  std::map<std::string, std::string, std::less<>> definitions_;
};

// "tw_cvt_rn_f16_f32" for "cvt.rn.f16.f32".
std::string helper_name(std::string_view opcode);

void for_each_identifier(std::string_view text, FunctionRef<void(std::string_view)> visit);

}  // namespace tilewright::cuda
