// A layer's parameters where they lie, in PyTorch's layout (Places in rnnkit/cuda/parameters.py).
#pragma once
#include "layer.cuh"

struct StageWeights {
  const Stored* recurrent;                             // [gates, units, depth]
  const Stored* input;                                 // [gates, units, input_size], if the stage takes the input
  const Stored *first_bias, *second_bias, *constants;  // [gates or count, units], or null
  int64 second_bias_gates;

  template <typename Stage>
  RK_INLINE typename Stage::Parameters parameters(int unit) const {
    typename Stage::Parameters own = {};
    for (int i = 0; i < Stage::INPUTS; i++) {
      if (first_bias) own.bias[i] = (real)first_bias[i * HIDDEN + unit];
      if (i < second_bias_gates) own.bias[i] += (real)second_bias[i * HIDDEN + unit];
    }
    for (int i = 0; i < Stage::Equation::CONSTANTS; i++)
      if (constants) own.constants[i] = (real)constants[i * HIDDEN + unit];
    return own;
  }
};

typedef StageWeights LayerWeights[DIRECTIONS][STAGES];
