//! Log sequence numbers.

use std::{fmt, str::FromStr};

use chrono::NaiveDateTime;
use serde::{Deserialize, Serialize};

/// Ten bytes, ordered unsigned from the left as SQL Server orders them.
#[derive(Clone, Copy, Default, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
#[serde(into = "String", try_from = "String")]
pub struct Lsn(u128);

impl Lsn {
    pub const ZERO: Self = Self(0);
    pub const BYTES: usize = 10;

    pub const fn new(number: u64) -> Self {
        Self(number as u128)
    }

    pub fn from_bytes(bytes: [u8; Self::BYTES]) -> Self {
        let mut wide = [0; 16];
        wide[6..].copy_from_slice(&bytes);
        Self(u128::from_be_bytes(wide))
    }

    pub fn to_bytes(self) -> [u8; Self::BYTES] {
        let wide = self.0.to_be_bytes();
        std::array::from_fn(|index| wide[6 + index])
    }

    pub fn number(self) -> Option<i64> {
        self.0.try_into().ok()
    }

    pub fn next(self) -> Self {
        Self(self.0 + 1)
    }

    pub fn previous(self) -> Self {
        Self(self.0.saturating_sub(1))
    }
}

impl fmt::Display for Lsn {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "0x{:020X}", self.0)
    }
}

impl fmt::Debug for Lsn {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        fmt::Display::fmt(self, f)
    }
}

impl FromStr for Lsn {
    type Err = String;

    /// Takes the form that queries show, `0x0000002A000001F80003`, and that of the log, `0000002a:000001f8:0003`.
    fn from_str(text: &str) -> Result<Self, String> {
        let digits = text.trim().to_ascii_lowercase().replace(':', "");
        let mut bytes = [0; Self::BYTES];
        hex::decode_to_slice(digits.strip_prefix("0x").unwrap_or(&digits), &mut bytes)
            .map_err(|_| format!("{text} is not an LSN: expected 20 hex digits, like 0x0000002A000001F80003"))?;
        Ok(Self::from_bytes(bytes))
    }
}

impl TryFrom<String> for Lsn {
    type Error = String;

    fn try_from(text: String) -> Result<Self, String> {
        text.parse()
    }
}

impl From<Lsn> for String {
    fn from(lsn: Lsn) -> Self {
        lsn.to_string()
    }
}

/// A row of `cdc.lsn_time_mapping`. The time is on the source's local clock.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct Commit {
    pub lsn: Lsn,
    pub time: NaiveDateTime,
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn reads_both_spellings_and_carries_between_bytes() {
        let lsn: Lsn = "0000002a:000001f8:ffff".parse().unwrap();
        assert_eq!(lsn.next().to_string(), "0x0000002A000001F90000");
        assert_eq!("0x0000002A000001F90000".parse::<Lsn>().unwrap().previous(), lsn);
        assert_eq!(lsn.to_bytes(), [0, 0, 0, 0x2a, 0, 0, 1, 0xf8, 0xff, 0xff]);
        assert!("0x2A".parse::<Lsn>().is_err());
    }
}
