#include "builder/random.h"

#include <numbers>

#include "builder/control.h"
#include "builder/memory.h"
#include "builder/scalars.h"

namespace tilewright::builder {
namespace {

// The uint32 slots of a thread's state. A counter gives four words, which are handed out in turn.
enum Slot : int { key = 0, counter = 2, words = 6, next_word = 10, is_ready = 11, slot_count = 12 };

Expr word(int64_t value) { return ir::integer(Scalar::uint32, value); }

class Generator {
 public:
  explicit Generator(Builder& builder) : builder_(builder), state_(builder.kernel().random_state) {
    if (!state_) throw builder.error("random numbers are drawn before T.rng_init");
  }

  Expr get(int slot) const { return ir::load(state_, {slot}); }
  void set(int slot, const Expr& value) const { store(builder_, ir::point(state_, {slot}), value); }

  void set_pair(int slot, const Expr& value) const {
    const Expr wide = builder_.bind("wide", convert(builder_, Scalar::uint64, value));
    set(slot, wide);
    set(slot + 1, ir::binary(ExprKind::shift_right, wide, 32));
  }

  Expr draw() const {
    when(builder_, ir::equal(get(is_ready), 0), [&] { refill(); });
    const Expr position = builder_.bind("position", get(next_word));
    Expr drawn = get(words);
    for (int index = 1; index < 4; ++index) drawn = ir::select(ir::equal(position, index), get(words + index), drawn);
    drawn = builder_.bind("drawn", drawn);
    set(next_word, (position + 1) % 4);
    set(is_ready, position < 3);
    return drawn;
  }

 private:
  void refill() const {
    for (int index = 0; index < 4; ++index) set(words + index, get(counter + index));
    for_each_index(builder_, {10}, "unrolled", [&](const Exprs& round) {
      Exprs old;
      for (int index = 0; index < 4; ++index) old.push_back(builder_.bind("word", get(words + index)));
      const auto mix = [&](int into, const Expr& factor, int from, const Expr& key_step) {
        const Expr round_key = get(key + into / 2) + ir::cast(Scalar::uint32, round[0]) * key_step;
        set(words + into, ir::call("multiply_high", Scalar::uint32, {factor, old[from]}) ^ old[into + 1] ^ round_key);
        set(words + into + 1, factor * old[from]);
      };
      mix(0, word(0xCD9E8D57), 2, word(0x9E3779B9));
      mix(2, word(0xD2511F53), 0, word(0xBB67AE85));
    });
    set(counter, get(counter) + 1);
    set(counter + 1, get(counter + 1) + ir::cast(Scalar::uint32, ir::equal(get(counter), 0)));
  }

  Builder& builder_;
  Buffer state_;
};

Expr uniform(Builder& builder, Type type) {
  const Generator generator(builder);
  Expr bits = generator.draw();
  double unit = 0x1p-32;
  if (type == Scalar::float64) {
    bits = ir::cast(Scalar::uint64, bits) ^
           ir::binary(ExprKind::shift_left, ir::cast(Scalar::uint64, generator.draw()), 21);
    unit = 0x1p-53;
  }
  return ir::cast(type, bits) * ir::real(type, unit) + ir::real(type, unit / 2);
}

}  // namespace

void seed_random(Builder& builder, const Expr& seed, const Expr& sequence, const Expr& offset) {
  if (!builder.kernel().random_state) {
    builder.kernel().random_state = allocate_named(builder, "random_state", Space::local, Scalar::uint32, {slot_count});
  }
  const Generator generator(builder);
  const Expr draws = builder.bind("draws", convert(builder, Scalar::uint64, offset));
  generator.set_pair(key, seed);
  generator.set_pair(counter, draws / 4);
  generator.set_pair(counter + 2, sequence);
  generator.set(next_word, draws % 4);
  generator.set(is_ready, 0);
}

Expr random_bits(Builder& builder) {
  return builder.defer_draw(Scalar::uint32, [](Builder& inner) { return Generator(inner).draw(); });
}

Expr random_float(Builder& builder, Type type, bool is_normal) {
  if (type != Scalar::float32 && type != Scalar::float64) throw builder.error("a random float has 32 or 64 bits");
  return builder.defer_draw(type, [type, is_normal](Builder& inner) {
    Expr first = uniform(inner, type);
    if (!is_normal) return first;
    // Box and Muller's transform.
    const Expr radius = ir::call("sqrt", type, {ir::real(type, -2) * ir::call("log", type, {first})});
    const Expr turn = convert(inner, type, ir::real(Scalar::float64, 2 * std::numbers::pi));
    return radius * ir::call("sin", type, {uniform(inner, type) * turn});
  });
}

Expr broadcast_draws(Builder& builder, const Expr& value, Type type) {
  if (value.type().lanes > 1 || type.lanes == 1 || !builder.has_draws(value)) return convert(builder, type, value);
  Exprs lanes{value};
  while (std::ssize(lanes) < type.lanes) lanes.push_back(builder.redrawn(value));
  return pack_lanes(builder, lanes);
}

}  // namespace tilewright::builder
