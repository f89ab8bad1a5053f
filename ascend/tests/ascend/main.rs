//! The emitter against the interpreter, by way of the model, and the model against wrong kernels.

mod axes;
mod board_shapes;
mod cases;
mod drawn;
mod efficiency;
mod faults;
mod generated;
mod host;
mod language;
mod library;
mod modes;
mod mutation;
mod neighbours;
mod plans;
mod project;
mod random;
mod refusals;
mod rules;
mod stencils;
mod support;
