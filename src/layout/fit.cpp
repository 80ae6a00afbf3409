// Tiles are small, so the user's function is simply tabulated: digits are guessed from its steps
// along each axis, and then checked against the whole table.
#include "layout/fit.h"

#include <algorithm>

#include "arith/linear.h"
#include "layout/distribute.h"

namespace tilewright::layout {
namespace {

struct WeightedDigit {
  Digit digit;
  int64_t weight;  // What one step adds to the thread. 0 for a register digit.
};

// The thread of each element, in row-major order.
class Table {
 public:
  explicit Table(std::vector<int64_t> shape) : shape_(std::move(shape)), pitches_(shape_.size(), 1) {
    for (size_t axis = shape_.size() - 1; axis-- > 0;) pitches_[axis] = pitches_[axis + 1] * shape_[axis + 1];
  }

  bool fill(const ir::Op& annotation) {
    for (int64_t element = 0; element < pitches_[0] * shape_[0]; ++element) {
      const auto thread =
          arith::evaluate(annotation.operands[0], [&](const ir::Expr& variable) -> std::optional<int64_t> {
            const auto found = std::ranges::find(annotation.results, variable.get(), &ir::Expr::get);
            if (found == annotation.results.end()) return std::nullopt;
            return coordinate(element, static_cast<int>(found - annotation.results.begin()));
          });
      if (!thread) return false;
      threads_.push_back(*thread);
    }
    return !threads_.empty();
  }

  std::vector<WeightedDigit> guess_digits() const {
    std::vector<WeightedDigit> digits;
    for (int axis = static_cast<int>(shape_.size()) - 1; axis >= 0; --axis) {
      for (int64_t stride = 1; stride < shape_[axis]; stride = digits.back().digit.reach()) {
        const auto step = [&](int64_t count) { return threads_[count * stride * pitches_[axis]] - origin(); };
        int64_t run = 2;
        while (run * stride < shape_[axis] && step(run) == run * step(1)) ++run;
        digits.push_back({{run, axis, stride}, step(1)});
      }
    }
    return digits;
  }

  bool matches(const std::vector<WeightedDigit>& digits) const {
    for (int64_t element = 0; element < std::ssize(threads_); ++element) {
      int64_t thread = origin();
      for (const auto& [digit, weight] : digits)
        thread += coordinate(element, digit.axis) / digit.stride % digit.extent * weight;
      if (thread != threads_[element]) return false;
    }
    return true;
  }

  int64_t origin() const { return threads_.front(); }

 private:
  int64_t coordinate(int64_t element, int axis) const { return element / pitches_[axis] % shape_[axis]; }

  std::vector<int64_t> shape_;
  std::vector<int64_t> pitches_;
  std::vector<int64_t> threads_;
};

}  // namespace

std::optional<FragmentLayout> fit_annotation(const ir::Op& annotation, int64_t first_thread) {
  const std::vector<int64_t> shape = ir::constant_shape(annotation.regions[0].buffer);
  const int replica_axis = static_cast<int>(shape.size());
  std::vector<int64_t> with_replicas = shape;
  with_replicas.push_back(annotation.attributes.integer("replicas", 1));

  Table table(with_replicas);
  if (!table.fill(annotation)) return std::nullopt;
  std::vector<WeightedDigit> digits = table.guess_digits();
  if (!table.matches(digits) || table.origin() < 0) return std::nullopt;

  std::ranges::stable_sort(digits, {}, &WeightedDigit::weight);
  FragmentLayout layout{.shape = shape, .first_thread = first_thread + table.origin()};
  for (const auto& [digit, weight] : digits) {
    if (weight == 0) {
      if (digit.axis != replica_axis) layout.registers.push_back(digit);
      continue;
    }
    const int64_t covered = count_of(layout.threads);
    if (weight < covered || weight % covered != 0) return std::nullopt;
    // Threads that the function skips hold nothing. They get a digit that only reaches padding.
    layout.threads.push_back({weight / covered, replica_axis + 1, 0});
    layout.threads.push_back(digit.axis == replica_axis ? Digit{.extent = digit.extent} : digit);
  }
  for (Digit& digit : layout.threads) {
    if (digit.axis > replica_axis) digit = {digit.extent, 0, layout.padded_extent(0)};
  }
  return complete(layout, {.keeps_replicas = true});
}

}  // namespace tilewright::layout
