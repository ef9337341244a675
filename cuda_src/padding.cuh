// What the two kernels of pad and unpad share. Rows are made of words of WORD bytes, and aligned to those.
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

template <typename Target, typename Source>
__device__ inline Target as(const Source& source) {
  Target target;
  memcpy(&target, &source, sizeof target);
  return target;
}

constexpr int CHUNK = 16 / WORD, QUAD = WORD < 4 ? 4 / WORD : 1;  // words in the widest access, and in a register

// CHUNK words. As an array of them, narrow ones would take a register each.
struct Chunk {
  unsigned quads[4];

  __device__ Word word(int i) const {
#if WORD < 4
    return quads[i / QUAD] >> i % QUAD * 8 * WORD;
#else
    return as<Word>(quads[i * WORD / 4]);
#endif
  }

  // Sets a word that is zero.
  __device__ void add(int i, Word word) {
#if WORD < 4
    quads[i / QUAD] += (unsigned)word << i % QUAD * 8 * WORD;
#else
    memcpy(quads + i * WORD / 4, &word, WORD);
#endif
  }
};

__device__ inline Chunk load(const Word* aligned) { return as<Chunk>(__ldg((const uint4*)aligned)); }
__device__ inline void store(Word* aligned, const Chunk& chunk) { __stwb((uint4*)aligned, as<uint4>(chunk)); }

// How far an address lies past a multiple of `alignment` words.
__device__ inline int words_past(const Word* address, unsigned alignment) {
  return (unsigned)(unsigned long long)address / WORD % alignment;
}

template <typename Count>
__device__ constexpr Count parts(Count total, int each) {
  return (total + each - 1) / each;
}

template <typename Bytes>
__device__ inline Bytes normed(Bytes bytes, Index length) {
#ifdef NORMED
  typedef Arithmetic<NORMED>::Type Real;
  NORMED elements[sizeof bytes / sizeof(NORMED)];
  memcpy(elements, &bytes, sizeof bytes);
  for (NORMED& element : elements) element = NORMED((Real)element / (Real)length);
  memcpy(&bytes, elements, sizeof bytes);
#endif
  return bytes;
}

__device__ inline Chunk scalar_chunk(const Padding& p) { return as<Chunk>(p.scalar); }

__device__ inline Word fill_word(const Padding& p, Index column) {
  return p.fill ? p.fill[column] : as<Word>(p.scalar);
}
