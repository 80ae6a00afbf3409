#include <random>

#include "ir/make.h"
#include "ir/ops.h"
#include "support/ir_test.h"

namespace tilewright::test {
namespace {

// As the printer writes it, with every piece of syntax.
constexpr std::string_view sample = R"(program sample:
  argument a: global float32[n, 96] strides [s, 1]
  argument table: global pointer[4]
  argument scale: float16
  output b: global bfloat16[n * 2]
  scratch t: global int32[]
  symbol n: int32
  symbol s: int64
  returns b
  processors processors
  assumes 0 < n
  requires s % 4 == 0
  tensor_alignment 16
  option fast_math = true
  option implicit_barriers = false
  compile_flag "-O3"
  disable "tma"
  foreign_source "a \"b\"\n\\\x09\xc3"
  kernel first(bx in 0..n, by in 0..2; tx in 0..128) cluster [2, 1, 1] {block_order="row", block_order_panel=4}:
    buffer row: shared float32[96] at 0 align 128
    buffer rows: shared float16[12, 16] view row at 0
    buffer bar: shared uint64[2] compiler
    buffer f: fragment float32[12, 12]
    buffer sums: fragment float32[12]
    buffer r: reducer float32[12]
    buffer v: local int32[1] scratch
    variable m: int32
    buffer p: global float32[m]
    i: int32, j: int32, k: int32 = annotate_layout [f] (i, j) {kind="fragment", replicas=1}:
      pass
    let m = n + 1
    bind_pointer [p] (table[bx % 4])
    barrier_init [bar] {counts=[1, 128]}
    copy [a[bx +: 1, 0 +: 96], row]
    gemm [rows, rows, f] (true) {transpose_b=1}
    reduce [f, sums] {axis=1, clear=1, combiner="max"}
    reducer_init [r] {combiner="sum"}
    parallel i in 0..12, j in 0..12 like [f] {coalesced_width=2}:
      f[i, j] = select(i < j and not (j == 3), -inf, exp(f[i, j]) / -(1e-05))
      reducer_update [r[i]] (f[i, j]) {combiner="sum"}
    for i: int64 in 0..3 {kind="unrolled"}:
      let x = row.float32x4[i * 32 - (i - 1)] * vector(2.0, 0.1, nan, -0.0)
      y: float32 = shuffle (lane(x, 1), 1, 32, 4294967295_uint32) {mode="xor"}
      if isnan.bool(y) or (tx < 32) == (by <= 1):
        b[min(tx, 3) << 1 | ~tx & 7 ^ 1] = bfloat16(y) + 1.5_bfloat16
        continue
      else:
        t[] = truncate_divide(reinterpret.int32(y), -2147483648) // -tx
    while v[0] != 0:
      call_foreign (&p[0], scale, 0.1_float64, 18446744073709551615_uint64) {function="f"}
      break
    team {count=32, first=32}:
      cuda.mbarrier_init [bar[0]] (1)
      sync_threads
  kernel second(tx in 0..1):
    pass
)";

std::string headline_in_kernel(std::string_view statement) {
  const std::string text = format(R"(
argument a: global float32[8, 8]
kernel k(tx in 0..64):
  buffer s: shared float32[8]
  buffer r: reducer float32[8]
  buffer p: global int32[8]
  {})",
                                  statement);
  return headline_of([&] { parse(text); });
}

std::string repeated(std::string_view text, int count) {
  std::string result;
  for (int index = 0; index < count; ++index) result += text;
  return result;
}

TEST(Text, RoundTrips) { EXPECT_EQ(to_string(parse(sample)), sample); }

TEST(Text, NamesBecomeUniqueIdentifiers) {
  ir::Block block;
  for (const char* name : {"x", "x", "copy", "2 b", "inf", ""}) block.push_back(ir::make_let(ir::variable(name), 1));
  EXPECT_EQ(to_string(block), "let x = 1\nlet x_1 = 1\nlet copy_1 = 1\nlet _2_b = 1\nlet inf_1 = 1\nlet _ = 1\n");
}

TEST(Text, NamesAreFreeAgainAfterTheirScope) {
  const auto let = [](const char* name) { return ir::make_let(ir::variable(name), 1); };
  const ir::Block block{let("x"), let("x_2"), ir::make_branch(ir::boolean(true), {let("x"), let("x")}), let("x")};
  EXPECT_EQ(to_string(block), "let x = 1\nlet x_2 = 1\nif true:\n  let x_1 = 1\n  let x_3 = 1\nlet x_1 = 1\n");
}

