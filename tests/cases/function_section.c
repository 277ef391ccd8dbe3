// Functions in a named section lie in the module's order, whoever refers to them first.
#include <stdio.h>
#define PLACED __attribute__((section("ordered"), noinline, used))
PLACED int alpha(void) { return 1; }
PLACED int beta(void) { return 2; }
PLACED int gamma_(void) { return 3; }
int (*volatile backwards[])(void) = {gamma_, beta, alpha};
static void by_hand(void) { printf("by hand "); }
__attribute__((used, section(".init_array"))) static void (*const hook)(void) = by_hand;
__attribute__((constructor)) static void by_attribute(void) { printf("by attribute "); }
int main(void) { printf("%d %d\n", (char *)backwards[2] < (char *)backwards[1], (char *)backwards[1] < (char *)backwards[0]); }
