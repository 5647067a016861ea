#include "tests/simulator/fiber.h"

#include <sanitizer/asan_interface.h>

#include <boost/context/fiber.hpp>
#include <boost/context/protected_fixedsize_stack.hpp>

namespace embank::sim {

struct Stack {
  const void* bottom = nullptr;
  size_t bytes = 0;
};

namespace {

constexpr size_t kStackBytes = size_t{1} << 20;

// AddressSanitizer has to be told before and after each change of stacks.
void BeforeSwitch([[maybe_unused]] void** saved, [[maybe_unused]] const Stack& next) {
#ifdef __SANITIZE_ADDRESS__
  __sanitizer_start_switch_fiber(saved, next.bottom, next.bytes);
#endif
}

Stack AfterSwitch([[maybe_unused]] void* saved) {
  Stack previous;
#ifdef __SANITIZE_ADDRESS__
  __sanitizer_finish_switch_fiber(saved, &previous.bottom, &previous.bytes);
#endif
  return previous;
}

}  // namespace

struct Fiber::Context {
  boost::context::fiber own;
  boost::context::fiber resumer;
  Stack own_stack;
  Stack resumer_stack;
};

Fiber::Fiber(std::function<void()> body) : context_(new Context) {
  boost::context::protected_fixedsize_stack allocator(kStackBytes);
  const boost::context::stack_context stack = allocator.allocate();
  context_->own_stack = {static_cast<char*>(stack.sp) - stack.size, stack.size};
  context_->own = {std::allocator_arg, boost::context::preallocated(stack.sp, stack.size, stack),
                   allocator, [this, body = std::move(body)](boost::context::fiber&& resumer) {
                     context_->resumer = std::move(resumer);
                     context_->resumer_stack = AfterSwitch(nullptr);
                     body();
                     return std::move(context_->resumer);
                   }};
}

void Fiber::Resume() {
  void* saved = nullptr;
  BeforeSwitch(&saved, context_->own_stack);
  context_->own = std::move(context_->own).resume();
  AfterSwitch(saved);
}

void Fiber::Suspend() {
  void* saved = nullptr;
  BeforeSwitch(&saved, context_->resumer_stack);
  context_->resumer = std::move(context_->resumer).resume();
  AfterSwitch(saved);
}

}  // namespace embank::sim