TEST(Text, ErrorsPointIntoTheText) {
  EXPECT_EQ(error_of([] { parse("kernel k(tx in 0..4):\n  let x = tx + y"); }),
            "error: `y` is not defined here\n  --> <ir>:2:16\n 2 | let x = tx + y\n   |              ^");
  EXPECT_EQ(headline_in_kernel("jump"), "there is no statement called `jump`");
  EXPECT_EQ(headline_in_kernel("let x = 300_int8"), "this is not a number of its type");
  EXPECT_EQ(headline_in_kernel("let tx = 1"), "`tx` is already defined");
  EXPECT_EQ(headline_in_kernel("if true:"), "expected an indented block");
  EXPECT_EQ(headline_in_kernel("print {message=\"open}"), "this string is not closed");
}

TEST(Text, DepthIsLimited) {
  for (const std::string_view piece : {"(", "-", "not ", "tx + ", "min(tx, ", "s["}) {
    EXPECT_EQ(headline_in_kernel("let x = " + repeated(piece, 20000)), "expected a shallower expression");
  }
  EXPECT_EQ(headline_in_kernel(repeated("if true: ", 20000)), "expected fewer nested statements");
}

TEST(Verify, NamesTheBrokenRule) {
  const std::vector<std::pair<std::string_view, std::string_view>> cases = {
      {"let x = a[0]", "`a[0]` needs 2 indices, not 1"},
      {"let x = s[0] + tx", "`s[0] + tx` cannot make float32 from (float32, int32)"},
      {"let x = s[1.0]", "`s[1.0]` cannot make float32 from (float32)"},
      {"let x = gamma(1.0)", "`gamma(1.0)` calls an unknown function"},
      {"let x = r[0]", "`r[0]` reads a reducer"},
      {"let x = p[0]", "p is used before a pointer is bound to it"},
      {"s[0] = 1", "`store` needs a value of the buffer's type"},
      {"if tx: pass", "`if` needs a boolean operand"},
      {"break", "`break` must be in a `for` or a `while`"},
      {"for i in 0..2: parallel j in 0..2: break", "`break` must be in a `for` or a `while`"},
      {"parallel i in 0..2: fill [s] (0.0)", "`fill` cannot be inside `parallel`"},
      {"copy [a, s]", "`copy` needs regions of the same extents"},
      {"copy [a]", "`copy` needs 2 regions"},
      {"gemm [a, a, a[0 +: 8, 0 +: 4]] (false)", "`gemm` needs matrices whose sides agree"},
      {"reduce [a, s] {axis=2, combiner=\"sum\"}", "`reduce` needs an axis of its source"},
      {"reduce [a, s] {combiner=1}", "`reduce` needs another kind of value for `combiner`"},
      {"barrier_wait [s[0]] (0)", "`barrier_wait` needs a barrier in a shared uint64 buffer"},
      {"team {first=32, count=64}: pass", "a team must lie within threads 0 to 63"},
      {"buffer v: shared int64[8] view s\n  pass", "v is larger than its base s"},
      {"buffer v: local int8[65536, 65536]\n  pass", "v has more than 268435456 elements"},
  };
  for (const auto& [statement, message] : cases) EXPECT_EQ(headline_in_kernel(statement), message);
}

TEST(Verify, ChecksScopesAndSharedOperands) {
  ir::Program program = parse("kernel k(tx in 0..4):\n  for i in 0..2: pass");
  ir::Block& body = program.kernels[0].body;
  const auto fault_with = [&](const ir::Expr& value) {
    body.resize(1);
    body.push_back(ir::make_let(ir::variable("x"), value));
    return headline_of([&] { ir::verify(program); });
  };
  EXPECT_EQ(fault_with(ir::Expr(body[0].results[0])), "`i` is not defined here");
  const ir::Buffer stray = ir::make_buffer({.name = "stray", .space = ir::Space::local, .shape = {1}});
  EXPECT_EQ(fault_with(ir::load(stray, {0})), "stray is neither a parameter nor among the kernel's buffers");
  ir::Expr doubled = program.kernels[0].thread_index;
  for (int step = 0; step < 60; ++step) doubled = doubled + doubled;
  EXPECT_EQ(fault_with(doubled), "this expression has more than 262144 nodes");
}

// Damaged text is refused with a CompileError, or it is a program whose printed form is a fixed point.
TEST(Text, SurvivesMutation) {
  std::mt19937 random(1);
  int accepted = 0;
  for (int trial = 0; trial < 3000; ++trial) {
    std::string text(sample);
    for (size_t edits = 1 + random() % 2; edits > 0; --edits) {
      const size_t place = random() % text.size();
      const size_t length = 1 + random() % 8;
      switch (random() % 4) {
        case 0: text.erase(place, length); break;
        case 1: text[place] = static_cast<char>(random()); break;
        case 2: text[place] = "0189-.,: ([\n"[random() % 12]; break;
        default: text.insert(place, sample.substr(random() % sample.size(), length));
      }
    }
    std::string printed;
    if (error_of([&] { printed = to_string(parse(text)); }) != "no error") continue;
    ++accepted;
    ASSERT_EQ(to_string(parse(printed)), printed) << text;
  }
  EXPECT_GT(accepted, 50);
}

}  // namespace
}  // namespace tilewright::test
