// How a stage's outputs reach the product warps of every block in a team. Macros: BLOCKS, the team's size; THROUGH_L2.
//
// A mailbox serves one stage of one tile, for which each block has UNITS outputs in each column. For each step, the
// cell threads `put` their outputs, and the product threads `expect` the step; then the block meets, and the product
// threads `receive` it. Even and odd steps have separate room, which is enough: a block puts step t + 2
// only when it has everyone's t + 1, and so all have read t.
#pragma once
#include "product.cuh"

constexpr bool IN_CLUSTER = BLOCKS > 1 && !THROUGH_L2;

RK_INLINE unsigned rank_in_team() { return blockIdx.x % BLOCKS; }

// Beyond the team's units the weights are zero, so any other quad of the column will do.
template <int DEPTH, int UNITS>
RK_INLINE unsigned within_units(unsigned depth) {
  return DEPTH == BLOCKS * UNITS ? depth : min(depth, BLOCKS * UNITS - 4u);
}

// Even and odd steps' mail, in each block's shared memory.
template <typename Element, int PITCH>
struct alignas(16) SharedRoom {
  Element mail[2][COLUMNS][PITCH];
  ByteBarrier arrivals[2];  // of what comes through the cluster

  RK_INLINE void open() {
    if constexpr (IN_CLUSTER) arrivals[0].open(), arrivals[1].open();
  }
};

struct alignas(16) NoRoom {
  RK_INLINE void open() {}
};

// For one block or one cluster: a copy in each block's shared memory.
template <int UNITS>
class SharedMailbox {
  // Columns lie an odd number of 16 elements apart, so that those which a warp reads together are in different banks.
  static constexpr int PITCH = (BLOCKS * UNITS + 15) / 32 * 32 + 16;

 public:
  typedef SharedRoom<Stored, PITCH> Room;

  // The room's barriers go on counting from one tile to the next.
  RK_INLINE SharedMailbox(Room& room, unsigned*, unsigned earlier_steps, int step)
      : room(room), count(earlier_steps + step) {}

  // Whole warps call it, with neighbouring units in neighbouring lanes.
  RK_INLINE void put(int column, int unit, Stored output, bool wanted) const {
    Stored* own = &room.mail[count % 2][column][rank_in_team() * UNITS + unit];
    if constexpr (IN_CLUSTER) {
      unsigned word = bits_of(output);
      if constexpr (!SPLIT) word |= __shfl_down_sync(~0u, word, 1) << 16;
      if (wanted && (SPLIT || unit % 2 == 0)) {
#pragma unroll
        for (unsigned ahead = 1; ahead < BLOCKS; ahead++)
          store_to_block((rank_in_team() + ahead) % BLOCKS, own, word, &room.arrivals[count % 2]);
      }
    }
    if (wanted) *own = output;
  }

  RK_INLINE void expect(int columns) const {
    if constexpr (IN_CLUSTER)
      if (threadIdx.x == 0) room.arrivals[count % 2].expect(columns * (BLOCKS - 1) * UNITS * sizeof(Stored));
  }

  // A column's quads at depth, depth + 16 and so on, or anything if it is not wanted. No thread asks beyond DEPTH.
  template <int DEPTH, int COUNT>
  RK_INLINE void receive(unsigned column, unsigned depth, bool wanted, Quad (&quads)[COUNT]) const {
    const Stored* source = room.mail[count % 2][wanted ? column : 0];  // lanes that read the same quad cost nothing
    if constexpr (IN_CLUSTER) room.arrivals[count % 2].wait(count / 2 % 2);
#pragma unroll
    for (int k = 0; k < COUNT; k++) quads[k] = *(const Quad*)(source + within_units<DEPTH, UNITS>(depth + 16 * k));
  }

 private:
  Room& room;
  const unsigned count;
};

// For any blocks that are resident together: words in global memory, zero before the launch. The lowest bit of each
// word says which step it belongs to, so that neither side needs a fence: readers poll.
template <int UNITS>
class GlobalMailbox {
  unsigned* const words;  // [COLUMNS, BLOCKS * UNITS]
  const unsigned tag;

  // In float32 the tag takes a bit that two float16 parts have hardly room for.
  static RK_INLINE unsigned to_word(Stored output) { return SPLIT ? bits_of(output) & ~1u : bits_of(output) << 16; }
  static RK_INLINE void from_words(uint4 w, uint4& quad) { quad = {w.x & ~1u, w.y & ~1u, w.z & ~1u, w.w & ~1u}; }
  static RK_INLINE void from_words(uint4 w, uint2& quad) {
    quad = {__byte_perm(w.x, w.y, 0x7632), __byte_perm(w.z, w.w, 0x7632)};
  }
  RK_INLINE unsigned staleness(uint4 w) const { return (w.x ^ tag) | (w.y ^ tag) | (w.z ^ tag) | (w.w ^ tag); }

 public:
  typedef NoRoom Room;

  // Each tile has its own words, [2, COLUMNS, BLOCKS * UNITS].
  RK_INLINE GlobalMailbox(Room&, unsigned* words, unsigned, int step)
      : words(words + (step & 1) * COLUMNS * BLOCKS * UNITS), tag(~step >> 1 & 1) {}

  RK_INLINE void put(int column, int unit, Stored output, bool wanted) const {
    if (wanted) store_relaxed(words + (column * BLOCKS + rank_in_team()) * UNITS + unit, to_word(output) | tag);
  }

  RK_INLINE void expect(int) const {}

  template <int DEPTH, int COUNT>
  RK_INLINE void receive(unsigned column, unsigned depth, bool wanted, Quad (&quads)[COUNT]) const {
    const unsigned* source = words + column * BLOCKS * UNITS;
    uint4 w[COUNT] = {};
    while (wanted) {
#pragma unroll
      for (int k = 0; k < COUNT; k++) w[k] = load_relaxed(source + within_units<DEPTH, UNITS>(depth + 16 * k));
      unsigned stale = 0;
#pragma unroll
      for (int k = 0; k < COUNT; k++) stale |= staleness(w[k]);
      wanted = stale & 1;
    }
    __syncwarp();
#pragma unroll
    for (int k = 0; k < COUNT; k++) from_words(w[k], quads[k]);
  }
};

template <int UNITS>
using Mailbox = typename Select<THROUGH_L2, GlobalMailbox<UNITS>, SharedMailbox<UNITS>>::Type;
