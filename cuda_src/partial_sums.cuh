// How the backward pass's products reach the cell threads. Macros: mailboxes.cuh's.
//
// Each block multiplies its own deltas only, and so has a partial sum for every unit of the team. It mails each to the
// block that has the unit, where a warp for each column adds them up. As in mailboxes.cuh, the product threads `expect`
// a step before they `send` it, and even and odd steps have separate room. All of a tile's columns are sent and
// received at every one of its steps.
#pragma once
#include "mailboxes.cuh"

// A column's mail is [BLOCKS, UNITS]. Where the units are few, several groups of lanes share the blocks among them.
template <int UNITS>
struct Gathering {
  static constexpr int COUNT = (UNITS + 31) / 32;  // units of a lane
  static constexpr int MOST_GROUPS = UNITS <= 4 ? 8 : UNITS <= 8 ? 4 : UNITS <= 16 ? 2 : 1;
  static constexpr int GROUPS = BLOCKS < MOST_GROUPS ? 1 : MOST_GROUPS, TERMS = (BLOCKS + GROUPS - 1) / GROUPS;

  float terms[COUNT][TERMS];

  // Every lane reads every term, as a branch for each would take all the registers. Those with no unit drop the sum.
  template <typename Word, typename Read>
  RK_INLINE void collect(const Word* mail, Read read) {
    constexpr int ROUND = GROUPS * UNITS;  // the words that the warp takes for each term
#pragma unroll
    for (int i = 0; i < COUNT; i++) {
      const int first = min((int)(threadIdx.x % 32) + 32 * i, ROUND - 1);
      const Word* own = mail + first;
#pragma unroll
      for (int term = 0; term < TERMS; term++) {
        const bool exists = (term + 1) * GROUPS <= BLOCKS || first + term * ROUND < BLOCKS * UNITS;
        const float word = read(exists ? own + term * ROUND : own);
        terms[i][term] = exists ? word : 0;
      }
    }
  }

  // Lane l gets the units l, l + 32 and so on.
  RK_INLINE void add_up(float (&sums)[COUNT]) const {
#pragma unroll
    for (int i = 0; i < COUNT; i++) {
      sums[i] = sum_of<TERMS>(terms[i]);
      for (int groups = GROUPS / 2; groups; groups /= 2) sums[i] += __shfl_down_sync(~0u, sums[i], groups * UNITS);
    }
  }

  template <int SIZE>
  static RK_INLINE float sum_of(const float* x) {
    if constexpr (SIZE == 1) return x[0];
    else return sum_of<SIZE / 2>(x) + sum_of<SIZE - SIZE / 2>(x + SIZE / 2);
  }
};

template <int UNITS>
class SharedSums {
  static constexpr int PITCH = (BLOCKS * UNITS + 15) / 16 * 16 + 4;  // the 4 spreads a warp's columns over the banks

 public:
  typedef SharedRoom<float, PITCH> Room;

  // `count` goes on from one tile to the next.
  RK_INLINE SharedSums(Room& room, unsigned*, unsigned count) : room(room), count(count) {}

  RK_INLINE void expect(int columns) const {
    if constexpr (IN_CLUSTER)
      if (threadIdx.x == 0) room.arrivals[count % 2].expect(columns * BLOCKS * UNITS * sizeof(float));
  }

  // Neighbouring units of block + further. In a cluster, a block's own take the same way as the others'.
  template <int COUNT>
  RK_INLINE void send(bool wanted, int block, int further, int column, int unit, const float (&sums)[COUNT]) const {
    struct alignas(4 * COUNT) Words {
      unsigned of[COUNT];
    } words;
    for (int i = 0; i < COUNT; i++) words.of[i] = bits_of(sums[i]);
    Words* own = (Words*)(room.mail[count % 2][column] + rank_in_team() * UNITS + unit);
    if constexpr (IN_CLUSTER)
      store_to_block_if(wanted, (unsigned)(block + further) % BLOCKS, own, words.of, &room.arrivals[count % 2]);
    else if (wanted) *own = words;
  }

  RK_INLINE void receive(unsigned column, float (&sums)[Gathering<UNITS>::COUNT]) const {
    if constexpr (IN_CLUSTER) room.arrivals[count % 2].wait(count / 2 % 2);
    Gathering<UNITS> gathering;
    gathering.collect(room.mail[count % 2][column], [](const float* at) { return *at; });
    gathering.add_up(sums);
  }

 private:
  Room& room;
  const unsigned count;
};

// Tagged words, as in GlobalMailbox.
template <int UNITS>
class GlobalSums {
  unsigned* const words;  // [BLOCKS that receive, COLUMNS, BLOCKS that send, UNITS]
  const unsigned tag;

 public:
  typedef NoRoom Room;

  RK_INLINE GlobalSums(Room&, unsigned* words, unsigned count)
      : words(words + count % 2 * BLOCKS * COLUMNS * BLOCKS * UNITS), tag(~count >> 1 & 1) {}

  RK_INLINE void expect(int) const {}

  template <int COUNT>
  RK_INLINE void send(bool wanted, int block, int further, int column, int unit, const float (&sums)[COUNT]) const {
    unsigned tagged[COUNT];
    for (int i = 0; i < COUNT; i++) tagged[i] = (bits_of(sums[i]) & ~1u) | tag;
    unsigned* own = words + (((block * COLUMNS + column) * BLOCKS + rank_in_team()) * UNITS + unit);
    compute_now(own);  // so that `further` stays a constant in the instruction
    store_relaxed_if(wanted, own + further * COLUMNS * BLOCKS * UNITS, tagged);
  }

  RK_INLINE void receive(unsigned column, float (&sums)[Gathering<UNITS>::COUNT]) const {
    const unsigned* source = words + (rank_in_team() * COLUMNS + column) * BLOCKS * UNITS;
    Gathering<UNITS> gathering;
    unsigned stale;
    do {
      stale = 0;
      gathering.collect(source, [&](const unsigned* at) {
        const unsigned word = load_word_relaxed(at) ^ tag;
        stale |= word;
        return __uint_as_float(word);
      });
      compute_now(stale);  // or else each word is tested by itself
    } while (stale & 1);
    __syncwarp();
    gathering.add_up(sums);
  }
};

template <int UNITS>
using PartialSums = typename Select<THROUGH_L2, GlobalSums<UNITS>, SharedSums<UNITS>>::Type;
