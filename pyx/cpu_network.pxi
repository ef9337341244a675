"""A network as the C code takes it."""

from kernels cimport RkActivation, RkNetwork, RkPass, RkPlace, RkStage, RkVariant, rk_network_create, rk_network_destroy
from libc.stdlib cimport calloc, free

import numpy as np


cdef RkActivation activation_of(activation):
    return RkActivation(activation.kind, activation.alpha, activation.beta)


cdef RkPlace place_of(network, int layer, int direction, stage, gates):
    if gates is None:
        return RkPlace(0, 0, 0)
    parameter, offset, _ = network.place(layer, direction, stage, gates)
    return RkPlace(parameter, gates.size, offset * np.dtype(network.config.dtype).itemsize)


cdef void describe_pass(RkPass* described, network, list equations, int layer, int direction):
    options = network.config.cell_options[direction]
    described.stage_count, described.reverse = len(network.layout), network.config.reverse or direction == 1
    cdef RkVariant* variant = &described.variant
    variant.gate, variant.candidate = activation_of(options.gate), activation_of(options.candidate)
    variant.cell, variant.clip = activation_of(options.cell), options.clip or 0
    variant.peepholes, variant.coupled_gates = options.peepholes, options.coupled_gates
    variant.origin_mode = options.origin_mode
    cdef RkStage* target
    for index, stage in enumerate(network.layout):
        target = &described.stages[<int>index]
        target.equation, target.units = <bytes>equations[index], stage.units
        target.recurrent_depth = network.place(layer, direction, stage, stage.recurrent).shape[2]
        target.input_depth = network.config.layer_input_size(layer) if stage.input else 0
        target.recurrent = place_of(network, layer, direction, stage, stage.recurrent)
        target.input = place_of(network, layer, direction, stage, stage.input)
        target.constants = place_of(network, layer, direction, stage, stage.constants)
        for slot, gates in enumerate(stage.biases):
            target.biases[<int>slot] = place_of(network, layer, direction, stage, gates)


cdef class Bound:
    """A network on one set of parameters."""

    cdef RkNetwork* network
    cdef list parameters  # which it points to

    def __dealloc__(self):
        rk_network_destroy(self.network)


cdef class Description:
    """All of a network but its weights."""

    cdef RkPass* passes
    cdef list equations  # their names, which `passes` point to
    cdef list keys, shapes  # of the parameters
    cdef int isa, type_number, item_size, layers, directions

    def __init__(self, network, int isa):
        dtype = np.dtype(network.config.dtype)
        self.isa, self.type_number, self.item_size = isa, dtype.num, dtype.itemsize
        self.layers, self.directions = network.config.num_layers, network.config.directions
        self.keys, self.shapes = list(network.shapes), list(network.shapes.values())
        self.equations = [stage.equation.encode() for stage in network.layout]
        self.passes = <RkPass*>calloc(self.layers * self.directions, sizeof(RkPass))
        if not self.passes:
            raise MemoryError("out of memory for the layer's description")
        cdef int i
        for i in range(self.layers * self.directions):
            describe_pass(&self.passes[i], network, self.equations, i // self.directions, i % self.directions)

    def __dealloc__(self):
        free(self.passes)

    cdef Bound bind(self, weights, bint converts):
        """Unless it `converts`, it returns None for weights that cannot be read as they lie, or need a gradient."""
        cdef Py_ssize_t i, count = len(self.keys)
        if len(weights) != count:
            raise ValueError(f"weights: expected {count} parameters, got {len(weights)}")
        cdef Bound bound = Bound.__new__(Bound)
        bound.parameters = []
        table = bytearray(count * sizeof(void*))
        cdef const void** pointers = <const void**><char*>table
        for i in range(count):
            weight, shape = weights[i], as_shape(self.shapes[i])
            if converts:
                pointers[i] = dense_address(self.keys[i], weight, self.type_number, shape, bound.parameters)
                continue
            pointers[i] = ready_address(weight, self.type_number, shape)
            if not pointers[i] or needs_gradient(weight):
                return None
            bound.parameters.append(weight)
        bound.network = rk_network_create(self.isa, self.item_size, self.layers, self.directions, self.passes, pointers)
        if not bound.network:
            raise MemoryError("out of memory for the layer's weights")
        return bound
