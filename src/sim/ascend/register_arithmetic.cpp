// The instructions that compute lane by lane.
#include <algorithm>
#include <cmath>
#include <cstring>

#include "sim/ascend/bulk.h"
#include "sim/ascend/register.h"
#include "targets/ascend/ops.h"

namespace tilewright::sim::npu {
namespace {

// A float is computed in double, which holds every sum, product, quotient and root well enough to round it once.
struct Arithmetic {
  std::string_view name;
  double (*real)(double a, double b, double c) = nullptr;
  uint64_t (*whole)(int64_t a, int64_t b, int64_t c) = nullptr;  // It takes floats' bits if there is no `real`.
};

double larger(double a, double b) { return std::isnan(a) || a > b || (a == b && !std::signbit(a)) ? a : b; }

// Rounded to odd, so that the rounding to the lane's type is the only one that counts.
double fused(double a, double b, double c) {
  const double product = a * b;
  const double sum = product + c;
  const double part = sum - product;
  const double lost = (product - (sum - part)) + (c - part);
  const bool is_final = !std::isfinite(sum) || lost == 0 || bits_of(sum) % 2 == 1;
  return is_final ? sum : std::nextafter(sum, lost * INFINITY);
}

uint64_t shifted_left(int64_t value, int64_t distance) {
  return distance >= 0 ? static_cast<uint64_t>(value) << std::min<int64_t>(distance, 32)
                       : value >> std::min<int64_t>(-distance, 32);
}

constexpr auto arithmetic = [] {
  using R = double;
  using I = int64_t;
  using U = uint64_t;
  return std::to_array<Arithmetic>({
      // clang-format off
      {"vadd", [](R a, R b, R) { return a + b; }, [](I a, I b, I) -> U { return a + b; }},
      {"vsub", [](R a, R b, R) { return a - b; }, [](I a, I b, I) -> U { return a - b; }},
      {"vmul", [](R a, R b, R) { return a * b; }, [](I a, I b, I) -> U { return static_cast<U>(a) * b; }},
      {"vdiv", [](R a, R b, R) { return a / b; }, [](I a, I b, I) -> U { return b == 0 ? -1 : a / b; }},
      {"vmax", [](R a, R b, R) { return larger(a, b); }, [](I a, I b, I) -> U { return std::max(a, b); }},
      {"vmin", [](R a, R b, R) { return -larger(-a, -b); }, [](I a, I b, I) -> U { return std::min(a, b); }},
      {"vabs", [](R a, R, R) { return std::fabs(a); }, [](I a, I, I) -> U { return std::abs(a); }},
      {"vneg", [](R a, R, R) { return -a; }, [](I a, I, I) -> U { return -a; }},
      {"vrelu", [](R a, R, R) { return larger(a, 0); }, [](I a, I, I) -> U { return std::max<I>(a, 0); }},
      {"vmula", [](R a, R b, R c) { return fused(b, c, a); }, [](I a, I b, I c) -> U { return a + static_cast<U>(b) * c; }},
      {"vaxpy", [](R a, R b, R c) { return fused(b, c, a); }},
      {"vmadd", fused},
      {"vexp", [](R a, R, R) { return std::exp(a); }},
      {"vexpdif", [](R a, R b, R) { return std::exp(static_cast<R>(static_cast<float>(a - b))); }},
      {"vln", [](R a, R, R) { return std::log(a); }},
      {"vsqrt", [](R a, R, R) { return std::sqrt(a); }},
      {"vabsdif", [](R a, R b, R) { return std::fabs(a - b); }},
      {"vlrelu", [](R a, R b, R) { return a < 0 ? a * b : a; }},
      {"vprelu", [](R a, R b, R) { return a < 0 ? a * b : a; }},
      {"vdup", nullptr, [](I a, I, I) -> U { return a; }},
      {"vshl", nullptr, [](I a, I b, I) { return shifted_left(a, b); }},
      {"vshr", nullptr, [](I a, I b, I) { return shifted_left(a, -b); }},
      // clang-format on
  });
}();

// A final "s" takes a scalar in place of the last register.
const Arithmetic* find_arithmetic(std::string_view name) {
  for (const Arithmetic& entry : arithmetic) {
    if (entry.name == name || (name.ends_with('s') && entry.name == name.substr(0, name.size() - 1))) return &entry;
  }
  return nullptr;
}

// The same function of whole registers of float32, where there is one.
FloatFunction find_whole_function(std::string_view name) {
  static constexpr auto names = std::to_array<std::pair<std::string_view, std::string_view>>({{"vadd", "add"},
                                                                                              {"vsub", "subtract"},
                                                                                              {"vmul", "multiply"},
                                                                                              {"vdiv", "divide"},
                                                                                              {"vabs", "abs"},
                                                                                              {"vexp", "exp"}});
  if (name == "vexpdif") {
    return [](std::span<float> left, const float* right) {
      static const std::array steps{find_float_function("subtract"), find_float_function("exp")};
      for (const FloatFunction step : steps) step(left, right);
    };
  }
  if (name == "vmax") {
    return [](std::span<float> left, const float* right) {
      // The two differ only between zeros of opposite signs.
      static const FloatFunction maximum = find_float_function("maximum");
      int zeros = 0;
      for (int64_t lane = 0; lane < register_bytes / 4; ++lane) zeros += left[lane] == 0 ? 1 : 0;
      if (zeros == 0) return maximum(left, right);
      for (float& value : left) value = static_cast<float>(larger(value, *right++));
    };
  }
  const auto* found = std::ranges::find(names, name, [](const auto& entry) { return entry.first; });
  return found == names.end() ? nullptr : find_float_function(found->second);
}

// The registers, and then the scalar.
class Lanes {
 public:
  explicit Lanes(const VectorInstruction& instruction) : scalars_(instruction.work().operands) {
    registers_.reserve(instruction.sources());
    for (size_t index = 0; index < instruction.sources(); ++index) registers_.push_back(instruction.source(index));
  }

