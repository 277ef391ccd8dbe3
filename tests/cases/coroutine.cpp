// Coroutines and virtual calls work also when nothing is optimized.
#include <coroutine>
#include <cstdio>
#include <memory>
struct Shape { virtual ~Shape() = default; virtual int sides() const = 0; };
struct Square : Shape { int sides() const override { return 4; } };
struct Counter {
  struct promise_type {
    int value;
    Counter get_return_object() { return {std::coroutine_handle<promise_type>::from_promise(*this)}; }
    std::suspend_never initial_suspend() { return {}; }
    std::suspend_always final_suspend() noexcept { return {}; }
    std::suspend_always yield_value(int next) { value = next; return {}; }
    void return_void() {}
    void unhandled_exception() {}
  };
  std::coroutine_handle<promise_type> handle;
};
Counter count(const Shape &shape) { for (int side = 1; side <= shape.sides(); side++) co_yield side; }
int main() {
  std::unique_ptr<Shape> shape = std::make_unique<Square>();
  auto handle = count(*shape).handle;
  for (; !handle.done(); handle.resume()) std::printf("%d ", handle.promise().value);
  handle.destroy();
}
