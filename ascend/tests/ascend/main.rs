//! The emitter against the interpreter, by way of the model, and the model against wrong kernels.

mod board_shapes;
mod cases;
mod faults;
mod host;
mod modes;
mod mutation;
mod project;
mod random;
mod refusals;
mod rules;
mod support;
