#include "ir/text/printer.h"

#include <algorithm>
#include <cmath>
#include <map>
#include <set>

#include "ir/ops.h"
#include "ir/text/syntax.h"
#include "ir/traverse.h"

namespace tilewright::ir {
namespace {

using syntax::Precedence;

std::string identifier(std::string_view name) {
  std::string text(name);
  std::ranges::replace_if(text, [](char character) { return !syntax::is_name_character(character); }, '_');
  return text.empty() || syntax::is_digit(text[0]) ? "_" + text : text;
}

bool is_reserved(std::string_view name) {
  return std::ranges::count(syntax::keywords, name) != 0 || syntax::is_special_number(name) ||
         std::ranges::count(ops::all(), name, &OpInfo::name) != 0;
}

std::string quoted(std::string_view text) {
  std::string result = "\"";
  for (const char character : text) {
    const auto code = static_cast<unsigned char>(character);
    if (character == '"' || character == '\\') {
      result += {'\\', character};
    } else if (character == '\n') {
      result += "\\n";
    } else if (code < ' ' || code > '~') {
      result += format("\\x{:02x}", unsigned{code});
    } else {
      result += character;
    }
  }
  return result + '"';
}

std::string constant_text(const Expr& value) {
  const Type type = value.type();
  if (type.is_boolean()) return value->integer != 0 ? "true" : "false";
  std::string text;
  if (type.is_float()) {
    const auto narrow = static_cast<float>(value->real);
    text = type != Scalar::float64 && narrow == value->real ? format("{}", narrow) : format("{}", value->real);
    if (std::isfinite(value->real) && text.find_first_of(".e") == std::string::npos) text += ".0";
  } else {
    text = type.is_signed() ? format("{}", value->integer) : format("{}", static_cast<uint64_t>(value->integer));
  }
  return type == Scalar::int32 || type == Scalar::float32 ? text : format("{}_{}", text, type);
}

std::string attributes_text(const Attributes& attributes) {
  std::vector<std::string> entries;
  for (const auto& [name, value] : attributes.entries()) {
    if (const auto* number = std::get_if<int64_t>(&value)) entries.push_back(format("{}={}", name, *number));
    if (const auto* text = std::get_if<std::string>(&value)) entries.push_back(name + "=" + quoted(*text));
    if (const auto* list = std::get_if<std::vector<int64_t>>(&value))
      entries.push_back(name + "=[" + join(*list) + "]");
  }
  return entries.empty() ? "" : " {" + join(entries) + "}";
}

// A name is given at first sight and is free again when its scope ends, so sibling loops both get `i`.
class Names {
 public:
  const std::string& of(uint64_t id, std::string_view wanted) {
    if (const auto found = given_.find(id); found != given_.end()) return found->second.text;
    const std::string stem = identifier(wanted);
    for (int& next = next_suffixes_[stem];;) {
      const int suffix = next++;
      std::string name = suffix == 0 ? stem : format("{}_{}", stem, suffix);
      if (!is_reserved(name) && taken_.insert(name).second) return (given_[id] = {std::move(name), stem, suffix}).text;
    }
  }

  bool has(uint64_t id) const { return given_.contains(id); }

  // For what the current scope defines. Anything else keeps its name to the end.
  const std::string& define(uint64_t id, std::string_view wanted) {
    if (!has(id)) scoped_.push_back(id);
    return of(id, wanted);
  }

  size_t open_scope() const { return scoped_.size(); }

  void close_scope(size_t mark) {
    for (; scoped_.size() > mark; scoped_.pop_back()) {
      const Name& name = given_.at(scoped_.back());
      taken_.erase(name.text);
      next_suffixes_[name.stem] = std::min(next_suffixes_[name.stem], name.suffix);
      given_.erase(scoped_.back());
    }
  }

 private:
  struct Name {
    std::string text;
    std::string stem;
    int suffix = 0;
  };

  std::map<uint64_t, Name> given_;
  std::map<std::string, int> next_suffixes_;  // Where each stem's search resumes, since thousands may share one.
  std::set<std::string> taken_;
  std::vector<uint64_t> scoped_;
};

class Printer {
 public:
  std::string take() { return std::move(text_); }