  Number get(size_t operand, int64_t lane) const {
    if (operand < registers_.size()) return registers_[operand].get(lane);
    return operand == registers_.size() && !scalars_.empty() ? scalars_.front() : Number{};
  }
  const Register& first() const { return registers_.front(); }

 private:
  std::vector<Register> registers_;
  std::span<const Number> scalars_;
};

void compute_floats(const VectorInstruction& instruction, FloatFunction function) {
  Register result = instruction.source(0);
  Register other = instruction.sources() > 1 ? instruction.source(1) : instruction.blank();
  if (instruction.sources() == 1 && !instruction.work().operands.empty()) other.fill(instruction.work().operands[0]);
  function(result.floats(), other.floats().data());
  const bool is_meaningful = result.is_meaningful() && other.is_meaningful();
  for (int64_t lane = 0; !is_meaningful && lane < result.lanes(); ++lane) {
    const Number value = result.get(lane);
    result.set(lane, {value.bits, either(value.origin, other.get(lane).origin)});
  }
  instruction.finish_masked(result);
}

void compute_lanes(const VectorInstruction& instruction, const Arithmetic& function) {
  const Lanes lanes(instruction);
  Register result = instruction.blank();
  const Scalar type = result.type;
  const bool is_real = ir::Type(type).is_float() && function.real != nullptr;
  for (int64_t lane = 0; lane < result.lanes(); ++lane) {
    const Number a = lanes.get(0, lane);
    const Number b = lanes.get(1, lane);
    const Number c = lanes.get(2, lane);
    const uint64_t bits =
        is_real ? encode(type, function.real(decode(type, a.bits), decode(type, b.bits), decode(type, c.bits)))
                : function.whole(a.integer(), b.integer(), c.integer());
    Origin origin = either(a.origin, either(b.origin, c.origin));
    if (origin != 0 && !is_real) {
      // Kernels leave a whole number out of a sum by giving it the weight 0.
      const auto is_zero = [](Number factor) { return factor.bits == 0 && factor.origin == 0; };
      if (function.name == "vmul" && (is_zero(a) || is_zero(b))) origin = 0;
      if (function.name == "vmula" && (is_zero(b) || is_zero(c))) origin = a.origin;
    }
    result.set(lane, {bits, origin});
  }
  instruction.finish_masked(result);
}

// Byte by byte, because kernels mask the meaningless part of a lane away.
void combine_bits(const VectorInstruction& instruction) {
  const std::string_view name = instruction.name().substr(1);
  const Register a = instruction.source(0);
  const Register b = instruction.source(instruction.sources() - 1);
  const unsigned ones = a.type == Scalar::boolean ? 1 : 0xFF;
  const bool is_and = name == "and";
  const bool is_or = name == "or";
  const auto decides = [&](const Register& side, int64_t byte) {
    return side.origins[byte] == 0 && ((is_and && side.bytes[byte] == 0) || (is_or && side.bytes[byte] == ones));
  };
  Register result = instruction.blank();
  const auto each = [&](auto function) {
    for (int64_t byte = 0; byte < register_bytes; ++byte) result.bytes[byte] = function(a.bytes[byte], b.bytes[byte]);
  };
  if (is_and) each(std::bit_and());
  if (is_or) each(std::bit_or());
  if (name == "xor") each(std::bit_xor());
  if (name == "not") each([&](uint8_t x, uint8_t) { return x ^ ones; });
  const bool is_meaningful = a.is_meaningful() && b.is_meaningful();
  for (int64_t byte = 0; !is_meaningful && byte < register_bytes; ++byte) {
    if (!decides(a, byte) && !decides(b, byte)) result.origins.set(byte, either(a.origins[byte], b.origins[byte]));
  }
  instruction.finish_masked(result);
}

void compare_lanes(const VectorInstruction& instruction) {
  const std::string_view mode = instruction.name().substr(instruction.name().size() - 2);
  const bool if_less = mode[0] == 'l' || mode == "ne";
  const bool if_greater = mode[0] == 'g' || mode == "ne";
  const bool if_equal = mode == "eq" || mode == "le" || mode == "ge";
  const Lanes lanes(instruction);
  const Register& first = lanes.first();
  Register result = instruction.blank();
  for (int64_t lane = 0; lane < first.lanes(); ++lane) {
    const Number a = lanes.get(0, lane);
    const Number b = lanes.get(1, lane);
    const double x = decode(first.type, a.bits);
    const double y = decode(first.type, b.bits);
    const bool holds = x < y ? if_less : x > y ? if_greater : x == y ? if_equal : if_less && if_greater;
    result.set(lane * first.width, {holds ? 1U : 0U, either(a.origin, b.origin)});
  }
  instruction.finish_masked(result);
}

void compute_with_carry(const VectorInstruction& instruction) {
  const bool subtracts = instruction.name().starts_with("vsub");
  const Register a = instruction.source(0);
  const Register b = instruction.source(1);
  const Register given = instruction.source(instruction.sources() - 1);
  Register carries = instruction.blank(0);
  Register sums = instruction.blank(1);
  for (int64_t lane = 0; lane < a.lanes(); ++lane) {
    const Number carry = instruction.sources() == 3 ? given.get(lane * a.width) : Number{subtracts ? 1U : 0U};
    const uint64_t addend = static_cast<uint32_t>(subtracts ? ~b.get(lane).bits : b.get(lane).bits);
    const uint64_t total = static_cast<uint32_t>(a.get(lane).bits) + addend + carry.bits;
    const Origin origin = either(carry.origin, either(a.get(lane).origin, b.get(lane).origin));
    carries.set(lane * a.width, {total >> 32, origin});
    sums.set(lane, {total, origin});
  }
  instruction.finish_masked(carries, 0);
  instruction.finish_masked(sums, 1);
}

void multiply_long(const VectorInstruction& instruction) {
  const Register a = instruction.source(0);
  const Register b = instruction.source(1);
  for (size_t half = 0; half < 2; ++half) {
    Register result = instruction.blank(half);
    for (int64_t lane = 0; lane < a.lanes(); ++lane) {
      const uint64_t product = a.get(lane).bits * b.get(lane).bits;
      result.set(lane, {product >> (32 * half), either(a.get(lane).origin, b.get(lane).origin)});
    }
    instruction.finish_masked(result, half);
  }
}

// `mode` is the last letter of T.simd.vcvt's rounding.
uint64_t rounded_lane(Scalar to, double value, char mode, bool saturates) {
  if (!ir::Type(to).is_float()) {
    const double whole = mode == 'A'   ? std::round(value)
                         : mode == 'F' ? std::floor(value)
                         : mode == 'C' ? std::ceil(value)
                         : mode == 'Z' ? std::trunc(value)
                                       : std::nearbyint(value);
    return encode(saturates ? to : Scalar::int64, whole);
  }
  uint64_t bits = encode(to, value, mode == 'F' ? Rounding::down : mode == 'C' ? Rounding::up : Rounding::nearest_even);
  if (mode == 'Z' || mode == 'O' || mode == 'A') {
    const uint64_t inner = encode(to, value, Rounding::toward_zero);
    const double below = decode(to, inner);
    if (mode != 'A') bits = mode == 'O' && below != value ? inner | 1 : inner;
    if (mode == 'A' && value - below == decode(to, inner + 1) - value) bits = inner + 1;
  }
  return saturates && std::isinf(decode(to, bits)) ? bits - 1 : bits;
}

// Lanes stay where they lie, so the narrower type has only one of each two or four.
void convert_lanes(const VectorInstruction& instruction) {
  Register source = instruction.source(0);
  Register result = instruction.blank();
  const int source_bits = ir::Type(source.type).bits();
  const int result_bits = ir::Type(result.type).bits();
  // Widening a float is exact, and so keeps an infinity.
  const bool saturates =
      instruction.encoding().saturates && (result_bits <= source_bits || !ir::Type(result.type).is_float());
  const int64_t part = instruction.encoding().part;
  const char mode = instruction.mode().back();
  std::array<uint8_t, register_bytes / 2> halves;
  if (source.type == Scalar::float32 && mode == 'R' && !saturates && source.is_meaningful() &&
      instruction.has_all_lanes(source.width) && narrow(result.type, source.floats(), halves.data())) {
    for (int64_t lane = 0; lane < register_bytes / 4; ++lane) {
      std::memcpy(&result.bytes[4 * lane + 2 * part], &halves[2 * lane], 2);
    }
    return instruction.finish(result);
  }
  const int wide_bits = std::max(source_bits, result_bits);
  for (int64_t lane = 0; lane < register_bytes * 8 / wide_bits; ++lane) {
    const auto place = [&](int bits) {
      return bits == wide_bits ? lane : bits == 4 ? lane / 2 * 4 + part : lane * (wide_bits / bits) + part;
    };
    const int64_t byte = place(source_bits) * source.width;
    Number value = source.get(place(source_bits));
    if (source_bits == 4) value.bits = value.bits >> (lane % 2 * 4) & 0xF;
    value.bits = rounded_lane(result.type, decode(source.type, value.bits), mode, saturates);
    if (!instruction.is_active(byte)) value = {};
    value.origin = either(value.origin, instruction.mask_origin(byte));
    if (result_bits == 4 && lane % 2 == 1) {
      const Number low = result.get(place(4));
      value = {low.bits | value.bits << 4, either(low.origin, value.origin)};
    }
    result.set(place(result_bits), value);
  }
  instruction.finish(result);
}

}  // namespace

Model find_register_model(const ir::Op& op) {
  if (!op.is(ascend::ops::simd) && !op.is(ascend::ops::simd_pair) && !op.is(ascend::ops::simd_fence)) return nullptr;
  const ir::Attributes& attributes = op.attributes;
  const Encoding encoding{attributes.text("instruction"), attributes.text("mode"),     attributes.integer("bits") / 8,
                          attributes.flag("masked"),      attributes.flag("saturate"), attributes.integer("part")};
  const auto model_of = [&](auto run) -> Model {
    return [encoding, run](const Work& work) { run(VectorInstruction(work, encoding)); };
  };
  const std::string_view name = encoding.name;
  const std::string_view stem = name.substr(1);
  if (stem == "and" || stem == "or" || stem == "xor" || stem == "not") return model_of(combine_bits);
  if (name.starts_with("vcmp")) return model_of(compare_lanes);
  if (name.starts_with("vaddc") || name.starts_with("vsubc")) return model_of(compute_with_carry);
  if (name == "vmull") return model_of(multiply_long);
  if (name == "vcvt") return model_of(convert_lanes);
  if (const Arithmetic* function = find_arithmetic(name)) {
    const bool is_single = op.regions[0].buffer->element.scalar == Scalar::float32;
    return model_of([function, whole = is_single ? find_whole_function(function->name)
                                                 : nullptr](const VectorInstruction& instruction) {
      whole != nullptr ? compute_floats(instruction, whole) : compute_lanes(instruction, *function);
    });
  }
  const LaneModel run = find_lane_model(name) != nullptr ? find_lane_model(name) : find_register_memory_model(name);
  return run != nullptr ? model_of(run) : nullptr;
}

}  // namespace tilewright::sim::npu
