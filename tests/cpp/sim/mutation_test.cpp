// Shows that the checker can fail. Each barrier, wait and fence of a lowered kernel is deleted in turn,
// and each field of each descriptor is corrupted. That must give a finding or a wrong result.
#include <algorithm>
#include <cstdio>
#include <map>
#include <random>

#include "ir/make.h"
#include "ir/traverse.h"
#include "sim/machine/numbers.h"
#include "sim/simulate.h"
#include "targets/cuda/lower.h"

namespace tilewright::test {
namespace {

using ir::Op;

// With a dynamic grid these become persistent on Hopper, where the waits that part one tile from the next are needed.
constexpr const char* matmul = R"(
argument a: global float16[tiles * 128, 320]
argument b: global float16[320, 128]
argument out: global float16[tiles * 128, 128]
symbol tiles: int32
kernel matmul(block in 0..tiles; tx in 0..128):
  buffer left: shared float16[128, 64]
  buffer right: shared float16[64, 128]
  buffer total: fragment float32[128, 128]
  fill [total] (0.0)
  for step in 0..5 {stages=4}:
    copy [a[block * 128 +: 128, step * 64 +: 64], left]
    copy [b[step * 64 +: 64, 0 +: 128], right]
    gemm [left, right, total] (false) {policy="square"}
  copy [total, out[block * 128 +: 128, 0 +: 128]]
)";

constexpr const char* attention = R"(
argument q: global float16[tiles * 192, 64]
argument k: global float16[320, 64]
argument v: global float16[320, 64]
argument out: global float16[tiles * 192, 64]
symbol tiles: int32
option fast_math = true
kernel attention(block in 0..tiles; tx in 0..384):
  buffer queries: shared float16[192, 64]
  buffer keys: shared float16[64, 64]
  buffer values: shared float16[64, 64]
  buffer logits: fragment float32[192, 64]
  buffer weights: fragment float16[192, 64]
  buffer mixed: fragment float32[192, 64]
  buffer peak: fragment float32[192]
  buffer decay: fragment float32[192]
  buffer mass: fragment float32[192]
  copy [q[block * 192 +: 192, 0 +: 64], queries]
  fill [mixed] (0.0)
  fill [mass] (0.0)
  fill [peak] (-inf)
  for step in 0..5 {stages=2}:
    copy [k[step * 64 +: 64, 0 +: 64], keys]
    copy [v[step * 64 +: 64, 0 +: 64], values]
    gemm [queries, keys, logits] (true) {policy="full_row", transpose_b=1}
    copy [peak, decay]
    reduce [logits, peak] {axis=1, combiner="max"}
    parallel i in 0..192:
      decay[i] = exp2(decay[i] - peak[i])
      mass[i] = mass[i] * decay[i]
    parallel i in 0..192, j in 0..64:
      logits[i, j] = exp2(logits[i, j] - peak[i])
    reduce [logits, mass] {axis=1, combiner="sum"}
    copy [logits, weights]
    parallel i in 0..192, j in 0..64:
      mixed[i, j] = mixed[i, j] * decay[i]
    gemm [weights, values, mixed] (false) {policy="full_row"}
  parallel i in 0..192, j in 0..64:
    mixed[i, j] = mixed[i, j] / mass[i]
  copy [mixed, out[block * 192 +: 192, 0 +: 64]]
)";

struct Mutant {
  size_t position;          // Of the statement, among all in the kernel.
  std::string change;       // "delete", "start" or an attribute's name.
  std::string_view excuse;  // Why it may make no difference on the hardware either.
};

bool synchronizes(const Op& op) {
  const std::string_view name = op.info->name;
  return std::ranges::any_of(std::array{"sync", "barrier", "wait", "fence", "commit", "arrive"},
                             [&](std::string_view word) { return name.find(word) != std::string_view::npos; }) &&
         !op.is(ir::ops::launch_wait);
}

// Where a statement stands.
struct Context {
  bool is_in_main_loop = false;
  bool is_after_product = false;  // With no wait since.
};

// The compiler places these without proving that they are needed, since they cost next to nothing.
std::string_view excuse_for_synchronization(const Op& op, const Context& context) {
  namespace ops = ir::ops;
  if (op.is(cuda::ops::wgmma_fence) && context.is_after_product)
    return "a second fence with no register touched since the first";
  if (context.is_in_main_loop) return {};
  if (op.is(ops::async_wait) || op.is(ops::async_commit)) return "a copy group that the main loop's waits cover";
  if (op.is(ops::barrier_wait) && op.regions.size() == 1) return "a wait for a free slot that another ring's implies";
  return {};
}

std::string_view excuse_for_field(const Op& op, const std::string& field) {
  if (!field.ends_with("_leading")) return {};
  const std::string side = field.substr(0, 1);
  const int64_t extent = side == "a" ? 64 : op.attributes.integer("n");
  const int64_t row_bytes = op.attributes.flag(side + "_transpose") ? 2 * extent : 32;
  return row_bytes <= op.attributes.integer(side + "_swizzle") ? "the leading offset of an operand in one panel" : "";
}

constexpr auto is_serial_loop = [](const Op& op) {
  return op.is(ir::ops::loop) && op.attributes.text("kind", "serial") == "serial";
};

