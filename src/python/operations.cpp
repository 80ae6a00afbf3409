// The builder's operations on tiles, warps and barriers.
#include <nanobind/stl/optional.h>
#include <nanobind/stl/pair.h>
#include <nanobind/stl/string.h>
#include <nanobind/stl/vector.h>

#include "builder/atomics.h"
#include "builder/barriers.h"
#include "builder/copies.h"
#include "builder/foreign.h"
#include "builder/printing.h"
#include "builder/random.h"
#include "builder/reducers.h"
#include "builder/tiles.h"
#include "builder/warps.h"
#include "python/bindings.h"

namespace nb = nanobind;

namespace tilewright::python {

void bind_operations(nb::module_& module) {
  auto type = nb::borrow<nb::class_<builder::Builder>>(module.attr("Builder"));
  type.def("require_same_shape", &builder::require_same_shape)
      .def("copy", &builder::copy)
      .def("async_copy", &builder::async_copy)
      .def("bulk_copy", &builder::bulk_copy)
      .def("multicast_source", &builder::multicast_source)
      .def("async_load", &builder::async_load)
      .def("fill", &builder::fill)
      .def("transpose", &builder::transpose)
      .def("image_to_columns", &builder::image_to_columns);
  type.def("gemm", &builder::gemm)
      .def("expand_sparse", &builder::expand_sparse)
      .def("dot_four", &builder::dot_four)
      .def("reduce", &builder::reduce)
      .def("scan", &builder::scan)
      .def("test_elements", &builder::test_elements);
  type.def("allocate_reducer", &builder::allocate_reducer)
      .def("start_reducer", &builder::start_reducer)
      .def("update_reducer", &builder::update_reducer)
      .def("finalize_reducer", &builder::finalize_reducer);
  type.def("atomic_update", &builder::atomic_update)
      .def("atomic_update_from", &builder::atomic_update_from)
      .def("atomic_fetch", &builder::atomic_fetch)
      .def("atomic_load", &builder::atomic_load)
      .def("atomic_store", &builder::atomic_store);
  type.def("shuffle", &builder::shuffle)
      .def("vote", &builder::vote)
      .def("warp_reduce", &builder::warp_reduce)
      .def("thread_reduce", &builder::thread_reduce)
      .def("count_threads", &builder::count_threads);
  type.def("simple_statement", &builder::simple_statement)
      .def("named_barrier", &builder::named_barrier)
      .def("sync_warp", &builder::sync_warp)
      .def("allocate_barriers", &builder::allocate_barriers)
      .def("barrier_arrive", &builder::barrier_arrive)
      .def("barrier_expect", &builder::barrier_expect)
      .def("barrier_wait", &builder::barrier_wait)
      .def("async_arrive", &builder::async_arrive);
  type.def("import_source", &builder::import_source)
      .def("call_foreign", &builder::call_foreign)
      .def("call_foreign_procedure", &builder::call_foreign_procedure);
  type.def("seed_random", &builder::seed_random)
      .def("random_bits", &builder::random_bits)
      .def("random_float", &builder::random_float)
      .def("broadcast_draws", &builder::broadcast_draws);
  type.def("print_value", &builder::print_value).def("print_region", &builder::print_region);
}

}  // namespace tilewright::python
