// The CPU kernels' interface: describe a network once, then run calls on it from any number of threads.
#pragma once
#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

typedef enum { RK_OK, RK_OUT_OF_MEMORY, RK_INTERRUPTED } RkStatus;
typedef enum { RK_BASELINE, RK_AVX2, RK_AVX512, RK_AMX } RkIsa;

// The ways to multiply by weights. Each but the last has its own packed layout.
typedef enum {
  RK_BLAS_PRODUCT,      // OpenBLAS
  RK_VECTOR_PRODUCT,    // register tiles of fused multiply-adds
  RK_TILE_PRODUCT,      // float32 as three bfloat16 parts, on the AMX unit
  RK_IN_PLACE_PRODUCT,  // like the vector one, from weights that are not packed
  RK_PRODUCT_KINDS,
} RkProductKind;

enum { RK_MAX_STAGES = 2, RK_MAX_BIASES = 2 };

typedef struct {
  int kind;  // ActivationKind of activations.h
  double alpha, beta;
} RkActivation;

typedef struct {  // CellOptions of unit.h, in no particular precision
  RkActivation gate, candidate, cell;
  double clip;  // 0 for none
  bool peepholes, coupled_gates, origin_mode;
} RkVariant;

typedef struct {         // Place of rnnkit/network.py: some gates of a dense parameter
  int parameter, gates;  // no gates: the stage has none of this
  int64_t offset;        // in bytes
} RkPlace;

typedef struct {  // StageLayout of rnnkit/network.py
  const char* equation;
  int units, recurrent_depth, input_depth;
  RkPlace recurrent, input;                  // [gates][units][depth]
  RkPlace biases[RK_MAX_BIASES], constants;  // [gates][units]
} RkStage;

typedef struct {  // one direction of one layer
  RkStage stages[RK_MAX_STAGES];
  int stage_count;
  bool reverse;
  RkVariant variant;
} RkPass;

typedef struct RkNetwork RkNetwork;
typedef struct RkTape RkTape;

// Step t of sequence s is row (offsets ? offsets[s] : s * sequence_stride) + t * step_stride of x, y, cells and resets;
// or with step_offsets, row step_offsets[t] + s.
typedef struct {
  int64_t sequences, rows;
  int64_t steps;                // the padded length; with offsets, the longest
  const int64_t* lengths;       // [sequences], or NULL if all are `steps`; must not change during the call
  const int64_t* offsets;       // [sequences], or NULL for padded data; likewise
  const int64_t* step_offsets;  // [steps], or NULL; likewise. With them no row is padding
  int64_t sequence_stride, step_stride;
  const void* x;             // [rows][input]
  const uint8_t* resets;     // [rows], or NULL
  const void* initial[2];    // h and c: [layers * directions][sequences][width], or NULL for zeros
  void* final[2];            // likewise; final[1] is NULL if the cell has no c
  void* y;                   // [rows][directions * width of h]; padding becomes 0
  void* cells;               // [rows][directions * width of c], or NULL
  int (*interrupted)(void);  // polled by a long call on the process's main thread; non-zero ends the call
  const RkTape* tape;        // to record the call on, or NULL
} RkCall;

typedef struct {            // the gradients of a call's arrays, each shaped as that array
  const void *y, *cells;    // given, or NULL for zeros
  void* state[2];           // given for the final state, and replaced by the initial state's
  void* x;                  // wanted, or NULL; padding is not written
  void* const* parameters;  // wanted, or NULL; not written without rows
} RkGradients;

// How to divide a call. Sequences, longest first, are cut into groups. A task is one group's pass through one
// direction of one layer, and a team of threads runs a task by splitting its hidden units.
typedef struct {
  int teams, team_size;
  int relay;         // each of `teams` is this many, which take a task's chunks in turn; always 1 backwards
  int64_t groups;    // of about equal cost; more if group_limit needs more
  int group_limit;   // the most sequences in a group
  double step_cost;  // what a step costs a group whatever its size, in rows
  int chunk_rows;    // the input is multiplied this many rows ahead, or one step if that is more
  RkProductKind input_product, recurrent_product;
  int tile_rows;     // with fewer rows than this, RK_VECTOR_PRODUCT stands in for a recurrent RK_TILE_PRODUCT
  bool streams;      // a thread's weights do not fit in its L2 cache
  bool from_memory;  // nor do they stay in the L3 cache from one step to the next
  double seconds;    // the estimated time
} RkDivision;

bool rk_isa_supported(RkIsa isa);

typedef struct {  // from FOR_EACH_EQUATION in cells.h; no gates if it lists no such name
  int gates;
  bool uses_carry, reads_apart;
} RkTraits;
RkTraits rk_equation_traits(const char* name);

// OpenBLAS's cblas_sgemm, cblas_sgemv, cblas_dgemm and cblas_dgemv. Call it before packing for RK_BLAS_PRODUCT.
void rk_use_blas(void* sgemm, void* sgemv, void* dgemm, void* dgemv);

// passes is [layers][directions], all of one cell and width. The parameters are dense, in the network's precision, and
// outlive it. This reads only those of them that are vectors. Returns NULL if memory runs out.
RkNetwork* rk_network_create(RkIsa isa, int element_size, int layers, int directions, const RkPass* passes,
                             const void* const* parameters);
void rk_network_destroy(RkNetwork* network);

// Packs the weights in the layouts that `division` needs, unless they are there already. The caller keeps two
// of these from overlapping on one network; rk_forward may run meanwhile.
RkStatus rk_network_prepare(RkNetwork* network, const RkDivision* division);

// Runs a call, with fewer threads than planned if concurrent calls leave fewer of `thread_limit`. Weights that were not
// prepared are packed by the threads that use them, for this call alone. Floating-point modes are left as found.
RkStatus rk_forward(const RkNetwork* network, const RkCall* call, const RkDivision* division, int thread_limit);

// Room for what the gradients of `call` need, which rk_forward fills. With it, that call drops each output of every
// layer but the last with probability `dropout`. The call's lengths, offsets and resets outlive the tape unchanged.
// Returns NULL if memory runs out.
RkTape* rk_tape_create(const RkNetwork* network, const RkCall* call, double dropout, uint64_t seed);
void rk_tape_destroy(RkTape* tape);

// Finds the gradients of a call that was recorded on this network or one like it. The tape is only read. `division`
// divides the time loop, and its input_product serves the gradients of the input and the weights, which up to `threads`
// threads share. Neither product is RK_IN_PLACE_PRODUCT.
RkStatus rk_backward(const RkNetwork* network, const RkTape* tape, const RkGradients* gradients,
                     const RkDivision* division, int threads, int thread_limit);
