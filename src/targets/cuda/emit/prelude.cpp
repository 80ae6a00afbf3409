#include "targets/cuda/emit/prelude.h"

#include <algorithm>
#include <array>

#include "support/format.h"
#include "support/integer.h"

namespace tilewright::cuda {
namespace {

using ir::Scalar;
using ir::Type;

struct ScalarName {
  std::string_view name;
  std::string_view meaning;  // Empty if C++ has the type.
  std::string_view stem;     // Of its vectors.
};

// In the order of `Scalar`.
constexpr auto scalar_names = std::to_array<ScalarName>({
    {"bool", "", "bool"},
    {"i4", "signed char", "i4"},
    {"i8", "signed char", "i8"},
    {"i16", "short", "i16"},
    {"int", "", "i32"},
    {"i64", "long long", "i64"},
    {"u4", "unsigned char", "u4"},
    {"u8", "unsigned char", "u8"},
    {"u16", "unsigned short", "u16"},
    {"u32", "unsigned", "u32"},
    {"u64", "unsigned long long", "u64"},
    {"e2m1", "unsigned char", "e2m1"},
    {"e4m3", "unsigned char", "e4m3"},
    {"e5m2", "unsigned char", "e5m2"},
    {"e8m0", "unsigned char", "e8m0"},
    {"f16", "unsigned short", "f16"},
    {"bf16", "unsigned short", "bf16"},
    {"float", "", "f32"},
    {"double", "", "f64"},
    {"pointer", "void*", "pointer"},
});
static_assert(scalar_names.size() == static_cast<size_t>(Scalar::pointer) + 1);

constexpr int most_lanes = 64;

void for_each_type(FunctionRef<void(Type)> visit) {
  for (size_t scalar = 0; scalar < scalar_names.size(); ++scalar) {
    for (int lanes = 1; lanes <= most_lanes; lanes *= 2) visit(Type(static_cast<Scalar>(scalar), lanes));
  }
}

std::string type_definition(Type type) {
  const std::string_view meaning = scalar_names[static_cast<size_t>(type.scalar)].meaning;
  if (type.lanes == 1) return meaning.empty() ? "" : format("using {} = {};", type_name(type), meaning);
  const std::string piece = type_name(piece_type(type));
  if (piece_count(type) == 1) return format("using {} = {};", type_name(type), piece);
  return format("struct alignas({}) {} {{ {} at[{}]; }};", std::min(type.bits() / 8, 16), type_name(type), piece,
                piece_count(type));
}

bool is_word_character(char letter) { return is_identifier(std::string{'_', letter}); }

}  // namespace

std::string type_name(Type type) {
  const ScalarName& scalar = scalar_names[static_cast<size_t>(type.scalar)];
  return type.lanes == 1 ? std::string(scalar.name) : format("{}x{}", scalar.stem, type.lanes);
}

std::string memory_type_name(Type type) { return type == Scalar::boolean || type.bits() == 4 ? "u8" : type_name(type); }

Type piece_type(Type vector) {
  return vector.scalar_bits() >= 32 ? vector.element() : unsigned_type(std::min(vector.bits(), 32));
}

int piece_count(Type vector) { return static_cast<int>(ceil_divide(vector.bits(), piece_type(vector).bits())); }

Type unsigned_type(int bits) {
  if (bits <= 4) return Scalar::uint4;
  if (bits <= 8) return Scalar::uint8;
  if (bits <= 16) return Scalar::uint16;
  return bits <= 32 ? Scalar::uint32 : Scalar::uint64;
}

char register_constraint(Type type) {
  if (type == Scalar::float32) return 'f';
  if (type == Scalar::float64) return 'd';
  if (type.bits() <= 16) return 'h';
  return type.bits() == 32 ? 'r' : 'l';
}

std::string helper_name(std::string_view opcode) {
  std::string name = "tw";
  for_each_identifier(opcode, [&](std::string_view part) {
    if (part != "sync" && part != "aligned") name += format("_{}", part);
  });
  return name;
}

void for_each_identifier(std::string_view text, FunctionRef<void(std::string_view)> visit) {
  for (size_t start = 0, end = 0; end <= text.size(); ++end) {
    if (end < text.size() && is_word_character(text[end])) continue;
    if (end > start) visit(text.substr(start, end - start));
    start = end + 1;
  }
}

Prelude::Prelude() {
  for_each_type([&](Type type) {
    if (std::string text = type_definition(type); !text.empty()) definitions_[type_name(type)] = std::move(text);
  });
  definitions_["TW_DEVICE"] = "#define TW_DEVICE static __device__ __forceinline__";
  for (size_t start = 1; start < device_library.size();) {
    const size_t end = std::min(device_library.find("\n\n", start), device_library.size() - 1);
    const std::string_view paragraph = device_library.substr(start, end - start);
    const std::string_view from_name = paragraph.substr(paragraph.find("tw_"));
    definitions_.emplace(std::string(from_name.begin(), std::ranges::find_if_not(from_name, is_word_character)),
                         paragraph);
    start = end + 2;
  }
}

void Prelude::reserve_names(Names& names) {
  for_each_type([&](Type type) { names.reserve(type_name(type)); });
  for (const char* name :
       {"TW_DEVICE", "threadIdx", "blockIdx", "printf", "min", "max", "fmin", "fmax", "fminf", "fmaxf"}) {
    names.reserve(name);
  }
}

std::string Prelude::define(const std::string& name, FunctionRef<std::string()> definition) {
  if (!definitions_.contains(name)) definitions_.emplace(name, definition());
  return name;
}

std::string Prelude::instruction(const std::string& opcode, Type result, const std::vector<Type>& operands) {
  const std::string name = helper_name(opcode);
  return define(name, [&] {
    std::vector<std::string> parameters;
    std::vector<std::string> inputs;
    std::string numbers = "%0";
    for (const Type operand : operands) {
      const char letter = static_cast<char>('a' + parameters.size());
      parameters.push_back(format("{} {}", type_name(operand), letter));
      inputs.push_back(format("\"{}\"({})", register_constraint(operand), letter));
      numbers += format(", %{}", parameters.size());
    }
    return format(
        "TW_DEVICE {0} {1}({2}) {{\n  {0} result;\n  asm(\"{3} {4};\" : \"={5}\"(result) : {6});\n  return result;\n}}",
        type_name(result), name, join(parameters), opcode, numbers, register_constraint(result), join(inputs));
  });
}

void Prelude::collect(std::string_view text, std::set<std::string_view>& seen,
                      std::vector<std::string_view>& order) const {
  // Strings and comments are skipped: PTX spells its types as we do.
  for (size_t start = 0; start < text.size();) {
    const size_t stop = std::min(text.find_first_of("\"/", start), text.size());
    for_each_identifier(text.substr(start, stop - start), [&](std::string_view name) {
      const auto found = definitions_.find(name);
      if (found == definitions_.end() || !seen.insert(found->first).second) return;
      collect(found->second, seen, order);
      order.push_back(found->second);
    });
    start = stop + 1;
    if (text.substr(stop).starts_with("//")) start = text.find('\n', stop);
    if (!text.substr(stop).starts_with('"')) continue;
    while (start < text.size() && text[start] != '"') start += text[start] == '\\' ? 2 : 1;
    ++start;
  }
}

std::string Prelude::definitions_for(std::string_view text) const {
  std::set<std::string_view> seen;
  std::vector<std::string_view> order;
  collect(text, seen, order);
  std::string types;
  std::string functions;
  for (const std::string_view definition : order) {
    const bool is_type =
        definition.starts_with("using") || definition.starts_with("struct") || definition.starts_with('#');
    (is_type ? types : functions) += format("{}{}\n", is_type ? "" : "\n", definition);
  }
  return types + functions;
}

}  // namespace tilewright::cuda