  std::string expr(const Expr& value, Precedence context = Precedence::logical_or) {
    if (!value.defined()) return "<undefined>";
    const auto [text, precedence] = bare_expr(value);
    return precedence < context ? "(" + text + ")" : text;
  }

  std::string region(const Region& place) {
    if (!place.buffer) return "<undefined>";
    const bool is_box = !place.is_point() && place.starts.size() == place.extents.size();
    if (is_box && is_whole(place)) return name(place.buffer);
    std::vector<std::string> axes;
    for (size_t axis = 0; axis < place.starts.size(); ++axis) {
      axes.push_back(expr(place.starts[axis]));
      if (axis < place.extents.size()) axes.back() += " +: " + expr(place.extents[axis]);
    }
    return name(place.buffer) + "[" + join(axes) + "]";
  }

  void statement(const Op& op) {
    const size_t scope = names_.open_scope();
    line(header(op) + attributes_text(op.attributes) + (op.blocks.empty() ? "" : ":"));
    for (size_t index = 0; index < op.blocks.size(); ++index) {
      if (index > 0 && op.is(ops::branch) && op.blocks[index].empty()) continue;
      if (index > 0) line("else:");
      ++depth_;
      if (op.blocks[index].empty()) line("pass");
      block(op.blocks[index]);
      --depth_;
    }
    if (!op.blocks.empty()) names_.close_scope(scope);
  }

  void block(const Block& statements) {
    const size_t scope = names_.open_scope();
    for (const Op& op : statements) statement(op);
    names_.close_scope(scope);
  }

  void kernel(const Kernel& kernel) {
    const size_t scope = names_.open_scope();
    line(kernel_header(kernel));
    ++depth_;
    for (const Buffer& buffer : kernel.buffers) {
      if (is_in_program_) declare_later_variables(buffer);
      line("buffer " + declaration(buffer));
    }
    if (kernel.body.empty()) line("pass");
    block(kernel.body);
    --depth_;
    names_.close_scope(scope);
  }

  void program(const Program& program) {
    is_in_program_ = true;
    line(format("program {}:", identifier(program.name)));
    ++depth_;
    for (const Parameter& parameter : program.parameters) {
      line(format("{} {}", syntax::roles[static_cast<size_t>(parameter.role)],
                  parameter.buffer ? declaration(parameter.buffer) : typed(parameter.variable)));
    }
    for (const size_t index : program.results) {
      const bool is_tensor = index < program.parameters.size() && program.parameters[index].buffer;
      line("returns " + (is_tensor ? name(program.parameters[index].buffer) : "<undefined>"));
    }
    if (program.processor_count.defined()) line("processors " + expr(program.processor_count));
    for (const Expr& condition : program.assumptions) line("assumes " + expr(condition));
    for (const Expr& condition : program.requirements) line("requires " + expr(condition));
    if (program.tensor_alignment != 1) line(format("tensor_alignment {}", program.tensor_alignment));
    options(program.options);
    if (!program.foreign_source.empty()) line("foreign_source " + quoted(program.foreign_source));
    for (const Kernel& each : program.kernels) kernel(each);
    --depth_;
  }

 private:
  void line(const std::string& text) { text_.append(2 * depth_, ' ').append(text).push_back('\n'); }

  const std::string& name(const Buffer& buffer) { return names_.of(buffer->id, buffer->name); }

  std::string list(const std::vector<Expr>& values) {
    std::string text;
    for (const Expr& value : values) text += (text.empty() ? "" : ", ") + expr(value);
    return text;
  }

