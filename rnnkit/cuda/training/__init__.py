"""Gradients for the "fused" and "blas" backends, and what every backend's recording shares."""
