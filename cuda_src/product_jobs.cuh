// Several matrix products of one depth in one launch, a tile of one of them for each block (rnnkit/cuda/products.py).
// Macros: STORED; MOST_JOBS; LEFT_TRANSPOSED, whether the left operands lie as [depth, rows].
#pragma once
#include "ptx.cuh"

struct Job {
  const STORED* left;
  const STORED* right[2];  // for each segment
  void* target;            // [rows, width]
  int right_pitch, target_pitch;
  int rows, width;
  int gates;     // the right operand has [gates, units] where the target has [units, gates]
  int end_tile;  // the tiles of this job and all before it
};

struct Arguments {
  int64 part_stride;  // blockIdx.y has a part of the depth, and writes its own sums this much further on
  int part_chunks;
  int left_pitch, depth;
  int segments, segment_stride;  // the product is a sum over segments, whose left operands lie this far apart
  int adds;                      // to what the targets hold
  int rounds;                    // to STORED; otherwise the targets have the type of the sums
  Job jobs[MOST_JOBS];
};

// A block's tile, and its chunks of the depth, which are counted on from one segment into the next.
template <int SIDE, int DEPTH>
struct Assignment {
  const int index;
  const Job& job;
  int first_row, first_column;
  int rows, width;  // that the target has from there on
  int64 corner;     // in the target
  int segment_chunks, first, end;

  static RK_INLINE int job_index(const Arguments& a) {
    int index = 0;
    while (blockIdx.x >= a.jobs[index].end_tile) index++;
    return index;
  }

  RK_INLINE explicit Assignment(const Arguments& a) : index(job_index(a)), job(a.jobs[index]) {
    const int tile = blockIdx.x - (index ? a.jobs[index - 1].end_tile : 0), across = (job.width + SIDE - 1) / SIDE;
    first_row = tile / across * SIDE, first_column = tile % across * SIDE;
    rows = job.rows - first_row, width = job.width - first_column;
    corner = blockIdx.y * a.part_stride + (int64)first_row * job.target_pitch + first_column;
    segment_chunks = (a.depth - 1) / DEPTH + 1;
    first = blockIdx.y * a.part_chunks, end = min(first + a.part_chunks, a.segments * segment_chunks);
  }
};
