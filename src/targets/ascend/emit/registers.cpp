// The instructions of T.SimdVF, as the intrinsics that PTO's own 950 headers are written in.
#include <algorithm>

#include "ir/make.h"
#include "support/text.h"
#include "targets/ascend/emit/writer.h"
#include "targets/ascend/ops.h"
#include "targets/ascend/window.h"

namespace tilewright::ascend {
namespace {

using ir::Op;
using ir::Scalar;

bool is_among(std::string_view name, std::string_view names) {
  return std::ranges::count(split(names, " "), name) != 0;
}

class RegisterWriter {
 public:
  RegisterWriter(Writer& writer, const Op& op)
      : writer_(writer), op_(op), name_(op.attributes.text("instruction")), mode_(op.attributes.text("mode")) {}

  void write() {
    const int64_t bits = op_.attributes.integer("bits");
    if (name_ == "mem_bar") {
      writer_.line("mem_bar({});", mode_);
    } else if (name_ == "pset") {
      writer_.line("{} = pset_b{}({});", at(0), bits, mode_);
    } else if (name_ == "plt") {
      writer_.line("{{ uint32_t tw_count = {}; {} = plt_b{}(tw_count, POST_UPDATE); }}", op_.operands[0], at(0), bits);
    } else if (name_ == "vmov") {
      writer_.line("{} = {};", at(0), at(1));
    } else if (std::ranges::any_of(op_.regions, [&](const ir::Region& region) { return is_memory(region); })) {
      access_memory(bits);
    } else if (const std::string_view routine = precise_routine(); !routine.empty()) {
      compute_precisely(routine);
    } else {
      compute(bits);
    }
  }

 private:
  bool is_memory(const ir::Region& region) const {
    return writer_.kernel.placements.contains(ir::storage_of(region.buffer));
  }
  ir::Type element(size_t index) const { return op_.regions[index].buffer->element; }

  std::string at(size_t index) const { return at(index, element(index)); }
  std::string at(size_t index, ir::Type type) const {
    const ir::Region& region = op_.regions[index];
    const ir::Buffer& storage = ir::storage_of(region.buffer);
    std::string text = writer_.name(storage);
    if (storage->shape.size() > 1) {
      text += format("[{}]", writer_.value(offset_of(region.buffer, region.starts) / region.buffer->shape.back()));
    }
    return type == storage->element ? text : format("({}&){}", register_type(writer_, type), text);
  }
  static ir::Type bits_like(ir::Type type) {
    return type.bits() == 32 ? Scalar::uint32 : type.bits() == 16 ? Scalar::uint16 : Scalar::uint8;
  }

  std::string mask() const { return op_.attributes.flag("masked") ? at(op_.regions.size() - 1) : "pset_b8(PAT_ALL)"; }
  void call(std::string_view name, const std::vector<std::string>& arguments) const {
    writer_.line("::{}({});", name, join(arguments));
  }

  // Loads and stores only move bits, so they all take unsigned registers.
  void access_memory(int64_t bits) const {
    const size_t memory = is_memory(op_.regions[0]) ? 0 : op_.info->regions;
    const size_t data = memory == 0 ? 1 : 0;
    const bool is_predicate = name_.starts_with('p');
    const ir::Type type = is_predicate ? Scalar::uint32 : bits_like(element(data));
    const std::string value = is_predicate ? at(data) : at(data, type);
    const ir::Type stored = name_ == "vgather2" && bits == 8 ? Scalar::uint8 : type;
    const std::string address = format("tw::at<{}>({})", writer_.scalar_type(stored),
                                       writer_.value(writer_.address_of(op_.regions[memory].buffer) + op_.operands[0]));
    const std::string distribution =
        mode_ == "BLK" || (mode_ == "NORM" && memory != 0) ? std::string(mode_) : format("{}_B{}", mode_, bits);
    if (is_predicate) return call(name_, {value, address, "0", std::string(mode_.empty() ? "NORM" : mode_)});
    if (name_ == "vlds" && memory == 2) return call(name_, {value, at(1, type), address, "0", distribution});
    if (name_ == "vlds") return call(name_, {value, address, "0", distribution});
    if (name_ == "vsts") return call(name_, {value, address, "0", distribution, mask()});
    if (name_ == "vsstb")
      return call(name_, {value, address, format("({}) << 16", writer_.value(op_.operands[1])), mask()});
    call(name_, {value, address, at(2, bits_like(element(2))), mask()});
  }

