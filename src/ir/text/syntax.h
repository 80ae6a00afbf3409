// The spellings that the printer and the parser share.
#pragma once

#include <array>
#include <string_view>

#include "ir/program.h"

namespace tilewright::ir::syntax {

// Python's order, loosest first.
enum class Precedence : uint8_t {
  logical_or,
  logical_and,
  logical_not,
  comparison,
  bit_or,
  bit_xor,
  bit_and,
  shift,
  sum,
  product,
  prefix,
  atom
};

constexpr Precedence tighter(Precedence level) { return static_cast<Precedence>(static_cast<int>(level) + 1); }

struct Infix {
  ExprKind kind;
  std::string_view text;
  Precedence precedence;
};

inline constexpr auto infixes = std::to_array<Infix>({
    {ExprKind::logical_or, "or", Precedence::logical_or},
    {ExprKind::logical_and, "and", Precedence::logical_and},
    {ExprKind::equal, "==", Precedence::comparison},
    {ExprKind::not_equal, "!=", Precedence::comparison},
    {ExprKind::less, "<", Precedence::comparison},
    {ExprKind::less_equal, "<=", Precedence::comparison},
    {ExprKind::bit_or, "|", Precedence::bit_or},
    {ExprKind::bit_xor, "^", Precedence::bit_xor},
    {ExprKind::bit_and, "&", Precedence::bit_and},
    {ExprKind::shift_left, "<<", Precedence::shift},
    {ExprKind::shift_right, ">>", Precedence::shift},
    {ExprKind::add, "+", Precedence::sum},
    {ExprKind::subtract, "-", Precedence::sum},
    {ExprKind::multiply, "*", Precedence::product},
    {ExprKind::divide, "/", Precedence::product},
    {ExprKind::floor_divide, "//", Precedence::product},
    {ExprKind::floor_modulo, "%", Precedence::product},
});

// Kinds of node that are written like calls.
struct Builtin {
  ExprKind kind;
  std::string_view name;
};

inline constexpr auto builtins = std::to_array<Builtin>({
    {ExprKind::truncate_divide, "truncate_divide"},
    {ExprKind::truncate_modulo, "truncate_modulo"},
    {ExprKind::minimum, "min"},
    {ExprKind::maximum, "max"},
    {ExprKind::select, "select"},
    {ExprKind::vector, "vector"},
    {ExprKind::lane, "lane"},
    {ExprKind::reinterpret, "reinterpret"},
});

struct Switch {
  std::string_view name;
  bool Options::* field;
};

inline constexpr auto switches = std::to_array<Switch>({
    {"fast_math", &Options::fast_math},
    {"implicit_barriers", &Options::implicit_barriers},
    {"bounds_guards", &Options::bounds_guards},
    {"tensors_may_overlap", &Options::tensors_may_overlap},
    {"wide_indices", &Options::wide_indices},
});

// In the order of `Role` and of `Origin`.
inline constexpr auto roles = std::to_array<std::string_view>({"argument", "output", "scratch", "symbol"});
inline constexpr auto origins = std::to_array<std::string_view>({"user", "compiler", "scratch"});

inline constexpr auto keywords =
    std::to_array<std::string_view>({"and", "or", "not", "in", "else", "pass", "true", "false", "buffer", "variable"});

constexpr bool is_digit(char character) { return character >= '0' && character <= '9'; }

constexpr bool is_name_character(char character) {
  return is_digit(character) || character == '_' || (character >= 'a' && character <= 'z') ||
         (character >= 'A' && character <= 'Z');
}

// "inf" and "nan", with or without a type suffix.
inline bool is_special_number(std::string_view word) {
  if (!word.starts_with("inf") && !word.starts_with("nan")) return false;
  return word.size() == 3 || (word[3] == '_' && parse_type(word.substr(4)));
}

}  // namespace tilewright::ir::syntax
