//! Charts as SVG, on logarithmic axes.

use super::markup::{escape, marked};
use super::{is_qualified, microseconds, ratio, title, with_interval};
use crate::bundle::records::Experiment;
use crate::bundle::summary::Summary;
use crate::statistics::{greatest, least};
use std::ops::Range;

const WIDTH: f64 = 940.0;
const ROW: f64 = 22.0;
/// Room for the labels of an axis.
const MARGIN: f64 = 24.0;
const LABEL_CHARACTERS: usize = 40;

struct Axis {
    values: Range<f64>,
    pixels: Range<f64>,
}

impl Axis {
    fn around(values: &[f64], pixels: Range<f64>) -> Self {
        let all = || values.iter().copied();
        Self { values: least(all()) / 1.08..greatest(all()) * 1.08, pixels }
    }

    fn place(&self, value: f64) -> f64 {
        let Self { values, pixels } = self;
        let share = (value / values.start).ln() / (values.end / values.start).ln();
        (10.0 * (pixels.start + share * (pixels.end - pixels.start))).round() / 10.0
    }

    /// Round values, as many as fit.
    fn ticks(&self) -> Vec<f64> {
        let steps: &[f64] = match self.values.end / self.values.start {
            ..2.0 => &[1.0, 1.1, 1.2, 1.4, 1.6, 6.0, 7.0, 8.0, 9.0],
            ..12.0 => &[1.0, 1.5, 2.0, 3.0, 5.0, 7.0],
            ..1000.0 => &[1.0, 2.0, 5.0],
            _ => &[1.0],
        };
        let all = (-6..12).flat_map(|power| steps.iter().map(move |step| step * 10f64.powi(power)));
        all.filter(|tick| self.values.contains(tick)).collect()
    }
}

/// A tick's value, with no trailing zeros.
fn short(value: f64) -> String {
    format!("{value:.6}").trim_end_matches('0').trim_end_matches('.').into()
}

