// What the routines of connectionist temporal classification are told. Each has a task for each
// sequence of the batch.
//
//   Operands: log-probabilities [frames, batch, classes], then in int64 all labels, and for each
//             sequence where its labels start, how many they are, and its number of frames.
//   ctc_losses gives the losses [batch] and the forward variables [batch, frames, states].
//   ctc_posteriors takes these two as well, and gives how likely each frame is to emit each class,
//   in the first operand's shape. Without states it finds them itself, with the digits of float64.
//   It has no faults, and gives zeros for a sequence that has one.
#pragma once

#include <cstdint>

namespace firesteel::routines::ctc {

enum Argument : std::uint8_t {
  IsDouble,
  Frames,
  Batch,
  Classes,
  Blank,
  Labels,
  MostLabels,  // In one sequence.
  States,      // How many of the forward variables are in memory: all, or none.
  ArgumentCount,
};

enum Fault : std::uint8_t { NoFault, BadFrameCount, BadLabelCount, BadLabel };

}  // namespace firesteel::routines::ctc
