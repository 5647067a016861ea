// A stack of its own for a simulated thread.

#pragma once

#include <functional>
#include <memory>

namespace embank::sim {

// Runs a function that never returns, in turns with the code that resumes it. A fiber is never
// destroyed: the stack of a crashed process must not be unwound.
class Fiber {
 public:
  explicit Fiber(std::function<void()> body);
  ~Fiber() = delete;

  // Runs the fiber until it calls Suspend. No fiber may call this.
  void Resume();
  // Returns from Resume. Only the fiber itself calls this.
  void Suspend();

 private:
  struct Context;
  Context* const context_;
};

}  // namespace embank::sim
