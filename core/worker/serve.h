#pragma once

namespace weft::worker {

/// All of `weft worker [--gpu N]`: serves one front end on standard input and output until that input ends, and
/// returns the exit status. It starts this same program with the argument "worker" for its executor and compilers.
int serve(int gpu = 0);

}  // namespace weft::worker
