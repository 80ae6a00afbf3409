#include "api/tilewright.h"

#include <algorithm>

#include "driver/compiled_program.h"
#include "ir/text/parser.h"

namespace tilewright {
namespace {

ir::Program read_program(std::string_view text) {
  ir::Program program = ir::parse_program(text);
  if (program.kernels.empty()) {
    throw ir::CompileError({}, "the text holds no kernel").hint("pass what `get_host_source()` returns in Python");
  }
  // There is no framework to allocate in.
  program.results.clear();
  for (ir::Parameter& parameter : program.parameters) {
    if (parameter.buffer) parameter.role = ir::Role::argument;
  }
  return program;
}

runtime::TensorView view_of(const Tensor& tensor, const runtime::Binder& binder, const runtime::Formal& formal) {
  const std::optional<dlpack::DataType> type = runtime::parse_data_type(tensor.dtype);
  if (!type) throw binder.error(formal, format("has the unknown dtype `{}`", tensor.dtype));
  const bool has_strides = !tensor.strides.empty();
  if (tensor.shape.size() > runtime::max_rank || std::ranges::any_of(tensor.shape, [](int64_t n) { return n < 0; }) ||
      (has_strides && tensor.strides.size() != tensor.shape.size())) {
    throw binder.error(formal,
                       format("cannot have shape ({}) and strides ({})", join(tensor.shape), join(tensor.strides)));
  }
  runtime::TensorView view;
  runtime::read_tensor({.data = tensor.data,
                        .device = tensor.gpu ? dlpack::Device{dlpack::DeviceType::cuda, *tensor.gpu} : dlpack::Device{},
                        .rank = static_cast<int32_t>(tensor.shape.size()),
                        .type = *type,
                        .shape = const_cast<int64_t*>(tensor.shape.data()),
                        .strides = has_strides ? const_cast<int64_t*>(tensor.strides.data()) : nullptr},
                       view);
  return view;
}

}  // namespace

struct Kernel::State : driver::CompiledProgram {
  using CompiledProgram::CompiledProgram;
};

Kernel::Kernel(std::string_view program, std::string_view target)
    : state_(std::make_shared<State>(read_program(program), driver::parse_target(target),
                                     driver::Mode::from_environment())) {}

std::string Kernel::source() const { return state_->source(); }

void Kernel::compile() const { state_->prepare(driver::Mode::from_environment()); }

void Kernel::launch(const std::vector<Argument>& arguments, void* stream) const {
  using Kind = runtime::Argument::Kind;
  const runtime::Binder& binder = state_->binder();
  binder.check_count(arguments.size());
  std::vector<runtime::Argument> converted(arguments.size());
  for (size_t position = 0; position < arguments.size(); ++position) {
    const Argument& given = arguments[position];
    if (const auto* integer = std::get_if<int64_t>(&given)) {
      converted[position] = {.kind = Kind::integer, .integer = *integer, .real = static_cast<double>(*integer)};
    } else if (const auto* real = std::get_if<double>(&given)) {
      converted[position] = {.kind = Kind::real, .real = *real};
    } else if (const auto* tensor = std::get_if<Tensor>(&given)) {
      converted[position] = {.kind = Kind::tensor, .tensor = view_of(*tensor, binder, binder.argument(position))};
    }
  }
  state_->launch(binder.bind(converted), stream, driver::Mode::from_environment());
}

}  // namespace tilewright
