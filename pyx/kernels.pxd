from libc.stdint cimport int64_t, uint8_t, uint64_t


cdef extern from "kernels.h" nogil:
    ctypedef enum RkStatus:
        RK_OK
        RK_OUT_OF_MEMORY
        RK_INTERRUPTED

    ctypedef int RkIsa
    ctypedef int RkProductKind

    ctypedef struct RkActivation:
        int kind
        double alpha, beta

    ctypedef struct RkVariant:
        RkActivation gate, candidate, cell
        double clip
        bint peepholes, coupled_gates, origin_mode

    ctypedef struct RkPlace:
        int parameter, gates
        int64_t offset

    ctypedef struct RkStage:
        const char* equation
        int units, recurrent_depth, input_depth
        RkPlace recurrent, input, constants
        RkPlace biases[2]

    ctypedef struct RkPass:
        RkStage stages[2]
        int stage_count
        bint reverse
        RkVariant variant

    ctypedef struct RkNetwork
    ctypedef struct RkTape

    ctypedef struct RkCall:
        int64_t sequences, rows, steps
        const int64_t* lengths
        const int64_t* offsets
        const int64_t* step_offsets
        int64_t sequence_stride, step_stride
        const void* x
        const uint8_t* resets
        const void* initial[2]
        void* final[2]
        void* y
        void* cells
        int (*interrupted)() noexcept nogil
        const RkTape* tape

    ctypedef struct RkGradients:
        const void* y
        const void* cells
        void* state[2]
        void* x
        void** parameters

    ctypedef struct RkDivision:
        int teams, team_size, relay
        int64_t groups
        int group_limit
        double step_cost
        int chunk_rows
        RkProductKind input_product, recurrent_product
        int tile_rows
        bint streams, from_memory
        double seconds

    ctypedef struct RkTraits:
        int gates
        bint uses_carry, reads_apart

    RkTraits rk_equation_traits(const char* name)
    bint rk_isa_supported(RkIsa isa)
    void rk_use_blas(void* sgemm, void* sgemv, void* dgemm, void* dgemv)
    RkNetwork* rk_network_create(
        RkIsa isa, int element_size, int layers, int directions, const RkPass* passes, const void** parameters
    )
    void rk_network_destroy(RkNetwork* network)
    RkStatus rk_network_prepare(RkNetwork* network, const RkDivision* division)
    RkStatus rk_forward(const RkNetwork* network, const RkCall* call, const RkDivision* division, int thread_limit)
    RkTape* rk_tape_create(const RkNetwork* network, const RkCall* call, double dropout, uint64_t seed)
    void rk_tape_destroy(RkTape* tape)
    RkStatus rk_backward(
        const RkNetwork* network, const RkTape* tape, const RkGradients* gradients, const RkDivision* division,
        int threads, int thread_limit,
    )
