// One layer's arrays, and what a stage does for one unit of one sequence, whoever computes the products.
//
// Macros (rnnkit/cuda/macros.py): STORED; HIDDEN, and OUTPUT, the width of h; DIRECTIONS; REVERSE; STAGES, with
// FIRST_EQUATION and LAST_EQUATION; FIRST_OPTIONS and LAST_OPTIONS, the directions' CellOptions, and SAME_OPTIONS;
// INPUT_PITCH, the elements from one row of input products to the next; RECORDS, whether to write the tape.
#pragma once
#include "batch.cuh"
#include "equations.cuh"

struct Layer {
  Batch batch;
  Stored* inputs;             // [rows, DIRECTIONS, STAGES, HIDDEN, gates]: x times the input weights
  const float* input_scales;  // [rows], by which those are still to be multiplied, or null
  const real* parameters;     // [DIRECTIONS, STAGES, MAX_GATES biases and MAX_CONSTANTS constants, HIDDEN]
  const Stored *h0, *c0;      // [DIRECTIONS, batch, OUTPUT or HIDDEN]; null means zeros
  Stored *h, *c;              // likewise; c is null if the cell has none
  Stored *y, *cells;          // [rows, DIRECTIONS, OUTPUT or HIDDEN]; cells may be null
  Stored *kept, *deltas;      // [rows, DIRECTIONS, KEPT_WIDTH or DELTA_WIDTH], in training (tape.cuh)

  template <int WIDTH>
  RK_INLINE int64 state_at(int direction, const Sequence& sequence, int unit) const {
    return ((int64)direction * batch.size + sequence.index) * WIDTH + unit;
  }
  template <int WIDTH>
  RK_INLINE real initial(const Stored* state, int direction, const Sequence& sequence, int unit) const {
    return state && sequence.index >= 0 && unit < WIDTH ? (real)state[state_at<WIDTH>(direction, sequence, unit)] : 0;
  }
  template <int WIDTH>
  RK_INLINE void finish(Stored* state, int direction, const Sequence& sequence, int unit, real x) const {
    if (state && sequence.index >= 0 && unit < WIDTH)
      state[state_at<WIDTH>(direction, sequence, unit)] = Stored(sequence.length == BAD_LENGTH ? NOT_A_NUMBER : x);
  }
};

// cuBLAS's quick kernels need rows that are multiples of 16 bytes long.
constexpr int product_pitch(int width) { return (width + 7) / 8 * 8; }
constexpr int operand_pitch(int width) { return sizeof(Stored) == 2 ? product_pitch(width) : width; }

RK_INLINE bool is_reversed(int direction) { return REVERSE || (DIRECTIONS == 2 && direction == 1); }

template <int INDEX>
struct Stage {
  typedef typename Select<INDEX == 0, equations::FIRST_EQUATION, equations::LAST_EQUATION>::Type Equation;
  static constexpr bool FIRST = INDEX == 0, LAST = INDEX == STAGES - 1;
  static constexpr int GATES = Equation::GATES, UNITS = LAST ? OUTPUT : HIDDEN, DEPTH = FIRST ? OUTPUT : HIDDEN;
  static constexpr bool READS_H = Equation::READS_H, WRITES_H = READS_H || LAST, USES_CARRY = Equation::USES_CARRY;

  struct Parameters {
    real bias[MAX_GATES], constants[MAX_CONSTANTS];
  };

  static constexpr int INPUTS = Equation::INPUTS, FIRST_INPUTS = equations::FIRST_EQUATION::INPUTS;
  static constexpr int ALL_INPUTS = FIRST_INPUTS + (STAGES - 1) * equations::LAST_EQUATION::INPUTS;

  // A Row and an Input are kept as they are loaded, so that nothing waits for them until `prepare`.
  struct Row {
    int index;
    float scale;
    unsigned reset;
  };
  static constexpr int TOGETHER = INPUTS == ALL_INPUTS ? INPUTS & -INPUTS : 1;  // products that one load can take
  static constexpr bool PAIRED = sizeof(Stored) == 2 && TOGETHER > 1;
  struct alignas(sizeof(Stored) * TOGETHER) Input {
    typename Select<PAIRED, unsigned, Stored>::Type loaded[PAIRED ? INPUTS / 2 : INPUTS ? INPUTS : 1];

