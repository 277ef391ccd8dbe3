extern "C" int printf(const char *, ...);

namespace shop {
template <class T, int N> struct Row {
  T items[N];
  using Item = T;
  const Item &last() const { asm volatile("nop"); return items[N - 1]; }
  template <class F> int sum(F measure) const {
    int total = 0;
    for (const T &item : items) total += measure(item);
    return total;
  }
};

struct Shape {
  enum class Kind : char { round, square };
  static int made;
  Kind kind = Kind::square;
  Shape() { made++; }
  virtual int area() const;
};

struct Square : Shape {
  int side = 3;
  int area() const override;
};

int Shape::made;
int Shape::area() const { return 0; }
int Square::area() const {
  return side * side; // Stop here.
}
} // namespace shop

using namespace shop;

namespace {
struct Order { Row<Square, 2> squares; int Square::*field; };
}

__attribute__((noinline)) static int total(const Order &order) {
  return order.squares.sum([&](const Shape &shape) { return shape.area(); });
}

__attribute__((noinline)) static int last_side(const Order &order) {
  if (!order.field) throw 1;
  return order.squares.last().*order.field;
}

int main(int argc, char **) {
  Order order{{}, argc ? &Square::side : nullptr};
  printf("%d %d %d\n", total(order), last_side(order), Shape::made);
}
