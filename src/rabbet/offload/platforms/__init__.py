"""What differs between CUDA, HIP and OpenMP in a build: clang's flags, and the way from IR to the output."""
