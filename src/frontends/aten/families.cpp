#include "frontends/aten/families.h"

namespace firesteel::aten {
namespace {

Table build_table() {
  Table table;
  const auto add_family = [&](std::string_view name, void (*add_entries)(Table&)) {
    table.begin_family(name);
    add_entries(table);
  };
  add_family("Activations", add_activations);
  add_family("Arithmetic", add_arithmetic);
  add_family("Attention", add_attention);
  add_family("Comparisons and logic", add_logic);
  add_family("Conversions and queries", add_conversions);
  add_family("Convolutions", add_convolutions);
  add_family("Creation", add_creation);
  add_family("Gradients", add_gradients);
  add_family("Grid sampling", add_sampling);
  add_family("Indexing and scattering", add_indexing);
  add_family("Losses", add_losses);
  add_family("Matrix products", add_products);
  add_family("Matrix products", add_einsum);
  add_family("Normalisation", add_normalization);
  add_family("Pooling", add_pooling);
  add_family("Quantisation", add_quantization);
  add_family("Random numbers", add_random);
  add_family("Rearrangements and padding", add_rearrangements);
  add_family("Recurrent layers", add_recurrent);
  add_family("Reductions and scans", add_reductions);
  add_family("Resizing", add_resizing);
  add_family("Sorting and searching", add_sorting);
  add_family("Special functions", add_special);
  add_family("Transcendental functions", add_transcendental);
  add_family("Views", add_views);
  add_family("Views", add_composite_views);
  add_family("Complex numbers", add_complex);
  add_family("Fourier transforms", add_fourier);
  add_family("Linear algebra", add_linalg);
  add_family("Sizes from data", add_selection);
  add_family("Detection", add_vision);
  add_family("Losses", add_sequence_losses);
  add_family("Special functions", add_polynomials);
  add_family("Reductions and scans", add_statistics);
  add_family("Matrix products", add_grouped_products);
  // These borrow entries from those above.
  add_family("Composite operators", add_composites);
  add_family("Lists of tensors", add_foreach);
  add_family("Synonyms", add_synonyms);
  return table;
}

}  // namespace

const Table& operator_table() {
  static const Table table = build_table();
  return table;
}

}  // namespace firesteel::aten
