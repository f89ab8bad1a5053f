//! Packet IR means the same through every back end, on x86-64 and on ARM64.

mod batch;
mod functions;
mod lanes;
mod machines;
mod operations;
mod samples;
