#include "ir/text/parser.h"

#include <algorithm>

#include "ir/make.h"
#include "ir/ops.h"
#include "ir/text/expression_parser.h"
#include "ir/traverse.h"
#include "ir/verify.h"

namespace tilewright::ir {
namespace {

using syntax::Token;
using syntax::TokenKind;

class Parser {
 public:
  Parser(std::string_view text, std::span<const OpInfo* const> extra_ops)
      : lexer_(text), values_(lexer_), extra_ops_(extra_ops) {}

  Program parse() {
    program_.name = "main";
    program_.span = lexer_.line_span();
    if (lexer_.accept("program")) {
      program_.name = title();
      lexer_.expect(":");
      lexer_.end_line();
    }
    declare_scalars();
    const int indent = lexer_.peek().column;
    while (!lexer_.is_done()) {
      if (lexer_.peek().column != indent) lexer_.fail_expecting("the indentation of the lines above");
      if (lexer_.is_at("kernel")) {
        program_.kernels.push_back(kernel());
      } else {
        program_line();
        lexer_.end_line();
      }
    }
    return std::move(program_);
  }

 private:
  // A program or a kernel may be called "inf".
  std::string title() {
    return std::string(syntax::is_special_number(lexer_.peek().text) ? lexer_.next().text : lexer_.name().text);
  }

  template <typename Enumeration, size_t count>
  std::optional<Enumeration> accept_one_of(const std::array<std::string_view, count>& words) {
    for (size_t index = 0; index < count; ++index) {
      if (lexer_.accept(words[index])) return static_cast<Enumeration>(index);
    }
    return std::nullopt;
  }

  // Shapes may name scalars that come later among the parameters.
  void declare_scalars() {
    const size_t start = lexer_.position();
    for (; !lexer_.is_done() && !lexer_.is_at("kernel"); lexer_.skip_line()) {
      if (accept_one_of<Role>(syntax::roles) && parse_type(lexer_.peek(2).text)) announce_variable();
    }
    lexer_.rewind(start);
  }

  void announce_variable() {
    const Token name = lexer_.name();
    lexer_.expect(":");
    values_.declare(name, {.variable = variable(std::string(name.text), values_.type()), .is_announced = true});
  }

  Expr typed_variable() {
    const Token name = lexer_.name();
    lexer_.expect(":");
    return values_.define_variable(name, values_.type());
  }

  void program_line() {
    const Span span = lexer_.line_span();
    if (const auto role = accept_one_of<Role>(syntax::roles)) {
      Parameter& parameter = program_.parameters.emplace_back(Parameter{.role = *role, .span = span});
      if (parse_type(lexer_.peek(2).text)) {
        parameter.variable = typed_variable();
      } else {
        parameter.buffer = declaration();
      }
    } else if (lexer_.accept("returns")) {
      const auto found = std::ranges::find(program_.parameters, values_.buffer(), &Parameter::buffer);
      program_.results.push_back(found - program_.parameters.begin());
    } else if (lexer_.accept("processors")) {
      program_.processor_count = values_.define_variable(lexer_.name(), Scalar::int32);
    } else if (lexer_.accept("assumes")) {
      program_.assumptions.push_back(values_.expression());
    } else if (lexer_.accept("requires")) {
      program_.requirements.push_back(values_.expression());
    } else if (lexer_.accept("tensor_alignment")) {
      program_.tensor_alignment = lexer_.integer();
    } else if (lexer_.accept("foreign_source")) {
      program_.foreign_source = lexer_.string();
    } else if (lexer_.accept("compile_flag")) {
      program_.options.compile_flags.push_back(lexer_.string());
    } else if (lexer_.accept("disable")) {
      program_.options.disabled.push_back(lexer_.string());
    } else if (lexer_.accept("option")) {
      option();
    } else {
      lexer_.fail_expecting("a parameter, a setting or a kernel");
    }
  }

  void option() {
    const auto found = std::ranges::find(syntax::switches, lexer_.peek().text, &syntax::Switch::name);
    if (found == syntax::switches.end()) lexer_.fail_expecting("the name of an option");
    lexer_.next();
    lexer_.expect("=");
    program_.options.*found->field = lexer_.accept("true");
    if (!(program_.options.*found->field)) lexer_.expect("false");
  }

