// Correction of frames in which a pose estimator swapped left and right.
#pragma once

#include "poses/skeleton.h"

namespace gaitsdk::poses {

// Swaps the sides of the trunk, the arms or the legs where that removes an implausible displacement.
void undo_flips(Frames& frames);

}  // namespace gaitsdk::poses
