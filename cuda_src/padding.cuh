// What the two kernels of pad and unpad share. They move words of WORD bytes.
//
//   PAD           1 to pad, 0 to unpad
//   TIME_MAJOR    whether the padded array is [steps, sequences, width] or [sequences, steps, width]
//   INDEX         an unsigned type that can count the words of the padded array
//   NORMED        if defined, the type of the elements, each of which is divided by its sequence's length
//   THREADS       of a block
#pragma once
#include "numbers.cuh"

typedef Words<WORD>::Type Word;
typedef INDEX Index;

struct Padding {
  Word* ragged;  // [offsets[sequences], width]
  Word* padded;
  const Index* offsets;  // [sequences + 1]
  const Word* fill;      // [width], or null if `scalar` fills every word
  unsigned long long scalar[2];
  unsigned long long sequences, steps, width;
  unsigned long long inner_inverse, width_inverse;  // the largest Index over each of `direct`'s two divisors
};

__device__ inline Word normed(Word word, Index length) {
#ifdef NORMED
  typedef Arithmetic<NORMED>::Type Real;
  NORMED elements[WORD / sizeof(NORMED)];
  memcpy(elements, &word, WORD);
  for (NORMED& element : elements) element = NORMED((Real)element / (Real)length);
  memcpy(&word, elements, WORD);
#endif
  return word;
}

__device__ inline Word fill_word(const Padding& p, Index column) {
  Word scalar;
  memcpy(&scalar, p.scalar, WORD);
  return p.fill ? p.fill[column] : scalar;
}
