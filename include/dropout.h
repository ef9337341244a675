// The dropout mask, the same on every device. It is a function of where it is applied, so it needs no storing, and
// no thread or input form changes it.
//
// The file that includes this one first defines RK_INLINE, and `words`: unsigned, or a vector of it.
#pragma once

RK_INLINE unsigned long long mixed(unsigned long long key, unsigned long long number) {  // that output of SplitMix64
  key += (number + 1) * 0x9e3779b97f4a7c15;
  key = (key ^ key >> 30) * 0xbf58476d1ce4e5b9;
  key = (key ^ key >> 27) * 0x94d049bb133111eb;
  return key ^ key >> 31;
}

RK_INLINE words scrambled(words x) {  // the finaliser of MurmurHash3
  x = (x ^ x >> 16) * 0x85ebca6b;
  x = (x ^ x >> 13) * 0xc2b2ae35;
  return x ^ x >> 16;
}

// `pass` is layer * directions + direction, `sequence` is in the caller's order, and `step` is the direction's own.
RK_INLINE unsigned long long key_of_pass(unsigned long long seed, int pass) { return mixed(seed, pass); }
RK_INLINE unsigned long long key_of_step(unsigned long long pass_key, long long sequence, long long step) {
  return mixed(mixed(pass_key, sequence), step);
}

// A unit is dropped if the 24 bits that it draws are below the threshold. The others are scaled.
RK_INLINE words drawn_bits(unsigned long long step_key, words units) {
  return scrambled(scrambled(units + (unsigned)step_key) ^ (unsigned)(step_key >> 32)) >> 8;
}
RK_INLINE float drop_threshold(double probability) { return (float)(probability * (1 << 24)); }
RK_INLINE double scale_of_kept(double probability) { return probability < 1 ? 1 / (1 - probability) : 0; }
