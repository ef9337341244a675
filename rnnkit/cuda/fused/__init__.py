"""The "fused" backend: a layer's whole time loop in one launch of cuda_src/recurrence.cu."""
