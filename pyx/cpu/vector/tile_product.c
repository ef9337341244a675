// The float32 product on the AMX unit, which multiplies only bfloat16.
//
// A float32 is exactly the sum of three bfloat16 parts, each 2^-8 of the one before. Of the nine products of parts,
// the three smallest lie below float32's rounding; the other six are summed in float32. That costs six times the
// arithmetic on a unit sixteen times as fast as the vector one.
//
// Both operands are stored as whole tiles, [tile of 16 rows or columns][32 terms][part][1 KiB], and read in streams.
#include <immintrin.h>
#include <string.h>

#include "cpu/arithmetic.h"

#define RK_INLINE static inline __attribute__((always_inline))

enum { HIGH, MIDDLE, LOW, PARTS };
enum { TERMS = 32, COLUMNS = 16, TILE = 1024, SLAB = PARTS * TILE };

typedef struct {
  const float* with_huge_terms[ROW_TILE];  // the plain row, if it has any
  char slabs[];
} RowStrip;

static size_t strip_size(int depth) { return divide_up(depth, TERMS) * SLAB; }  // all the slabs of 16 rows or columns
static size_t converted_row_size(int depth) { return (sizeof(RowStrip) + strip_size(depth)) / ROW_TILE; }
static size_t packed_size(const Matrix* matrix) {
  return strip_size(matrix->depth) * matrix->panels * matrix->panel_vectors;
}

// Takes the leading part, rounded to nearest, off each lane. The part is the upper half of the lane returned.
RK_INLINE __m512i take_part(__m512* rest) {
  const __m512i part = _mm512_and_si512(_mm512_add_epi32(_mm512_castps_si512(*rest), _mm512_set1_epi32(0x8000)),
                                        _mm512_set1_epi32(0xffff0000));
  *rest = _mm512_sub_ps(*rest, _mm512_castsi512_ps(part));
  return part;
}

// Terms from this magnitude up, infinity above all, cannot be split: a part would be infinite, and its product with
// one that is zero NaN. They count as zero here, and add_huge_terms makes up for them. Weights are never so large.
static const float HUGE_TERM = 0x1p127f;

RK_INLINE __m512 load_first(const void* terms, int count) {
  return _mm512_maskz_loadu_ps(count >= 16 ? 0xffff : (1u << larger(count, 0)) - 1, terms);
}

RK_INLINE __m512 load_terms(const float* terms, int count, __mmask16* huge) {
  const __m512 x = load_first(terms, count);
  const __mmask16 lanes = _mm512_cmp_ps_mask(_mm512_abs_ps(x), _mm512_set1_ps(HUGE_TERM), _CMP_GE_OQ);
  *huge |= lanes;
  return _mm512_maskz_mov_ps(~lanes, x);
}

// Each lane of a part holds that part of the same lane of `first` and of `second`.
RK_INLINE void split_pairs(__m512 first, __m512 second, __m512i parts[PARTS]) {
  for (int part = HIGH; part < LOW; part++)
    parts[part] = _mm512_or_si512(_mm512_srli_epi32(take_part(&first), 16), take_part(&second));
  parts[LOW] = _mm512_mask_blend_epi16(0xaaaaaaaa, _mm512_srli_epi32(_mm512_castps_si512(first), 16),
                                       _mm512_castps_si512(second));
}

// Splits up to 32 terms. The unit sums in any order, so term k is paired with k + 16, which needs no shuffle.
RK_INLINE void split(const float* terms, int count, __m512i parts[PARTS], __mmask16* huge) {
  const __m512 first = load_terms(terms, count, huge), second = load_terms(terms + 16, count - 16, huge);
  split_pairs(first, second, parts);
}

static RowStrip* row_strip(const char* operand, int row, int depth) {
  return (RowStrip*)(operand + row / ROW_TILE * (sizeof(RowStrip) + strip_size(depth)));
}

static void convert(char* operand, int index, const void* row, int depth) {
  RowStrip* strip = row_strip(operand, index, depth);
  char* target = strip->slabs + index % ROW_TILE * CACHE_LINE;
  __mmask16 huge = 0;
  for (int k = 0; k < depth; k += TERMS, target += SLAB) {
    __m512i parts[PARTS];
    split((const float*)row + k, depth - k, parts, &huge);
    for (int part = 0; part < PARTS; part++) _mm512_store_si512(target + part * TILE, parts[part]);
  }
  strip->with_huge_terms[index % ROW_TILE] = huge ? row : NULL;
}

static void add_huge_terms(const Multiplication* job) {
  const Matrix* matrix = job->matrix;
  const int first = job->first * panel_columns(matrix), last = job->last * panel_columns(matrix);
  for (int row = 0; row < job->rows; row++) {
    const float* terms = row_strip(job->operand, row, matrix->depth)->with_huge_terms[row % ROW_TILE];
    float* out = (float*)(job->out + row * job->out_stride);
    for (int k = 0; terms && k < matrix->depth; k++)
      for (int column = first; __builtin_fabsf(terms[k]) >= HUGE_TERM && column < last; column++) {
        const float* weight = source_weight(matrix, column, k);
        if (weight) out[column - first] += terms[k] * *weight;
      }
  }
}

