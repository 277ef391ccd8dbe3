"""Real projects, built by clang and by Rabbet, whose own test suites must agree. Run `make test-projects`."""
