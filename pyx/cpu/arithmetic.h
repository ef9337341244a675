// What the time loop asks of an instruction set and a precision: products and element-wise equations.
// The loop itself moves only bytes, and is compiled once. All strides here are in bytes.
#pragma once
#include "kernels.h"

enum { CACHE_LINE = 64, ROW_TILE = 16 };

static inline int64_t smaller(int64_t a, int64_t b) { return a < b ? a : b; }
static inline int64_t larger(int64_t a, int64_t b) { return a > b ? a : b; }
static inline int64_t divide_up(int64_t a, int64_t b) { return (a + b - 1) / b; }
static inline int64_t round_up(int64_t a, int64_t b) { return divide_up(a, b) * b; }

// An odd number of cache lines, so that the same column of successive rows falls in different cache sets.
static inline ptrdiff_t row_stride(int64_t bytes) { return (divide_up(bytes, CACHE_LINE) | 1) * CACHE_LINE; }

// A product's columns run [vector of units][gate][lane], so that a unit's gates lie together. If the last vector of
// units is short, so is each of its gates. Columns are cut into panels of three or four vectors, the width of a
// register tile; filling completes the last.
typedef struct {
  int element_size, lanes;
  int gates, units, depth;
  int panels, panel_vectors;
  const char* source;           // [gates][units][depth]
  ptrdiff_t transposed_stride;  // if not 0, there is one gate, and source is [depth][units] with rows this far apart
  const char* bias;             // [columns]
  const char* packed[RK_PRODUCT_KINDS];
} Matrix;

static inline int panel_columns(const Matrix* matrix) { return matrix->panel_vectors * matrix->lanes; }
static inline int panel_units(const Matrix* matrix) { return panel_columns(matrix) / matrix->gates; }

static inline ptrdiff_t panels_size(const Matrix* matrix, int panels) {
  return (ptrdiff_t)panels * panel_columns(matrix) * matrix->element_size;
}

// Of a panel's vectors, those that are not all filling.
static inline int used_vectors(const Matrix* matrix, int panel) {
  const int64_t columns = (int64_t)matrix->gates * matrix->units - (int64_t)panel * panel_columns(matrix);
  return columns >= panel_columns(matrix) ? matrix->panel_vectors : divide_up(columns, matrix->lanes);
}

// The `depth` weights of a column, or NULL if it is filling.
static inline const void* source_column(const Matrix* matrix, int column) {
  if (column >= matrix->gates * matrix->units) return NULL;
  const int first_unit = column / (matrix->gates * matrix->lanes) * matrix->lanes;
  const int width = smaller(matrix->units - first_unit, matrix->lanes), within = column - first_unit * matrix->gates;
  const int64_t row = within / width * matrix->units + first_unit + within % width;
  return matrix->source + row * matrix->depth * matrix->element_size;
}

// One weight of a source in either layout, or NULL if its column is filling.
static inline const void* source_weight(const Matrix* matrix, int64_t column, int64_t k) {
  if (matrix->transposed_stride)
    return column < matrix->units ? matrix->source + k * matrix->transposed_stride + column * matrix->element_size
                                  : NULL;
  const char* weights = source_column(matrix, column);
  return weights ? weights + k * matrix->element_size : NULL;
}

typedef struct {  // out = operand * panels [first, last) + bias
  const Matrix* matrix;
  int first, last;
  bool backwards;    // the order in which panels are being visited
  bool streams;      // the weights come from beyond the L2 cache, and are worth prefetching
  bool from_memory;  // even from beyond the L3 cache
  int rows;
  const char* operand;  // plain rows, or what the product's `convert` wrote
  ptrdiff_t operand_stride;
  char* out;  // has room for a whole number of ROW_TILEs
  ptrdiff_t out_stride;
} Multiplication;

