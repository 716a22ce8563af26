//! The statements that read changes. But for events, they use only the query functions, which need no grant on the
//! change tables.

use std::fmt::Write;

use super::Reading;
use crate::{
    model::{Lsn, Origin, bracket, literal},
    tds::{Parameter, wire},
};

pub const FRAME_END: &str = "SELECT TOP (1) m.start_lsn AS lsn, m.tran_end_time AS [time] \
    FROM (SELECT TOP (@P3) start_lsn, tran_end_time FROM cdc.lsn_time_mapping \
    WHERE start_lsn > CONVERT(binary(10), @P1) AND start_lsn <= CONVERT(binary(10), @P2) ORDER BY start_lsn) AS m \
    ORDER BY m.start_lsn DESC;";

pub const COMMITS: &str = "SELECT start_lsn AS lsn, tran_end_time AS [time] FROM cdc.lsn_time_mapping \
    WHERE start_lsn > CONVERT(binary(10), @P1) AND start_lsn <= CONVERT(binary(10), @P2) ORDER BY start_lsn;";

/// Keeps a call under the limit of 2,100 parameters.
pub const PROBES_PER_CALL: usize = 2000;

fn function(instance: &str) -> String {
    format!("cdc.{}", bracket(&format!("fn_cdc_get_all_changes_{instance}")))
}

/// Takes the first and last LSN. There is no ORDER BY: the fold needs none, and a sort would burden the source.
pub fn select(reading: &Reading) -> String {
    format!(
        "SELECT {}, CONVERT(varbinary(20), c.[__$start_lsn] + c.[__$seqval]), c.[__$operation] \
         FROM {}(@P1, @P2, N'{}') AS c{};",
        wire::source_list(&reading.layout, "c"),
        function(&reading.instance),
        if reading.old_images { "all update old" } else { "all" },
        // The row of NULLs that a failed call returns must not be filtered away.
        reading
            .layout
            .filter
            .as_ref()
            .map_or(String::new(), |sql| format!(" WHERE c.[__$operation] IS NULL OR ({sql})")),
    )
}

pub fn change_table(instance: &str) -> String {
    format!("cdc.{}", bracket(&format!("{instance}_CT")))
}

/// As [`select`], in the order of the change table's own index, which is the only true one.
pub fn select_in_order(reading: &Reading) -> String {
    let large = reading.layout.large_columns().into_iter().filter_map(|at| match &reading.layout.columns[at].origin {
        Origin::Column(name) => Some(literal(name)),
        Origin::Expression(_) => None,
    });
    let (mut ordinals, mut flags) = (String::new(), String::new());
    for (nth, name) in large.enumerate() {
        let _ = write!(
            ordinals,
            "DECLARE @o{nth} int; SET @o{nth} = sys.fn_cdc_get_column_ordinal({}, {name}); ",
            literal(&reading.instance)
        );
        let _ = write!(flags, " + CONVERT(binary(1), sys.fn_cdc_is_bit_set(@o{nth}, c.[__$update_mask]))");
    }
    format!(
        "{ordinals}SELECT {}, CONVERT(varbinary(1100), c.[__$start_lsn] + c.[__$seqval]{flags}), c.[__$operation] \
         FROM {} AS c WITH (NOLOCK) \
         WHERE c.[__$start_lsn] >= CONVERT(binary(10), @P1) AND c.[__$start_lsn] <= CONVERT(binary(10), @P2){} \
         ORDER BY c.[__$start_lsn], c.[__$command_id], c.[__$seqval], c.[__$operation];",
        wire::source_list(&reading.layout, "c"),
        change_table(&reading.instance),
        reading.layout.filter.as_ref().map_or(String::new(), |sql| format!(" AND ({sql})")),
    )
}

/// Returns the index of each instance that has changes.
pub fn probe(instances: &[(&str, Lsn)], to: Lsn) -> (String, Vec<Parameter>) {
    let mut lsns = vec![to];
    let mut sql = String::new();
    for (index, (instance, after)) in instances.iter().enumerate() {
        let place = lsns.iter().skip(1).position(|lsn| *lsn == after.next()).unwrap_or_else(|| {
            lsns.push(after.next());
            lsns.len() - 2
        });
        let _ = writeln!(
            sql,
            "IF EXISTS (SELECT 1 FROM {}(@P{}, @P1, N'all')) SELECT {index};",
            function(instance),
            place + 2
        );
    }
    (sql, lsns.into_iter().map(Parameter::from).collect())
}
