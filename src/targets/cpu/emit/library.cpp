#include "targets/cpu/emit/library.h"

#include <array>
#include <map>
#include <set>

#include "support/format.h"
#include "support/function_ref.h"

namespace tilewright::cpu {
namespace {

using Paragraphs = std::map<std::string_view, std::string_view>;  // By the name that each defines.

bool is_name_letter(char letter) {
  return (letter >= 'a' && letter <= 'z') || (letter >= '0' && letter <= '9') || letter == '_' || letter == '@';
}

void for_each_helper_name(std::string_view text, FunctionRef<void(std::string_view)> visit) {
  for (size_t start = 0; start < text.size();) {
    size_t end = text.substr(start).starts_with("// ") ? text.find('\n', start) : start;
    while (end < text.size() && is_name_letter(text[end])) ++end;
    if (text.substr(start).starts_with("tw_")) visit(text.substr(start, end - start));
    start = std::max(end, start + 1);
  }
}

Paragraphs read_library() {
  Paragraphs paragraphs;
  for (std::string_view text : {number_helpers, math_helpers, gemm_helpers, memory_helpers}) {
    while (text.find_first_not_of('\n') != std::string_view::npos) {
      text.remove_prefix(text.find_first_not_of('\n'));
      const std::string_view paragraph = text.substr(0, std::min(text.find("\n\n"), text.size() - 1));
      std::string_view defined;
      for_each_helper_name(paragraph, [&](std::string_view name) { defined = defined.empty() ? name : defined; });
      paragraphs[defined] = paragraph;
      text.remove_prefix(paragraph.size());
    }
  }
  return paragraphs;
}

std::string instantiate(std::string_view paragraph, ir::Type type) {
  const int bits = type.bits();
  const ir::Type same_size = ir::parse_type(format("uint{}", bits)).value();
  const std::array<std::pair<std::string_view, std::string>, 5> holes{{{"@", to_string(type)},
                                                                       {"$T", std::string(c_type(type.scalar))},
                                                                       {"$U", std::string(c_type(same_size.scalar))},
                                                                       {"$B", std::to_string(bits)},
                                                                       {"$f", type == ir::Scalar::float64 ? "" : "f"}}};
  std::string text(paragraph);
  for (const auto& [hole, filling] : holes) {
    for (size_t at = text.find(hole); at != std::string::npos; at = text.find(hole, at)) {
      text.replace(at, hole.size(), filling);
    }
  }
  return text;
}

// Empty for a name that is not the library's.
std::string definition_of(std::string_view name) {
  static const Paragraphs library = read_library();
  if (const auto found = library.find(name); found != library.end()) return std::string(found->second);
  for (size_t split = name.find('_'); split != std::string_view::npos; split = name.find('_', split + 1)) {
    const auto generic = library.find(format("{}_@", name.substr(0, split)));
    if (generic == library.end()) continue;
    const std::optional<ir::Type> type = ir::parse_type(name.substr(split + 1));
    if (type && type->lanes == 1) return instantiate(generic->second, *type);
  }
  return {};
}

void collect(std::string_view code, std::set<std::string, std::less<>>& seen, std::string& definitions) {
  for_each_helper_name(code, [&](std::string_view name) {
    if (!seen.emplace(name).second) return;
    const std::string definition = definition_of(name);
    if (definition.empty()) return;
    collect(definition, seen, definitions);
    definitions += definition + "\n\n";
  });
}

}  // namespace

std::string helpers_for(std::string_view code) {
  std::set<std::string, std::less<>> seen;
  std::string definitions;
  collect(code, seen, definitions);
  // A call that is left in a loop keeps it from being vectorised.
  return definitions.empty() ? "" : "#define TW_INLINE static inline __attribute__((always_inline))\n\n" + definitions;
}

std::string_view c_type(ir::Scalar scalar) {
  switch (scalar) {
    case ir::Scalar::float32: return "float";
    case ir::Scalar::float64: return "double";
    case ir::Scalar::int4:
    case ir::Scalar::int8: return "signed char";
    case ir::Scalar::int16: return "short";
    case ir::Scalar::int32: return "int";
    case ir::Scalar::int64: return "long";
    case ir::Scalar::uint32: return "unsigned";
    case ir::Scalar::uint64:
    case ir::Scalar::pointer: return "unsigned long";
    default: return ir::Type(scalar).bits() == 16 ? "unsigned short" : "unsigned char";
  }
}

}  // namespace tilewright::cpu
