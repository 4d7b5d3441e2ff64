//! A calendar date, used as a cut-off: fixes committed after it are ignored.

use std::str::FromStr;

use chrono::NaiveDate;
use serde::Deserialize;

#[derive(Clone, Copy, Debug, Deserialize)]
#[serde(try_from = "String")]
pub struct Day(NaiveDate);

impl Day {
    /// The Unix time of the day's last second, in UTC.
    pub fn end(self) -> i64 {
        self.0.and_time(Default::default()).and_utc().timestamp() + 24 * 3600 - 1
    }
}

impl FromStr for Day {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        text.trim()
            .parse()
            .map(Self)
            .map_err(|_| format!("{text:?} is not a date such as \"2024-12-31\""))
    }
}

impl TryFrom<String> for Day {
    type Error = String;

    fn try_from(text: String) -> Result<Self, String> {
        text.parse()
    }
}
