#pragma once

#include "runtime/cache.h"
#include "support/ir_test.h"
#include "targets/cuda/launch/compile.h"
#include "targets/cuda/launch/device.h"

namespace tilewright::cuda {

// Tests that hand the emitter's output to NVRTC, and are skipped without it.
class Compiled : public testing::Test {
 protected:
  void SetUp() override {
    runtime::set_cache_enabled(false);
    if (!nvrtc_status().is_available()) GTEST_SKIP() << nvrtc_status().problem;
  }

  // Expects that every local stays in registers, and that ptxas has nothing to complain of.
  static void expect_clean(const ir::Program& program, int architecture) {
    const Source source = emit(program, {architecture});
    for (const KernelReport& report : compile_binary(source, program.options, {architecture}).kernels) {
      EXPECT_GT(report.registers, 0);
      EXPECT_EQ(report.stack_bytes, 0) << source.text;
      EXPECT_EQ(report.notes, std::vector<std::string>{});
    }
  }
};

}  // namespace tilewright::cuda
