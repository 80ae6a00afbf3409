// Random vectorized loops, run before and after they are guarded, flattened, vectorized and simplified.
// Afterward every access has to be aligned and in range, and memory has to end up the same.
#include <algorithm>
#include <map>
#include <random>

#include "ir/make.h"
#include "ir/ops.h"
#include "passes/passes.h"
#include "support/ir_test.h"

namespace tilewright::test {
namespace {

using ir::Expr;
using ir::ExprKind;
using Lanes = std::vector<int64_t>;
namespace ops = ir::ops;

// Runs one thread after another. Floats are held as the integers that they stand for.
class Interpreter {
 public:
  Interpreter(const ir::Program& program, int64_t size, bool is_lowered) : is_lowered_(is_lowered) {
    const ir::Kernel& kernel = program.kernels[0];
    variables_[program.parameters.back().variable] = {size};
    for (int64_t thread = 0; thread < kernel.threads; ++thread) {
      variables_[kernel.thread_index] = {thread};
      run(kernel.body);
    }
  }

  // What has been written to the tensors and to shared memory.
  std::map<std::pair<std::string, int64_t>, int64_t> result() const {
    auto visible = memory_;
    std::erase_if(visible, [](const auto& entry) { return entry.first.first.starts_with("local"); });
    return visible;
  }

 private:
  using Cell = std::pair<std::string, int64_t>;

  std::optional<Cell> locate(const ir::Region& place, int lane, int lanes) {
    const ir::Buffer& storage = ir::storage_of(place.buffer);
    int64_t offset = 0;
    for (size_t axis = 0; axis < place.starts.size(); ++axis) {
      const int64_t index = value(place.starts[axis])[0] + (axis + 1 == place.starts.size() ? lane : 0);
      const int64_t extent = value(place.buffer->shape[axis])[0];
      if (index < 0 || index >= extent) {
        if (is_lowered_ || storage->space != ir::Space::global) ADD_FAILURE() << to_string(place) << " is outside";
        return std::nullopt;
      }
      offset = offset * extent + index;
    }
    EXPECT_EQ(offset % lanes, lane) << to_string(place) << " is misaligned";
    return Cell{storage->space == ir::Space::local ? format("local{}", storage->id) : storage->name, offset};
  }

  Lanes read(const ir::Region& place, int lanes) {
    Lanes values(lanes);
    for (int lane = 0; lane < lanes; ++lane) {
      const auto cell = locate(place, lane, lanes);
      if (!cell) continue;
      const auto found = memory_.find(*cell);
      values[lane] = found != memory_.end() ? found->second : (cell->second * 7 + cell->first[0]) % 11 - 2;
    }
    return values;
  }

  void write(const ir::Region& place, const Lanes& values) {
    const auto lanes = static_cast<int>(values.size());
    for (int lane = 0; lane < lanes; ++lane) {
      if (const auto cell = locate(place, lane, lanes)) memory_[*cell] = values[lane];
    }
  }

  Lanes value(const Expr& node) {
    const auto operand = [&](size_t position) { return value(node.operand(position)); };
    switch (node->kind) {
      case ExprKind::constant: return {node.type().is_float() ? static_cast<int64_t>(node->real) : node->integer};
      case ExprKind::variable: return variables_.at(node);
      case ExprKind::load: return read(ir::point(node->buffer, node->operands), node.type().lanes);
      case ExprKind::cast: return operand(0);
      case ExprKind::negate: return {-operand(0)[0]};
      case ExprKind::logical_not: return {1 - operand(0)[0]};
      case ExprKind::select: return operand(operand(0)[0] != 0 ? 1 : 2);
      case ExprKind::logical_and: return operand(0)[0] != 0 ? operand(1) : Lanes{0};
      case ExprKind::logical_or: return operand(0)[0] != 0 ? Lanes{1} : operand(1);
      case ExprKind::lane: return {operand(0)[operand(1)[0]]};
      case ExprKind::vector: {
        Lanes values;
        for (const Expr& part : node->operands) values.push_back(value(part)[0]);
        return values;
      }
      default: return {ir::fold_integers(node->kind, ir::Scalar::int64, operand(0)[0], operand(1)[0]).value()};
    }
  }

  void run(const ir::Block& block) {
    for (const ir::Op& op : block) {
      Lanes first = value(op.operands[0]);
      if (op.is(ops::let)) {
        variables_[op.results[0]] = first;
      } else if (op.is(ops::branch)) {
        run(op.blocks[first[0] != 0 ? 0 : 1]);
      } else if (op.is(ops::loop)) {
        for (int64_t trip = 0; trip < first[0]; ++trip) {
          variables_[op.results[0]] = {trip};
          run(op.body());
        }
      } else if (op.is(ops::async_load)) {
        const auto lanes = static_cast<int>(op.attributes.integer("bytes") * 8 / op.regions[0].buffer->element.bits());
        write(op.regions[1], first[0] != 0 ? read(op.regions[0], lanes) : Lanes(lanes));
      } else {
        if (op.is(ops::atomic)) {
          std::ranges::transform(first, read(op.regions[0], static_cast<int>(first.size())), first.begin(),
                                 std::plus{});
        }
        write(op.regions[0], first);
      }
    }
  }

  bool is_lowered_;
  std::map<Expr, Lanes, ir::ExprOrder> variables_;
  std::map<Cell, int64_t> memory_;
};

// Lanes are independent: each has its own places in the written buffers, and reads them only there.
class Generator {
 public:
  explicit Generator(unsigned seed) : random_(seed) {}

