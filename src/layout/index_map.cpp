#include "layout/index_map.h"

#include <algorithm>

#include "arith/linear.h"
#include "ir/make.h"
#include "layout/distribute.h"
#include "support/integer.h"

namespace tilewright::layout {
namespace {

constexpr int64_t unbounded = std::numeric_limits<int64_t>::max();

// The weights [begin, end) of one axis, which a map sends to another axis from `stride` on.
struct Window {
  int from_axis;
  int64_t begin;
  int64_t end;
  int to_axis;
  int64_t stride;
};

std::optional<IndexTerm> parse_term(const ir::Expr& atom, const std::vector<ir::Expr>& loop_indices) {
  if (atom.is(ir::ExprKind::variable)) {
    const auto found = std::ranges::find(loop_indices, atom.get(), &ir::Expr::get);
    if (found == loop_indices.end()) return std::nullopt;
    return IndexTerm{.loop_axis = static_cast<int>(found - loop_indices.begin())};
  }
  if (atom.is(ir::ExprKind::cast) && atom.type() == ir::Scalar::int64) return parse_term(atom.operand(0), loop_indices);
  if (!atom.is(ir::ExprKind::floor_divide) && !atom.is(ir::ExprKind::floor_modulo)) return std::nullopt;

  const int64_t divisor = ir::as_integer(atom.operand(1)).value_or(0);
  auto term = parse_term(atom.operand(0), loop_indices);
  if (!term || divisor <= 0 || term->extent % divisor != 0) return std::nullopt;
  if (atom.is(ir::ExprKind::floor_modulo)) {
    term->extent = divisor;
  } else {
    term->lower *= divisor;
    term->extent /= divisor;
  }
  return term;
}

// Splits the digits at the windows' edges and moves each piece. A piece in no window is `ignored_axis`.
std::optional<Digits> carry(const Digits& digits, const std::vector<Window>& windows) {
  Digits moved;
  for (Digit rest : digits) {
    if (rest.is_replica()) {
      moved.push_back(rest);
      continue;
    }
    while (rest.extent > 1) {
      int64_t end = rest.reach();
      const Window* home = nullptr;
      for (const Window& window : windows) {
        if (window.from_axis != rest.axis || window.end <= rest.stride) continue;
        if (window.begin > rest.stride) {
          end = std::min(end, window.begin);
          continue;
        }
        if (home != nullptr || rest.stride % window.begin != 0) return std::nullopt;
        home = &window;
        end = std::min(end, window.end);
      }
      if (end % rest.stride != 0 || rest.reach() % end != 0) return std::nullopt;
      const auto [piece, above] = split(rest, end / rest.stride);
      moved.push_back(home != nullptr ? Digit{piece.extent, home->to_axis, piece.stride / home->begin * home->stride}
                                      : Digit{piece.extent, ignored_axis, 0});
      rest = above;
    }
  }
  return moved;
}

// Whether adding the loop's register digits and the offset leaves the fragment's thread digits on this axis at 0.
bool stays_in_thread(const Digits& loop_registers, int axis, const ir::Expr& offset, const Digits& fragment_threads,
                     arith::Facts facts) {
  Digits owners = fragment_threads;
  std::erase_if(owners, [axis](const Digit& digit) { return digit.axis != axis; });
  if (owners.empty()) return true;

  if (const auto start = ir::as_integer(offset)) {
    std::vector<int64_t> places{*start};
    for (const Digit& digit : loop_registers) {
      const size_t known = places.size();
      for (int64_t value = 1; digit.axis == axis && value < digit.extent; ++value) {
        for (size_t index = 0; index < known; ++index) places.push_back(places[index] + value * digit.stride);
      }
    }
    return *start >= 0 && std::ranges::all_of(places, [&](int64_t place) {
      return std::ranges::all_of(owners,
                                 [place](const Digit& owner) { return place / owner.stride % owner.extent == 0; });
    });
  }

  ir::Expr place = offset;
  for (const Digit& digit : loop_registers) {
    if (digit.axis != axis) continue;
    const ir::Expr value = ir::variable("digit");
    facts.bind_index(value, digit.extent);
    place = place + value * digit.stride;
  }
  return std::ranges::all_of(
      owners, [&](const Digit& owner) { return facts.prove(ir::equal(place / owner.stride % owner.extent, 0)); });
}

void drop_ignored(Digits& digits) {
  std::erase_if(digits, [](const Digit& digit) { return digit.axis == ignored_axis; });
}

}  // namespace

IndexMap make_index_map(const std::vector<ir::Expr>& indices, const std::vector<ir::Expr>& loop_indices) {
  IndexMap map;
  for (size_t axis = 0; axis < indices.size(); ++axis) {
    if (!indices[axis].type().is_signed() || indices[axis].type().bits() < 32) {
      map.offsets.push_back(ir::cast(ir::Scalar::int32, indices[axis]));
      continue;
    }
    arith::LinearForm form = arith::linear_form(indices[axis]);
    std::erase_if(form.terms, [&](const arith::Term& summand) {
      auto term = parse_term(summand.atom, loop_indices);
      if (!term || summand.coefficient < 0) return false;
      term->axis = static_cast<int>(axis);
      term->scale = summand.coefficient;
      map.terms.push_back(*term);
      return true;
    });
    map.offsets.push_back(arith::to_expr(form, indices[axis].type()));
  }
  return map;
}

std::vector<ir::Expr> apply(const IndexMap& map, const std::vector<ir::Expr>& iteration) {
  std::vector<ir::Expr> element = map.offsets;
  for (const IndexTerm& term : map.terms) {
    const ir::Expr shifted = iteration[term.loop_axis] / term.lower;
    element[term.axis] = element[term.axis] + (term.extent == 0 ? shifted : shifted % term.extent) * term.scale;
  }
  return element;
}

std::optional<Digits> image(const Digits& loop_digits, const IndexMap& map) {
  std::vector<Window> windows;
  for (const IndexTerm& term : map.terms) {
    windows.push_back(
        {term.loop_axis, term.lower, term.extent == 0 ? unbounded : term.lower * term.extent, term.axis, term.scale});
  }
  return carry(loop_digits, windows);
}

bool is_local(const FragmentLayout& loop, const IndexMap& map, const FragmentLayout& fragment, Use use,
              const arith::Facts& facts) {
  if (fragment.is_fully_replicated()) {
    if (use == Use::read) return fragment.team().contains(loop.team());
    return fragment.team() == loop.team() && (use == Use::accumulate || loop.is_fully_replicated());
  }
  if (fragment.team() != loop.team()) return false;

  auto reached = image(loop.threads, map);
  const auto registers = image(loop.registers, map);
  Digits held = fragment.threads;
  if (!reached || !registers || !align(*reached, held)) return false;
  for (size_t index = 0; index < held.size(); ++index) {
    const Digit& digit = (*reached)[index];
    const bool is_shared_by_iterations = held[index].is_replica() && digit.axis == ignored_axis && use != Use::write;
    if (digit != held[index] && !is_shared_by_iterations) return false;
  }
  for (size_t axis = 0; axis < map.offsets.size(); ++axis) {
    if (!stays_in_thread(*registers, static_cast<int>(axis), map.offsets[axis], fragment.threads, facts)) return false;
  }
  return true;
}

std::optional<FragmentLayout> push_forward(const FragmentLayout& loop, const IndexMap& map,
                                           const std::vector<int64_t>& shape) {
  auto threads = image(loop.threads, map);
  auto registers = image(loop.registers, map);
  if (!threads || !registers) return std::nullopt;
  for (Digit& digit : *threads) digit.axis = digit.axis == ignored_axis ? no_axis : digit.axis;
  drop_ignored(*registers);
  return complete({shape, *threads, *registers, loop.first_thread}, {.keeps_replicas = true});
}

std::optional<FragmentLayout> pull_back(const FragmentLayout& fragment, const IndexMap& map,
                                        const std::vector<int64_t>& loop_shape) {
  std::vector<Window> windows;
  for (const IndexTerm& term : map.terms) {
    const int64_t extent = term.extent != 0 ? term.extent : ceil_divide(loop_shape[term.loop_axis], term.lower);
    const bool has_term_above = std::ranges::any_of(
        map.terms, [&](const IndexTerm& other) { return other.axis == term.axis && other.scale > term.scale; });
    // The highest term takes the digits above it too: they become padding of the loop.
    const bool is_open = term.extent == 0 && !has_term_above;
    windows.push_back({term.axis, term.scale, is_open ? unbounded : term.scale * extent, term.loop_axis, term.lower});
  }
  auto threads = carry(fragment.threads, windows);
  auto registers = carry(fragment.registers, windows);
  if (!threads || !registers || std::ranges::count(*threads, ignored_axis, &Digit::axis) != 0) return std::nullopt;
  drop_ignored(*registers);
  return FragmentLayout{loop_shape, *threads, *registers, fragment.first_thread};
}

}  // namespace tilewright::layout