// Numbers the statements as `edit_each_op` meets them.
struct MutantFinder {
  void visit(const ir::Block& block, bool is_in_main_loop) {
    for (const Op& op : block) {
      const Context context{is_in_main_loop, is_after_product};
      if (synchronizes(op)) mutants.push_back({position, "delete", excuse_for_synchronization(op, context)});
      if (op.is(ir::ops::bulk_store_commit)) last_commits.push_back(mutants.size() - 1);
      if (op.is(ir::ops::bulk_store_wait) && op.attributes.integer("pending") > 0) last_commits.clear();
      if (op.attributes.has("pending"))
        mutants.push_back({position, "pending", excuse_for_synchronization(op, context)});
      if (op.info->is_async_proxy) {
        mutants.push_back({position, "start"});
        for (const auto& [name, value] : op.attributes.entries())
          mutants.push_back({position, name, excuse_for_field(op, name)});
      }
      ++position;
      is_after_product = op.is(cuda::ops::wgmma) || (is_after_product && !op.is(ir::ops::gemm_wait));
      for (const ir::Block& inner : op.blocks) {
        visit(inner, is_in_main_loop || (is_serial_loop(op) && !ir::any_op(inner, is_serial_loop)));
      }
    }
  }

  std::vector<Mutant> mutants;
  std::vector<size_t> last_commits;  // Of stores, with no later wait that counts groups.
  size_t position = 0;
  bool is_after_product = false;
};

// Each wrong value is one that the hardware accepts, so validation alone does not catch it.
void corrupt(Op& op, const std::string& field) {
  const int64_t value = field == "box" ? 0 : op.attributes.integer(field);
  if (field == "delete") {
    op = ir::make_group("deleted", {});
  } else if (field == "start") {
    ir::Expr& start = op.regions[1].starts.back();
    start = start + 64;
  } else if (field == "box") {
    std::vector<int64_t> box = op.attributes.list("box");
    box[box.size() - 2] /= 2;
    op.attributes.set("box", box);
  } else if (field.ends_with("swizzle")) {
    op.attributes.set(field, value == 16 ? 32 : op.is(cuda::ops::wgmma) ? value / 2 : 16);
  } else if (field.ends_with("transpose")) {
    op.attributes.set(field, 1 - value);
  } else {
    op.attributes.set(field, field == "pending" ? value + 1 : field == "n" ? value - 8 : value ^ 128);
  }
}

class Experiment {
 public:
  Experiment(const char* text, int architecture)
      : program_(cuda::lower(parse(text), {architecture}, cuda::Variant::aligned)),
        most_tiles_(architecture < 90 ? 1 : 3) {
    constexpr size_t most_elements = size_t{3} * 128 * 320;
    std::minstd_rand random(1);
    for (size_t parameter = 0; parameter + 1 < program_.parameters.size(); ++parameter) {
      std::vector<uint16_t>& tensor = tensors_.emplace_back(most_elements);
      for (uint16_t& value : tensor) {
        value =
            static_cast<uint16_t>(sim::encode(ir::Scalar::float16, static_cast<double>(random() % 1024) / 1024 - 0.5));
      }
    }
  }

  // Returns the mutants that got through with no excuse.
  std::vector<std::string> run() {
    std::map<int, std::vector<uint16_t>> expected;
    for (const int tiles : {1, most_tiles_}) {
      EXPECT_EQ(launch(program_, tiles), "");
      expected[tiles] = tensors_.back();
    }
    std::map<std::string, int> counts;
    std::vector<std::string> survivors;
    MutantFinder finder;
    finder.visit(program_.kernels[0].body, false);
    for (size_t index = 0; index + 1 < finder.last_commits.size(); ++index) {
      finder.mutants[finder.last_commits[index]].excuse = "stores that the next commit takes before the last wait";
    }
    for (const Mutant& mutant : finder.mutants) {
      ir::Program mutated = program_;
      Op original;
      size_t position = 0;
      ir::edit_each_op(mutated.kernels[0].body, [&](Op& op) {
        if (position++ != mutant.position) return;
        original = op;
        corrupt(op, mutant.change);
      });
      std::string outcome = "a finding";
      // A tile's stores may be put off until the next tile, so one tile does not reach them all.
      const int tiles = synchronizes(original) || original.is(cuda::ops::tma_store) ? most_tiles_ : 1;
      if (launch(mutated, tiles).empty())
        outcome = tensors_.back() != expected[tiles] ? "a wrong result" : mutant.excuse;
      if (outcome.empty())
        survivors.push_back(format("{} at {}: {}", mutant.change, mutant.position, to_string(original)));
      ++counts[format("{}: {}", synchronizes(original) ? "synchronisation" : "descriptor", outcome)];
    }
    for (const auto& [outcome, count] : counts) std::printf("%4d  %s\n", count, outcome.c_str());
    EXPECT_GT(counts["synchronisation: a finding"], 5);
    return survivors;
  }

 private:
  // With one processor, a persistent block takes all the tiles.
  std::string launch(const ir::Program& program, int tiles) {
    std::ranges::fill(tensors_.back(), 0);
    std::vector<uint64_t> slots;
    for (const std::vector<uint16_t>& tensor : tensors_) slots.push_back(slot_of(tensor));
    slots.push_back(tiles);
    return simulate(program, slots, {.check = true, .processors = 1});
  }

  ir::Program program_;
  int most_tiles_;  // Enough for a persistent block to use every slot of its rings again.
  std::vector<std::vector<uint16_t>> tensors_;
};

const std::vector<std::string> none;

TEST(Mutation, MatmulOnHopper) { EXPECT_EQ(Experiment(matmul, 90).run(), none); }
TEST(Mutation, MatmulOnAmpere) { EXPECT_EQ(Experiment(matmul, 80).run(), none); }
TEST(Mutation, AttentionOnHopper) { EXPECT_EQ(Experiment(attention, 90).run(), none); }
TEST(Mutation, AttentionOnAmpere) { EXPECT_EQ(Experiment(attention, 80).run(), none); }

}  // namespace
}  // namespace tilewright::test