  // Which of these an intrinsic takes depends on whether the conversion can round, overflow or change the width.
  std::vector<std::string> conversion_controls() const {
    const ir::Type to = element(0);
    const ir::Type from = element(1);
    const bool narrows = to.bits() < from.bits();
    const bool is_exact = to.bits() > from.bits() && (to.is_float() || !from.is_float());
    const bool saturates = to.is_float()
                               ? from.is_float() && to.bits() != 4 && (narrows || (to == Scalar::float16 && !is_exact))
                               : narrows || (from.is_float() && (from != Scalar::float16 || to != Scalar::int32));
    std::vector<std::string> controls;
    if (!is_exact && (from.is_float() || to.is_float())) controls.emplace_back(mode_);
    const auto place = from == Scalar::bfloat16 && to == Scalar::float16 ? controls.begin() : controls.end();
    if (saturates) controls.emplace(place, op_.attributes.flag("saturate") ? "RS_ENABLE" : "RS_DISABLE");
    const int ratio = std::max(to.bits(), from.bits()) / std::min(to.bits(), from.bits());
    const int64_t part = op_.attributes.integer("part");
    if (ratio > 1) controls.push_back(ratio == 4 ? format("PART_P{}", part) : part == 0 ? "PART_EVEN" : "PART_ODD");
    return controls;
  }

  // PTO's routines that correct the last bit of a quotient, and that keep subnormal values.
  std::string_view precise_routine() const {
    const bool is_default = name_ == "vdiv" && element(0) == Scalar::float32 && !writer_.has_fast_math;
    if (op_.attributes.text("precision", is_default ? "high" : "plain") != "high") return "";
    return name_ == "vdiv"   ? "DivPrecisionImpl<float>"
           : name_ == "vexp" ? "ExpPrecisionImpl"
           : name_ == "vln"  ? "LogPrecisionImpl"
                             : "SqrtFloatImpl<float, pto::RegTensor<float>>";
  }

  void compute_precisely(std::string_view routine) const {
    std::string arguments;
    for (size_t index = 0; index < op_.regions.size() && !element(index).is_boolean(); ++index) {
      arguments += format("(pto::RegTensor<float>&){}, ", at(index));
    }
    writer_.line("{{ vector_bool tw_mask = {}; pto::{}({}tw_mask); }}", mask(), routine, arguments);
  }

  void compute(int64_t bits) const {
    const size_t count = op_.regions.size() - (op_.attributes.flag("masked") ? 1 : 0);
    const bool moves_bits = is_among(name_, "vand vor vxor vnot vsel vselr vintlv vdintlv vpack vdupv");
    const bool accumulates = is_among(name_, "vmula vmadd vaxpy chistv2 dhistv2");
    if (accumulates) writer_.line("{} = {};", at(0), at(1));
    if (name_ == "vusqz") call("vbr", {at(0), "0"});
    std::vector<std::string> arguments;
    for (size_t index = 0; index < count; ++index) {
      if (accumulates && index == 1) continue;
      arguments.push_back(moves_bits && !element(index).is_boolean() ? at(index, bits_like(element(index)))
                                                                     : at(index));
    }
    for (const ir::Expr& scalar : op_.operands) arguments.push_back(writer_.tile_value(scalar));
    if (!is_among(name_.substr(1), "sel selr intlv dintlv pack unpack ci")) arguments.push_back(mask());
    if (name_ == "vcvt") {
      for (std::string& control : conversion_controls()) arguments.push_back(std::move(control));
    } else if (!mode_.empty()) {
      arguments.emplace_back(mode_);
    }
    if (name_ == "vexpdif") arguments.emplace_back("PART_EVEN");
    if (name_ == "vsqz") arguments.emplace_back("MODE_NO_STORED");
    const bool has_no_mode = name_.starts_with('p') || name_.starts_with("vcmp") || op_.is(ops::simd_pair) ||
                             is_among(name_, "vsel vselr vpack vunpack vci vexpdif vsqz vusqz chistv2 dhistv2");
    if (!has_no_mode) arguments.emplace_back("MODE_ZEROING");
    const bool has_width = name_ == "pintlv" || name_ == "pdintlv";
    call(has_width ? format("{}_b{}", name_, bits) : name_ == "vdupv" ? "vdup" : name_, arguments);
  }

  Writer& writer_;
  const Op& op_;
  std::string name_;
  std::string_view mode_;
};

}  // namespace

bool is_register_instruction(const Op& op) {
  return op.is(ops::simd) || op.is(ops::simd_pair) || op.is(ops::simd_fence);
}

std::string register_type(const Writer& writer, ir::Type element) {
  switch (element.scalar) {
    case Scalar::boolean: return "vector_bool";
    case Scalar::bfloat16: return "vector_bf16";
    case Scalar::float8_e4m3fn: return "vector_f8e4m3";
    case Scalar::float8_e5m2: return "vector_f8e5m2";
    case Scalar::float8_e8m0fnu: return "vector_f8e8m0";
    case Scalar::float4_e2m1fn: return "vector_f4e2m1x2";
    default:
      writer.scalar_type(element);
      return format("vector_{}{}", element.is_float() ? 'f' : element.is_signed() ? 's' : 'u', element.bits());
  }
}

void write_register_instruction(Writer& writer, const Op& op) { RegisterWriter(writer, op).write(); }

}  // namespace tilewright::ascend