  std::pair<std::string, Precedence> bare_expr(const Expr& value) {
    const auto infix = std::ranges::find(syntax::infixes, value->kind, &syntax::Infix::kind);
    if (infix != syntax::infixes.end() && value->operands.size() == 2) {
      const Precedence level = infix->precedence;
      const std::string left = side(value, 0, level == Precedence::comparison ? tighter(level) : level);
      return {format("{} {} {}", left, infix->text, side(value, 1, tighter(level))), level};
    }
    if (value->operands.size() == 1) {
      const Expr& operand = value.operand(0);
      if (value.is(ExprKind::logical_not)) return {"not " + expr(operand, Precedence::atom), Precedence::logical_not};
      if (value.is(ExprKind::bit_not)) return {"~" + expr(operand, Precedence::prefix), Precedence::prefix};
      if (value.is(ExprKind::negate)) {
        // `-5` would read back as a constant.
        return {operand.is(ExprKind::constant) ? "-(" + expr(operand) + ")" : "-" + expr(operand, Precedence::atom),
                Precedence::prefix};
      }
    }
    return {atom(value), Precedence::atom};
  }

  std::string side(const Expr& parent, size_t index, Precedence context) {
    const Expr& value = parent.operand(index);
    const Expr& other = parent.operand(1 - index);
    const bool is_implied = value.is(ExprKind::constant) && value.type().is_integer() && value->integer >= 0 &&
                            Expr(value->integer).type() == Scalar::int32 && !other.is(ExprKind::constant) &&
                            other.type() == value.type();
    return is_implied ? format("{}", value->integer) : expr(value, context);
  }

  std::string atom(const Expr& value) {
    if (value.is(ExprKind::constant)) return constant_text(value);
    if (value.is(ExprKind::variable)) return names_.of(value->id, value->name);
    const std::string operands = list(value->operands);
    const std::string suffix = format(".{}", value.type());
    if (value->buffer) {
      if (value.is(ExprKind::address)) return format("&{}[{}]", name(value->buffer), operands);
      return format("{}{}[{}]", name(value->buffer), value.type() == value->buffer->element ? "" : suffix, operands);
    }
    if (value.is(ExprKind::cast)) return format("{}({})", value.type(), operands);
    if (value.is(ExprKind::call)) {
      const bool is_obvious = !value->operands.empty() && value.operand(0).type() == value.type();
      return format("{}{}({})", value->name, is_obvious ? "" : suffix, operands);
    }
    const auto builtin = std::ranges::find(syntax::builtins, value->kind, &syntax::Builtin::kind);
    return format("{}{}({})", builtin == syntax::builtins.end() ? "<malformed>" : builtin->name,
                  value.is(ExprKind::reinterpret) ? suffix : "", operands);
  }

  std::string define(const Expr& variable) {
    return variable.defined() && variable.is(ExprKind::variable) ? names_.define(variable->id, variable->name)
                                                                 : expr(variable);
  }

  std::string typed(const Expr& variable) {
    return variable.defined() ? format("{}: {}", define(variable), variable.type()) : expr(variable);
  }

  // The type is left out if `source` has it too.
  std::string binding(const Expr& variable, std::string_view connective, const Expr& source) {
    const std::string value = expr(source);
    const bool is_obvious = variable.defined() && source.defined() && variable.type() == source.type();
    return format("{} {}{}", is_obvious ? define(variable) : typed(variable), connective, value);
  }

  std::string regions(const Op& op) {
    std::vector<std::string> texts;
    for (const Region& place : op.regions) texts.push_back(region(place));
    return texts.empty() ? "" : " [" + join(texts) + "]";
  }

  std::string header(const Op& op) {
    if (op.info == nullptr) return "<undefined>";
    const auto has_shape = [&](size_t results, size_t region_count) {
      return op.results.size() == results && op.operands.size() == 1 && op.regions.size() == region_count;
    };
    if (op.is(ops::let) && has_shape(1, 0)) return "let " + binding(op.results[0], "= ", op.operands[0]);
    if (op.is(ops::store) && has_shape(0, 1)) {
      const std::string place = region(op.regions[0]);
      return place + " = " + expr(op.operands[0]);
    }
    if ((op.is(ops::branch) || op.is(ops::while_loop)) && has_shape(0, 0)) {
      return format("{} {}", op.info->name, expr(op.operands[0]));
    }
    std::vector<std::string> results;
    if ((op.is(ops::loop) || op.is(ops::parallel)) && op.results.size() == op.operands.size()) {
      for (size_t axis = 0; axis < op.results.size(); ++axis) {
        results.push_back(" " + binding(op.results[axis], "in 0..", op.operands[axis]));
      }
      return format("{}{}{}", op.info->name, join(results, ","), op.regions.empty() ? "" : " like" + regions(op));
    }
    for (const Expr& result : op.results) results.push_back(typed(result));
    std::string text = format("{}{}{}{}", join(results), results.empty() ? "" : " = ", op.info->name, regions(op));
    return op.operands.empty() ? text : text + " (" + list(op.operands) + ")";
  }

