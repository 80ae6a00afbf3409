// An explanation as plain Python data. python/tilewright/_explain/facts.py gives the same fields their types.
#include <nanobind/stl/map.h>
#include <nanobind/stl/optional.h>
#include <nanobind/stl/pair.h>
#include <nanobind/stl/string.h>
#include <nanobind/stl/vector.h>

#include "driver/compiled_program.h"
#include "python/bindings.h"
#include "targets/cuda/explain/explanation.h"

namespace nb = nanobind;

namespace tilewright::python {
namespace {

// Builds the dataclasses of that module, from their fields in order.
class Converter {
 public:
  nb::object convert(const cuda::Explanation& explanation, const ir::Program& program,
                     const cuda::Target& target) const {
    return make("Explanation", program.name, to_string(target), target.shared_capacity(), each(explanation.kernels),
                explanation.source.text, each(explanation.source.origins), explanation.pass_milliseconds);
  }

 private:
  template <typename... Fields>
  nb::object make(const char* type, const Fields&... fields) const {
    return types_.attr(type)(nb::cast(fields, nb::rv_policy::copy)...);
  }

  template <typename Range>
  nb::list each(const Range& values) const {
    nb::list converted;
    for (const auto& value : values) converted.append(convert(value));
    return converted;
  }

  nb::object convert(const ir::Expr& value) const { return nb::cast(to_string(value)); }
  nb::object convert(const ir::Span& span) const {
    if (!span.file) return make("Line", std::string(), 0, std::string());
    return make("Line", span.file->path, span.line, std::string(span.file->line(span.line)));
  }
  nb::object convert(const ir::Remark& remark) const { return make("Remark", convert(remark.span), remark.text); }
  nb::object convert(const layout::Digit& digit) const { return make("Digit", digit.extent, digit.axis, digit.stride); }
  nb::object convert(const cuda::TeamFacts& team) const {
    return make("Team", team.first, team.count, team.is_producer, team.register_limit);
  }
  nb::object convert(const cuda::PipelineFacts& loop) const {
    return make("Pipeline", convert(loop.span), loop.stages);
  }
  nb::object convert(const cuda::LineFacts& line) const {
    return make("Work", convert(line.span), line.instructions, line.barriers);
  }
  nb::object convert(const cuda::BankUse& use) const {
    return make("BankUse", convert(use.span), use.buffer, use.access, use.bytes, use.ways);
  }
  nb::object convert(const cuda::FragmentFacts& fragment) const {
    const auto& [buffer, layout] = fragment;
    return make("Fragment", buffer->name, to_string(buffer->element), layout.shape, layout.first_thread,
                each(layout.threads), each(layout.registers));
  }
  nb::object convert(const cuda::SharedFacts& shared) const {
    const ir::Buffer& buffer = shared.buffer;
    return make("Shared", buffer->name, to_string(buffer->element), shared.shape, shared.slots, buffer->address,
                ir::byte_count(buffer), shared.arrangement, shared.filled_by, shared.arrivals, shared.chunk_banks);
  }
  nb::object convert(const cuda::KernelFacts& facts) const {
    const ir::Kernel& kernel = facts.lowered;
    return make("Kernel", kernel.name, convert(kernel.span), each(kernel.grid), facts.source_threads, kernel.threads,
                kernel.attributes.integer("shared_bytes"), facts.report, each(facts.teams), each(facts.pipelines),
                each(facts.shared), each(facts.fragments), each(facts.lines), each(facts.banks), each(kernel.remarks));
  }

  nb::module_ types_ = nb::module_::import_("tilewright._explain.facts");
};

nb::object explain(const driver::CompiledProgram& kernel) {
  if (kernel.for_ascend() != nullptr) return nb::cast(ascend::explain(*kernel.for_ascend()));
  cuda::Explanation explanation;
  {
    const nb::gil_scoped_release released;
    explanation = cuda::explain(kernel.program(), kernel.architecture());
  }
  return Converter().convert(explanation, kernel.program(), kernel.architecture());
}

}  // namespace

void bind_explain(nb::module_& module) { module.def("explain", explain); }

}  // namespace tilewright::python
