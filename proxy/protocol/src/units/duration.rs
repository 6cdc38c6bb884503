use std::fmt;
use std::str::FromStr;
use std::time::Duration;

use serde::{Deserialize, Deserializer, Serialize, Serializer, de};
use serde_json::Value;

/// One day, in milliseconds.
pub const DAY: u64 = 24 * 3_600_000;

/// A duration from `MIN` to `MAX` milliseconds, written as in Go: `250ms`, `30s`, `1m30s`, `1.5h`.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct BoundedDuration<const MIN: u64 = 0, const MAX: u64 = { 30 * DAY }>(Duration);

/// A duration that cannot be zero.
pub type Timeout = BoundedDuration<1>;

impl<const MIN: u64, const MAX: u64> BoundedDuration<MIN, MAX> {
    /// Creates a constant. Panics if the value is out of range.
    pub const fn seconds(seconds: u64) -> Self {
        assert!(MIN <= seconds * 1000 && seconds * 1000 <= MAX);
        Self(Duration::from_secs(seconds))
    }

    /// Returns the duration in the range that is nearest to `duration`.
    pub fn clamped(duration: Duration) -> Self {
        Self(duration.clamp(Duration::from_millis(MIN), Duration::from_millis(MAX)))
    }

    /// Creates a constant. Panics if the value is out of range.
    pub const fn milliseconds(milliseconds: u64) -> Self {
        assert!(MIN <= milliseconds && milliseconds <= MAX);
        Self(Duration::from_millis(milliseconds))
    }

    pub const fn get(self) -> Duration {
        self.0
    }
}

fn parse(text: &str) -> Option<Duration> {
    let in_number = |c: char| c.is_ascii_digit() || c == '.';
    let mut rest = text;
    let mut total = Duration::ZERO;
    loop {
        let (number, tail) = rest.split_at(rest.find(|c| !in_number(c))?);
        let (unit, tail) = tail.split_at(tail.find(in_number).unwrap_or(tail.len()));
        let unit_nanos = match unit {
            "h" => 3600e9,
            "m" => 60e9,
            "s" => 1e9,
            "ms" => 1e6,
            _ => return None,
        };
        let nanos = (number.parse::<f64>().ok()? * unit_nanos).round();
        total = total.checked_add(Duration::from_nanos(nanos as u64))?;
        if tail.is_empty() {
            return Some(total);
        }
        rest = tail;
    }
}

impl<const MIN: u64, const MAX: u64> FromStr for BoundedDuration<MIN, MAX> {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        let duration = parse(text).ok_or_else(|| {
            format!("{text:?} is not a duration: write a number and a unit, such as 250ms or 1m30s")
        })?;
        super::check_range(
            Self(duration),
            Self(Duration::from_millis(MIN)),
            Self(Duration::from_millis(MAX)),
        )
    }
}

impl<const MIN: u64, const MAX: u64> fmt::Display for BoundedDuration<MIN, MAX> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self.0.as_secs() {
            _ if self.0.subsec_nanos() != 0 => write!(f, "{}ms", self.0.as_nanos() as f64 / 1e6),
            seconds if seconds >= 3600 && seconds % 3600 == 0 => write!(f, "{}h", seconds / 3600),
            seconds if seconds > 60 && seconds % 60 == 0 => write!(f, "{}m", seconds / 60),
            seconds => write!(f, "{seconds}s"),
        }
    }
}

impl<const MIN: u64, const MAX: u64> Serialize for BoundedDuration<MIN, MAX> {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.collect_str(self)
    }
}

impl<'de, const MIN: u64, const MAX: u64> Deserialize<'de> for BoundedDuration<MIN, MAX> {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        match Value::deserialize(deserializer)? {
            Value::String(text) => text.parse(),
            other => other.to_string().parse(),
        }
        .map_err(de::Error::custom)
    }
}
