// What the routines that pool regions of images are told.
//
//   pool_regions:       images, boxes -> bins. A task for each box.
//   spread_regions:     bins, boxes -> images: the transpose. A task for each image and block of
//                       channels.
//   find_region_maxima: images, boxes -> bins, and the int32 pixel of each. A task for each box.
//
// A box is an image's position, then left, top, right and bottom in pixels. The only fault is an
// image that does not exist.
#pragma once

#include <cstdint>

namespace firesteel::routines::regions {

// In the position-sensitive ones, each bin of a result's channel reads a channel of its own.
enum Pooling : std::uint8_t { Align, SensitiveAlign, SensitiveMean, Maximum };

enum Argument : std::uint8_t {
  IsDouble,
  Method,  // A Pooling.
  Images,
  Channels,  // Of the bins.
  Height,
  Width,
  Boxes,
  Rows,
  Columns,
  Samples,       // Along each side of a bin, or 0 for about one in each pixel.
  IsAligned,     // Whether a pixel's centre lies at 0.5.
  ChannelsLast,  // For images and bins alike. Only with Align.
  IsGradient,    // torchvision's gradients treat the edges of an image differently.
  ArgumentCount,
};

constexpr std::int64_t channels_in_block(bool channels_last) { return channels_last ? 32 : 8; }

}  // namespace firesteel::routines::regions
