//! The analyses against brute force, and on the forms they are meant to prove.

mod accesses;
mod symbols;