typedef struct {
  // These three only if the product reads packed weights. They pack the panels [first, last) into their places.
  size_t (*packed_size)(const Matrix* matrix);  // the same for each panel
  void (*pack)(const Matrix* matrix, int first, int last, char* packed);
  void (*pack_transposed)(const Matrix* matrix, int first, int last, char* packed);
  void (*multiply)(const Multiplication* job);
  // These three only if the product cannot read plain rows. An operand holds a whole number of ROW_TILEs.
  size_t (*converted_row_size)(int depth);
  void (*convert)(char* operand, int index, const void* row, int depth);
  void (*use_on_thread)(bool on);
} Product;

// Gives a job whose operand is plain rows the form that the product reads, in `buffer` if that is another.
static inline void convert_operand(const Product* product, Multiplication* job, char* buffer) {
  if (!product->convert) return;
  for (int i = 0; i < job->rows; i++)
    product->convert(buffer, i, job->operand + i * job->operand_stride, job->matrix->depth);
  job->operand = buffer;
}

static inline size_t operand_row_size(const Product* product, const Matrix* matrix) {
  return product->convert ? product->converted_row_size(matrix->depth)
                          : (size_t)row_stride((int64_t)matrix->depth * matrix->element_size);
}

// For an operand whose lines other cores hold: asks for the first rows all at once.
static inline void prefetch_operand(const Multiplication* job) {
  for (int i = 0; i < smaller(job->rows, 8); i++)
    for (ptrdiff_t at = 0; at < (ptrdiff_t)job->matrix->depth * job->matrix->element_size; at += CACHE_LINE)
      __builtin_prefetch(job->operand + i * job->operand_stride + at);
}

typedef struct {  // a stage's equation over `rows` sequences and the units [first_unit, last_unit)
  const RkVariant* variant;
  int rows, first_unit, last_unit;
  const char *input, *recurrent;  // the products, from first_unit's column on
  ptrdiff_t input_stride, recurrent_stride;
  const char* constants;  // [vector of units][constant][lane], like a product's columns
  const char* h;          // these three are [rows][units], in whole vectors
  char *carry, *out;
  ptrdiff_t state_stride;
  char *y, *cells;        // where out and carry go as well, or NULL
  const int64_t* y_rows;  // [rows]
  ptrdiff_t y_stride, cells_stride;
} Span;

typedef struct {  // the gradient of such a span
  const RkVariant* variant;
  int rows, first_unit, last_unit, units;
  const char *kept, *h;  // rows of the tape
  ptrdiff_t kept_stride, h_stride;
  const char* constants;
  bool has_constants;           // otherwise their gradient is not stored
  char *d_out, *d_h, *d_carry;  // [rows][units], in whole vectors; the first is only read
  ptrdiff_t state_stride;
  char* deltas;  // [rows][recurrent gates, then input gates if they differ, then constants][units]
  ptrdiff_t delta_stride;
  int64_t rows_ahead;  // of the tape and the deltas: where the next step's span is, to prefetch it
} BackwardSpan;

typedef struct {
  const char* name;
  int gates, constants;
  void (*apply)(const Span* span);
  int kept;  // numbers on the tape for each unit
  bool reads_h, uses_carry, reads_apart;
  void (*record)(const Span* span, char* tape, ptrdiff_t stride);  // before `apply`
  void (*differentiate)(const BackwardSpan* span);
} Equation;

typedef struct {
  int lanes;
  const Equation* equations;  // ends with a NULL name
  const Product *vector_product, *in_place_product;
  // target [count] += each row of source [rows][count]
  void (*add_rows)(char* target, const char* source, ptrdiff_t stride, int rows, int count);
  // target, laid out as the columns of a product with `slots` gates, += source [count][units], in the first `count`
  // slots
  void (*interleave)(char* target, int slots, const char* source, int count, int units);
  // target [columns][rows] = source [rows][columns]. It reads and writes whole vectors; the target is aligned.
  void (*transpose)(char* target, ptrdiff_t target_stride, const char* source, ptrdiff_t stride, int rows, int columns);
  // Zeros each of the elements [first, last) with that probability, as `key` decides, and scales the others up.
  void (*drop)(char* row, int first, int last, uint64_t key, double probability);
} Arithmetic;

extern const Product blas_product, tile_product;
