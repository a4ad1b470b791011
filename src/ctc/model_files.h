// The two formats of n-gram models.
#pragma once

#include <string_view>

#include "ctc/ngram_model.h"

namespace firesteel::ctc {

// Says what the bytes are instead, if they are no ARPA text.
NgramModel read_arpa(std::string_view bytes);

bool is_kenlm_binary(std::string_view bytes);
// Takes format version 5 with probing hash tables. Others are refused by name.
NgramModel map_kenlm_binary(const io::Source& file);

}  // namespace firesteel::ctc
