// pad and unpad of time-major rows of WIDTH words: a transposition, through a tile in shared memory.
//
// Each array is made of lines, which are contiguous: sequences on the ragged side, steps on the padded one. Row i of
// source line j is row j of target line i. Both sides move in aligned chunks, and single words only at a line's ends.
//
//   SOURCE_LINES, TARGET_LINES    of a tile
#include "padding.cuh"

constexpr int RESIDENT_BLOCKS = 5;  // on a multiprocessor: with more, too few registers are left for the loads
constexpr int SOURCE_RUN = TARGET_LINES * WIDTH, TARGET_RUN = SOURCE_LINES * WIDTH;  // words of a line within a tile
// A tile writes the sectors that begin in it. The last of them reach into the next tile's source lines.
constexpr int SECTOR = 32 / WORD, HELD_LINES = SOURCE_LINES + parts(SECTOR - 1, WIDTH);
constexpr int SOURCE_CHUNKS = parts(SOURCE_RUN + CHUNK - 1, CHUNK);
constexpr int TARGET_CHUNKS = parts(TARGET_RUN, SECTOR) * (SECTOR / CHUNK);
constexpr int PITCH = (parts(SOURCE_RUN + 2 * (CHUNK - 1), QUAD) | 1) * QUAD;  // a chunk may jut out at each end
// Neighbouring threads gather from lines up to CHUNK apart. A shift after each QUAD lines spreads those over the banks.
constexpr int SKEW = QUAD > 1 && WIDTH < CHUNK ? QUAD : 0;

__device__ constexpr unsigned line_start(unsigned line) { return CHUNK + line * PITCH + line / QUAD * SKEW; }

// A line from the tile's edge on. Words from `begin` to `end` exist, as far as that matters to this tile.
struct __align__(16) Line {
  Word* words;
  int begin, end;
};

struct Tile {
  Line sources[HELD_LINES], targets[TARGET_LINES];
  Word words[line_start(HELD_LINES)];
  Index lengths[PAD ? HELD_LINES : TARGET_LINES];  // of the sequences
  int lines_needed[SOURCE_CHUNKS];                 // unpad: those in which this chunk is not all padding
};

__device__ inline Line line_of(Word* first, Index edge, Index rows) {
  constexpr Index FAR = SOURCE_LINES + TARGET_LINES + 2 * SECTOR;
  return {first + edge * WIDTH, edge ? -CHUNK : 0, (int)min(rows - min(rows, edge), FAR) * WIDTH};
}

__device__ inline void find_lines(const Padding& p, Tile& tile, Index first_sequence, Index first_step, bool aligned) {
  const Index sequences = p.sequences, steps = p.steps;
  if (!PAD) {
    for (int chunk = threadIdx.x; chunk < SOURCE_CHUNKS; chunk += THREADS) tile.lines_needed[chunk] = 0;
    __syncthreads();
  }
#pragma unroll 1
  for (int s = threadIdx.x; s < (PAD ? HELD_LINES : TARGET_LINES); s += THREADS) {
    const Index start = __ldg(p.offsets + min(first_sequence + s, sequences));
    const Index length = __ldg(p.offsets + min(first_sequence + s + 1, sequences)) - start;
    const Line line = line_of(p.ragged + start * WIDTH, first_step, length);
    (PAD ? tile.sources : tile.targets)[s] = line;
    tile.lengths[s] = length;
    const int last = ((s + 1) * WIDTH - 1 + (aligned ? 0 : CHUNK - 1)) / CHUNK;
#pragma unroll 1
    for (int chunk = s * WIDTH / CHUNK; !PAD && chunk <= last; chunk++) {
      atomicMax(&tile.lines_needed[chunk], min(line.end / WIDTH, HELD_LINES));
    }
  }
#pragma unroll 1
  for (int t = THREADS - 1 - threadIdx.x; t < (PAD ? TARGET_LINES : HELD_LINES); t += THREADS) {
    const Index step = first_step + t;
    const Line line = line_of(p.padded + step * sequences * WIDTH, first_sequence, step < steps ? sequences : 0);
    (PAD ? tile.targets : tile.sources)[t] = line;
  }
}

