// Dowel, a register machine with integers, floats and calls. Five marks give it a tracing JIT: see `jit.py`.
#include <rabbet_trace.h>
#include <stdio.h>
#include <stdlib.h>

#ifdef UNMARKED  // The plain interpreter, to compare with.
#define rabbet_control_point_at(location) ((void)0)
#define rabbet_promote_pointer(pointer) (pointer)
#undef RABBET_PURE
#undef RABBET_OPAQUE
#define RABBET_PURE
#define RABBET_OPAQUE
#endif

enum { SET, MOVE, ADD, SUB, MUL, MOD, AND, XOR, SHR, HALF, LOAD, STORE, JUMP, LESS, EQUAL, CALL, RETURN, PRINT, HALT };
enum { REGISTERS = 16, DEEPEST = 1 << 12, CELLS = 1 << 16 };

// `c` is a register, a number or a distance to jump.
typedef struct { uint8_t op, a, b, is_target; int32_t c; } Instruction;
typedef struct { Instruction instruction; struct rabbet_location location; } Slot;
typedef struct { enum { INTEGER, FLOAT } kind; union { int64_t integer; double real; }; } Value;
typedef struct { Value registers[REGISTERS]; Slot *caller; } Frame;

static Frame frames[DEEPEST];
static int64_t cells[CELLS];

// A program does not change while it runs.
RABBET_PURE static Instruction fetch(const Slot *slot) { return slot->instruction; }

RABBET_OPAQUE static void print(const Value *value) {
  if (value->kind == INTEGER) printf("%lld\n", (long long)value->integer);
  else printf("%.17g\n", value->real);
}

static double as_real(const Value *value) { return value->kind == FLOAT ? value->real : value->integer; }
static uint64_t as_integer(const Value *value) { return value->kind == INTEGER ? value->integer : value->real > 0; }
static Value integer(uint64_t number) { return (Value){INTEGER, .integer = number}; }

// Field by field, since one wide load would have to wait for the two stores before it.
static Value copy(const Value *value) { return (Value){value->kind, .integer = value->integer}; }

// Not inlined here, but a trace goes through it all the same.
__attribute__((noinline)) static void on_floats(int op, Value *result, const Value *left, const Value *right) {
  double x = as_real(left), y = as_real(right), z = op == ADD ? x + y : op == SUB ? x - y : x * y;
  *result = z > -1e18 && z < 1e18 ? (Value){FLOAT, .real = z} : integer(0);
}

#define ARITHMETIC(OP, sign)                                                                    \
  case OP:                                                                                      \
    if (r[i.b].kind == INTEGER && r[i.c].kind == INTEGER)                                       \
      r[i.a] = integer((uint64_t)r[i.b].integer sign(uint64_t) r[i.c].integer);                 \
    else on_floats(OP, &r[i.a], &r[i.b], &r[i.c]);                                              \
    break

// Returns 0 after HALT, and 1 if the calls went too deep or one too many returned.
static int run(Slot *pc) {
  for (Frame *frame = frames;; pc++) {
    rabbet_control_point_at(fetch(pc).is_target ? &pc->location : 0);
    pc = rabbet_promote_pointer(pc);
    Instruction i = fetch(pc);
    Value *r = frame->registers;
    switch (i.op) {
    case SET: r[i.a] = integer(i.c); break;
    case MOVE: r[i.a] = copy(&r[i.b]); break;
    ARITHMETIC(ADD, +);
    ARITHMETIC(SUB, -);
    ARITHMETIC(MUL, *);
    case MOD: r[i.a] = integer(as_integer(&r[i.b]) % (uint32_t)i.c); break;
    case AND: r[i.a] = integer(as_integer(&r[i.b]) & i.c); break;
    case XOR: r[i.a] = integer(as_integer(&r[i.b]) ^ as_integer(&r[i.c])); break;
    case SHR: r[i.a] = integer(as_integer(&r[i.b]) >> (i.c & 63)); break;
    case HALF: r[i.a] = (Value){FLOAT, .real = as_real(&r[i.b]) / 2}; break;
    case LOAD: r[i.a] = integer(cells[as_integer(&r[i.b]) % CELLS]); break;
    case STORE: cells[as_integer(&r[i.b]) % CELLS] = as_integer(&r[i.a]); break;
    case JUMP: pc += i.c - 1; break;
    case LESS:
      if (r[i.a].kind == INTEGER && r[i.b].kind == INTEGER ? r[i.a].integer < r[i.b].integer : as_real(&r[i.a]) < as_real(&r[i.b]))
        pc += i.c - 1;
      break;
    case EQUAL: if (as_integer(&r[i.a]) == as_integer(&r[i.b])) pc += i.c - 1; break;
    case CALL:
      if (++frame == frames + DEEPEST) return 1;
      frame->caller = pc, frame->registers[0] = copy(&r[i.a]), frame->registers[1] = copy(&r[i.b]), pc += i.c - 1;
      break;
    case RETURN:
      if (frame == frames) return 1;
      pc = rabbet_promote_pointer(frame--->caller);
      frame->registers[fetch(pc).a] = copy(&r[i.a]);
      break;
    case PRINT: print(&r[i.a]); break;
    default: return 0;
    }
  }
}

// The slots are never freed, since compiled code knows them by their addresses.
int dowel(const Instruction *instructions, int count) {
  Slot *program = calloc(count, sizeof *program);
  for (int at = 0; at < count; at++) program[at].instruction = instructions[at];
  int status = run(program);
  fflush(stdout);
  return status;
}
