// Brings a layer's parameters from PyTorch's layout into that of layer.cuh (rnnkit/cuda/preparation.py).
// Macros: layer.cuh's, and THREADS.
#include "split.cuh"
#include "weights.cuh"

struct Arguments {
  LayerWeights weights;
  real* parameters;       // as in Layer
  float* unit_scales;     // [DIRECTIONS, STAGES, HIDDEN]: what each unit's recurrent weights are divided by to be split
  Stored* input_weights;  // [DIRECTIONS, STAGES, HIDDEN, gates, input_pitch], or null to leave them
  int input_size, input_pitch;  // zeros lie between
};

template <int INDEX>
RK_INLINE void arrange_unit(const Arguments& a, int direction, int unit) {
  typedef ::Stage<INDEX> Stage;
  if (unit >= Stage::UNITS) return;
  const StageWeights& own = a.weights[direction][INDEX];

  if (threadIdx.x == 0) {
    const auto parameters = own.parameters<Stage>(unit);
    real* target = a.parameters + Stage::parameters_at(direction, unit);
    for (int i = 0; i < MAX_GATES; i++) target[i * HIDDEN] = parameters.bias[i];
    for (int i = 0; i < MAX_CONSTANTS; i++) target[(MAX_GATES + i) * HIDDEN] = parameters.constants[i];
  }

  if (a.input_weights)
    for (int column = threadIdx.x; column < a.input_pitch; column += THREADS) {
      Stored loaded[MAX_GATES];
      for (int gate = 0; gate < Stage::INPUTS; gate++)
        loaded[gate] =
            column < a.input_size ? own.input[(int64)(gate * HIDDEN + unit) * a.input_size + column] : Stored(0.f);
      for (int gate = 0; gate < Stage::INPUTS; gate++)
        a.input_weights[(int64)(Stage::first_input(direction) + unit * Stage::INPUTS + gate) * a.input_pitch + column] =
            loaded[gate];
    }

  if constexpr (sizeof(Stored) == 4) {
    float largest = 0;
    for (int column = threadIdx.x; column < Stage::DEPTH; column += THREADS)
      for (int gate = 0; gate < Stage::GATES; gate++)
        largest =
            fmaxf(largest, fabsf((float)own.recurrent[(int64)(gate * Stage::UNITS + unit) * Stage::DEPTH + column]));
    largest = largest_in_block<1>(largest);
    if (threadIdx.x == 0) a.unit_scales[(direction * STAGES + INDEX) * HIDDEN + unit] = divisor_of_weights(largest);
  }
}

// A block for each unit, direction and stage.
extern "C" __global__ void __launch_bounds__(THREADS) arrange(const __grid_constant__ Arguments a) {
  if (blockIdx.z == 0) arrange_unit<0>(a, blockIdx.y, blockIdx.x);
  else arrange_unit<STAGES - 1>(a, blockIdx.y, blockIdx.x);
}
