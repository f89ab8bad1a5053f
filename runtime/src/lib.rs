//! Runs compiled kernels on tensors. Knows nothing of the compiler.
