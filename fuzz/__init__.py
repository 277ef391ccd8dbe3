"""A seeded differential tester: generated programs, through each job of Rabbet's, against clang and lld."""
