//! Prometheus metrics, as tables that can be sent between processes and added up.
//!
//! A table describes itself, so a supervisor can merge metrics from a newer worker without knowing
//! them. For that to work, the labels and columns of an existing metric must never change.

use std::borrow::Cow;
use std::collections::BTreeMap;
use std::fmt::{self, Write};

use serde::{Deserialize, Serialize};

pub const MEDIA_TYPE: &str = "text/plain; version=0.0.4";

/// The definition of a metric: its name, help text, type and labels.
#[derive(Clone, Copy)]
pub struct Metric {
    name: &'static str,
    help: &'static str,
    kind: &'static str,
    labels: &'static [&'static str],
    columns: Columns,
    /// The divisor from stored values to exported ones, such as from microseconds to seconds.
    scale: u32,
}

/// What the numbers in one row of a table are.
#[derive(Clone, Copy)]
enum Columns {
    One,
    /// One number for each value of an extra label.
    Split(&'static str, &'static [&'static str]),
    /// A count for each upper bound, then a count for larger values, then the sum.
    Buckets(&'static [u64]),
}

impl Metric {
    pub const fn counter(name: &'static str, help: &'static str) -> Self {
        Self {
            name,
            help,
            kind: "counter",
            labels: &[],
            columns: Columns::One,
            scale: 1,
        }
    }

    pub const fn gauge(name: &'static str, help: &'static str) -> Self {
        Self {
            kind: "gauge",
            ..Self::counter(name, help)
        }
    }

    pub const fn histogram(name: &'static str, help: &'static str, bounds: &'static [u64]) -> Self {
        Self {
            kind: HISTOGRAM,
            columns: Columns::Buckets(bounds),
            ..Self::counter(name, help)
        }
    }

    /// Sets the labels that identify a row.
    pub const fn by(self, labels: &'static [&'static str]) -> Self {
        Self { labels, ..self }
    }

    /// Adds a label with a fixed set of values. Each row then has one number for each value.
    pub const fn split(self, label: &'static str, values: &'static [&'static str]) -> Self {
        Self {
            columns: Columns::Split(label, values),
            ..self
        }
    }

    /// Declares that values are recorded in microseconds. They are exported in seconds.
    pub const fn counted_in_microseconds(self) -> Self {
        Self {
            scale: 1_000_000,
            ..self
        }
    }
}

const HISTOGRAM: &str = "histogram";

/// Returns the index of the histogram bucket that `value` belongs to.
pub fn bucket(bounds: &[u64], value: u64) -> usize {
    bounds
        .iter()
        .position(|bound| value <= *bound)
        .unwrap_or(bounds.len())
}

/// A table for each metric, by name. `Display` writes Prometheus's text format.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Metrics(BTreeMap<String, Table>);

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
struct Table {
    kind: String,
    help: String,
    labels: Vec<String>,
    /// The label that distinguishes the numbers in a row, and its values.
    columns: Option<(String, Vec<String>)>,
    scale: u32,
    /// The rows, keyed by their label values joined with NUL.
    rows: BTreeMap<Box<str>, Box<[u64]>>,
}

impl Metrics {
    pub const fn new() -> Self {
        Self(BTreeMap::new())
    }

    /// Adds `numbers`, one for each column, to the row that has these `labels`.
    pub fn add(&mut self, metric: &Metric, labels: &[&str], numbers: &[u64]) {
        if !self.0.contains_key(metric.name) {
            self.0.insert(metric.name.into(), Table::of(metric));
        }
        if let Some(table) = self.0.get_mut(metric.name) {
            table.add(labels.join("\0").into(), numbers);
        }
    }

    /// Counts one `value` in a histogram.
    pub fn observe(&mut self, metric: &Metric, labels: &[&str], value: u64) {
        let Columns::Buckets(bounds) = metric.columns else {
            return;
        };
        let mut numbers = vec![0; bounds.len() + 2];
        numbers[bucket(bounds, value)] = 1;
        numbers[bounds.len() + 1] = value;
        self.add(metric, labels, &numbers);
    }

    /// Adds every row of `other`, including those of metrics that are not here yet.
    pub fn merge(&mut self, other: Self) {
        for (name, mut table) in other.0 {
            let rows = std::mem::take(&mut table.rows);
            let merged = self.0.entry(name).or_insert(table);
            for (labels, numbers) in rows {
                merged.add(labels, &numbers);
            }
        }
    }

    /// Replaces each value of `labels`, and adds up the rows that then have the same labels.
    pub fn relabel(&mut self, labels: &[&str], new_value: impl Fn(&str) -> Cow<str>) {
        for table in self.0.values_mut() {
            for (values, numbers) in std::mem::take(&mut table.rows) {
                let pairs = table.labels.iter().zip(values.split('\0'));
                let values = pairs.map(|(label, value)| {
                    if labels.contains(&label.as_str()) {
                        new_value(value)
                    } else {
                        value.into()
                    }
                });
                let values = values.collect::<Vec<_>>().join("\0");
                table.add(values.into(), &numbers);
            }
        }
    }

    /// Drops the rows whose `label` has a value that is not wanted.
    pub fn retain(&mut self, label: &str, is_wanted: impl Fn(&str) -> bool) {
        for table in self.0.values_mut() {
            if let Some(position) = table.labels.iter().position(|name| name == label) {
                table
                    .rows
                    .retain(|values, _| values.split('\0').nth(position).is_some_and(&is_wanted));
            }
        }
    }
}

impl Table {
    fn of(metric: &Metric) -> Self {
        let owned = |texts: &[&str]| texts.iter().map(|text| text.to_string()).collect();
        let columns = match metric.columns {
            Columns::One => None,
            Columns::Split(label, values) => Some((label.into(), owned(values))),
            Columns::Buckets(bounds) => {
                let bounds = bounds
                    .iter()
                    .map(|bound| Scaled(*bound, metric.scale).to_string());
                Some(("le".into(), bounds.chain(["+Inf".into()]).collect()))
            }
        };
        let Metric {
            kind,
            help,
            labels,
            scale,
            ..
        } = *metric;
        Self {
            kind: kind.into(),
            help: help.into(),
            labels: owned(labels),
            columns,
            scale,
            rows: BTreeMap::new(),
        }
    }

    fn add(&mut self, labels: Box<str>, numbers: &[u64]) {
        let row = self
            .rows
            .entry(labels)
            .or_insert_with(|| vec![0; numbers.len()].into());
        for (total, number) in row.iter_mut().zip(numbers) {
            *total = total.saturating_add(*number);
        }
    }

    fn write_row(
        &self,
        f: &mut fmt::Formatter,
        name: &str,
        label_values: &str,
        numbers: &[u64],
    ) -> fmt::Result {
        // Each pair ends in a comma, so that the column's label can follow.
        let mut labels = String::new();
        for (label, value) in self.labels.iter().zip(label_values.split('\0')) {
            write!(labels, "{label}=\"{}\",", escape(value))?;
        }
        let row_labels = match labels.strip_suffix(',') {
            Some(labels) => format!("{{{labels}}}"),
            None => String::new(),
        };
        let scaled = |number: &u64| Scaled(*number, self.scale);
        let Some((label, values)) = &self.columns else {
            for number in numbers {
                writeln!(f, "{name}{row_labels} {}", scaled(number))?;
            }
            return Ok(());
        };
        let columns = values.iter().zip(numbers);
        if self.kind != HISTOGRAM {
            for (value, number) in columns {
                let number = scaled(number);
                writeln!(f, "{name}{{{labels}{label}=\"{value}\"}} {number}")?;
            }
            return Ok(());
        }
        let mut total = 0u64;
        for (bound, count) in columns {
            total = total.saturating_add(*count);
            writeln!(f, "{name}_bucket{{{labels}{label}=\"{bound}\"}} {total}")?;
        }
        let sum = scaled(numbers.last().unwrap_or(&0));
        writeln!(f, "{name}_sum{row_labels} {sum}")?;
        writeln!(f, "{name}_count{row_labels} {total}")
    }
}

fn escape(label_value: &str) -> String {
    label_value
        .replace('\\', r"\\")
        .replace('"', "\\\"")
        .replace('\n', r"\n")
}

/// A number and the divisor that it is displayed with.
struct Scaled(u64, u32);

impl fmt::Display for Scaled {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match *self {
            Self(number, 1) => number.fmt(f),
            Self(number, scale) => (number as f64 / f64::from(scale)).fmt(f),
        }
    }
}

impl fmt::Display for Metrics {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        for (name, table) in self.0.iter().filter(|(_, table)| !table.rows.is_empty()) {
            writeln!(f, "# HELP {name} {}", table.help)?;
            writeln!(f, "# TYPE {name} {}", table.kind)?;
            for (label_values, numbers) in &table.rows {
                table.write_row(f, name, label_values, numbers)?;
            }
        }
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn tables_add_up_lose_unwanted_rows_and_show_as_text() {
        let waits = Metric::histogram("wait_seconds", "Waits.", &[500, 2_000_000])
            .by(&["who"])
            .counted_in_microseconds();
        let coins = Metric::counter("coins_total", "Coins.").split("side", &["heads", "tails"]);
        let mut some = Metrics::new();
        for value in [500, 501, 3_000_000] {
            some.observe(&waits, &["a\"\\\n"], value);
        }
        some.observe(&waits, &["gone"], 1);
        some.add(&coins, &[], &[1, 2]);
        let mut all = some.clone();
        all.merge(serde_json::from_str(&serde_json::to_string(&some).unwrap()).unwrap());
        all.retain("who", |who| who != "gone");
        let expected = r#"# HELP coins_total Coins.
# TYPE coins_total counter
coins_total{side="heads"} 2
coins_total{side="tails"} 4
# HELP wait_seconds Waits.
# TYPE wait_seconds histogram
wait_seconds_bucket{who="a\"\\\n",le="0.0005"} 2
wait_seconds_bucket{who="a\"\\\n",le="2"} 4
wait_seconds_bucket{who="a\"\\\n",le="+Inf"} 6
wait_seconds_sum{who="a\"\\\n"} 6.002002
wait_seconds_count{who="a\"\\\n"} 6
"#;
        assert_eq!(all.to_string(), expected);
    }
}
