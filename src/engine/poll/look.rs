//! Before a poll reads a row: where each table ends, which transactions are open, and what pages that makes.

use std::{collections::VecDeque, time::Duration};

use chrono::{NaiveDateTime, TimeDelta};
use tokio::time::{Instant, sleep};

use super::{Job, Look};
use crate::{
    engine::{Pass, plan, range_rows},
    error::{Kind, Result},
    model::{Cursor, Place, Survey, Via, Watch},
    source::{Poller, Polling, Reading, Span},
};

/// A busy database always has an open transaction. Waiting this long for the short ones spares reading rows twice.
const BRIEF_TRANSACTION: Duration = Duration::from_millis(500);

/// For each table, the top of each cursor column. An error that one table is to blame for names it.
async fn tops(
    poller: &dyn Poller,
    tables: &[(&Reading, Option<&Cursor>)],
    survey: &Survey,
) -> Result<Vec<Vec<Option<Place>>>> {
    let mut spans = Vec::new();
    for &(reading, cursor) in tables {
        let head = plan::head(reading.via(), survey).map(Place::after);
        for column in 0..reading.polled().method.columns.len() {
            let after = cursor.map_or(head.clone(), |cursor| cursor.done[column].clone());
            // Beyond the head there may be uncommitted rows to wait for.
            spans.push((
                reading,
                Span {
                    column: Some(column),
                    after,
                    up_to: head.clone().filter(|_| !reading.uses_snapshots),
                    shared: 0,
                },
            ));
        }
    }
    let mut tops = match poller.tops(&spans).await {
        Err(error) if error.kind == Kind::Refused => {
            let mut tops = Vec::new();
            for span in &spans {
                tops.extend(poller.tops(std::slice::from_ref(span)).await.map_err(|it| it.in_table(&span.0.table))?);
            }
            tops.into_iter()
        }
        tops => tops?.into_iter(),
    };
    Ok(tables.iter().map(|(reading, _)| tops.by_ref().take(reading.polled().method.columns.len()).collect()).collect())
}

/// The time now, and a look at the transactions once the brief ones that are open now have ended.
async fn watch(poller: &dyn Poller, readings: &[&Reading]) -> Result<(NaiveDateTime, Watch)> {
    let max_transaction = readings.iter().map(|reading| reading.polled().max_transaction).max().unwrap_or_default();
    let everywhere = readings.iter().any(|reading| reading.polled().is_remote);
    let (mut watch, started) = (poller.watch(max_transaction, everywhere).await?, Instant::now());
    let now = watch.now.local;
    let is_worth_it = readings.iter().any(|reading| matches!(reading.via(), Via::Key | Via::Timestamp));
    let is_brief = |began| (now - TimeDelta::seconds(1)..=now).contains(&began);
    while is_worth_it && watch.oldest_writer.is_some_and(is_brief) && started.elapsed() < BRIEF_TRANSACTION {
        sleep(BRIEF_TRANSACTION / 10).await;
        watch = poller.watch(max_transaction, everywhere).await?;
    }
    Ok((now, watch))
}

/// A view may reach into another server, whose transactions nobody here sees.
fn with_unseen_writers(watch: Watch, reading: &Reading) -> Watch {
    let Polling { is_remote, max_transaction, .. } = reading.polled();
    let unseen = (*is_remote && watch.sees_writers).then(|| watch.now.local - *max_transaction);
    Watch { oldest_writer: watch.oldest_writer.into_iter().chain(unseen).min(), ..watch }
}

