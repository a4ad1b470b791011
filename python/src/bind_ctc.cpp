#include <nanobind/ndarray.h>
#include <nanobind/stl/shared_ptr.h>
#include <nanobind/stl/string.h>
#include <nanobind/stl/tuple.h>
#include <nanobind/stl/vector.h>

#include "bindings.h"
#include "ctc/beam_search.h"
#include "without_gil.h"

namespace firesteel::python {
namespace {

using namespace ctc;
using Frames = nb::ndarray<const float, nb::ndim<2>, nb::c_contig, nb::device::cpu>;

NgramModel load(const nb::bytes& path) {
  const std::string name(path.c_str(), path.size());
  const WithoutGil unlocked;
  return load_ngram_model(name);
}

nb::list words_of(const NgramModel& model) {
  nb::list words;
  for (const std::string& word : model.words) words.append(nb::bytes(word.data(), word.size()));
  return words;
}

double score(const NgramModel& model, const std::vector<std::string>& words, bool starts) {
  model.file.require_unchanged();
  Context context = starts ? model.start_of_sentence() : Context{};
  double total = 0;
  for (const std::string& word : words) total += model.advance(context, model.id_of(word));
  return total;
}

void make_decoder(Decoder* self, const nb::list& tokens, int blank, const nb::list& lexicon,
                  const std::shared_ptr<const NgramModel>& model, const Settings& settings) {
  std::vector<Token> own_tokens;
  for (const nb::handle token : tokens) {
    auto [spelling, starts_word] = nb::cast<std::tuple<Spelling, bool>>(token);
    own_tokens.push_back({std::move(spelling), starts_word});
  }
  std::vector<LexiconEntry> entries;
  for (const nb::handle entry : lexicon) {
    auto [spelling, word, in_model] = nb::cast<std::tuple<Spelling, int, WordId>>(entry);
    entries.push_back({std::move(spelling), word, in_model});
  }
  new (self)
      Decoder{std::move(own_tokens), blank, {std::move(entries), model.get()}, model, settings};
}

void feed(BeamSearch& search, const Frames& frames) {
  const WithoutGil unlocked;
  search.feed({frames.data(), frames.size()});
}

nb::list best(const BeamSearch& search, std::size_t count) {
  nb::list found;
  for (const Hypothesis& own : search.best(count)) {
    found.append(nb::make_tuple(own.words, own.tokens, own.frames, own.score, own.acoustic_score,
                                own.model_score));
  }
  return found;
}

}  // namespace

void bind_ctc(nb::module_ module) {
  nb::class_<NgramModel>(module, "NgramModel")
      .def_static("load", raising_value_error(load))
      .def_prop_ro("order", &NgramModel::order)
      .def("words", words_of)
      .def("score", score);
  nb::class_<Settings>(module, "Settings")
      .def(nb::init<std::int64_t, double, double, double, double, bool>());
  nb::class_<Decoder>(module, "Decoder")
      .def("__init__", make_decoder, nb::arg(), nb::arg(), nb::arg(), nb::arg().none(), nb::arg());
  nb::class_<BeamSearch>(module, "BeamSearch")
      .def(nb::init<const Decoder&>(), nb::keep_alive<1, 2>())
      .def("feed", feed)
      .def("best", best);
}

}  // namespace firesteel::python
