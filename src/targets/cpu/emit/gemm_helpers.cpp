// The matrix product. A panel of B, a few vectors wide, is packed so that it stays in the first-level cache, and a
// few rows of C at a time stay in registers while they take in the whole depth. Each element of C is summed in the
// order of k whatever the vector width, so machines that have fused multiply-add agree bit for bit.
#include "targets/cpu/emit/library.h"

namespace tilewright::cpu {

const std::string_view gemm_helpers = R"c(
#if defined(__AVX512F__)
#define tw_vector_bytes 64
#elif defined(__AVX__)
#define tw_vector_bytes 32
#else
#define tw_vector_bytes 16
#endif

// Six rows of this many vectors fill the registers.
#if defined(__aarch64__)
#define tw_panel_vectors 4
#else
#define tw_panel_vectors 2
#endif

#if defined(__clang__) || __GNUC__ >= 12
#define tw_shuffle __builtin_shufflevector
#else
#define tw_shuffle(a, b, i, j, k, l) \
  ((__typeof__(a)){(i < 4 ? a : b)[i % 4], (j < 4 ? a : b)[j % 4], \
                   (k < 4 ? a : b)[k % 4], (l < 4 ? a : b)[l % 4]})
#endif

typedef $T tw_vector_@ __attribute__((vector_size(tw_vector_bytes), aligned(1)));

enum { tw_panel_width_@ = tw_panel_vectors * tw_vector_bytes / sizeof($T) };

enum { tw_line_@ = 64 / sizeof($T) };

// A panel is kept as strips, each with one cache line of every row.
TW_INLINE $T *tw_in_panel_@(const $T *panel, long strip_stride, long row, unsigned column) {
  return ($T *)panel + column / tw_line_@ * strip_stride + row * tw_line_@ + column % tw_line_@;
}

TW_INLINE void tw_transpose_four_@($T *to, const $T *from, long stride) {
  typedef $T four __attribute__((vector_size(4 * sizeof($T)), aligned(1)));
  const four a = *(const four *)from, b = *(const four *)(from + stride);
  const four c = *(const four *)(from + 2 * stride), d = *(const four *)(from + 3 * stride);
  const four ab_low = tw_shuffle(a, b, 0, 4, 1, 5), ab_high = tw_shuffle(a, b, 2, 6, 3, 7);
  const four cd_low = tw_shuffle(c, d, 0, 4, 1, 5), cd_high = tw_shuffle(c, d, 2, 6, 3, 7);
  *(four *)to = tw_shuffle(ab_low, cd_low, 0, 1, 4, 5);
  *(four *)(to + tw_line_@) = tw_shuffle(ab_low, cd_low, 2, 3, 6, 7);
  *(four *)(to + 2 * tw_line_@) = tw_shuffle(ab_high, cd_high, 0, 1, 4, 5);
  *(four *)(to + 3 * tw_line_@) = tw_shuffle(ab_high, cd_high, 2, 3, 6, 7);
}

static inline void tw_pack_@($T *restrict panel, long strip_stride, const $T *b, long stride, int is_transposed,
                             int depth, int columns) {
  enum { width = tw_panel_width_@ };
  int k = 0;
  if (columns == width && is_transposed) {
    for (; k + 4 <= depth; k += 4) {
#pragma GCC unroll 4
      for (int j = 0; j < width; j += 4) {
        tw_transpose_four_@(tw_in_panel_@(panel, strip_stride, k, j), b + j * stride + k, stride);
      }
    }
  } else if (columns == width) {
    for (; k < depth; ++k) {
#pragma GCC unroll 4
      for (int j = 0; j < width; j += width / tw_panel_vectors) {
        *(tw_vector_@ *)tw_in_panel_@(panel, strip_stride, k, j) = *(const tw_vector_@ *)(b + k * stride + j);
      }
    }
  }
  for (int at = k * width; at < depth * width; ++at) {
    const int row = at / width, j = at % width;
    *tw_in_panel_@(panel, strip_stride, row, j) =
        j >= columns ? 0 : is_transposed ? b[j * stride + row] : b[row * stride + j];
  }
}

TW_INLINE void tw_multiply_rows_@(int rows, int depth, const $T *a, long row_stride, long depth_stride,
                                  const $T *panel, long strip_stride, $T *c, long c_stride, int clear) {
#if defined(__clang__)
#pragma clang fp contract(fast)
#endif
  tw_vector_@ sums[6][tw_panel_vectors];
#pragma GCC unroll 6
  for (int i = 0; i < rows; ++i) {
#pragma GCC unroll 4
    for (int v = 0; v < tw_panel_vectors; ++v) {
      sums[i][v] = clear ? (tw_vector_@){0} : ((tw_vector_@ *)(c + i * c_stride))[v];
    }
  }
#pragma GCC unroll 4
  for (long k = 0; k < depth; ++k) {
    tw_vector_@ b[tw_panel_vectors];
#pragma GCC unroll 4
    for (int v = 0; v < tw_panel_vectors; ++v) {
      b[v] = *(const tw_vector_@ *)tw_in_panel_@(panel, strip_stride, k, v * tw_vector_bytes / sizeof($T));
    }
#pragma GCC unroll 6
    for (int i = 0; i < rows; ++i) {
#pragma GCC unroll 4
      for (int v = 0; v < tw_panel_vectors; ++v) sums[i][v] += a[i * row_stride + k * depth_stride] * b[v];
    }
  }
#pragma GCC unroll 6
  for (int i = 0; i < rows; ++i) {
#pragma GCC unroll 4
    for (int v = 0; v < tw_panel_vectors; ++v) ((tw_vector_@ *)(c + i * c_stride))[v] = sums[i][v];
  }
}

enum { tw_as_it_is };

enum { tw_widen_float16 = 1 };

enum { tw_widen_bfloat16 = 2 };

// Rows of a tensor on their way to cache lines of a tile. Strides are in bytes, and `line` is the next in its row.
typedef struct {
  const char *from;
  char *to;
  long from_stride, row_stride, line_stride;
  int rows, lines, conversion, line;
} tw_move;

TW_INLINE void tw_move_lines(int conversion, int count, const char *from, long ahead, char *to, long line_stride) {
  typedef char bytes __attribute__((vector_size(tw_vector_bytes), aligned(1)));
  typedef unsigned words __attribute__((vector_size(tw_vector_bytes), aligned(1)));
  typedef unsigned short halves __attribute__((vector_size(tw_vector_bytes / 2), aligned(1)));
#pragma GCC unroll 1
  for (; count > 0; --count, from += conversion == tw_as_it_is ? 64 : 32, to += line_stride) {
    __builtin_prefetch(from + ahead);
    if (conversion == tw_widen_float16) {
      tw_row_from_float16((float *)to, (const unsigned short *)from, 16);
    } else if (conversion == tw_widen_bfloat16) {
#pragma GCC unroll 4
      for (int v = 0; v < 64 / tw_vector_bytes; ++v) {
        ((words *)to)[v] = __builtin_convertvector(((const halves *)from)[v], words) << 16;
      }
    } else {
#pragma GCC unroll 4
      for (int v = 0; v < 64 / tw_vector_bytes; ++v) ((bytes *)to)[v] = ((const bytes *)from)[v];
    }
  }
  __builtin_prefetch(from + ahead);  // The row may start inside a line.
}

// Copies about `quota` more lines, asks for those of a later call, and returns the first move that is not done.
TW_INLINE void *tw_advance_moves(tw_move *move, const tw_move *last, int quota) {
  for (int left = quota; left > 0 && move != last; move += move->rows == 0) {
    if (move->rows == 0) continue;
    const int count = move->lines - move->line < quota ? move->lines - move->line : quota;
    const long ahead = move->from_stride * (move->lines >= quota ? 2 : 4), step = move->line_stride;
    char *to = move->to + move->line * step;
    if (move->conversion == tw_as_it_is) {
      tw_move_lines(tw_as_it_is, count, move->from + move->line * 64, ahead, to, step);
    } else {
      tw_move_lines(move->conversion, count, move->from + move->line * 32, ahead, to, step);
    }
    left -= count;
    if ((move->line += count) < move->lines) break;
    move->line = 0;
    move->from += move->from_stride;
    move->to += move->row_stride;
    --move->rows;
  }
  return move;
}

// c = (clear ? 0 : c) + a b, and the moves. Columns that do not fill a panel go through `edge`.
#if !defined(__clang__)
__attribute__((optimize("fp-contract=fast")))
#endif
static __attribute__((noinline)) void tw_gemm_@(
    int m, int n, int k, const $T *a, long row_stride, long depth_stride, const $T *b, long b_stride, int transpose_b,
    long strip_stride, $T *c, long c_stride, int clear, tw_move *moves, int move_count) {
  enum { width = tw_panel_width_@, room = 16384 / sizeof($T), most_depth = room / (width > tw_line_@ ? width : tw_line_@) };
  __attribute__((aligned(64))) $T packed[room], edge[6 * width];
  const long steps = (m + 5l) / 6 * ((n + width - 1) / width) * ((k + most_depth - 1) / most_depth);
  const long strips = strip_stride ? strip_stride : most_depth * tw_line_@;
  const tw_move *last = moves;
  int lines = 0;
  for (; last != moves + move_count; ++last) lines += last->rows * last->lines;
  const int quota = (lines / steps + 4) & -4;
  for (int first = 0; first < k; first += most_depth, clear = 0) {
    const int depth = k - first < most_depth ? k - first : most_depth;
    for (int j = 0; j < n; j += width) {
      const int columns = n % width == 0 || n - j >= width ? width : n - j;
      const $T *panel = strip_stride ? tw_in_panel_@(b, strips, first, j) : packed;
      if (!strip_stride) {
        const $T *right = b + (transpose_b ? j * b_stride + first : first * b_stride + j);
        tw_pack_@(packed, strips, right, b_stride, transpose_b, depth, columns);
      }
      for (int i = 0, rows; i < m; i += rows) {
        rows = m - i >= 6 && m - i != 8 ? 6 : m - i >= 4 ? 4 : 1;  // Two fours are faster than a six and two ones.
        const $T *left = a + i * row_stride + first * depth_stride;
        $T *corner = c + i * c_stride + j, *sums = columns == width ? corner : edge;
        const long stride = columns == width ? c_stride : width;
        for (int r = 0; columns != width && r < rows; ++r) {
          __builtin_memcpy(edge + r * width, corner + r * c_stride, columns * sizeof($T));
        }
        moves = tw_advance_moves(moves, last, quota);
#pragma GCC unroll 6
        for (int r = 0; r < 6; ++r) {
          for (int at = 0; at < width; at += 64 / sizeof($T)) __builtin_prefetch(corner + (rows + r) * c_stride + at);
        }
        if (rows == 6) {
          tw_multiply_rows_@(6, depth, left, row_stride, depth_stride, panel, strips, sums, stride, clear);
        } else if (rows == 4) {
          tw_multiply_rows_@(4, depth, left, row_stride, depth_stride, panel, strips, sums, stride, clear);
        } else {
          tw_multiply_rows_@(1, depth, left, row_stride, depth_stride, panel, strips, sums, stride, clear);
        }
        for (int r = 0; columns != width && r < rows; ++r) {
          __builtin_memcpy(corner + r * c_stride, edge + r * width, columns * sizeof($T));
        }
      }
    }
  }
  while (moves != last) moves = tw_advance_moves(moves, last, 64);
}
)c";

}  // namespace tilewright::cpu
