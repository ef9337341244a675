"""Compiled extension modules, built from pyx/."""