// Puts a chunk at any word of the tile, in as few pieces as that address allows.
template <bool ALIGNED>
__device__ inline void put(Tile& tile, unsigned at, const Chunk& chunk) {
  const unsigned head = ALIGNED ? 0 : -at % QUAD;
  Word* const words = tile.words + at;
#pragma unroll
  for (int i = 0; i < (QUAD > 1 ? 3 + ALIGNED : CHUNK); i++) {
    if (QUAD == 1) words[i] = chunk.word(i);
    else ((unsigned*)(words + head))[i] = __funnelshift_r(chunk.quads[i], chunk.quads[(i + 1) % 4], 8 * WORD * head);
  }
#pragma unroll
  for (int i = 0; i < QUAD && QUAD > 1 && !ALIGNED; i++) {
    const Chunk ends = {{i < head ? chunk.quads[0] : chunk.quads[3]}};
    (i < head ? words : words + CHUNK - QUAD)[i] = ends.word(i);
  }
}

// Reads so many source lines, which begin at a chunk if ALIGNED. pad puts the fill where a sequence has ended.
template <bool ALIGNED>
__device__ inline void read(const Padding& p, Tile& tile, int lines) {
  constexpr int CHUNKS = ALIGNED ? parts(SOURCE_RUN, CHUNK) : SOURCE_CHUNKS,
                LOADS = parts(HELD_LINES * CHUNKS, THREADS);
  static_assert(LOADS <= 32, "the masks have a bit for each load");
  Chunk chunks[LOADS];
  int places[LOADS];
  unsigned loaded = 0, whole = 0, by_word = 0;  // a bit for each of the loads
  const auto line_at = [](int i) { return (threadIdx.x + i * THREADS) / CHUNKS; };
  const auto chunk_at = [](int i) { return (threadIdx.x + i * THREADS) % CHUNKS; };
  // All loads come first, so that they are in flight together.
#pragma unroll
  for (int i = 0; i < LOADS; i++) {
    if (i * THREADS >= SOURCE_LINES * CHUNKS && i * THREADS >= lines * CHUNKS) break;
    const int line = line_at(i);
    const Line source = tile.sources[min(line, HELD_LINES - 1)];
    const int at = chunk_at(i) * CHUNK - (ALIGNED ? 0 : words_past(source.words, CHUNK));
    const bool wanted = (line < (PAD ? lines : tile.lines_needed[chunk_at(i)])) & (at < SOURCE_RUN);
    const bool real = (ALIGNED | (at >= source.begin)) & (at + CHUNK <= source.end);
    const bool scalar = PAD & !p.fill & (at >= source.end);
    places[i] = line_start(line) + at;
    if (PAD) chunks[i] = scalar_chunk(p);
    if (wanted & real) chunks[i] = load(source.words + at);
    loaded |= (wanted & real) << i;
    whole |= (wanted & (real | scalar)) << i;
    by_word |= wanted << i;
  }
#pragma unroll
  for (int i = 0; i < LOADS; i++) {
    if (PAD && loaded >> i & 1) chunks[i] = normed(chunks[i], tile.lengths[line_at(i)]);
    if (whole >> i & 1) put<ALIGNED>(tile, places[i], chunks[i]);
  }
  for (by_word ^= whole; by_word; by_word &= by_word - 1) {
    const int line = line_at(__ffs(by_word) - 1);
    const Line source = tile.sources[line];
    const int first = chunk_at(__ffs(by_word) - 1) * CHUNK - words_past(source.words, CHUNK);
    Word words[CHUNK];
#pragma unroll
    for (int i = 0, at = first; i < CHUNK; i++, at++) {
      words[i] = PAD ? fill_word(p, (unsigned)at % WIDTH) : Word();
      if ((unsigned)at < source.end) words[i] = __ldg(source.words + at);
    }
#pragma unroll
    for (int i = 0, at = first; i < CHUNK; i++, at++) {
      tile.words[line_start(line) + at] = PAD && at < source.end ? normed(words[i], tile.lengths[line]) : words[i];
    }
  }
}

