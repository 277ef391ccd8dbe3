#include "derive.h"

#include <math.h>
#include <stdio.h>

enum { WIDTH = 64, HEIGHT = 9 };

void print_term(const Term *term, int binding) {
  static const char *const signs[] = {[ADD] = " + ", [SUBTRACT] = " - ", [MULTIPLY] = "*", [DIVIDE] = "/", [POWER] = "^"};
  if (term->kind == NUMBER) {
    printf("%g", term->number);
  } else if (term->kind == X) {
    printf("x");
  } else if (!term->right) {
    printf("%s(", function_names[term->kind]);
    print_term(term->left, 0);
    printf(")");
  } else {
    int own = term->kind / 2;
    if (own < binding) printf("(");
    print_term(term->left, own + (term->kind == POWER));
    printf("%s", signs[term->kind]);
    print_term(term->right, own + (term->kind == SUBTRACT || term->kind == DIVIDE));
    if (own < binding) printf(")");
  }
}

__attribute__((noinline)) void plot(const Term *term, double from, double to) {
  double values[WIDTH], low = INFINITY, high = -INFINITY;
  for (int column = 0; column < WIDTH; column++) {
    values[column] = evaluate(term, from + (to - from) * column / (WIDTH - 1));
    low = fmin(low, values[column]);
    high = fmax(high, values[column]);
  }
  for (int row = HEIGHT - 1; row >= 0; row--) {
    for (int column = 0; column < WIDTH; column++) {
      double height = round((values[column] - low) / (high - low) * (HEIGHT - 1));
      putchar(height == row ? '*' : ' ');
    }
    putchar('\n');
  }
}

int main(int argc, char **argv) {
  const char *formula = argc > 1 ? argv[1] : "x^2 * sin(3*x)";
  const Term *derivative = derive(parse(formula));
  printf("d/dx %s = ", formula);
  print_term(derivative, 0);
  printf("\n");
  plot(derivative, 0, 5);
}
