extern int offset_for_c;
int doubled_for_c(int);

int through_c(int number) { return doubled_for_c(number) + offset_for_c++; }
