#include "derive.h"

#include <math.h>
#include <stdlib.h>

const char *const function_names[] = {[SIN] = "sin", [COS] = "cos", [EXP] = "exp", [LOG] = "log"};

static const Term *keep(Term term) {
  Term *copy = malloc(sizeof term);
  if (!copy) abort();
  *copy = term;
  return copy;
}

static int is(const Term *term, double value) { return term->kind == NUMBER && term->number == value; }

const Term *number(double value) { return keep((Term){.kind = NUMBER, .number = value}); }

// Builds a term, simplified where that is obvious.
const Term *combine(Kind kind, const Term *left, const Term *right) {
  Term term = {.kind = kind, .left = left, .right = right};
  if (!right) return keep(term);
  if (left->kind == NUMBER && right->kind == NUMBER) return number(evaluate(&term, 0));
  if (kind == MULTIPLY && (is(left, 0) || is(right, 0))) return number(0);
  if ((kind == ADD && is(left, 0)) || (kind == MULTIPLY && is(left, 1))) return right;
  if (is(right, kind == ADD || kind == SUBTRACT ? 0 : 1)) return left;
  return keep(term);
}

const Term *derive(const Term *term) {
  const Term *u = term->left, *v = term->right;
  switch (term->kind) {
  case NUMBER: return number(0);
  case X: return number(1);
  case ADD:
  case SUBTRACT: return combine(term->kind, derive(u), derive(v));
  case MULTIPLY: return combine(ADD, combine(MULTIPLY, derive(u), v), combine(MULTIPLY, u, derive(v)));
  case DIVIDE: return derive(combine(MULTIPLY, u, combine(POWER, v, number(-1))));
  case POWER:
    if (v->kind != NUMBER) return derive(combine(EXP, combine(MULTIPLY, v, combine(LOG, u, NULL)), NULL));
    return combine(MULTIPLY, combine(MULTIPLY, v, combine(POWER, u, number(v->number - 1))), derive(u));
  case SIN: return combine(MULTIPLY, derive(u), combine(COS, u, NULL));
  case COS: return combine(MULTIPLY, combine(MULTIPLY, number(-1), derive(u)), combine(SIN, u, NULL));
  case EXP: return combine(MULTIPLY, derive(u), term);
  case LOG: return combine(DIVIDE, derive(u), u);
  }
  abort();
}

double evaluate(const Term *term, double x) {
  double u = term->left ? evaluate(term->left, x) : 0, v = term->right ? evaluate(term->right, x) : 0;
  switch (term->kind) {
  case NUMBER: return term->number;
  case X: return x;
  case ADD: return u + v;
  case SUBTRACT: return u - v;
  case MULTIPLY: return u * v;
  case DIVIDE: return u / v;
  case POWER: return pow(u, v);
  case SIN: return sin(u);
  case COS: return cos(u);
  case EXP: return exp(u);
  case LOG: return log(u);
  }
  abort();
}