// A tile of weights is the transpose of a tile of rows: [pair of terms][column].
static void pack(const Matrix* matrix, int first, int last, char* packed) {
  const __m512i down = _mm512_mullo_epi32(_mm512_set_epi32(15, 14, 13, 12, 11, 10, 9, 8, 7, 6, 5, 4, 3, 2, 1, 0),
                                          _mm512_set1_epi32(CACHE_LINE));
  for (int64_t column = first * panel_columns(matrix); column < last * panel_columns(matrix); column++) {
    const float* source = source_column(matrix, column);
    char* target = packed + column / COLUMNS * strip_size(matrix->depth) + column % COLUMNS * sizeof(float);
    for (int k = 0; k < matrix->depth; k += TERMS, target += SLAB) {
      __m512i parts[PARTS] = {{0}};
      if (source) split(source + k, matrix->depth - k, parts, &(__mmask16){0});
      for (int part = 0; part < PARTS; part++) _mm512_i32scatter_epi32(target + part * TILE, down, parts[part], 1);
    }
  }
}

// An infinity here, which only a call's own data can bring, makes its products NaN.
static void pack_transposed(const Matrix* matrix, int first, int last, char* packed) {
  const int depth = matrix->depth, end = last * matrix->panel_vectors;
  const ptrdiff_t stride = matrix->transposed_stride;
  for (ptrdiff_t slab = 0; slab * TERMS < depth; slab++)
    for (ptrdiff_t strip = first * matrix->panel_vectors; strip < end; strip++) {
      char* target = packed + strip * strip_size(depth) + slab * SLAB;
      const int columns = matrix->units - strip * COLUMNS;
      for (ptrdiff_t k = slab * TERMS; k < slab * TERMS + 16; k++, target += CACHE_LINE) {
        const char* source = matrix->source + k * stride + strip * CACHE_LINE;
        __m512i parts[PARTS];
        split_pairs(load_first(source, k < depth ? columns : 0),
                    load_first(source + 16 * stride, k + 16 < depth ? columns : 0), parts);
        for (int part = 0; part < PARTS; part++) _mm512_store_si512(target + part * TILE, parts[part]);
      }
    }
}