  std::string kernel_header(const Kernel& kernel) {
    const auto is_idle = [&](size_t axis) {
      const Expr& index = kernel.block_index[axis];
      if (!index.defined()) return true;
      return kernel.grid[axis].defined() && is_constant(kernel.grid[axis], 1) &&
             std::ranges::none_of(kernel.body, [&](const Op& op) { return uses(op, index); });
    };
    size_t rank = kernel.grid.size();
    while (rank > 0 && is_idle(rank - 1)) --rank;
    std::vector<std::string> axes;
    for (size_t axis = 0; axis < rank; ++axis) {
      axes.push_back(binding(kernel.block_index[axis], "in 0..", kernel.grid[axis]));
    }
    const bool has_cluster = kernel.cluster != std::array<int64_t, 3>{1, 1, 1};
    return format("kernel {}({}{}{} in 0..{}){}{}:", identifier(kernel.name), join(axes), axes.empty() ? "" : "; ",
                  define(kernel.thread_index), kernel.threads,
                  has_cluster ? " cluster [" + join(kernel.cluster) + "]" : "", attributes_text(kernel.attributes));
  }

  // A tensor made from a pointer may take its shape from variables that the body defines.
  void declare_later_variables(const Buffer& buffer) {
    for (const std::vector<Expr>* values : {&buffer->shape, &buffer->strides}) {
      for (const Expr& value : *values) {
        for_each_node(value, [&](const Expr& node) {
          if (node.is(ExprKind::variable) && !names_.has(node->id)) line("variable " + typed(node));
        });
      }
    }
  }

  std::string declaration(const Buffer& buffer) {
    std::string text = names_.define(buffer->id, buffer->name);
    text += format(": {} {}[{}]", buffer->space, buffer->element, list(buffer->shape));
    if (!buffer->strides.empty()) text += " strides [" + list(buffer->strides) + "]";
    if (buffer->base) text += " view " + name(buffer->base);
    if (buffer->address) text += format(" at {}", *buffer->address);
    if (buffer->alignment != 0) text += format(" align {}", buffer->alignment);
    if (buffer->origin != Origin::user) text += format(" {}", syntax::origins[static_cast<size_t>(buffer->origin)]);
    return text;
  }

  void options(const Options& chosen) {
    const Options defaults;
    for (const auto& [option, field] : syntax::switches) {
      if (chosen.*field != defaults.*field) line(format("option {} = {}", option, chosen.*field));
    }
    for (const std::string& flag : chosen.compile_flags) line("compile_flag " + quoted(flag));
    for (const std::string& optimization : chosen.disabled) line("disable " + quoted(optimization));
  }

  Names names_;
  std::string text_;
  size_t depth_ = 0;
  bool is_in_program_ = false;
};

template <typename Node>
std::string print(void (Printer::*method)(const Node&), const Node& node) {
  Printer printer;
  (printer.*method)(node);
  return printer.take();
}

}  // namespace

std::string to_string(const Expr& value) { return Printer().expr(value); }
std::string to_string(const Region& region) { return Printer().region(region); }
std::string to_string(const Op& op) { return print(&Printer::statement, op); }
std::string to_string(const Block& block) { return print(&Printer::block, block); }
std::string to_string(const Kernel& kernel) { return print(&Printer::kernel, kernel); }
std::string to_string(const Program& program) { return print(&Printer::program, program); }

}  // namespace tilewright::ir
