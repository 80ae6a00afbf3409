// Compiles and runs a kernel with no Python. A real program would read what `get_host_source()` wrote to a file.
#include <tilewright.h>

#include <cstdio>

constexpr std::string_view program = R"(
argument x: global float32[n]
argument factor: float32
output y: global float32[n]
symbol n: int32
kernel scale(block in 0..(n + 127) // 128; thread in 0..128):
  y[block * 128 + thread] = factor * x[block * 128 + thread]
)";

int main() {
  std::vector<float> x{1, 2, 3};
  std::vector<float> y(3);
  const tilewright::Kernel scale(program, "cpu");
  scale.launch({tilewright::Tensor{x.data(), "float32", {3}}, 2.5, tilewright::Tensor{y.data(), "float32", {3}}});
  std::printf("%g %g %g\n", y[0], y[1], y[2]);

  try {
    scale.launch({tilewright::Tensor{x.data(), "float32", {3}}, 2.5, tilewright::Tensor{y.data(), "float32", {2}}});
  } catch (const std::exception& error) {
    std::puts(error.what());
  }
}
