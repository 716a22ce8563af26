//! The prerequisites of tables without CDC.

use super::{
    Candidate,
    check::{Checklist, Grade},
};
use crate::{
    config::Config,
    engine::poll,
    model::{Health, Origin, Place, Storage, Survey, TableName, Via, bracket, render},
    source::{Poller, Reading, Span},
};

pub(super) async fn check(
    list: &mut Checklist,
    config: &Config,
    poller: &dyn Poller,
    (health, survey): (&Health, &Survey),
    tables: &[Candidate<'_>],
) {
    let readings: Vec<_> =
        tables.iter().filter_map(|it| it.reading.as_ref().ok()).filter(|it| it.via().is_polled()).collect();
    if readings.is_empty() {
        return;
    }
    match (config.policy.consistent, survey.allows_snapshots) {
        (true, true) => list.ok("polling", "the polled tables are read in one snapshot"),
        (false, _) => list.ok("polling", "the polled tables only converge, as `consistent = false` asks"),
        (true, false) => list.add(
            Grade::Warning,
            "polling",
            "without snapshot isolation the polled tables only converge, and a poll can wait for the application's locks",
            format!("ALTER DATABASE {} SET ALLOW_SNAPSHOT_ISOLATION ON;", bracket(&config.source.server.database)),
        ),
    }
    let at_risk = readings.iter().filter(|reading| reading.via().minds_writers());
    if let Some(limit) = at_risk.map(|reading| reading.polled().max_transaction).min() {
        match list.attempt("late commits", poller.watch(limit, false).await).map(|watch| watch.sees_writers) {
            Some(true) => list.ok("late commits", "cursors wait for open transactions"),
            Some(false) => list.add(
                Grade::Warning,
                "late commits",
                format!(
                    "this login cannot see open transactions, so the rows of one that takes over {} can be missed",
                    render::duration(limit.as_secs().cast_signed())
                ),
                match health.needs_agent() {
                    _ if survey.read_only => "read from the primary, or raise `max_transaction`".into(),
                    true => "in master: GRANT VIEW SERVER STATE TO the login; or raise `max_transaction`".into(),
                    false => format!(
                        "GRANT VIEW DATABASE STATE TO {}; on Basic, S0, S1 or in an elastic pool, add the login to the \
                         server role ##MS_ServerStateReader##; or raise `max_transaction`",
                        bracket(&health.user)
                    ),
                },
            ),
            None => {}
        }
    }
    for reading in readings {
        indexes(list, reading, survey);
        if reading.via().misses_deletes() && reading.layout.storage == Storage::Events {
            let message = "its `via` sees no deletes and Kafka has no reconcile, so consumers keep deleted rows";
            list.add(
                Grade::Warning,
                &reading.table.to_string(),
                message,
                "choose another `via`, or reload it at times",
            );
        }
        if reading.via() == Via::FramedLog {
            let nothing = Span { column: Some(0), after: Some(Place::after(i64::MAX)), ..Span::default() };
            let read = async { poll::read_spans(&mut *poller.reader(None).await?, reading, &[nothing]).await };
            list.attempt(&reading.table.to_string(), read.await.map_err(|error| error.during("its log")));
        }
    }
}

fn indexes(list: &mut Checklist, reading: &Reading, survey: &Survey) {
    let (polling, subject) = (reading.polled(), reading.table.to_string());
    let name: &TableName = polling.method.log.as_ref().map_or(&reading.table, |log| &log.table);
    // A view's indexes are those of its tables.
    let Some(table) = survey.tables.get(name).filter(|it| !it.is_view && reading.via() != Via::ChangeTracking) else {
        return;
    };
    for cursor in &polling.method.columns {
        let is_cursor = |it: &&crate::model::SourceColumn| matches!(&cursor.origin, Origin::Column(name) if name.eq_ignore_ascii_case(&it.name));
        if table.columns.iter().find(is_cursor).is_some_and(|column| !table.leading_an_index.contains(&column.id)) {
            let index = bracket(&format!("wakeline_{}", cursor.name.chars().take(100).collect::<String>()));
            list.add(
                Grade::Warning,
                &subject,
                format!("its cursor {} has no index, so every poll reads all of {name}", cursor.name),
                format!("CREATE INDEX {index} ON {} ({});", name.bracketed(), bracket(&cursor.name)),
            );
        }
    }
    if polling.has_null_cursors {
        let message = "a row with NULL in every cursor column is read again by every poll";
        list.add(Grade::Warning, &subject, message, "if there are many, add the time of their creation to `cursor`");
    }
}
