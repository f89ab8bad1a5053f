//! Holds each figure that `report.html` marks against the recomputed summary.

use crate::figure::{Figure, TOLERANCE};
use crate::findings::{Check, Finding, Findings, Location, quote};
use crate::format::REPORT;

const MARK: &str = " data-figure=\"";
const SCALE: &str = " data-scale=\"";

/// Gives how many figures agree.
pub fn check(figures: &Figure, bytes: &[u8], findings: &mut Findings) -> Result<usize, Finding> {
    let file = Location::file(REPORT);
    let text = str::from_utf8(bytes).map_err(|error| {
        let line = 1 + line_feeds(&bytes[..error.valid_up_to()]);
        file.line(line).finding(Check::Format, "is not UTF-8")
    })?;
    let mut pieces = text.split(MARK);
    let mut line = 1 + line_feeds(pieces.next().unwrap_or_default().as_bytes());
    let mut agreed = 0;
    for piece in pieces {
        match check_figure(figures, piece) {
            Ok(()) => agreed += 1,
            Err(why) => findings.add(Check::Report, file.line(line), why),
        }
        if findings.is_full() {
            break;
        }
        line += line_feeds(piece.as_bytes());
    }
    Ok(agreed)
}

fn line_feeds(bytes: &[u8]) -> usize {
    bytes.iter().filter(|&&byte| byte == b'\n').count()
}

/// `piece` follows a mark.
fn check_figure(figures: &Figure, piece: &str) -> Result<(), String> {
    let (pointer, scale, shown) = take_apart(piece).ok_or("has a malformed `data-figure`")?;
    let value = figures.number_at(pointer);
    let value = value.ok_or_else(|| format!("the summary has no number at {}", quote(pointer)))?;
    let value = value / 10f64.powi(scale.into());
    let places = shown.split_once('.').map_or(0, |(_, places)| places.len().min(99));
    let allowed = 0.5 * 10f64.powi(-(places as i32)) + TOLERANCE * value.abs();
    let is_plain = shown.bytes().all(|byte| byte.is_ascii_digit() || byte == b'.');
    if is_plain && shown.parse().is_ok_and(|shown: f64| (shown - value).abs() <= allowed) {
        return Ok(());
    }
    Err(format!("shows {} for {}, but the visits give {value}", quote(shown), quote(pointer)))
}

/// The pointer, the power of ten and the element's text.
fn take_apart(piece: &str) -> Option<(&str, i8, &str)> {
    let (pointer, rest) = piece.split_once('"')?;
    let scale = match rest.strip_prefix(SCALE) {
        Some(scale) => scale.split_once('"')?.0.parse().ok()?,
        None => 0,
    };
    Some((pointer, scale, rest.split_once('>')?.1.split_once('<')?.0))
}
