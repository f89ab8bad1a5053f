# Each target installs what it lacks, and says so first.

.PHONY: demo test lint peers model-peers wheel

WITH_LLVM := scripts/with-llvm.sh

# Compile a kernel, show its plan, run it and check the result.
demo:
	$(WITH_LLVM) cargo run --release -p tilex --example demo

# Lints and tests everything.
test:
	$(WITH_LLVM) scripts/test.sh

# What `tilex measure` compares with: TorchInductor, Halide, ONNX Runtime, ATen and NumPy.
peers:
	scripts/peers.sh

model-peers:
	scripts/peers.sh --models

# One wheel for Python 3.11 and later, in dist/.
wheel:
	scripts/wheel.sh

lint:
	$(WITH_LLVM) scripts/lint-rust.sh
	scripts/lint-python.sh
