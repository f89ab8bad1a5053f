//! The command line, the Rust API and the library, used as their documentation says.

mod library;
