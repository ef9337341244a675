// The time loop's scratch. Its size depends on the widths and the division, and not on the lengths.
#pragma once
#include "network.h"
#include "team.h"

typedef struct {  // bytes of each part, for a team of at most the planned size
  int chunk_rows;
  ptrdiff_t state_stride;
  size_t state, inputs[RK_MAX_STAGES], recurrents, x, operand, zeros, rows, weights;
  size_t team;  // all together
} ScratchSizes;

typedef struct {
  int chunk_rows;
  // Shared by the relay. Each is [sequences][units], and a member writes only its own units.
  char *h[2], *between, *carry;  // a step reads one h and writes the other; between is the first stage's output
  ptrdiff_t state_stride;
  int current;  // which h holds the state
  // The member's own.
  char *x, *operand;  // a chunk of input, and a stage's recurrent input, as the products want them
  char *inputs[RK_MAX_STAGES], *recurrents;  // the products
  char* zeros;
  int64_t* rows;            // which row of x and y each row of the chunk is
  char* weights;            // its columns of those that the network has not packed
  const Pass* packed_pass;  // whose they are
} Workspace;

typedef struct {
  int first, last;            // panels
  int first_unit, last_unit;  // without the filling
} Slice;

ScratchSizes scratch_sizes(const RkNetwork* network, const RkCall* call, const RkDivision* division, int sequences,
                           int team_size);
// The state lies in the scratch of the relay's first team.
Workspace member_workspace(const ScratchSizes* sizes, const Member* member, char* team_scratch, char* first_scratch);

// A copy of `pass` whose matrices are packed for the division, as far as the member reads them.
Pass packed_for_member(const RkNetwork* network, const Pass* pass, const RkDivision* division, const Member* member,
                       Workspace* workspace);

// The columns of a matrix that a member owns for a whole call, so that its weights stay in that core's cache.
Slice member_slice(const Matrix* matrix, const Member* member);