// GCC's own macros tell the compiler nothing of the memory that these instructions touch.
#define LOAD_ROWS(tile, at, stride) \
  __asm__ volatile("tileloadd (%0,%1,1), %%tmm" #tile::"r"(at), "r"((ptrdiff_t)(stride)) : "memory")
#define LOAD(tile, at) LOAD_ROWS(tile, at, CACHE_LINE)
#define STORE(tile, at, stride) \
  __asm__ volatile("tilestored %%tmm" #tile ", (%0,%1,1)" ::"r"(at), "r"((ptrdiff_t)(stride)) : "memory")
#define START(tile, bias, column)                             \
  do {                                                        \
    if (bias) LOAD_ROWS(tile, bias + column * CACHE_LINE, 0); \
    else _tile_zero(tile);                                    \
  } while (0)

typedef struct {  // out = bias + rows * weights, for one or two strips of each
  const char *rows, *weights, *bias;
  size_t strip;
  char* out;
  ptrdiff_t out_stride;
  const char* ahead;  // weights to prefetch into the L2 cache, ahead_lines with each slab
  int ahead_lines;
} Block;

RK_INLINE const char* prefetch(const char* ahead, int lines) {
  for (int line = 0; line < lines; line++, ahead += CACHE_LINE) __builtin_prefetch(ahead, 0, 2);
  return ahead;
}

// Tiles 0 and 1 sum. With one strip of rows there are registers for all three parts of it (2 to 4) and of a strip
// of weights (5 to 7), so each is loaded once.
RK_INLINE void multiply_one_strip(const Block* block, bool wide) {
  const char* ahead = block->ahead;
  START(0, block->bias, 0);
  if (wide) START(1, block->bias, 1);
  for (size_t at = 0; at < block->strip; at += SLAB) {
    const char *rows = block->rows + at, *weights = block->weights + at;
    LOAD(2, rows + HIGH * TILE);
    LOAD(7, weights + LOW * TILE);
    _tile_dpbf16ps(0, 2, 7);
    LOAD(6, weights + MIDDLE * TILE);
    _tile_dpbf16ps(0, 2, 6);
    LOAD(3, rows + MIDDLE * TILE);
    _tile_dpbf16ps(0, 3, 6);
    LOAD(5, weights + HIGH * TILE);
    _tile_dpbf16ps(0, 2, 5);
    _tile_dpbf16ps(0, 3, 5);
    LOAD(4, rows + LOW * TILE);
    _tile_dpbf16ps(0, 4, 5);
    ahead = prefetch(ahead, block->ahead_lines);
    if (!wide) continue;
    weights += block->strip;
    LOAD(7, weights + LOW * TILE);
    _tile_dpbf16ps(1, 2, 7);
    LOAD(6, weights + MIDDLE * TILE);
    _tile_dpbf16ps(1, 2, 6);
    _tile_dpbf16ps(1, 3, 6);
    LOAD(5, weights + HIGH * TILE);
    _tile_dpbf16ps(1, 2, 5);
    _tile_dpbf16ps(1, 3, 5);
    _tile_dpbf16ps(1, 4, 5);
    ahead = prefetch(ahead, block->ahead_lines);
  }
  STORE(0, block->out, block->out_stride);
  if (wide) STORE(1, block->out + CACHE_LINE, block->out_stride);
}

// Tiles 0 to 3 sum, 4 and 5 hold a part of the rows, 6 and 7 a part of the weights. The six products are ordered
// so that each after the first replaces one side alone.
#define NEXT_ROWS(part)                                          \
  LOAD(4, rows + part * TILE);                                   \
  _tile_dpbf16ps(0, 4, 6);                                       \
  _tile_dpbf16ps(1, 4, 7);                                       \
  LOAD(5, rows + sizeof(RowStrip) + block->strip + part * TILE); \
  _tile_dpbf16ps(2, 5, 6);                                       \
  _tile_dpbf16ps(3, 5, 7)
#define NEXT_WEIGHTS(part)                       \
  LOAD(6, weights + part * TILE);                \
  _tile_dpbf16ps(0, 4, 6);                       \
  _tile_dpbf16ps(2, 5, 6);                       \
  LOAD(7, weights + block->strip + part * TILE); \
  _tile_dpbf16ps(1, 4, 7);                       \
  _tile_dpbf16ps(3, 5, 7)

RK_INLINE void multiply_two_strips(const Block* block) {
  const char* ahead = block->ahead;
  START(0, block->bias, 0);
  START(1, block->bias, 1);
  START(2, block->bias, 0);
  START(3, block->bias, 1);
  for (size_t at = 0; at < block->strip; at += SLAB) {
    const char *rows = block->rows + at, *weights = block->weights + at;
    LOAD(6, weights + LOW * TILE);
    LOAD(7, weights + block->strip + LOW * TILE);
    NEXT_ROWS(HIGH);
    NEXT_WEIGHTS(MIDDLE);
    NEXT_ROWS(MIDDLE);
    ahead = prefetch(ahead, block->ahead_lines);
    NEXT_WEIGHTS(HIGH);
    NEXT_ROWS(LOW);
    NEXT_ROWS(HIGH);
    ahead = prefetch(ahead, block->ahead_lines);
  }
  STORE(0, block->out, block->out_stride);
  STORE(1, block->out + CACHE_LINE, block->out_stride);
  STORE(2, block->out + ROW_TILE * block->out_stride, block->out_stride);
  STORE(3, block->out + ROW_TILE * block->out_stride + CACHE_LINE, block->out_stride);
}

static void multiply(const Multiplication* job) {
  const Matrix* matrix = job->matrix;
  const int first = job->first * matrix->panel_vectors, strips = job->last * matrix->panel_vectors - first;
  const int row_strips = divide_up(job->rows, ROW_TILE), pairs = divide_up(strips, 2);
  Block block = {.strip = strip_size(matrix->depth), .out_stride = job->out_stride};
  block.ahead_lines = job->streams ? divide_up(SLAB / CACHE_LINE, divide_up(row_strips, 2)) : 0;
  for (int visited = 0; visited < pairs; visited++) {
    const int strip = 2 * (job->backwards ? pairs - 1 - visited : visited);
    const bool wide = strip + 1 < strips;
    block.weights = matrix->packed[RK_TILE_PRODUCT] + (first + strip) * block.strip;
    block.bias = matrix->bias ? matrix->bias + (first + strip) * CACHE_LINE : NULL;
    block.ahead =
        job->backwards && first + strip >= 2 ? block.weights - 2 * block.strip : block.weights + 2 * block.strip;
    for (int row = 0; row < row_strips; block.ahead += block.strip / SLAB * 2 * block.ahead_lines * CACHE_LINE) {
      block.rows = row_strip(job->operand, row * ROW_TILE, matrix->depth)->slabs;
      block.out = job->out + row * ROW_TILE * job->out_stride + strip * CACHE_LINE;
      if (wide && row + 1 < row_strips) multiply_two_strips(&block), row += 2;
      else multiply_one_strip(&block, wide), row++;
    }
  }
  add_huge_terms(job);
}

static void use_on_thread(bool on) {
  static const struct {
    uint8_t palette, reserved[15];
    uint16_t row_bytes[16];
    uint8_t rows[16];
  } __attribute__((aligned(CACHE_LINE))) shape = {1, {0}, {[0 ... 7] = CACHE_LINE}, {[0 ... 7] = ROW_TILE}};
  if (on) __asm__ volatile("ldtilecfg %0" ::"m"(shape));
  else _tile_release();
}

const Product tile_product = {packed_size, pack, pack_transposed, multiply, converted_row_size, convert, use_on_thread};
