// Threads, borrowed from the OpenMP runtime that the process already uses: a second pool would spin
// on the same cores as PyTorch's. After a fork, and where there is no such runtime, they come from
// a ThreadPool.
#pragma once

namespace firesteel::runtime {

using TeamBody = void (*)(void* context, int member, int team_size);

// Calls `body` once on each member of a team of at most `threads`; the caller is member 0, and the
// only one inside another team. All round and treat denormals as the caller does.
void run_team(int threads, TeamBody body, void* context);

}  // namespace firesteel::runtime
