// Element-wise work on plain rows of any alignment.
#pragma once
#include "cpu/arithmetic.h"
#include "squares.h"

RK_INLINE void add_vector(real* target, const char* source, ptrdiff_t stride, int rows, int count) {
  value sum = load_lanes((const real*)source, count);
  for (int row = 1; row < rows; row++) sum += load_lanes((const real*)(source + row * stride), count);
  store_lanes(target, load_lanes(target, count) + sum, count);
}

static void add_rows(char* target, const char* source, ptrdiff_t stride, int rows, int count) {
  int at = 0;
  for (; at + LANES <= count; at += LANES)
    add_vector((real*)target + at, source + at * sizeof(real), stride, rows, LANES);
  if (at < count) add_vector((real*)target + at, source + at * sizeof(real), stride, rows, count - at);
}

static void interleave(char* target, int slots, const char* source, int count, int units) {
  for (ptrdiff_t slot = 0; slot < count; slot++)
    for (ptrdiff_t unit = 0; unit < units; unit += LANES) {
      const int width = smaller(units - unit, LANES);
      add_vector((real*)target + unit * slots + slot * width, source + (slot * units + unit) * sizeof(real), 0, 1,
                 width);
    }
}

static void transpose(char* target, ptrdiff_t target_stride, const char* source, ptrdiff_t stride, int rows,
                      int columns) {
  for (int row = 0; row < rows; row += LANES)
    for (int column = 0; column < columns; column += LANES) {
      value square[LANES];
      FOR_UNROLLED (i, LANES) {
        const real* from = (const real*)(source + smaller(row + i, rows - 1) * stride) + column;
        __builtin_prefetch((const char*)from + LANES * stride, 0, 2);
        square[i] = load_lanes(from, LANES);
      }
      transpose_square(square);
      FOR_UNROLLED (i, LANES) ((value*)(target + (column + i) * target_stride))[row / LANES] = square[i];
    }
}

// Words are 32 bits in either precision, so that both draw the same mask.
typedef uint32_t words __attribute__((vector_size(LANES * sizeof(uint32_t))));
typedef int32_t signed_words __attribute__((vector_size(sizeof(words))));
#include "dropout.h"

static void drop(char* row, int first, int last, uint64_t key, double probability) {
  const real scale = scale_of_kept(probability);
  const value threshold = splat(drop_threshold(probability));
  for (int unit = first; unit < last; unit += LANES) {
    const words units = __builtin_convertvector(lane_numbers(), words) + (uint32_t)unit;
    const value drawn = __builtin_convertvector((signed_words)drawn_bits(key, units), value);
    real* at = (real*)row + unit;
    store_lanes(at, where(drawn < threshold, splat(0), load_lanes(at, last - unit) * scale), last - unit);
  }
}
