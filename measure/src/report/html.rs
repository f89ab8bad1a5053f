//! `report.html`: one file, with no script and nothing to fetch.

use super::markup::{escape, marked};
use super::{charts, figure, method, microseconds, ratio, title};
use crate::bundle::records::{self, Experiment};
use crate::bundle::summary::{self, Summary};

const STYLE: &str = include_str!("style.css");

pub fn page(experiment: &Experiment, summary: &Summary) -> String {
    let name = escape(&experiment.name);
    let sentence = |text: &String| format!("<li>{}</li>", escape(&text.replace('`', "")));
    let method = String::from_iter(method(experiment, summary).iter().map(sentence));
    let comparisons =
        (0..experiment.comparisons.len()).map(|at| comparison(experiment, summary, at));
    let comparisons = String::from_iter(comparisons);
    let predictions = charts::predictions(experiment).map(|chart| {
        format!(
            "<h2>Predicted against measured</h2>\n<p>Each dot is one plan in the pilot run. \
             On the diagonal, the planner's estimate is exact.</p>\n{chart}\n"
        )
    });
    let predictions = predictions.unwrap_or_default();
    let cases = experiment.cases.iter().zip(&summary.cases).enumerate();
    let cases = String::from_iter(cases.map(|(at, (case, figures))| case_rows(at, case, figures)));
    format!(
        r#"<!DOCTYPE html>
<html lang="en">
<meta charset="utf-8">
<meta name="viewport" content="width=device-width, initial-scale=1">
<meta http-equiv="Content-Security-Policy" content="default-src 'none'; style-src 'unsafe-inline'">
<title>{name}: tilex measure</title>
<style>
{STYLE}</style>
<h1>{name}</h1>
<ul class="method">{method}</ul>
<p>Check the figures against their samples with <code>tilex audit</code> on this folder.</p>
{comparisons}{predictions}<h2>Every arm</h2>
<p>The median and the least of an arm's visits. GB/s is from the least, and the cache named is the
smallest that holds the case's tensors.</p>
<div class="wide"><table>
<thead><tr><th>Arm<th class="n">Median, µs<th class="n">Least, µs<th class="n">GB/s<th class="n">Threads<th class="n">Tasks<th>What ran</thead>
{cases}</table></div>
</html>
"#
    )
}

fn comparison(experiment: &Experiment, summary: &Summary, at: usize) -> String {
    let of = &experiment.comparisons[at];
    let means = summary.means.iter().enumerate().filter(|(_, mean)| mean.of == *of);
    let means = means.map(|(number, mean)| {
        let geomean = marked("b", &format!("/means/{number}/geomean"), ratio(mean.geomean));
        let worst = marked("span", &format!("/means/{number}/worst"), ratio(mean.worst));
        let (group, cases) = (escape(&mean.group), mean.cases);
        format!("<li>{geomean} {group}: geometric mean of {cases} cases, highest {worst}</li>")
    });
    format!(
        "<h2>{}</h2>\n<ul class=\"means\">{}</ul>\n<p>Left of 1, {} is faster. A dot is one round's \
         ratio and the tick is their median. † marks a forced factor that did not apply.</p>\n\
         <div class=\"wide\">{}</div>\n",
        escape(&title(of)),
        String::from_iter(means),
        escape(&of.arm),
        charts::ratios(experiment, summary, at)
    )
}

fn case_rows(number: usize, case: &records::Case, figures: &summary::Case) -> String {
    let rows = case.arms.iter().zip(&figures.arms).enumerate().map(|(at, (arm, figures))| {
        let cell =
            |field, shown| marked("span", &format!("/cases/{number}/arms/{at}/{field}"), shown);
        let numbers = [
            cell("median_ns", microseconds(figures.median_ns)),
            cell("min_ns", microseconds(figures.min_ns)),
            cell("gb_per_s", figure(figures.gb_per_s)),
            arm.threads.to_string(),
            arm.tasks.to_string(),
        ];
        let numbers = String::from_iter(numbers.map(|number| format!("<td class=\"n\">{number}")));
        let small = |remark: String| format!("<small>{}</small>", escape(&remark));
        let remarks = String::from_iter(remarks(arm, figures).into_iter().map(small));
        format!("<tr><td>{}{numbers}<td>{}{remarks}\n", escape(&arm.name), escape(&arm.detail))
    });
    format!(
        "<tbody><tr><th colspan=\"7\">{} <small>{} bytes, {}</small>\n{}</tbody>\n",
        escape(&case.name),
        figures.bytes,
        escape(&figures.cache),
        String::from_iter(rows)
    )
}

fn remarks(arm: &records::Arm, figures: &summary::Arm) -> Vec<String> {
    let mut remarks = arm.notes.clone();
    if figures.flagged > 0 {
        remarks.push(format!("samples stayed over 10% apart in {} of its visits", figures.flagged));
    }
    if !arm.candidates.is_empty() {
        let rival = |each: &records::Candidate| {
            format!("{} µs for {}", microseconds(each.pilot_ns), each.detail)
        };
        let rivals = Vec::from_iter(arm.candidates.iter().map(rival));
        remarks.push(format!("pilot run: {}", rivals.join("; ")));
    }
    remarks
}
