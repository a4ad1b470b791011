#include <array>
#include <type_traits>

#include "routines/routine.h"

namespace firesteel::routines {

// They lie in several files, so that a built library links only those that it needs.
extern "C" std::remove_pointer_t<RoutineFunction> firesteel_routine_cholesky,
    firesteel_routine_determinant, firesteel_routine_general_eigen, firesteel_routine_ldl,
    firesteel_routine_ldl_solve, firesteel_routine_lu, firesteel_routine_matrix_exponential,
    firesteel_routine_matrix_square_root, firesteel_routine_polar_factor,
    firesteel_routine_pseudo_inverse, firesteel_routine_qr, firesteel_routine_reflectors,
    firesteel_routine_solve, firesteel_routine_solve_triangular, firesteel_routine_svd,
    firesteel_routine_swap_rows, firesteel_routine_symmetric_eigen;

std::span<const Routine> linalg_routines() {
  static constexpr std::array kRoutines = {
      Routine{"cholesky", firesteel_routine_cholesky},
      Routine{"determinant", firesteel_routine_determinant},
      Routine{"general_eigen", firesteel_routine_general_eigen},
      Routine{"ldl", firesteel_routine_ldl},
      Routine{"ldl_solve", firesteel_routine_ldl_solve},
      Routine{"lu", firesteel_routine_lu},
      Routine{"matrix_exponential", firesteel_routine_matrix_exponential},
      Routine{"matrix_square_root", firesteel_routine_matrix_square_root},
      Routine{"polar_factor", firesteel_routine_polar_factor},
      Routine{"pseudo_inverse", firesteel_routine_pseudo_inverse},
      Routine{"qr", firesteel_routine_qr},
      Routine{"reflectors", firesteel_routine_reflectors},
      Routine{"solve", firesteel_routine_solve},
      Routine{"solve_triangular", firesteel_routine_solve_triangular},
      Routine{"svd", firesteel_routine_svd},
      Routine{"swap_rows", firesteel_routine_swap_rows},
      Routine{"symmetric_eigen", firesteel_routine_symmetric_eigen},
  };
  return kRoutines;
}

}  // namespace firesteel::routines
