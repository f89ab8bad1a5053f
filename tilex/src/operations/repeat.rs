//! Turns a call of `repeat_interleave` into a call of a kernel.

use super::Request;
use super::arguments::{Arguments, misfit};
use super::axes::{flat, resized, with_an_axis};
use super::form::Repeats;
use super::indexed::merged;
use crate::{Error, ErrorKind, Result};
use tilex_abi::{Fault, FaultKind, Number, Scalar, limits};
use tilex_runtime::{self as runtime, Tensor, View};

/// Along the last axis, a count up to this is compiled in, so that its runs have a known length.
const MOST_FIXED: i64 = 16;

pub(super) fn request<'a>(
    given: &Arguments<'a>,
    copy: &'a mut Option<Tensor>,
) -> Result<Request<'a>> {
    let x = given.tensor("x")?;
    let (x, axis) = match given.axis(&x)? {
        Some(axis) => (with_an_axis(x), axis),
        None => (flat(x, copy)?, 0),
    };
    let (sources, counts) = (x.shape()[axis], counts(given, x.shape()[axis])?);
    let stated = match (given.whole_number("output_size")?, given.tensor("y")) {
        (Some(size @ ..0), _) => {
            let message = format!("`output_size` is {size}, but a length cannot be negative");
            return Err(Error::new(ErrorKind::Value, message));
        }
        (None, Ok(y)) if y.shape().len() == x.shape().len() => Some(y.shape()[axis] as i64),
        (size, _) => size,
    };
    let len = match (counts, stated) {
        // The kernel checks the counts, unless it has nothing to write.
        (Counts::Each(_), Some(len @ 1..)) if !x.is_empty() => len,
        (Counts::Each(counts), _) => total(elements(&counts)?.into_iter(), 1, stated)?,
        (Counts::All(count), _) => total([count].into_iter(), sources as i64, stated)?,
    };

    let request = merged(given, axis, [("x", x)], &resized(x.shape(), axis, len as usize))?;
    let mut request = request.with("K", Number::Int(len));
    let (repeats, argument) = match counts {
        Counts::Each(counts) => (Repeats::Tensor, runtime::Argument::from(counts)),
        Counts::All(count @ ..=MOST_FIXED) if request.form.inner == 0 => {
            (Repeats::Fixed(count), Number::Int(count).into())
        }
        Counts::All(count) => (Repeats::Scalar, Number::Int(count).into()),
    };
    request.form.repeats = repeats;
    Ok(request.with("repeats", argument))
}

#[derive(Clone, Copy)]
enum Counts<'a> {
    All(i64),
    Each(View<'a>),
}

fn counts<'a>(given: &Arguments<'a>, sources: usize) -> Result<Counts<'a>> {
    if let Some(count) = given.whole_number("repeats")? {
        return Ok(Counts::All(count));
    }
    let counts = given.integers("repeats")?;
    match *counts.shape() {
        [] | [1] => Ok(Counts::All(elements(&counts)?[0])),
        [len] if len == sources => Ok(Counts::Each(counts)),
        _ => Err(misfit("repeats", &counts, format_args!("it must be [{sources}], or one number"))),
    }
}

fn elements(view: &View) -> Result<Vec<i64>> {
    let element = |bytes: &[u8]| {
        let bits = bytes.iter().rfold(0, |bits, &byte| bits << 8 | u64::from(byte));
        Scalar::from_bits(view.dtype(), bits).as_i64()
    };
    Ok(view.to_bytes().map_err(Error::runtime)?.chunks(view.dtype().size()).map(element).collect())
}

/// The length of the output, where each of `counts` serves `sources` positions.
fn total(counts: impl Iterator<Item = i64>, sources: i64, stated: Option<i64>) -> Result<i64> {
    let fault = |kind, [value, limit, position]: [i64; 3]| {
        let fault = Fault { kind, line: 0, column: 0, value, limit, position };
        Err(Error::runtime(runtime::Error::Fault(fault)))
    };
    let (mut total, mut fitting, room) = (0i64, 0, stated.unwrap_or(i64::MAX));
    for (position, count) in (0..).zip(counts) {
        if count < 0 {
            return fault(FaultKind::NegativeCount, [count, 0, position]);
        }
        if total <= room {
            fitting += (room - total).checked_div(count).map_or(sources, |fit| fit.min(sources));
        }
        total = total.saturating_add(count.saturating_mul(sources));
    }
    match stated {
        Some(len) if len != total => fault(FaultKind::CountMismatch, [total, len, fitting]),
        _ if total > limits::DIM => {
            let most = limits::DIM.ilog2();
            let message = format!("`repeats` adds up to more than the limit of 2^{most}; lower it");
            Err(Error::new(ErrorKind::Value, message))
        }
        _ => Ok(total),
    }
}
