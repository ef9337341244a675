"""Weights from other libraries, converted to rnnkit's names and gate order."""
