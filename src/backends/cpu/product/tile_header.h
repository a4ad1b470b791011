// The fields of the header, in which a tile takes what its other arguments do not hold. TileCaller
// fills them in, and says what they mean.
#pragma once

namespace firesteel::cpu::tile_header {

constexpr int kStarts = 0;
constexpr int kRunCount = 1;
constexpr int kRunLength = 2;
constexpr int kPitch = 3;
constexpr int kLeftStride = 4;
constexpr int kRightStride = 5;
constexpr int kEarlier = 6;
constexpr int kPrefetchAddress = 7;
constexpr int kPrefetchStep = 8;
constexpr int kToScaleRows = 9;
constexpr int kToScaleStarts = 10;
constexpr int kRightScales = 11;
constexpr int kRightSums = 12;
constexpr int kFieldCount = 13;

}  // namespace firesteel::cpu::tile_header