// The chunk at any word of a target line.
__device__ inline Chunk gather(const Tile& tile, unsigned line, unsigned at) {
  const unsigned row = at / WIDTH, column = at % WIDTH;
  const int next_row = WIDTH - column, next_skew = (QUAD - row % QUAD) * WIDTH - column;
  const Word* const words = tile.words + line_start(row) + line * WIDTH + column;
  Chunk chunk = {};
#pragma unroll
  for (int i = 0; i < CHUNK; i++) {
    const Word* const skewed = i % (QUAD * WIDTH) < next_skew ? words : words + SKEW;
    const int offset = line_start(i / WIDTH) - line_start(0) + i % WIDTH;
    chunk.add(i, (i % WIDTH < next_row ? skewed : skewed + PITCH - WIDTH)[offset]);
  }
  return chunk;
}

__device__ inline void write(const Tile& tile, bool at_lines_start) {
  const auto write_word = [&](const Line& target, unsigned line, unsigned at) {
    const Word word = tile.words[line_start(at / WIDTH) + line * WIDTH + at % WIDTH];
    target.words[at] = PAD ? word : normed(word, tile.lengths[line]);
  };
  const auto to_sector = [](const Line& target) { return -(unsigned)words_past(target.words, SECTOR) % SECTOR; };
#pragma unroll 1
  for (unsigned index = threadIdx.x; index < TARGET_LINES * TARGET_CHUNKS; index += THREADS) {
    const unsigned line = index / TARGET_CHUNKS, past = index % TARGET_CHUNKS * CHUNK;
    const Line target = tile.targets[line];
    unsigned at = to_sector(target) + past;
    if (TARGET_RUN % SECTOR && at - past % SECTOR >= TARGET_RUN) continue;
    if (at + CHUNK <= target.end) {
      const Chunk chunk = gather(tile, line, at);
      store(target.words + at, PAD ? chunk : normed(chunk, tile.lengths[line]));
      continue;
    }
#pragma unroll 1
    for (; at < target.end; at++) write_word(target, line, at);
  }
#pragma unroll 1
  for (unsigned index = threadIdx.x; at_lines_start && index < TARGET_LINES * SECTOR; index += THREADS) {
    const unsigned line = index / SECTOR, at = index % SECTOR;
    const Line target = tile.targets[line];
    if (at < to_sector(target) && at < target.end) write_word(target, line, at);
  }
}

extern "C" __global__ void __launch_bounds__(THREADS, RESIDENT_BLOCKS) tiled(const Padding p) {
  __shared__ Tile tile;
  __builtin_assume(threadIdx.x < THREADS);
  // Neighbouring blocks continue each other's target lines.
  const Index sequences = p.sequences, steps = p.steps, source_lines = PAD ? sequences : steps;
  const unsigned along = parts(source_lines, SOURCE_LINES);
  const Index first_source = (Index)(blockIdx.x % along) * SOURCE_LINES;
  const Index first_target = (Index)(blockIdx.x / along) * TARGET_LINES;
  // Whether each tile's part of each step begins at a multiple of so many words.
  const auto aligned = [&](int words) {
    return ((words_past(p.padded, words) | sequences * WIDTH | (PAD ? TARGET_RUN : SOURCE_RUN)) & words - 1) == 0;
  };
  const int lines = min(source_lines - first_source, (Index)(PAD && aligned(SECTOR) ? SOURCE_LINES : HELD_LINES));

  find_lines(p, tile, PAD ? first_source : first_target, PAD ? first_target : first_source, aligned(CHUNK));
  __syncthreads();
  if (!PAD && aligned(CHUNK)) read<true>(p, tile, lines);
  else read<CHUNK == 1>(p, tile, lines);
  __syncthreads();
  write(tile, first_source == 0);
}
