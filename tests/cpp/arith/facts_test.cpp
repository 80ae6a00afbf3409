#include "arith/facts.h"

#include "arith/linear.h"
#include "ir/ops.h"
#include "support/ir_test.h"

namespace tilewright::test {
namespace {

struct Query {
  arith::Facts facts;
  ir::Expr value;
};

// `setting` is a list of statements, one a line, each of which encloses or precedes the next.
Query query(std::string_view setting, std::string_view expression) {
  std::string text = R"(
argument a: global int32[n, m]
argument d: int32
argument u: uint32
symbol n: int32
symbol m: int32
kernel k(tx in 0..256):
)";
  std::string indent = "  ";
  for (const auto& [name, extent] : std::initializer_list<std::pair<char, int>>{
           {'x', 4096}, {'j', 32}, {'c', 8}, {'e', 8}, {'w', 4}, {'l', 32}, {'q', 4}, {'h', 2}}) {
    text += format("{}for {} in 0..{}:\n", indent, name, extent);
    indent += "  ";
  }
  for (size_t start = 0; start < setting.size();) {
    const std::string_view line = setting.substr(start, setting.find('\n', start) - start);
    text += format("{}{}\n", indent, line);
    if (line.ends_with(':')) indent += "  ";
    start += line.size() + 1;
  }
  const ir::Program program = parse(format("{}{}let result = {}\n", text, indent, expression));
  arith::Facts facts(program, program.kernels[0]);
  for (const ir::Block* block = &program.kernels[0].body;; block = &block->back().body()) {
    for (size_t index = 0; index + 1 < block->size(); ++index) facts.step_over((*block)[index]);
    if (block->back().is(ir::ops::let)) return {facts, block->back().operands[0]};
    facts = facts.inside(block->back());
  }
}

std::string simplified(std::string_view expression, std::string_view setting = {}) {
  const auto [facts, value] = query(setting, expression);
  const ir::Expr result = facts.simplify(value);
  EXPECT_EQ(to_string(facts.simplify(result)), to_string(result)) << "is not settled";
  return to_string(result);
}

std::pair<int64_t, int64_t> range(std::string_view expression, std::string_view setting = {}) {
  const auto [facts, value] = query(setting, expression);
  return {facts.range(value).min, facts.range(value).max};
}

int64_t divisor(std::string_view expression, std::string_view setting = {}) {
  const auto [facts, value] = query(setting, expression);
  return facts.divisor(value);
}

using Range = std::pair<int64_t, int64_t>;

TEST(Sums, AreCanonical) {
  EXPECT_EQ(simplified("3 + e + 8 * (c + 1) + 64 * j - 11"), "j * 64 + c * 8 + e");
  EXPECT_EQ(simplified("(x + 1) * 2 - x - x"), "2");
  EXPECT_EQ(simplified("7 - e"), "7 - e");
  EXPECT_EQ(simplified("(2 * x) * (n * 3) - n * x * 6"), "0");
}

TEST(Division, TakesDigitsApart) {
  EXPECT_EQ(simplified("(8 * c + e) // 8"), "c");
  EXPECT_EQ(simplified("(8 * c + e) % 8"), "e");
  EXPECT_EQ(simplified("(w * 16 + l // 4 + 8 * h) % 8"), "l // 4");
  EXPECT_EQ(simplified("(8 * j + 2 * q + h) // 64"), "j // 8");
  EXPECT_EQ(simplified("(8 * j + 2 * q + h) % 64"), "j % 8 * 8 + q * 2 + h");
  EXPECT_EQ(simplified("(96 * j + 32 * (tx % 3) + l) // 96"), "j");
  EXPECT_EQ(simplified("(x % 4 + 1) % 4"), "(x + 1) % 4");
  EXPECT_EQ(simplified("(e * n + x) // n", "if x < n:"), "e");
}

TEST(Division, HasOneFormForADigit) {
  EXPECT_EQ(simplified("x // 4 // 8"), "x // 32");
  EXPECT_EQ(simplified("x % 32 % 4"), "x % 4");
  EXPECT_EQ(simplified("x % 32 // 4"), "x // 4 % 8");
  EXPECT_EQ(simplified("x // 2 % 64 // 2 % 8"), "x // 4 % 8");
  EXPECT_EQ(simplified("(x >> 2) & 7"), "x // 4 % 8");
  EXPECT_EQ(simplified("x & 28"), "x // 4 % 8 * 4");
}

TEST(Division, PutsDigitsTogether) {
  EXPECT_EQ(simplified("x // 12 * 12 + x % 12"), "x");
  EXPECT_EQ(simplified("x // 4 % 8 * 4 + x % 4"), "x % 32");
  EXPECT_EQ(simplified("x // 32 * 64 + x // 4 % 8 * 8 + x % 4 * 2"), "x * 2");
  EXPECT_EQ(simplified("(96 * e + tx) // 64 * 64 + (96 * e + tx) % 64"), "e * 96 + tx");
  EXPECT_EQ(simplified("x - x // 8 * 8"), "x % 8");
  EXPECT_EQ(simplified("int64(x // 64) * 64 + int64(x % 64)"), "int64(x)");
}

TEST(Bits, SwizzlesKeepTheirPlainParts) {
  EXPECT_EQ(simplified("(j * 64 + c * 8 + e) ^ (j % 8 * 8)"), "j * 64 + (c ^ j % 8) * 8 + e");
  EXPECT_EQ(simplified("j << 3 | e"), "j * 8 + e");
  EXPECT_EQ(range("c ^ q"), Range(0, 7));
  EXPECT_EQ(range("d & 15"), Range(0, 15));
  EXPECT_EQ(divisor("d & 48"), 16);
}

TEST(Extrema, FollowFromRanges) {
  EXPECT_EQ(simplified("min(e, 8) + max(x, -1)"), "x + e");
  EXPECT_EQ(simplified("min(x, n)", "if x < n:"), "x");
  EXPECT_EQ(simplified("select(e < 8, 1.0, 2.0)"), "1.0");
  EXPECT_EQ(simplified("select(e < 4, e // 4, 7)"), "select(e < 4, 0, 7)");
}

TEST(Lets, StayByNameUnlessSomethingFolds) {
  constexpr std::string_view row = "let row = j * 128 + w * 16 + e";
  EXPECT_EQ(simplified("row * 64 + c", row), "row * 64 + c");
  EXPECT_EQ(simplified("row % 8", row), "e");
  EXPECT_EQ(simplified("row < 4096", row), "true");
  EXPECT_EQ(range("row", row), Range(0, 31 * 128 + 55));
  EXPECT_EQ(divisor("base + 16", "let base = a[0, 0] * 8"), 8);
  EXPECT_EQ(simplified("x < n", "let inside = x < n\nif inside:"), "true");
}

TEST(Prover, UsesLoopsBranchesAndAssumptions) {
  EXPECT_EQ(simplified("b < n", "for b in 0..n:"), "true");
  EXPECT_EQ(simplified("b * 128 + tx // 2 < n", "assume (n % 128 == 0)\nfor b in 0..(n + 127) // 128:"), "true");
  EXPECT_EQ(simplified("b * 128 + tx // 2 < n", "for b in 0..(n + 127) // 128:"), "b * 128 + tx // 2 < n");
  EXPECT_EQ(simplified("b * 128 < n", "for b in 0..(n + 127) // 128:"), "true");
  EXPECT_EQ(simplified("b * 128 + tx // 2 < n", "for b in 0..n // 128:"), "true");
  EXPECT_EQ(simplified("x * 64 + j < n", "if x * 64 + j + 8 <= n:"), "true");
  EXPECT_EQ(simplified("n <= x * 64", "if x * 64 + j < n:"), "false");
  EXPECT_EQ(simplified("b < m", "assume (n <= m)\nfor b in 0..min(n, x):"), "true");
  EXPECT_EQ(simplified("0 <= x % n and x % n < n", "assume (n > 0)"), "true");
  EXPECT_EQ(simplified("0 <= b // n", "for b in 0..n * m:"), "true");
  EXPECT_EQ(simplified("b * 64 < n", "let seen = min(x + 64, n)\nlet trips = (seen + 63) // 64\nfor b in 0..trips:"),
            "true");
  EXPECT_EQ(simplified("tx // 128", "team {first=128, count=128}:"), "1");
  EXPECT_EQ(simplified("x < n", "if x >= n: exit"), "true");
}

TEST(Prover, KnowsThatTensorsMayBeEmpty) {
  EXPECT_EQ(simplified("0 < n"), "0 < n");
  EXPECT_EQ(simplified("x % n < n"), "x % n < n");
}

TEST(Comparisons, DropLowDigits) {
  EXPECT_EQ(simplified("8 * x + e < n", "assume (n % 8 == 0)"), "x * 8 < n");
  EXPECT_EQ(simplified("8 * x + e < 96"), "x < 12");
  EXPECT_EQ(simplified("8 * x + e < 100"), "x * 8 + e < 100");
  EXPECT_EQ(simplified("0 <= 8 * x + e - 16"), "2 <= x");
  EXPECT_EQ(simplified("tx // 32 < 4"), "tx < 128");
  EXPECT_EQ(simplified("x * 2 == 7"), "false");
  EXPECT_EQ(simplified("x < n and x + 3 < n"), "x + 3 < n");
  EXPECT_EQ(simplified("d * 128 + e < n", "assume (n % 8 == 0)"), "d * 128 < n");
}

TEST(Casts, WidenOnlyWhatNeedsIt) {
  EXPECT_EQ(simplified("int32(int64(x) * 4 + 1)"), "x * 4 + 1");
  EXPECT_EQ(simplified("int64(x) < int64(n)"), "x < n");
  EXPECT_EQ(simplified("int64(b * 128 + j + 16) * 4096 + int64(e)", "for b in 0..n:"),
            "int64(b) * 524288 + int64(j * 4096 + e) + 65536");
  EXPECT_EQ(simplified("int64(b + 1) * int64(m) + int64(e)", "for b in 0..n:"), "int64(m) * int64(b + 1) + int64(e)");
  EXPECT_EQ(simplified("int64(x) // 12"), "int64(x // 12)");
}

TEST(Overflow, IsNotAssumedAwayForDataOrHashes) {
  EXPECT_EQ(simplified("d < d + 1"), "d < d + 1");
  EXPECT_EQ(simplified("d * 8 // 8"), "d * 8 // 8");
  EXPECT_EQ(simplified("(d * 8 + e) % 8"), "e");
  EXPECT_EQ(simplified("d * 3 % 3"), "d * 3 % 3");
  EXPECT_EQ(simplified("u < u + 1"), "u < u + 1");
  EXPECT_EQ(simplified("0 <= x * 1103515245"), "0 <= x * 1103515245");
  EXPECT_EQ(simplified("0 <= b * 48271", "for b in 0..n:"), "0 <= b * 48271");
  EXPECT_EQ(simplified("d < d + 1", "if d < 100:"), "true");
}

// Each of these is fine as written for sizes near 2^31, and would overflow if it were rearranged.
TEST(Overflow, IsNotIntroducedByARule) {
  constexpr std::string_view loop = "for b in 0..n:";
  EXPECT_EQ(simplified("n - b < m", loop), "n - b < m");
  EXPECT_EQ(simplified("0 < n - b - 1", loop), "b + 1 < n");
  EXPECT_EQ(simplified("(b % 3 * 1001 + x) % 3003", loop), "(b % 3 * 1001 + x) % 3003");
  EXPECT_EQ(simplified("((b - m * 3) * 1000 + x) // 3000", loop), "(b * 1000 + x - m * 3000) // 3000");
}

TEST(Memory, IsNotAssumedToKeepItsValue) {
  EXPECT_EQ(simplified("a[0, 0] < 4 and x < 4", "if a[0, 0] < 4 and x < 4:"), "a[0, 0] < 4");
  EXPECT_EQ(simplified("v - a[0, 0]", "let v = a[0, 0]"), "v - a[0, 0]");
}

TEST(Floats, AreLeftAlone) {
  EXPECT_EQ(simplified("f * 0.0 + 0.0", "let f = float32(d)"), "f * 0.0 + 0.0");
  EXPECT_EQ(simplified("not (f < 1.0)", "let f = float32(d)"), "not (f < 1.0)");
}

TEST(LinearForms, ListEachAtomOnce) {
  const auto [facts, value] = query({}, "2 * (x - e // 2) + x + 5");
  const arith::LinearForm form = arith::linear_form(value);
  ASSERT_EQ(form.terms.size(), 2);
  EXPECT_EQ(form.terms[0].coefficient, 3);
  EXPECT_EQ(form.terms[1].coefficient, -2);
  EXPECT_EQ(to_string(arith::to_expr(form, value.type())), "x * 3 - e // 2 * 2 + 5");
  EXPECT_EQ(arith::evaluate(value, [](const ir::Expr&) { return std::optional<int64_t>(7); }), 20);
  EXPECT_EQ(arith::evaluate(value, [](const ir::Expr&) { return std::optional<int64_t>(); }), std::nullopt);
}

}  // namespace
}  // namespace tilewright::test
