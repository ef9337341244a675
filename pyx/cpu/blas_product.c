// The product through OpenBLAS, which runs on the calling thread alone. Weights are packed as [column][k].
#include <string.h>

#include "arithmetic.h"

enum { ROW_MAJOR = 101, AS_IS = 111, TRANSPOSED = 112 };

#define GEMM(real) void (*)(int, int, int, int, int, int, real, const void*, int, const void*, int, real, void*, int)
#define GEMV(real) void (*)(int, int, int, int, real, const void*, int, const void*, int, real, void*, int)
static __typeof__(GEMM(float)) sgemm;
static __typeof__(GEMV(float)) sgemv;
static __typeof__(GEMM(double)) dgemm;
static __typeof__(GEMV(double)) dgemv;

void rk_use_blas(void* single_gemm, void* single_gemv, void* double_gemm, void* double_gemv) {
  sgemm = single_gemm, sgemv = single_gemv, dgemm = double_gemm, dgemv = double_gemv;
}

static size_t column_size(const Matrix* matrix) { return (size_t)matrix->depth * matrix->element_size; }
static size_t packed_size(const Matrix* matrix) { return column_size(matrix) * matrix->panels * panel_columns(matrix); }

static void pack(const Matrix* matrix, int first, int last, char* packed) {
  for (int column = first * panel_columns(matrix); column < last * panel_columns(matrix); column++) {
    const void* source = source_column(matrix, column);
    if (source) memcpy(packed + column * column_size(matrix), source, column_size(matrix));
    else memset(packed + column * column_size(matrix), 0, column_size(matrix));
  }
}

static void pack_transposed(const Matrix* matrix, int first, int last, char* packed) {
  const int64_t depth = matrix->depth, stride = matrix->transposed_stride;
#define PACK(real)                                                                                        \
  for (int64_t start = 0; start < depth; start += 16) /* a cache line of each column at a time */         \
    for (int64_t column = first * panel_columns(matrix); column < last * panel_columns(matrix); column++) \
      for (int64_t k = start; k < smaller(start + 16, depth); k++)                                        \
  ((real*)packed)[column * depth + k] =                                                                   \
      column < matrix->units ? ((const real*)(matrix->source + k * stride))[column] : 0
  if (matrix->element_size == sizeof(float)) PACK(float);
  else PACK(double);
}

static void multiply(const Multiplication* job) {
  const Matrix* matrix = job->matrix;
  const int size = matrix->element_size, depth = matrix->depth;
  const int first = job->first * panel_columns(matrix), columns = job->last * panel_columns(matrix) - first;
  const char* weights = matrix->packed[RK_BLAS_PRODUCT] + first * column_size(matrix);
  const bool biased = matrix->bias;
  for (int row = 0; biased && row < job->rows; row++)
    memcpy(job->out + row * job->out_stride, matrix->bias + (size_t)first * size, (size_t)columns * size);
#define MULTIPLY(gemm, gemv)                                                                                       \
  job->rows == 1 ? gemv(ROW_MAJOR, AS_IS, columns, depth, 1, weights, depth, job->operand, 1, biased, job->out, 1) \
                 : gemm(ROW_MAJOR, AS_IS, TRANSPOSED, job->rows, columns, depth, 1, job->operand,                  \
                        job->operand_stride / size, weights, depth, biased, job->out, job->out_stride / size)
  if (size == sizeof(float)) MULTIPLY(sgemm, sgemv);
  else MULTIPLY(dgemm, dgemv);
}

const Product blas_product = {
    .packed_size = packed_size, .pack = pack, .pack_transposed = pack_transposed, .multiply = multiply};
