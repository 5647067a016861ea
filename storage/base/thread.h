// Threads that last as long as the object they work for. Short tasks go to executor.h.
#pragma once

#include <cstddef>
#include <functional>
#include <memory>
#include <utility>

namespace embank {

// How many threads this process can run at once, by its affinity and its container.
size_t CoreCount();

// As std::jthread: destroying it, or assigning to it, waits for its thread to end.
class Thread {
 public:
  Thread() = default;

  // Throws std::system_error if the system has no thread to give. Code that starts threads while
  // the server is serving has to catch that.
  template <typename Function, typename... Arguments>
  explicit Thread(Function function, Arguments... arguments)
      : running_(Start(std::bind_front(std::move(function), std::move(arguments)...))) {}

  Thread(Thread&&) = default;
  Thread& operator=(Thread&&) = default;

  // Waits for the thread, if there is one.
  void Join() { running_.reset(); }

 private:
  // Releasing the result waits for the thread.
  static std::shared_ptr<void> Start(std::function<void()> body);

  std::shared_ptr<void> running_;
};

}  // namespace embank