  Space space() {
    for (const Space each : {Space::global, Space::shared, Space::fragment, Space::reducer, Space::local}) {
      if (lexer_.accept(to_string(each))) return each;
    }
    lexer_.fail_expecting("a memory space");
  }

  Buffer declaration() {
    BufferNode node{.span = lexer_.line_span()};
    const Token name = lexer_.name();
    node.name = name.text;
    lexer_.expect(":");
    node.space = space();
    node.element = values_.type();
    node.shape = values_.expressions("[", "]");
    if (lexer_.accept("strides")) node.strides = values_.expressions("[", "]");
    if (lexer_.accept("view")) node.base = values_.buffer();
    if (lexer_.accept("at")) node.address = lexer_.integer();
    if (lexer_.accept("align")) node.alignment = lexer_.integer();
    node.origin = accept_one_of<Origin>(syntax::origins).value_or(Origin::user);
    // A chain of buffers, each holding the one before, would be as deep as any expression.
    const auto names_buffer = [](const Expr& value) {
      return any_node(value, [](const Expr& part) { return part->buffer != nullptr; });
    };
    if (std::ranges::any_of(node.shape, names_buffer) || std::ranges::any_of(node.strides, names_buffer)) {
      throw CompileError(node.span, "the shape and strides of {} must not read memory", node.name);
    }
    Buffer buffer = make_buffer(std::move(node));
    values_.declare(name, {.buffer = buffer});
    return buffer;
  }

  std::vector<int64_t> integers() {
    std::vector<int64_t> list;
    values_.each("[", "]", [&] { list.push_back(lexer_.integer()); });
    return list;
  }

  Attributes attributes() {
    Attributes found;
    if (!lexer_.is_at("{")) return found;
    values_.each("{", "}", [&] {
      const Token name = lexer_.name();
      lexer_.expect("=");
      if (lexer_.peek().kind == TokenKind::string) return found.set(name.text, lexer_.string());
      if (lexer_.is_at("[")) return found.set(name.text, integers());
      found.set(name.text, lexer_.integer());
    });
    return found;
  }

  // `name = value` or `name in 0..value`, with a type after the name if it is not the value's.
  std::pair<Expr, Expr> binding(std::initializer_list<std::string_view> connectives) {
    const Token name = lexer_.name();
    const std::optional<Type> type = lexer_.accept(":") ? std::optional(values_.type()) : std::nullopt;
    for (const std::string_view text : connectives) lexer_.expect(text);
    const Expr value = values_.expression();
    return {values_.define_variable(name, type.value_or(value.type())), value};
  }

  std::pair<Expr, Expr> range() { return binding({"in", "0", ".."}); }

  void launch_shape(Kernel& kernel) {
    std::vector<std::pair<Expr, Expr>> axes;
    lexer_.expect("(");
    do {
      axes.push_back(range());
    } while (lexer_.accept(","));
    if (axes.size() > kernel.grid.size()) lexer_.fail_expecting("at most three block indices");
    if (axes.size() > 1 || lexer_.is_at(";")) {
      lexer_.expect(";");
      axes.push_back(range());
    }
    const std::optional<int64_t> threads = as_integer(axes.back().second);
    if (!threads) lexer_.fail_expecting("a constant number of threads");
    lexer_.expect(")");
    kernel.thread_index = axes.back().first;
    kernel.threads = *threads;
    kernel.block_index = {variable("bx"), variable("by"), variable("bz")};
    for (size_t axis = 0; axis + 1 < axes.size(); ++axis)
      std::tie(kernel.block_index[axis], kernel.grid[axis]) = axes[axis];
    if (!lexer_.accept("cluster")) return;
    const std::vector<int64_t> cluster = integers();
    if (cluster.size() != kernel.cluster.size()) lexer_.fail_expecting("a cluster of three extents");
    std::ranges::copy(cluster, kernel.cluster.begin());
  }

  Kernel kernel() {
    const size_t scope = values_.open_scope();
    Kernel kernel{.span = lexer_.line_span()};
    const int indent = lexer_.next().column;
    kernel.name = title();
    launch_shape(kernel);
    kernel.attributes = attributes();
    lexer_.expect(":");
    lexer_.end_line();
    for (; lexer_.is_at("buffer") || lexer_.is_at("variable"); lexer_.end_line()) {
      if (lexer_.next().text == "buffer") {
        kernel.buffers.push_back(declaration());
      } else {
        announce_variable();
      }
    }
    kernel.body = indented(indent);
    values_.close_scope(scope);
    return kernel;
  }

