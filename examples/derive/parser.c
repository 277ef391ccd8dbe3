#include "derive.h"

#include <stdio.h>
#include <stdlib.h>
#include <string.h>

static const char *cursor;

static const Term *sum(void);

static _Noreturn void expected(const char *what) {
  fprintf(stderr, "expected %s at '%s'\n", what, cursor);
  exit(1);
}

static int take(const char *token) {
  cursor += strspn(cursor, " ");
  if (strncmp(cursor, token, strlen(token))) return 0;
  cursor += strlen(token);
  return 1;
}

static const Term *atom(void) {
  static const Term x = {.kind = X};
  if (take("x")) return &x;
  for (Kind kind = SIN; kind <= LOG; kind++)
    if (take(function_names[kind])) return combine(kind, atom(), NULL);
  if (take("(")) {
    const Term *inner = sum();
    if (!take(")")) expected("')'");
    return inner;
  }
  char *end;
  double value = strtod(cursor, &end);
  if (end == cursor) expected("a term");
  cursor = end;
  return number(value);
}

static const Term *power(void) {
  const Term *base = atom();
  return take("^") ? combine(POWER, base, power()) : base;
}

static const Term *product(void) {
  const Term *term = power();
  for (int times; (times = take("*")) || take("/");) term = combine(times ? MULTIPLY : DIVIDE, term, power());
  return term;
}

static const Term *sum(void) {
  const Term *term = product();
  for (int plus; (plus = take("+")) || take("-");) term = combine(plus ? ADD : SUBTRACT, term, product());
  return term;
}

const Term *parse(const char *text) {
  cursor = text;
  const Term *term = sum();
  if (*cursor) expected("an operator");
  return term;
}
