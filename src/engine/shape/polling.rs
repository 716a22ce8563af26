//! From a rule's `via` to the columns and bounds that a table is polled by.

use std::time::Duration;

use super::Shaper;
use crate::{
    error::{Error, Result},
    model::{Column, ListedLog, Log, Method, NamePattern, SourceColumn, SqlType, TableName, UniqueIndex, Via, literal},
    source::{Polling, scripts},
};

const MAX_TRANSACTION: Duration = Duration::from_secs(300);

impl<'a> Shaper<'a> {
    /// `None` for a table with CDC. `index` is that of the key.
    pub(super) fn polling(&self, index: Option<&UniqueIndex>) -> Result<Option<Polling>> {
        let (via, mut log, mut has_null_cursors) = (self.rule.via, None, false);
        let counter = |name: &str| vec![Column::new(name, 0, SqlType::BigInt)];
        let columns = match via {
            Via::Cdc => return Ok(None),
            Via::Full => Vec::new(),
            Via::ChangeTracking => self.require_tracking(index).map(|()| counter("SYS_CHANGE_VERSION"))?,
            Via::FramedLog => {
                let listed = self.listed_log()?;
                let (id, operation) = (listed.id_column.clone(), listed.operation_column.clone());
                log = Some(Log { table: listed.name(), id, operation });
                counter(&listed.frame_column)
            }
            _ => {
                let columns = self.cursor_columns(index)?;
                has_null_cursors = via.goes_by_time() && columns.iter().all(|column| column.nullable);
                columns.into_iter().map(|column| self.cursor(column)).collect::<Result<_>>()?
            }
        };
        let ties = index.filter(|_| via.goes_by_time()).map_or(Vec::new(), |index| index.columns.clone());
        Ok(Some(Polling {
            method: Method { via, columns, ties, zone: self.rule.clock.unwrap_or_default(), log },
            has_null_cursors,
            is_remote: self.is_remote(),
            max_transaction: self.rule.max_transaction.unwrap_or(MAX_TRANSACTION),
            every: self.rule.every,
            without: Vec::new(),
        }))
    }

    fn is_remote(&self) -> bool {
        self.table.is_view && (self.table.may_be_remote || self.rule.snapshot == Some(false))
    }

    fn cursor_columns(&self, index: Option<&UniqueIndex>) -> Result<Vec<&'a SourceColumn>> {
        if let Some(names) = &self.rule.cursor {
            return names.iter().map(|name| self.find(name, "cursor")).collect();
        }
        let only_key = index.filter(|index| index.columns.len() == 1).map(|index| index.columns[0].id);
        let id = if self.rule.via == Via::Rowversion { self.table.rowversion } else { only_key };
        let column = self.table.columns.iter().find(|column| Some(column.id) == id).ok_or_else(|| {
            Error::refused(format!("it has no column that via = \"{}\" can go by", self.rule.via))
                .remedy("name one in `cursor`, or choose another `via`")
        })?;
        Ok(vec![column])
    }

    fn cursor(&self, column: &SourceColumn) -> Result<Column> {
        use SqlType::*;
        let via = self.rule.via;
        if via == Via::Rowversion && self.survey.read_only {
            return Err(Error::refused("a secondary does not know which row versions are uncommitted")
                .remedy("read this table from the primary"));
        }
        if via == Via::Rowversion && self.is_remote() {
            return Err(Error::refused(
                "row versions count only within one database, and this view may reach into another",
            )
            .remedy(
                "choose another `via`, or make that database the source. If it reads only this one, let the login see \
                 that: GRANT VIEW DEFINITION, and SELECT ON sys.sql_expression_dependencies",
            ));
        }
        match &column.sql_type {
            Ok(sql_type @ Binary { length: Some(8), .. }) if via == Via::Rowversion => Ok(sql_type),
            Ok(sql_type @ (TinyInt | SmallInt | Int | BigInt | Decimal(_, 0))) if via == Via::Key => Ok(sql_type),
            Ok(sql_type @ (Date | SmallDateTime | DateTime | DateTime2(_) | DateTimeOffset(_)))
                if via.goes_by_time() =>
            {
                Ok(sql_type)
            }
            _ => Err(Error::refused(format!("via = \"{via}\" cannot go by a column of the type of {}", column.name))
                .remedy("name another in `cursor`, or choose another `via`")),
        }
        .and_then(|sql_type| match self.table.masked_columns.contains(&column.id) {
            true => Err(Error::refused(format!("this login gets the cursor {} masked", column.name))
                .remedy("GRANT UNMASK to the login's user")),
            false => Ok(Column::new(&column.name, column.id, sql_type.clone())),
        })
    }

    fn require_tracking(&self, index: Option<&UniqueIndex>) -> Result<()> {
        let (cause, remedy) = match self.table.tracking {
            _ if self.survey.read_only => ("a secondary has no Change Tracking", "read it from the primary".into()),
            _ if !index.is_some_and(|index| index.primary) => {
                ("Change Tracking needs the primary key as the key", "add one, or remove `key`".into())
            }
            None => (
                "Change Tracking is not enabled on this table",
                format!("have a DBA run {}", scripts::switch_tracking(self.name, "ENABLE")),
            ),
            Some(tracking) if tracking.minimum.is_none() => (
                "the login may not read its changes",
                format!("GRANT VIEW CHANGE TRACKING ON {} to the login's user", self.name.bracketed()),
            ),
            Some(_) => return Ok(()),
        };
        Err(Error::refused(cause).remedy(remedy))
    }

    pub fn listed_log(&self) -> Result<&'a ListedLog> {
        let named = self.rule.log.as_ref().and_then(NamePattern::exact);
        let log = named.unwrap_or(TableName::new(&self.name.schema, format!("{}_log", self.name.table)));
        let pattern = NamePattern::from(&log);
        let listed = self.survey.bounds.logs.iter().find(|it| pattern.matches(&it.name(), self.survey.case_sensitive));
        listed.ok_or_else(|| {
            Error::refused(format!("its log {log} is not in dbo.wakeline_logs, or the login may not read that")).remedy(
                format!(
                    "run sql/framed_log.sql, and INSERT dbo.wakeline_logs (log_schema, log_table) VALUES ({}, {});",
                    literal(&log.schema),
                    literal(&log.table)
                ),
            )
        })
    }
}
