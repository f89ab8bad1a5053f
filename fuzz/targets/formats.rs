//! Tensor files, plan strings and plan files are refused, or read as something that makes sense.
#![no_main]

use std::io::Write;
use tilex_planner::{Forced, Packet, Plan};
use tilex_runtime::{Error, files};

libfuzzer_sys::fuzz_target!(|bytes: &[u8]| {
    // Text with neither format's opening would only cost the time to write it to a file.
    if bytes.starts_with(b"\x93NUMPY") || bytes.contains(&0) {
        tensor_file(bytes);
    }
    let text = String::from_utf8_lossy(bytes);
    plan_string(&text);
    plan_file(&text);
});

fn tensor_file(bytes: &[u8]) {
    let mut file = tempfile::NamedTempFile::new().unwrap();
    file.write_all(bytes).unwrap();
    let tensor = match files::read(file.path(), None) {
        Ok(tensor) => tensor,
        Err(error) => return assert!(matches!(error, Error::File { .. }), "{error}"),
    };
    assert!(tensor.view().len() * tensor.dtype().size() <= bytes.len());

    // Writing the tensor out touches every element, and safetensors takes every dtype.
    let copy = tempfile::Builder::new().suffix(".safetensors").tempfile().unwrap();
    files::write(copy.path(), &[("copy", tensor.view())]).unwrap();
    let again = files::read(copy.path(), None).unwrap();
    assert_eq!((again.dtype(), again.shape()), (tensor.dtype(), tensor.shape()));
}

fn plan_string(text: &str) {
    let Ok(forced) = text.parse::<Forced>() else { return };
    let mut widths = forced.width.iter().chain(&forced.local_lanes);
    assert!(widths.all(|width| Packet::WIDTHS.contains(width)), "{forced:?}");
    assert!(forced.local_lanes.zip(forced.width).is_none_or(|(lanes, width)| lanes <= width));
    assert!(forced.unroll.is_none_or(|unroll| Packet::UNROLLS.contains(&unroll)));
    assert!(forced.grain.is_none_or(|grain| grain > 0));
}

fn plan_file(text: &str) {
    if let Ok(plan) = Plan::from_json(text) {
        assert_eq!(Plan::from_json(&plan.to_json().to_string()), Ok(plan));
    }
}