async fn looks<'a>(
    poller: &dyn Poller,
    tables: &[(&'a Reading, Option<&Cursor>)],
    survey: &Survey,
    in_snapshot: bool,
) -> Result<Vec<Look<'a>>> {
    let tops = tops(poller, tables, survey).await?;
    let (topped_at, watch) = watch(poller, &tables.iter().map(|(reading, _)| *reading).collect::<Vec<_>>()).await?;
    let look = |(&(reading, _), tops): (&(&'a Reading, _), _)| Look {
        polling: reading.polled(),
        head: plan::head(reading.via(), survey),
        tops,
        topped_at,
        watch: with_unseen_writers(watch, reading),
        in_snapshot,
    };
    Ok(tables.iter().zip(tops).map(look).collect())
}

/// The cursor of a table that has every row which is committed now.
pub async fn first_cursor(poller: &dyn Poller, reading: &Reading, survey: &Survey) -> Result<Cursor> {
    Ok(looks(poller, &[(reading, None)], survey, false).await?[0].start())
}

impl Pass<'_> {
    /// Where all logs stop, if any has more than a page of entries waiting. Each is a commit that the fold must hold.
    async fn last_frame_of_a_page(
        &self,
        looks: &[Look<'_>],
        tables: &[(&Reading, Option<&Cursor>)],
    ) -> Result<Option<i64>> {
        let mut ends = Vec::new();
        for (look, &(reading, cursor)) in looks.iter().zip(tables).filter(|(_, it)| it.0.via() == Via::FramedLog) {
            let Some(stride) = cursor.map(|cursor| look.stride(cursor)).filter(|it| !it.is_idle) else { continue };
            let page =
                self.source.poller().first_page(reading, &stride.spans[0], range_rows(self.policy, &reading.layout));
            let page = page.await.map_err(|error| error.in_table(&reading.table))?;
            ends.extend(page.and_then(|page| page.up_to).map(|end| end.value).filter(|&end| Some(end) < look.head));
        }
        Ok(ends.into_iter().min())
    }

    pub(super) async fn look(&mut self, due: Vec<Reading>, in_snapshot: bool) -> Result<Vec<Job>> {
        let cursor =
            |reading: &Reading| self.inventory.states[&reading.table].replica.as_ref()?.poll.as_ref()?.cursor.as_ref();
        let (poller, tables) = (self.source.poller(), due.iter().map(|it| (it, cursor(it))).collect::<Vec<_>>());
        let mut looks = looks(poller, &tables, &self.survey, in_snapshot).await?;
        let last_frame = self.last_frame_of_a_page(&looks, &tables).await?;
        let cuts = |look: &Look<'_>| look.polling.method.via == Via::FramedLog && last_frame.is_some();
        for (look, _) in looks.iter_mut().zip(&tables).filter(|(look, (_, cursor))| cuts(look) && cursor.is_some()) {
            look.head = last_frame;
        }
        let strides: Vec<_> =
            looks.iter().zip(&tables).map(|(look, (_, cursor))| cursor.map(|it| look.stride(it))).collect();
        // A transaction that commits between the look and the snapshot may have written to a table that seemed idle.
        let reads_all = in_snapshot && strides.iter().flatten().any(|stride| !stride.is_idle);
        let mut jobs = Vec::new();
        for ((reading, look), stride) in due.iter().zip(&looks).zip(strides) {
            let Some(stride) = stride else {
                jobs.push(Job {
                    reading: reading.clone(),
                    pages: VecDeque::new(),
                    cursor: look.start(),
                    goal: look.start(),
                    stops_short: cuts(look),
                });
                continue;
            };
            let mut pages = VecDeque::new();
            for mut span in stride.spans.into_iter().filter(|_| reads_all || !stride.is_idle) {
                let (is_paged, rows) =
                    (reading.via().misses_deletes() && !stride.is_idle, range_rows(self.policy, &reading.layout));
                while is_paged
                    && span.column.is_some()
                    && let Some(page) =
                        poller.first_page(reading, &span, rows).await.map_err(|it| it.in_table(&reading.table))?
                {
                    span.after.clone_from(&page.up_to);
                    pages.push_back(page);
                }
                pages.push_back(span);
            }
            jobs.push(Job {
                reading: reading.clone(),
                pages,
                cursor: stride.from,
                goal: stride.to,
                stops_short: cuts(look),
            });
        }
        Ok(jobs)
    }
}
