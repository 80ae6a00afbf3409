#include "ir/text/expression_parser.h"

#include <algorithm>
#include <charconv>

#include "ir/make.h"
#include "ir/verify.h"

namespace tilewright::ir::syntax {
namespace {

template <typename Number>
std::optional<Number> read_number(std::string_view text) {
  Number value{};
  const auto [end, error] = std::from_chars(text.data(), text.data() + text.size(), value);
  if (error != std::errc() || end != text.data() + text.size()) return std::nullopt;
  return value;
}

// Undefined if the digits are not a value of the type.
Expr constant_of(const std::string& digits, Type type) {
  if (type.lanes != 1) return {};
  if (type == Scalar::float64) {
    const auto value = read_number<double>(digits);
    return value ? real(type, *value) : Expr();
  }
  if (type.is_float()) {
    const auto value = read_number<float>(digits);
    return value ? real(type, *value) : Expr();
  }
  std::optional<int64_t> value = read_number<int64_t>(digits);
  if (!type.is_signed()) value = read_number<uint64_t>(digits);
  return value && wrap_integer(*value, type) == *value ? integer(type, *value) : Expr();
}

// Gives a plain integer the type of the operand beside it.
void adapt(Expr& literal, const Expr& other) {
  if (literal.is(ExprKind::constant) && literal.type() == Scalar::int32 && !other.is(ExprKind::constant) &&
      other.type().is_integer() && other.type().lanes == 1 &&
      wrap_integer(literal->integer, other.type()) == literal->integer) {
    literal = integer(other.type(), literal->integer);
  }
}

}  // namespace

const ExpressionParser::Meaning* ExpressionParser::find(std::string_view name) const {
  const auto found = meanings_.find(name);
  return found == meanings_.end() ? nullptr : &found->second;
}

void ExpressionParser::declare(const Token& name, Meaning meaning) {
  if (std::ranges::count(keywords, name.text) != 0) {
    throw CompileError(lexer_.span_of(name), "`{}` is a keyword", name.text);
  }
  if (!meanings_.emplace(name.text, std::move(meaning)).second) {
    throw CompileError(lexer_.span_of(name), "`{}` is already defined", name.text);
  }
  declared_.push_back(name.text);
}

Expr ExpressionParser::define_variable(const Token& name, Type type) {
  const Meaning* earlier = find(name.text);
  if (earlier != nullptr && earlier->is_announced) return earlier->variable;
  Expr defined = variable(std::string(name.text), type);
  declare(name, {.variable = defined});
  return defined;
}

void ExpressionParser::close_scope(size_t mark) {
  for (; declared_.size() > mark; declared_.pop_back()) meanings_.erase(declared_.back());
}

void ExpressionParser::each(std::string_view open, std::string_view close, FunctionRef<void()> item) {
  lexer_.expect(open);
  if (lexer_.accept(close)) return;
  do {
    item();
  } while (lexer_.accept(","));
  lexer_.expect(close);
}

std::vector<Expr> ExpressionParser::expressions(std::string_view open, std::string_view close) {
  std::vector<Expr> values;
  each(open, close, [&] { values.push_back(expression()); });
  return values;
}

Type ExpressionParser::type() {
  const std::optional<Type> found = parse_type(lexer_.peek().text);
  if (!found) lexer_.fail_expecting("a type");
  lexer_.next();
  return *found;
}

Buffer ExpressionParser::buffer() {
  const Meaning* meaning = find(lexer_.peek().text);
  if (meaning == nullptr || !meaning->buffer) lexer_.fail_expecting("the name of a buffer");
  lexer_.next();
  return meaning->buffer;
}

Region ExpressionParser::region() {
  Region place{.buffer = buffer()};
  if (!lexer_.is_at("[")) return whole(place.buffer);
  each("[", "]", [&] {
    const bool was_box = !place.extents.empty();
    place.starts.push_back(expression());
    if (was_box || (place.starts.size() == 1 && lexer_.is_at("+:"))) {
      lexer_.expect("+:");
      place.extents.push_back(expression());
    }
  });
  return place;
}

Expr ExpressionParser::checked(ExprNode node) const {
  Expr value(std::move(node));
  if (value->depth > max_expression_depth) lexer_.fail_expecting("a shallower expression");
  return value;
}

Expr ExpressionParser::expression(Precedence loosest) {
  // A level of the tree may take two of these: one for its operator and one for its parentheses.
  if (++nesting_ > 2 * max_expression_depth) lexer_.fail_expecting("a shallower expression");
  Expr left = prefixed();
  while (true) {
    const std::string_view text = lexer_.peek().text;
    const bool is_mirrored = text == ">" || text == ">=";
    const auto infix = std::ranges::find(infixes, text == ">" ? "<" : text == ">=" ? "<=" : text, &Infix::text);
    if (infix == infixes.end() || infix->precedence < loosest) break;
    lexer_.next();
    Expr right = expression(tighter(infix->precedence));
    adapt(left, right);
    adapt(right, left);
    if (is_mirrored) std::swap(left, right);
    const Type result = is_comparison(infix->kind) ? Type(Scalar::boolean, left.type().lanes) : left.type();
    left = checked({.kind = infix->kind, .type = result, .operands = {left, right}});
  }
  --nesting_;
  return left;
}

Expr ExpressionParser::prefixed() {
  const auto apply = [&](ExprKind kind, Precedence loosest) {
    const Expr operand = expression(loosest);
    return checked({.kind = kind, .type = operand.type(), .operands = {operand}});
  };
  if (lexer_.peek().kind == TokenKind::number) return number(false);
  if (lexer_.accept("-")) {
    return lexer_.peek().kind == TokenKind::number ? number(true) : apply(ExprKind::negate, Precedence::prefix);
  }
  if (lexer_.accept("~")) return apply(ExprKind::bit_not, Precedence::prefix);
  if (lexer_.accept("not")) return apply(ExprKind::logical_not, Precedence::logical_not);
  if (!lexer_.accept("(")) return named();
  Expr inner = expression();
  lexer_.expect(")");
  return inner;
}

Expr ExpressionParser::named() {
  if (lexer_.accept("true")) return boolean(true);
  if (lexer_.accept("false")) return boolean(false);
  if (lexer_.accept("&")) {
    const Buffer target = buffer();
    return checked(
        {.kind = ExprKind::address, .type = Scalar::pointer, .operands = expressions("[", "]"), .buffer = target});
  }
  if (lexer_.peek().kind != TokenKind::name) lexer_.fail_expecting("an expression");
  const Token name = lexer_.next();
  const std::optional<Type> result = lexer_.accept(".") ? std::optional(type()) : std::nullopt;
  if (lexer_.is_at("(")) return applied(name, result);
  const Meaning* meaning = find(name.text);
  if (meaning == nullptr) throw CompileError(lexer_.span_of(name), "`{}` is not defined here", name.text);
  if (!meaning->buffer) {
    if (result) lexer_.fail_expecting("`(`");
    return meaning->variable;
  }
  return checked({.kind = ExprKind::load,
                  .type = result.value_or(meaning->buffer->element),
                  .operands = expressions("[", "]"),
                  .buffer = meaning->buffer});
}

Expr ExpressionParser::applied(const Token& name, std::optional<Type> result) {
  ExprNode node{.kind = ExprKind::call, .operands = expressions("(", ")")};
  if (node.operands.empty()) throw CompileError(lexer_.span_of(name), "`{}` needs operands", name.text);
  node.type = node.operands.front().type();
  if (const auto builtin = std::ranges::find(builtins, name.text, &Builtin::name); builtin != builtins.end()) {
    node.kind = builtin->kind;
    if (node.kind == ExprKind::select) node.type = node.operands.back().type();
    if (node.kind == ExprKind::lane) node.type = node.type.element();
    if (node.kind == ExprKind::vector) node.type.lanes = static_cast<int>(node.operands.size());
  } else if (const std::optional<Type> target = parse_type(name.text)) {
    node.kind = ExprKind::cast;
    node.type = *target;
  } else {
    node.name = name.text;
  }
  node.type = result.value_or(node.type);
  return checked(std::move(node));
}

Expr ExpressionParser::number(bool is_negative) {
  const Token token = lexer_.next();
  const size_t split = token.text.find('_');
  const std::string digits = (is_negative ? "-" : "") + std::string(token.text.substr(0, split));
  std::optional<Type> suffix = digits.find_first_of(".en") == std::string::npos ? Scalar::int32 : Scalar::float32;
  if (split != std::string_view::npos) suffix = parse_type(token.text.substr(split + 1));
  Expr value = suffix ? constant_of(digits, *suffix) : Expr();
  if (!value.defined()) throw CompileError(lexer_.span_of(token), "this is not a number of its type");
  return value;
}

}  // namespace tilewright::ir::syntax
