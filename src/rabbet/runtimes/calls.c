// Calling a function of numbers from Python, without ctypes. `jit/client/ffi/direct_calls.py` fills in the record.
//
// Integers and floating-point numbers take separate registers on every architecture, so one signature serves all
// that fit them. Whatever is unusual about a call is left to the function object's Python methods.
#include <stddef.h>
#include <stdint.h>

typedef struct object object;
typedef long ssize;
object *PyLong_FromLongLong(long long), *PyLong_FromUnsignedLongLong(unsigned long long), *PyFloat_FromDouble(double);
object *PyBool_FromLong(long), *PyErr_Occurred(void), *PyEval_GetFrame(void), *PyTuple_New(ssize);
object *PyObject_CallMethod(object *, const char *, const char *, ...);
long long PyLong_AsLongLong(object *);
double PyFloat_AsDouble(object *);
char *PyByteArray_AsString(object *);
ssize PyDict_Size(object *), PyList_Size(object *);
int PySet_Add(object *, object *), PySet_Discard(object *, object *), PyTuple_SetItem(object *, ssize, object *);
void *PyEval_SaveThread(void);
void PyEval_RestoreThread(void *), PyErr_Clear(void), Py_IncRef(object *), Py_DecRef(object *);

enum { MOST_INTEGERS = 6, MOST_REALS = 8 };
enum kind { VOID, SIGNED, UNSIGNED, BOOL, FLOAT, DOUBLE };
struct type { int32_t kind, bits; };

// The objects are borrowed from the function, which owns this record.
struct record {
  object *function, *calls, *removals, *raised, *none;
  const uint64_t *current_epoch;
  uint64_t epoch, target, count;
  struct type result, parameters[MOST_INTEGERS + MOST_REALS];
};

struct entry { uint64_t target, stack_bytes, spare[2]; };
void rabbet_enter(void);
const void **rabbet_entry_of_thread(void);
extern int rabbet_failures;
#include "arch_calls.h"

// The Python frame that has made this thread's innermost direct call.
static __thread __attribute__((tls_model("initial-exec"))) object *calling_frame;
object *rabbet_calling_frame(void) { return calling_frame; }

union real { double wide; float narrow; };

static int64_t extended(uint64_t bits, struct type type) {
  int unused = 64 - type.bits;
  return type.kind == SIGNED ? (int64_t)(bits << unused) >> unused : bits << unused >> unused;
}

// IR's integers have no sign, so either reading of the bits will do.
static int fits(int64_t number, int bits) { return bits == 64 || (number >= -(1l << (bits - 1)) && number >> bits <= 0); }

static object *call_slowly(const struct record *record, object *const *arguments, ssize count) {
  object *tuple = PyTuple_New(count);
  for (ssize at = 0; tuple && at < count; at++) Py_IncRef(arguments[at]), PyTuple_SetItem(tuple, at, arguments[at]);
  return tuple ? PyObject_CallMethod(record->function, "_call", "(N)", tuple) : 0;
}

static object *to_python(const struct record *record, uint64_t integer, union real real) {
  switch (record->result.kind) {
    case SIGNED: return PyLong_FromLongLong(extended(integer, record->result));
    case UNSIGNED: return PyLong_FromUnsignedLongLong(extended(integer, record->result));
    case BOOL: return PyBool_FromLong(integer & 1);
    case FLOAT: return PyFloat_FromDouble(real.narrow);
    case DOUBLE: return PyFloat_FromDouble(real.wide);
  }
  return Py_IncRef(record->none), record->none;
}

// A `PyCFunctionFast`.
object *rabbet_call(object *self, object *const *arguments, ssize count) {
  const struct record *record = (const struct record *)PyByteArray_AsString(self);
  int64_t i[MOST_INTEGERS], *next_integer = i;
  union real r[MOST_REALS], *next_real = r;
  if (count != record->count) return call_slowly(record, arguments, count);
  for (ssize at = 0; at < count; at++) {
    struct type type = record->parameters[at];
    if (type.kind >= FLOAT) {
      double real = PyFloat_AsDouble(arguments[at]);
      if (real == -1 && PyErr_Occurred()) return PyErr_Clear(), call_slowly(record, arguments, count);
      if (type.kind == FLOAT) next_real++->narrow = real;
      else next_real++->wide = real;
    } else {
      int64_t integer = PyLong_AsLongLong(arguments[at]);
      if ((integer == -1 && PyErr_Occurred()) || !fits(integer, type.bits))
        return PyErr_Clear(), call_slowly(record, arguments, count);
      *next_integer++ = extended(integer, type);
    }
  }

  // Nothing lets go of the GIL between reading the epoch and leaving the token, so a removal sees the one or the other.
  object *frame = PyEval_GetFrame(), *outer = calling_frame, *token = PyLong_FromLongLong((intptr_t)i);
  if (!token) return 0;
  if (record->epoch != *record->current_epoch) return Py_DecRef(token), call_slowly(record, arguments, count);
  if (PySet_Add(record->calls, token)) return Py_DecRef(token), (object *)0;
  struct entry entry = {record->target};
  uint64_t integer = 0;
  union real real = {0};
  calling_frame = frame;
  void *thread = PyEval_SaveThread();
#define TYPES int64_t, int64_t, int64_t, int64_t, int64_t, int64_t, double, double, double, double, double, double, double, double
#define VALUES i[0], i[1], i[2], i[3], i[4], i[5], r[0].wide, r[1].wide, r[2].wide, r[3].wide, r[4].wide, r[5].wide, r[6].wide, r[7].wide
  if (record->result.kind >= FLOAT) ENTER(real.wide, double, entry, TYPES, VALUES);
  else ENTER(integer, uint64_t, entry, TYPES, VALUES);
  PyEval_RestoreThread(thread);
  calling_frame = outer;
  PySet_Discard(record->calls, token), Py_DecRef(token);
  if (rabbet_failures || PyDict_Size(record->raised) || PyList_Size(record->removals)) {
    object *done = PyObject_CallMethod(record->function, "_finish_call", 0);
    if (!done) return 0;
    Py_DecRef(done);
  }
  return to_python(record, integer, real);
}
