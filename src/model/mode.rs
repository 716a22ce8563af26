//! What a table keeps of the past, and the columns that this takes.

use serde::{Deserialize, Serialize};

use super::{Column, Layout, SqlType};

pub const AUDIT_OPERATION: &str = "_wl_op";
pub const AUDIT_AT: &str = "_wl_at";
pub const VALID_FROM: &str = "_wl_valid_from";
pub const VALID_TO: &str = "_wl_valid_to";

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Mode {
    #[default]
    Mirror,
    Audit,
    History,
}

impl Mode {
    pub fn columns(self) -> Vec<Column> {
        let time = |name| Column::new(name, 0, SqlType::DateTime2(6));
        match self {
            Self::Mirror => Vec::new(),
            Self::Audit => vec![Column::new(AUDIT_OPERATION, 0, SqlType::unicode(Some(1))), time(AUDIT_AT)],
            Self::History => vec![time(VALID_FROM), time(VALID_TO)],
        }
    }
}

impl std::fmt::Display for Mode {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        self.serialize(f)
    }
}

impl Layout {
    /// With the mode's own columns: the form of verdicts, and of the table's rows.
    pub fn stored(&self) -> Self {
        Self { columns: [self.columns.clone(), self.mode.columns()].concat(), ..self.clone() }
    }

    /// As [`Layout::stored`], with the key that tells the table's rows apart.
    pub fn indexed(&self) -> Self {
        let version = (self.mode == Mode::History).then_some(self.columns.len());
        Self { key: self.key.iter().copied().chain(version).collect(), ..self.stored() }
    }

    /// For the side tables of a load, which keep no past.
    pub fn mirrored(&self) -> Self {
        Self { mode: Mode::Mirror, ..self.clone() }
    }
}
