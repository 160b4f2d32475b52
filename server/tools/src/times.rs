//! The flags that choose cells by their timestamps.

use std::ops::Range;

#[derive(Clone, Copy, clap::Args)]
pub struct Times {
    /// Only cells from this time on: milliseconds since 1970, or such as 2024-05-31T12:00:00Z
    #[arg(long, value_name = "TIME", value_parser = parse_time)]
    pub since: Option<i64>,
    /// Only cells from before this time
    #[arg(long, value_name = "TIME", value_parser = parse_time)]
    until: Option<i64>,
}

impl Times {
    pub fn range(&self) -> Range<i64> {
        self.since.unwrap_or(0)..self.until.unwrap_or(i64::MAX)
    }
}

fn parse_time(text: &str) -> Result<i64, &'static str> {
    let milliseconds = text.parse().ok().or_else(|| text.parse().ok().map(jiff::Timestamp::as_millisecond));
    milliseconds
        .filter(|&ms| ms >= 0)
        .ok_or("give milliseconds since 1970, or a time with its zone such as 2024-05-31T12:00:00Z")
}
