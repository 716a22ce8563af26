//! The status as one page that needs no other file and no script.

use chrono::TimeDelta;
use maud::{DOCTYPE, Markup, PreEscaped, html};

use super::status::{RUN_HEADINGS, TABLE_HEADINGS, ago, facts, run_rows, table_rows};
use crate::{
    files::FileKind,
    model::render::{count, duration},
    monitor::{Sample, Status},
};

const STYLE: &str = "
:root { color-scheme: light dark; --line: #8884; --ink: #2f6fde }
body { font: 15px/1.45 system-ui, sans-serif; max-width: 72rem; margin: 2rem auto; padding: 0 1rem }
h1 { margin: 0 } h2 { font-size: 1.05rem; margin: 1.8rem 0 .5rem } small, th, dt { color: #888 }
dl { display: grid; grid-template-columns: 7rem 1fr; gap: .15rem } dd { margin: 0 }
table { border-collapse: collapse; width: 100%; font-variant-numeric: tabular-nums }
th, td { text-align: left; padding: .3rem .6rem; border-bottom: 1px solid var(--line); overflow-wrap: anywhere }
th { font-size: .75rem; white-space: nowrap } .number { text-align: right; white-space: nowrap }
.alert { border-left: 4px solid #d9a400; background: #8881; padding: .4rem .8rem; margin: .5rem 0 } .grave { border-color: #d33 }
.plots { display: grid; grid-template-columns: repeat(auto-fit, minmax(22rem, 1fr)); gap: 0 2rem }
svg { width: 100% } svg text { font-size: 11px; fill: #888 } svg line { stroke: var(--line) } svg rect { fill: var(--ink) }
";

pub const FILE: FileKind = FileKind {
    name: "a status page",
    beginnings: &[concat!(
        r#"<!DOCTYPE html><html lang="en"><head><meta charset="utf-8">"#,
        r#"<meta name="viewport" content="width=device-width, initial-scale=1"><title>Wakeline: "#
    )],
};

pub fn page(status: &Status) -> String {
    let page = html! {
        (DOCTYPE)
        html lang="en" {
            head {
                meta charset="utf-8";
                meta name="viewport" content="width=device-width, initial-scale=1";
                title { "Wakeline: " (status.name) }
                style { (PreEscaped(STYLE)) }
            }
            body {
                h1 { "Wakeline: " (status.name) }
                small { (status.at.format("%Y-%m-%d %H:%M:%S UTC")) }
                @for open in &status.alerts {
                    div.alert.grave[open.alert.kind.needs_attention()] {
                        (open.alert.headline()) " " small { (ago(status, open.since)) } br; small { "Remedy: " } (open.alert.remedy)
                    }
                }
                @if status.alerts.is_empty() { p { "No open alerts." } }
                dl { @for (label, value) in facts(status) { dt { (label) } dd { (value) } } }
                div.plots {
                    (plot("Lag, as runs found it", status, |sample| sample.lag_seconds.cast_unsigned(), |lag| duration(lag.cast_signed())))
                    (plot("Rows written", status, |sample| sample.rows, count))
                }
                h2 { "Tables" } (table(&TABLE_HEADINGS, table_rows(status)))
                h2 { "Recent runs" } (table(&RUN_HEADINGS, run_rows(status)))
            }
        }
    };
    page.into_string()
}

fn table(headings: &[&str], rows: impl Iterator<Item = Vec<String>>) -> Markup {
    html! {
        table {
            tr { @for heading in headings { th.number[heading.starts_with('>')] { (heading.trim_start_matches('>')) } } }
            @for row in rows {
                tr { @for (cell, heading) in row.iter().zip(headings) { td.number[heading.starts_with('>')] { (cell) } } }
            }
        }
    }
}

/// A bar for each sample, at its time, so that a stretch without runs shows as a hole.
fn plot(title: &str, status: &Status, value: fn(&Sample) -> u64, shown: fn(u64) -> String) -> Markup {
    const LEFT: f64 = 64.0;
    const WIDTH: f64 = 470.0;
    const BASE: f64 = 130.0;
    const HEIGHT: f64 = 120.0;
    let start = status.samples.first().map_or(status.at, |first| first.at).min(status.at - TimeDelta::hours(1));
    let span = (status.at - start).as_seconds_f64() + 300.0;
    let top = status.samples.iter().map(value).max().unwrap_or(0).max(2);
    let rounded = |number: f64| format!("{number:.1}");
    html! {
        div {
            h2 { (title) }
            svg viewBox="0 0 540 150" role="img" aria-label=(title) {
                @for (part, y) in [(0, BASE), (top / 2, BASE - HEIGHT * (top / 2) as f64 / top as f64), (top, BASE - HEIGHT)] {
                    line x1=(LEFT) x2=(LEFT + WIDTH) y1=(rounded(y)) y2=(rounded(y)) {}
                    text x=(LEFT - 6.0) y=(rounded(y + 4.0)) text-anchor="end" { (shown(part)) }
                }
                @for sample in &status.samples {
                    @let height = (HEIGHT * value(sample) as f64 / top as f64).max(1.0);
                    rect x=(rounded(LEFT + WIDTH * (sample.at - start).as_seconds_f64() / span)) y=(rounded(BASE - height))
                        width=(rounded((WIDTH * 270.0 / span).max(0.7))) height=(rounded(height)) {
                        title { (sample.at.format("%a %H:%M UTC")) ": " (shown(value(sample))) }
                    }
                }
                text x=(LEFT) y="146" { (start.format("%a %d %b %H:%M")) }
                text x=(LEFT + WIDTH) y="146" text-anchor="end" { (status.at.format("%a %d %b %H:%M UTC")) }
            }
        }
    }
}
