// Shuffles of a square of LANES vectors.
#pragma once
#include "vector.h"

RK_INLINE value_bits lane_numbers(void) {
  value_bits numbers;
  FOR_UNROLLED (lane, LANES) numbers[lane] = lane;
  return numbers;
}

// Processors shuffle quickest within blocks of 128 bits, or by whole blocks. So both functions below work that way.
enum { BLOCK = 16 / sizeof(real), BLOCKS = LANES / BLOCK };

// Within each `span` lanes: the even or odd pieces of a, then those of b.
RK_INLINE value unzip(value a, value b, int piece, int span, int odd) {
  const value_bits lane = lane_numbers(), in_half = lane % (span / 2);
  return __builtin_shuffle(
      a, b, lane % span / (span / 2) * LANES + lane / span * span + (in_half / piece * 2 + odd) * piece + lane % piece);
}

// Of the `count` vectors that lie `spacing` apart, with as many pieces in a span. A round rotates each index by a bit.
RK_INLINE void transpose_pieces(value* vectors, int count, int spacing, int piece) {
  FOR_UNROLLED (round, __builtin_ctz(count)) {
    value next[4];
    FOR_UNROLLED (i, count) {
      const value* pair = vectors + 2 * i % count * spacing;
      next[i] = unzip(pair[0], pair[spacing], piece, count * piece, 2 * i / count);
    }
    FOR_UNROLLED (i, count) vectors[i * spacing] = next[i];
  }
}

RK_INLINE void transpose_square(value square[LANES]) {
  FOR_UNROLLED (i, BLOCKS) transpose_pieces(square + i * BLOCK, BLOCK, 1, 1);
  FOR_UNROLLED (i, BLOCK) transpose_pieces(square + i, BLOCKS, BLOCK, BLOCK);
}

// Lane i is the sum of vector i. Each round adds neighbours, and so fits two vectors into one.
RK_INLINE value sum_each(value square[LANES]) {
  FOR_UNROLLED (round, __builtin_ctz(LANES)) {
    const int piece = 1 << round < BLOCK ? 1 : BLOCK, span = piece == 1 ? BLOCK : LANES;
    const int halved = LANES / 2 >> round;
    FOR_UNROLLED (i, halved)
      square[i] = unzip(square[2 * i], square[2 * i + 1], piece, span, 0) +
                  unzip(square[2 * i], square[2 * i + 1], piece, span, 1);
  }
  return square[0];
}
