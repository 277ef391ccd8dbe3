// A symbolic differentiator: it parses a formula in x, and prints and plots its derivative.
#pragma once

typedef enum { NUMBER, X, ADD, SUBTRACT, MULTIPLY, DIVIDE, POWER, SIN, COS, EXP, LOG } Kind;

typedef struct Term {
  Kind kind;
  double number;
  const struct Term *left, *right;
} Term;

extern const char *const function_names[];

const Term *number(double value);
const Term *combine(Kind kind, const Term *left, const Term *right);
const Term *parse(const char *text);
const Term *derive(const Term *term);
double evaluate(const Term *term, double x);
void print_term(const Term *term, int binding);
void plot(const Term *term, double from, double to);