  std::string program(int64_t size_multiple) {
    const std::string count = pick({"1", "2", "4", "4", "6", "8", "8", "8", "11", "16"});
    const bool is_move = random_() % 6 == 0;
    const std::string columns = pick({"n", "n", "24", "22", "128"});
    const std::string stride = pick({count, count, "16"});
    const std::string offset = pick({"0", "0", "0", "2", "-4", "1"});
    const std::string is_async = is_move ? pick({"0", "1"}) : "0";
    const std::string body =
        is_move ? format("    s[i + 8] = {}\n", pick({"a[row, i]", "a[row, i + 4]", "a[i, 0]"})) : block("    ", 2);
    return format(R"(
argument a: global float32[3, {0}]
argument h: global float16[n]
argument rows: global int32[32]
argument b: global float32[3, {0}]
argument c: global float16[{0}]
argument d: global float32[{0}]
argument sums: global float32[n]
symbol n: int32
requires n % {1} == 0
tensor_alignment 16
kernel k(tx in 0..3):
  buffer s: shared float32[160]
  buffer r: local float32[16]
  buffer total: local float32[1]
  total[0] = 0.0
  for e in 0..16: r[e] = 0.0
  for e in 0..{2} {{kind="vectorized", async={3}}}:
    let i = tx * {4} + e + {5}
    let row = {6}
{7}  s[tx + 150] = total[0] + r[1]
)",
                  columns, size_multiple, count, is_async, stride, offset, pick({"tx", "1", "rows[tx]", "i // 16"}),
                  body);
  }

 private:
  std::string pick(std::initializer_list<std::string> choices) { return choices.begin()[random_() % choices.size()]; }

  std::string condition() {
    return pick({"i < n", "tx < 2", "3 <= i", "e % 2 == 0", "a[row, i] < 3.0", "rows[tx] < 4", "i < 20 and tx != 1",
                 "b[tx, i] < 3.0", "i < rows[1] * 4", "n - i <= 9 or tx == 0"});
  }

  std::string number(int depth) {
    if (depth == 0) {
      return pick({"a[row, i]",
                   "a[row, i]",
                   "a[tx, 2]",
                   "a[0, i * 2]",
                   "(a[0, i * 2] + a[0, i * 2 + 1])",
                   "a[1, i // 2]",
                   "a[2, 23 - i]",
                   "d[i * 2]",
                   "(d[i * 2 + 1] + d[i * 2])",
                   "a[1, i + 2]",
                   "a[rows[i], 1]",
                   "float32(h[i])",
                   "float32(h[rows[tx] * 8 + e])",
                   "b[tx, i]",
                   "b[tx, i + 64]",
                   "float32(c[i])",
                   "s[i + 8]",
                   "r[e]",
                   "total[0]",
                   "float32(i)",
                   "1.0"});
    }
    const std::string left = number(depth - 1);
    const std::string right = number(depth - 1);
    return pick({left, format("({} + {})", left, right), format("select({}, {}, {})", condition(), left, right),
                 format("select({}, {}, 5.0)", condition(), left)});
  }

  std::string block(const std::string& indent, int depth) {
    std::string text;
    for (auto count = 1 + random_() % 3; count > 0; --count) {
      const auto choice = random_() % (depth > 0 ? 13 : 10);
      const std::string value = number(static_cast<int>(random_() % 3));
      text += indent;
      if (choice == 0) {
        text += format("d[i * 2] = {}\n{}d[i * 2 + 1] = {}\n", value, indent, number(0));
      } else if (choice < 7) {
        text +=
            format("{} = {}\n", pick({"b[tx, i]", "b[tx, i]", "b[tx, i + 64]", "s[i + 8]", "r[e]", "total[0]"}), value);
      } else if (choice == 7) {
        text += format("c[i] = float16({})\n", value);
      } else if (choice == 8) {
        text += format("atomic [sums[i]] ({}) {{combiner=\"sum\"}}\n", value);
      } else if (choice == 9) {
        text += format("let x{0} = {1}\n{2}r[e] = x{0} + r[e]\n", ++names_, value, indent);
      } else {
        text += choice == 10 ? format("for k{} in 0..{}:\n", ++names_, pick({"2", "tx", "e % 3"}))
                             : format("if {}:\n", condition());
        text += block(indent + "  ", depth - 1);
        if (choice == 12) text += format("{}else:\n{}", indent, block(indent + "  ", depth - 1));
      }
    }
    return text;
  }

  std::mt19937 random_;
  int names_ = 0;
};

void lower(ir::Kernel& kernel, const ir::Program& program) {
  passes::guard_accesses(kernel, program);
  passes::flatten_global_accesses(kernel, program);
  passes::vectorize(kernel, program);
  passes::simplify(kernel, program);
}

TEST(MemoryPasses, KeepWhatALoopDoes) {
  // `--gtest_random_seed` with `--gtest_shuffle --gtest_repeat` goes on to other loops.
  const unsigned first = GTEST_FLAG_GET(shuffle) ? 1000U * testing::UnitTest::GetInstance()->random_seed() : 0;
  int vectorized = 0;
  for (unsigned seed = first; seed < first + 300 && !HasFailure(); ++seed) {
    const int64_t multiple = int64_t{1} << seed % 4;
    const std::string text = Generator(seed).program(multiple);
    SCOPED_TRACE(text);
    const ir::Program before = parse(text);
    const ir::Program after = run_pass(lower, text);
    const std::string lowered = to_string(after);
    SCOPED_TRACE(lowered);
    vectorized += lowered.find("float32x4") != std::string::npos ? 1 : 0;
    for (const int64_t size : {int64_t{0}, 3 * multiple, 19 / multiple * multiple, 88 + multiple}) {
      EXPECT_TRUE(Interpreter(before, size, false).result() == Interpreter(after, size, true).result()) << size;
    }
  }
  EXPECT_GT(vectorized, 50);
}

}  // namespace
}  // namespace tilewright::test