  Block indented(int outer_indent) {
    const int indent = lexer_.peek().column;
    if (indent <= outer_indent) lexer_.fail_expecting("an indented block");
    Block block;
    while (!lexer_.is_done() && lexer_.peek().column > outer_indent) {
      if (lexer_.peek().column != indent) lexer_.fail_expecting("the indentation of the lines above");
      statement(block, indent);
    }
    return block;
  }

  Block body(int indent) {
    if (++nesting_ > max_statement_depth) lexer_.fail_expecting("fewer nested statements");
    const size_t scope = values_.open_scope();
    lexer_.expect(":");
    Block block;
    if (lexer_.peek().kind == TokenKind::end_of_line) {
      lexer_.end_line();
      block = indented(indent);
    } else {
      statement(block, indent);
    }
    values_.close_scope(scope);
    --nesting_;
    return block;
  }

  void statement(Block& block, int indent) {
    if (lexer_.accept("pass")) return lexer_.end_line();
    const size_t scope = values_.open_scope();
    const Span span = lexer_.line_span();
    Op& op = block.emplace_back(header());
    op.span = span;
    op.attributes = attributes();
    if (op.blocks.empty()) return lexer_.end_line();
    op.body() = body(indent);
    for (size_t index = 1; index < op.blocks.size() && lexer_.peek().column == indent && lexer_.accept("else");
         ++index) {
      op.blocks[index] = body(indent);
    }
    values_.close_scope(scope);
  }

  std::vector<Region> regions() {
    std::vector<Region> places;
    values_.each("[", "]", [&] { places.push_back(values_.region()); });
    return places;
  }

  const OpInfo* find_op(std::string_view name) const {
    for (const auto table : {ops::all(), extra_ops_}) {
      if (const auto found = std::ranges::find(table, name, &OpInfo::name); found != table.end()) return *found;
    }
    return nullptr;
  }

  Op header() {
    if (lexer_.accept("let")) {
      const auto [name, value] = binding({"="});
      return make_let(name, value);
    }
    if (lexer_.accept("if")) return Op(ops::branch, {}, {values_.expression()});
    if (lexer_.accept("while")) return Op(ops::while_loop, {}, {values_.expression()});
    if (lexer_.accept("for")) return loop(ops::loop);
    if (lexer_.accept("parallel")) return loop(ops::parallel);
    if (lexer_.is_at("[", 1) && find_op(lexer_.peek().text) == nullptr) {
      const Region place = values_.region();
      lexer_.expect("=");
      return Op(ops::store, {place}, {values_.expression()});
    }
    return general_statement();
  }

  Op loop(const OpInfo& kind) {
    Op op(kind);
    if (lexer_.is_at("in", 1) || (lexer_.peek().kind == TokenKind::name && lexer_.is_at(":", 1))) {
      do {
        const auto [index, extent] = range();
        op.results.push_back(index);
        op.operands.push_back(extent);
      } while (lexer_.accept(","));
    }
    if (lexer_.accept("like")) op.regions = regions();
    return op;
  }

  Op general_statement() {
    std::vector<Expr> results;
    if (lexer_.is_at(":", 1) && find_op(lexer_.peek().text) == nullptr) {
      do {
        results.push_back(typed_variable());
      } while (lexer_.accept(","));
      lexer_.expect("=");
    }
    const Token first = lexer_.name();
    std::string name(first.text);
    while (lexer_.accept(".")) name += format(".{}", lexer_.name().text);
    const OpInfo* kind = find_op(name);
    if (kind == nullptr) throw CompileError(lexer_.span_of(first), "there is no statement called `{}`", name);
    Op op(*kind);
    op.results = std::move(results);
    if (lexer_.is_at("[")) op.regions = regions();
    if (lexer_.is_at("(")) op.operands = values_.expressions("(", ")");
    return op;
  }

  syntax::Lexer lexer_;
  syntax::ExpressionParser values_;
  std::span<const OpInfo* const> extra_ops_;
  Program program_;
  int nesting_ = 0;
};

}  // namespace

Program parse_program(std::string_view text, std::span<const OpInfo* const> extra_ops) {
  return Parser(text, extra_ops).parse();
}

}  // namespace tilewright::ir
