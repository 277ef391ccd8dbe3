"""`rabbet-cc` and `rabbet-c++`: clang's command line, with Rabbet's compiler behind it."""
