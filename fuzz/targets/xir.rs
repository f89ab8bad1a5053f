//! Any text is refused by the parser or the verifier, or gives a kernel that reads back as it prints.
#![no_main]

use tilex_xir::{text, verify};

libfuzzer_sys::fuzz_target!(|bytes: &[u8]| {
    let kernel = match text::parse(&String::from_utf8_lossy(bytes)) {
        Ok(kernel) => kernel,
        Err(error) => return assert!(error.to_string().starts_with("line ")),
    };
    // Reports of a broken pass print kernels that do not verify, so that must work too.
    let printed = kernel.to_string();
    match verify(&kernel) {
        Ok(()) => assert_eq!(text::parse(&printed), Ok(kernel), "{printed}"),
        Err(errors) => assert!(!errors.is_empty()),
    }
});
