// Prints the objects in a photo: a score, a box in pixels and a name for each.

#include <firesteel/program.h>

#include <cstdint>
#include <cstdio>
#include <fstream>
#include <stdexcept>
#include <string>

namespace {

// A binary PPM file is a short header and then the pixels, as [height, width, 3] bytes.
firesteel::Tensor read_image(const char* path) {
  std::ifstream file(path, std::ios::binary);
  if (!file) throw std::runtime_error("cannot open the image");
  std::string kind;
  int width = 0;
  int height = 0;
  int brightest = 0;
  file >> kind >> width >> height >> brightest;
  if (!file.ignore() || kind != "P6" || width <= 0 || height <= 0 || brightest != 255) {
    throw std::runtime_error(
        "the image is not a binary PPM file with 8 bits a colour and no comments");
  }
  auto image = firesteel::Tensor::empty(firesteel::DType::UInt8, {height, width, 3});
  if (!file.read(static_cast<char*>(image.data()), image.byte_count())) {
    throw std::runtime_error("the image is cut short");
  }
  return image;
}

}  // namespace

int main(int count, char** words) try {
  if (count != 3 && count != 4) {
    std::fputs("usage: detect detector.pt2 image.ppm [least score]\n", stderr);
    return 2;
  }
  const firesteel::Tensor image = read_image(words[2]);
  float threshold = count == 4 ? std::stof(words[3]) : 0.9F;
  firesteel::Program detector(words[1]);

  const std::vector<firesteel::Tensor> found =
      detector.run({image, firesteel::Tensor::view(&threshold, firesteel::DType::Float32, {})});
  const firesteel::Tensor& boxes = found.at(0);
  const firesteel::Tensor& scores = found.at(1);
  const firesteel::Tensor& names = found.at(2);
  for (std::int64_t i = 0; i < scores.element_count(); ++i) {
    const float* const box = boxes.data<float>() + (4 * i);
    std::printf("%.3f %7.1f %7.1f %7.1f %7.1f  %s\n", scores.data<float>()[i], box[0], box[1],
                box[2], box[3], static_cast<const char*>(names.data()) + (i * names.shape()[1]));
  }
} catch (const std::exception& error) {
  std::fprintf(stderr, "detect: %s\n", error.what());
  return 1;
}
