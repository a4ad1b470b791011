// Threads, borrowed from the OpenMP runtime that the process already uses. A second pool would
// spin on the same cores as PyTorch's.
#pragma once

namespace firesteel::runtime {

using TeamBody = void (*)(void* context, int member, int team_size);

// Calls `body` once on each member of a team of at most `threads`; the caller is member 0. It is
// the only member inside another team, after a fork, and where there is no OpenMP runtime.
void run_team(int threads, TeamBody body, void* context);

}  // namespace firesteel::runtime