fn line(class: &str, [x1, y1]: [f64; 2], [x2, y2]: [f64; 2]) -> String {
    format!(r#"<line class="{class}" x1="{x1}" y1="{y1}" x2="{x2}" y2="{y2}"/>"#)
}

fn label(class: &str, anchor: &str, [x, y]: [f64; 2], text: &str) -> String {
    markup(class, anchor, [x, y], &escape(text))
}

fn markup(class: &str, anchor: &str, [x, y]: [f64; 2], text: &str) -> String {
    format!(
        r#"<text class="{class}" text-anchor="{anchor}" x="{x}" y="{y}" dy=".35em">{text}</text>"#
    )
}

fn dot([x, y]: [f64; 2], tip: &str) -> String {
    format!(r#"<circle cx="{x}" cy="{y}" r="3.5"><title>{}</title></circle>"#, escape(tip))
}

fn svg(name: &str, width: f64, height: f64, shapes: &[String]) -> String {
    let (name, shapes) = (escape(name), shapes.join("\n"));
    format!(
        r#"<svg role="img" aria-label="{name}" width="{width}" height="{height}">{shapes}</svg>"#
    )
}

/// One row for each case, with every paired ratio of comparison number `at`.
pub fn ratios(experiment: &Experiment, summary: &Summary, at: usize) -> String {
    let of = &experiment.comparisons[at];
    let paired = summary.cases.iter().flat_map(|case| &case.ratios[at].paired);
    let axis =
        Axis::around(&Vec::from_iter(paired.copied().chain([0.9, 1.1])), 300.0..WIDTH - 160.0);
    let bottom = MARGIN + ROW * summary.cases.len() as f64;
    let band = |row: usize| {
        let top = MARGIN + ROW * row as f64;
        format!(r#"<rect class="band" y="{top}" width="{WIDTH}" height="{ROW}"/>"#)
    };
    let mut shapes = Vec::from_iter((0..summary.cases.len()).step_by(2).map(band));
    for tick in axis.ticks() {
        let x = axis.place(tick);
        shapes.push(line(if tick == 1.0 { "parity" } else { "grid" }, [x, MARGIN], [x, bottom]));
        let ends = [MARGIN / 2.0, bottom + MARGIN / 2.0];
        shapes.extend(ends.map(|y| label("axis", "middle", [x, y], &short(tick))));
    }
    for (row, (case, figures)) in experiment.cases.iter().zip(&summary.cases).enumerate() {
        let (y, figures) = (MARGIN + ROW * (row as f64 + 0.5), &figures.ratios[at]);
        let mut compared =
            case.arms.iter().filter(|arm| [&of.arm, &of.baseline].contains(&&arm.name));
        let mark = if compared.any(is_qualified) { " †" } else { "" };
        let name: String = case.name.chars().take(LABEL_CHARACTERS).chain(mark.chars()).collect();
        shapes.push(label("", "start", [8.0, y], &name));
        let show = |field: &str, value| {
            marked("tspan", &format!("/cases/{row}/ratios/{at}/{field}"), ratio(value))
        };
        shapes.push(markup("", "end", [WIDTH - 8.0, y], &with_interval(figures, show)));

        let places = Vec::from_iter(figures.paired.iter().map(|&each| axis.place(each)));
        let (x, side) =
            (axis.place(figures.median), if figures.median <= 1.0 { "faster" } else { "slower" });
        shapes.push(format!(r#"<g class="{side}">"#));
        shapes.push(line("", [least(places.clone()), y], [greatest(places.clone()), y]));
        let rounds = places.iter().zip(&figures.paired).enumerate();
        shapes.extend(
            rounds.map(|(round, (&x, &each))| {
                dot([x, y], &format!("round {round}: {}", ratio(each)))
            }),
        );
        shapes.push(line("median", [x, y - 8.0], [x, y + 8.0]) + "</g>");
    }
    svg(&format!("Paired ratios of {} for each case", title(of)), WIDTH, bottom + MARGIN, &shapes)
}

/// The planner's estimates against the pilot run's times, if there are any.
pub fn predictions(experiment: &Experiment) -> Option<String> {
    const SIDE: f64 = 480.0;
    const LEFT: f64 = 70.0;
    let mut points = Vec::new();
    for case in &experiment.cases {
        for rival in case.arms.iter().flat_map(|arm| &arm.candidates) {
            let Some(predicted) = rival.predicted_ns.filter(|&ns| ns > 0.0) else { continue };
            let tip =
                format!("{}, {}: {} µs", case.name, rival.detail, microseconds(rival.pilot_ns));
            points.push(([predicted, rival.pilot_ns].map(|ns| ns / 1000.0), tip));
        }
    }
    points.first()?;
    let values = Vec::from_iter(points.iter().flat_map(|(point, _)| *point));
    let (right, bottom) = (LEFT + SIDE, MARGIN + SIDE);
    let (across, up) = (Axis::around(&values, LEFT..right), Axis::around(&values, bottom..MARGIN));
    let mut shapes = vec![
        label("axis", "start", [0.0, MARGIN / 2.0], "measured, µs"),
        label("axis", "end", [right, bottom + 1.5 * MARGIN], "predicted, µs"),
    ];
    for tick in across.ticks() {
        let (x, y) = (across.place(tick), up.place(tick));
        shapes
            .extend([line("grid", [x, MARGIN], [x, bottom]), line("grid", [LEFT, y], [right, y])]);
        shapes.push(label("axis", "middle", [x, bottom + MARGIN / 2.0], &short(tick)));
        shapes.push(label("axis", "end", [LEFT - 8.0, y], &short(tick)));
    }
    shapes.push(line("parity", [LEFT, bottom], [right, MARGIN]) + r#"<g class="faster">"#);
    shapes.extend(points.iter().map(|&([x, y], ref tip)| dot([across.place(x), up.place(y)], tip)));
    shapes.push("</g>".into());
    Some(svg("Predicted against measured times", right + MARGIN, bottom + 2.0 * MARGIN, &shapes))
}
