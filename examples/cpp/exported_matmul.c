// Calls a kernel that was built ahead of time:
//
//   tilewright export examples/matmul.py --call "matmul(64, 48, 32, dtype='float32')" --target cpu -o libmatmul.so
//   cc examples/cpp/exported_matmul.c -I. -L. -lmatmul -Wl,-rpath,"$PWD"
#include <stdio.h>

#include "matmul.h"

enum { m = 64, n = 48, k = 32 };

int main(void) {
  static float a[m * k], b[k * n], out[m * n];
  for (int i = 0; i < m * k; ++i) a[i] = i / k;
  for (int i = 0; i < k * n; ++i) b[i] = i % n;
  const char* problem = matmul_launch(a, b, out, /* threads */ 0);
  if (problem != NULL) {
    fprintf(stderr, "%s\n", problem);
    return 1;
  }
  printf("The last element is %g.\n", out[m * n - 1]);
  return 0;
}
