// Tells ThreadSanitizer what Debian's abseil does, as that is built without it.
//
// Abseil lets one thread evaluate another's Condition in the midst of an unlock, which could not be
// described. Here each waiter looks for itself, again and again.

#include <sanitizer/tsan_interface.h>

#include <array>
#include <cstdint>
#include <mutex>

#include "absl/synchronization/mutex.h"
#include "absl/synchronization/notification.h"
#include "absl/time/clock.h"

using absl::Condition;
using absl::Duration;
using absl::Mutex;
using absl::Notification;

// Declares the function with that symbol as `Real<name>`, and starts to define its stand-in.
// clang-format off
#define WRAP(symbol, result, name, ...)                  \
  result Real##name(__VA_ARGS__) asm("__real_" #symbol); \
  result name(__VA_ARGS__) asm("__wrap_" #symbol);       \
  result name(__VA_ARGS__)

WRAP(_ZN4absl7debian35Mutex4LockEv, void, Lock, Mutex* mu) {
  __tsan_mutex_pre_lock(mu, 0);
  RealLock(mu);
  __tsan_mutex_post_lock(mu, 0, 0);
}

WRAP(_ZN4absl7debian35Mutex6UnlockEv, void, Unlock, Mutex* mu) {
  __tsan_mutex_pre_unlock(mu, 0);
  RealUnlock(mu);
  __tsan_mutex_post_unlock(mu, 0);
}

WRAP(_ZN4absl7debian35Mutex7TryLockEv, bool, TryLock, Mutex* mu) {
  __tsan_mutex_pre_lock(mu, __tsan_mutex_try_lock);
  const bool taken = RealTryLock(mu);
  __tsan_mutex_post_lock(mu, __tsan_mutex_try_lock | (taken ? 0 : __tsan_mutex_try_lock_failed), 0);
  return taken;
}

WRAP(_ZN4absl7debian35Mutex10ReaderLockEv, void, ReaderLock, Mutex* mu) {
  __tsan_mutex_pre_lock(mu, __tsan_mutex_read_lock);
  RealReaderLock(mu);
  __tsan_mutex_post_lock(mu, __tsan_mutex_read_lock, 0);
}

WRAP(_ZN4absl7debian35Mutex12ReaderUnlockEv, void, ReaderUnlock, Mutex* mu) {
  __tsan_mutex_pre_unlock(mu, __tsan_mutex_read_lock);
  RealReaderUnlock(mu);
  __tsan_mutex_post_unlock(mu, __tsan_mutex_read_lock);
}

WRAP(_ZN4absl7debian35MutexD1Ev, void, Destroy, Mutex* mu) {
  RealDestroy(mu);
  __tsan_mutex_destroy(mu, 0);
}

WRAP(_ZN4absl7debian35Mutex17AwaitWithDeadlineERKNS0_9ConditionENS0_4TimeE,
     bool, AwaitWithDeadline, Mutex* mu, const Condition& condition, absl::Time deadline) {
  while (!condition.Eval() && absl::Now() < deadline) {
    Unlock(mu);
    absl::SleepFor(absl::Milliseconds(2));
    Lock(mu);
  }
  return condition.Eval();
}

WRAP(_ZN4absl7debian35Mutex16AwaitWithTimeoutERKNS0_9ConditionENS0_8DurationE,
     bool, AwaitWithTimeout, Mutex* mu, const Condition& condition, Duration timeout) {
  return AwaitWithDeadline(mu, condition, absl::Now() + timeout);
}

WRAP(_ZN4absl7debian35Mutex5AwaitERKNS0_9ConditionE,
     void, Await, Mutex* mu, const Condition& condition) {
  AwaitWithDeadline(mu, condition, absl::InfiniteFuture());
}

WRAP(_ZN4absl7debian37CondVar15WaitWithTimeoutEPNS0_5MutexENS0_8DurationE,
     bool, WaitWithTimeout, absl::CondVar* signal, Mutex* mu, Duration timeout) {
  __tsan_mutex_pre_unlock(mu, 0);
  __tsan_mutex_post_unlock(mu, 0);
  __tsan_mutex_pre_lock(mu, 0);
  const bool timed_out = RealWaitWithTimeout(signal, mu, timeout);
  __tsan_mutex_post_lock(mu, 0, 0);
  return timed_out;
}

WRAP(_ZN4absl7debian312Notification6NotifyEv, void, Notify, Notification* notification) {
  __tsan_release(notification);
  RealNotify(notification);
}

WRAP(_ZNK4absl7debian312Notification19WaitForNotificationEv,
     void, WaitForNotification, Notification* notification) {
  RealWaitForNotification(notification);
  __tsan_acquire(notification);
}

WRAP(_ZNK4absl7debian312Notification30WaitForNotificationWithTimeoutENS0_8DurationE,
     bool, WaitForNotificationWithTimeout, Notification* notification, Duration timeout) {
  const bool notified = RealWaitForNotificationWithTimeout(notification, timeout);
  if (notified) __tsan_acquire(notification);
  return notified;
}

// Whoever drops the last reference to an error frees it.
WRAP(_ZN4absl7debian36Status15UnrefNonInlinedEm, void, Unref, uintptr_t error) {
  static auto& stripes = *new std::array<std::mutex, 251>;
  const std::lock_guard lock(stripes[error % stripes.size()]);
  RealUnref(error);
}
// clang-format on