    template <typename Element = Stored>
    RK_INLINE real product(int i) const {
      Element element;
      if constexpr (PAIRED && sizeof(Element) == 2) element.bits = loaded[i / 2] >> i % 2 * 16;
      else element = loaded[i];
      return (real)element;
    }
    template <typename Element = Stored>
    RK_INLINE void set(int i, real x) {  // once, where it was zero
      if constexpr (PAIRED && sizeof(Element) == 2) loaded[i / 2] |= (unsigned)Element(x).bits << i % 2 * 16;
      else loaded[i] = Element(x);
    }
  };

  static RK_INLINE int64 parameters_at(int direction, int unit) {
    return (int64)(direction * STAGES + INDEX) * (MAX_GATES + MAX_CONSTANTS) * HIDDEN + unit;
  }
  static RK_INLINE Parameters parameters(const Layer& layer, int direction, int unit) {
    const real* own = layer.parameters + parameters_at(direction, unit);
    Parameters loaded = {};
    for (int i = 0; i < INPUTS; i++) loaded.bias[i] = own[i * HIDDEN];
    for (int i = 0; i < Equation::CONSTANTS; i++) loaded.constants[i] = own[(MAX_GATES + i) * HIDDEN];
    return loaded;
  }

  static RK_INLINE Row row(const Layer& layer, int direction, const Sequence& sequence, int step) {
    Row loaded = {layer.batch.row(sequence, step, is_reversed(direction)), 1, 0};
    if (sizeof(Stored) == 4 && INPUTS && layer.input_scales) loaded.scale = layer.input_scales[loaded.index];
    if (FIRST || RECORDS) loaded.reset = layer.batch.reset(sequence, step, loaded.index, is_reversed(direction));
    return loaded;
  }

  static RK_INLINE int first_input(int direction) { return (direction * ALL_INPUTS + INDEX * FIRST_INPUTS) * HIDDEN; }

  // Those of a row's units. A stage that takes no input has none.
  static RK_INLINE Input* inputs(const Layer& layer, int direction, int row) {
    return (Input*)(layer.inputs + (int64)row * INPUT_PITCH + first_input(direction));
  }

  // All that is known of a unit before its recurrent products.
  static RK_INLINE Unit prepare(const Parameters& parameters, const Row& row, const Input& input) {
    Unit unit = {};
    for (int i = 0; i < INPUTS; i++) unit.input[i] = input.product(i) * row.scale + parameters.bias[i];
    for (int i = 0; i < Equation::CONSTANTS; i++) unit.constants[i] = parameters.constants[i];
    return unit;
  }

  static RK_INLINE Unit complete(Unit unit, bool reset, const real (&recurrent)[GATES], real h, real carry) {
    reset &= FIRST;
    for (int i = 0; i < GATES; i++) unit.recurrent[i] = reset ? 0 : recurrent[i];
    unit.h = reset ? 0 : h;
    unit.carry = reset ? 0 : carry;
    return unit;
  }

  // Returns the unit's output, and updates h and carry.
  static RK_INLINE real forward(int direction, const Unit& prepared, bool reset, const real (&recurrent)[GATES],
                                real& h, real& carry) {
    Unit unit = complete(prepared, reset, recurrent, h, carry);
    const real output =
        SAME_OPTIONS || direction == 0 ? Equation::forward(FIRST_OPTIONS, unit) : Equation::forward(LAST_OPTIONS, unit);
    h = LAST ? output : unit.h;
    carry = unit.carry;
    return output;
  }

  static RK_INLINE int64 result_at(int direction, int row, int unit) {
    return ((int64)row * DIRECTIONS + direction) * UNITS + unit;
  }
  static RK_INLINE void write_results(const Layer& layer, int direction, int row, int unit, real output, real carry) {
    const int64 at = result_at(direction, row, unit);
    if (LAST) layer.y[at] = Stored(output);
    if (FIRST && USES_CARRY && layer.cells) layer.cells[at] = Stored(carry);
  }
};
