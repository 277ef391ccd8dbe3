enum wood { OAK = 3, ASH = -1 };
typedef unsigned short length;
typedef struct board board;
struct rack { board *boards[2]; union { int count; float weight; }; };
struct board { length width; enum wood wood; unsigned knots : 3; struct rack *rack; int (*check)(board *, ...); };

static inline int wider(const board *board, int by) {
  int width = board->width;
  return width * by + board->knots;
}
