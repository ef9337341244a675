"""Layers and padding on the CPU."""
