//! Polls by key and by time, against writers that commit late and a clock that is set, leave no row behind.

use std::{collections::BTreeMap, time::Duration};

use chrono::{DateTime, NaiveDateTime, TimeDelta, Timelike, Utc};
use proptest::{prelude::*, sample::select, test_runner::RngSeed};
use wakeline::{
    engine::poll::{Look, Stride},
    model::{Column, Cursor, Method, Now, Place, SqlType, Via, Watch, Zone, ticks},
    source::{Polling, Span},
};

const MAX_TRANSACTION: TimeDelta = TimeDelta::seconds(60);

/// A row's version and its cursor value, by its key.
type Rows = BTreeMap<i64, (u32, i64)>;

struct Writer {
    began: DateTime<Utc>,
    /// By the source's clock, as it then stood.
    began_local: NaiveDateTime,
    rows: Rows,
}

struct Source {
    polling: Polling,
    sees_writers: bool,
    dice: fastrand::Rng,
    time: DateTime<Utc>,
    /// How wrong the source's clock is.
    error: TimeDelta,
    offset_minutes: i32,
    /// A clock that is set there and back between two polls cannot be noticed.
    may_set_clock: bool,
    writes: u32,
    writers: Vec<Writer>,
    committed: Rows,
}

impl Source {
    fn local(&self) -> NaiveDateTime {
        self.time.naive_utc() + self.error + TimeDelta::minutes(self.offset_minutes.into())
    }

    fn stamp(&self) -> i64 {
        let Method { via, columns, zone, .. } = &self.polling.method;
        let time = if *zone == Zone::Utc { self.time.naive_utc() + self.error } else { self.local() };
        match columns[0].declared {
            _ if *via == Via::Key => self.writes.into(),
            SqlType::SmallDateTime => {
                ticks::of((time + TimeDelta::seconds(30)).with_second(0).unwrap().with_nanosecond(0).unwrap())
            }
            SqlType::DateTime2(0) => ticks::of(time.with_nanosecond(0).unwrap()),
            _ => ticks::of(time),
        }
    }

    fn commit(&mut self, is_due: impl Fn(&Writer) -> bool) {
        self.committed.extend(self.writers.extract_if(.., |writer| is_due(writer)).flat_map(|writer| writer.rows));
    }

    fn wait(&mut self, span: TimeDelta) {
        self.time += span;
        let (now, is_limited) = (self.time, !self.sees_writers);
        self.commit(|writer| is_limited && now - writer.began >= MAX_TRANSACTION);
    }

    fn write(&mut self) {
        if self.writers.is_empty() || self.dice.bool() {
            self.writers.push(Writer { began: self.time, began_local: self.local(), rows: Rows::new() });
        }
        self.writes += 1;
        let old = self.dice.i64(0..self.writes.into());
        let is_update = self.polling.method.via != Via::Key
            && self.committed.contains_key(&old)
            && self.writers.iter().all(|writer| !writer.rows.contains_key(&old));
        let (row, writer) = ((self.writes, self.stamp()), self.dice.usize(..self.writers.len()));
        self.writers[writer].rows.insert(if is_update { old } else { self.writes.into() }, row);
    }

    fn set_clock(&mut self) {
        match self.dice.u8(..3) {
            0 => self.offset_minutes = 180 - self.offset_minutes,
            1 => self.error -= TimeDelta::seconds(self.dice.i64(3..600)),
            _ => self.error += TimeDelta::seconds(self.dice.i64(3..600)),
        }
    }

    fn work(&mut self, most_steps: u32) {
        for _ in 0..self.dice.u32(..=most_steps) {
            let longest = self.dice.choice([2, 2_000, 20_000, 20_000, 200_000, 2_000_000]).unwrap();
            let (span, began) = (self.dice.i64(1..longest), self.dice.choice(&self.writers).map(|it| it.began));
            match self.dice.u8(..40) {
                0 if std::mem::take(&mut self.may_set_clock) => self.set_clock(),
                ..16 => self.write(),
                16..26 => self.commit(|writer| Some(writer.began) == began),
                _ => self.wait(TimeDelta::milliseconds(span)),
            }
        }
    }

    /// Rows that share a time are ordered by their keys.
    fn place(&self, key: i64, value: i64) -> Place {
        Place { value, key: Vec::from_iter(self.polling.method.via.goes_by_time().then(|| key.to_string())) }
    }

    /// A writer may commit between the looks at the table and at the writers.
    fn look<T>(&mut self, decide: impl FnOnce(Look<'_>) -> T) -> T {
        let top = self.committed.iter().map(|(&key, &(_, value))| (value, key)).max();
        let began = self.dice.choice(&self.writers).map(|it| it.began).filter(|_| self.dice.u8(..4) == 0);
        self.commit(|writer| Some(writer.began) == began);
        let watch = Watch {
            now: Now { local: self.local(), offset_minutes: self.offset_minutes },
            seen: self.time,
            uptime_millis: self.sees_writers.then(|| self.time.timestamp_millis()),
            sees_writers: self.sees_writers,
            oldest_writer: self.writers.iter().map(|it| it.began_local).min().filter(|_| self.sees_writers),
        };
        self.may_set_clock = true;
        let tops = vec![top.map(|(value, key)| self.place(key, value))];
        decide(Look { polling: &self.polling, head: None, tops, topped_at: self.local(), watch, in_snapshot: false })
    }

    fn read(&self, span: &Span) -> Rows {
        let rank = |place: &Place| (place.value, place.key.first().map_or(i64::MAX, |key| key.parse().unwrap()));
        let is_inside = |&(&key, &(_, value)): &(&i64, &(u32, i64))| {
            let own = rank(&self.place(key, value));
            span.after.iter().all(|it| rank(it) < own) && span.up_to.iter().all(|it| own <= rank(it))
        };
        self.committed.iter().filter(is_inside).map(|(&key, &row)| (key, row)).collect()
    }

    /// Writers go on between the look and the read. Returns how many rows were read.
    fn poll(&mut self, cursor: &mut Cursor, warehouse: &mut Rows, most_steps: u32) -> usize {
        let Stride { spans, is_idle, to, .. } = self.look(|look| look.stride(cursor));
        self.work(most_steps);
        let rows: Rows = spans.iter().filter(|_| !is_idle).flat_map(|span| self.read(span)).collect();
        warehouse.extend(&rows);
        *cursor = to;
        rows.len()
    }
}

fn source(via: Via, time_type: SqlType, zone: Zone, sees_writers: bool, seed: u64) -> Source {
    let columns = vec![Column::new("cursor", 1, if via == Via::Key { SqlType::BigInt } else { time_type })];
    let polling = Polling {
        method: Method { via, columns, ties: Vec::new(), zone, log: None },
        has_null_cursors: false,
        is_remote: false,
        max_transaction: Duration::from_secs(MAX_TRANSACTION.num_seconds().cast_unsigned()),
        every: None,
        without: Vec::new(),
    };
    Source {
        polling,
        sees_writers,
        dice: fastrand::Rng::with_seed(seed),
        time: DateTime::from_timestamp(1_800_000_000, 0).unwrap(),
        error: TimeDelta::zero(),
        offset_minutes: 120,
        may_set_clock: false,
        writes: 0,
        writers: Vec::new(),
        committed: Rows::new(),
    }
}

#[test]
fn a_row_version_that_is_always_above_the_head_is_read_within_twelve_transactions_time() {
    let mut source = source(Via::Rowversion, SqlType::BigInt, Zone::Local, true, 0);
    let mut cursor = source.look(|look| Look { head: Some(0), ..look }.start());
    let mut reads = Vec::new();
    for head in 1..=24 {
        source.wait(MAX_TRANSACTION);
        let stride = source.look(|look| Look { head: Some(head), ..look }.stride(&cursor));
        reads.extend((!stride.is_idle && stride.spans[0].up_to.is_none()).then_some(head));
        cursor = stride.to;
        assert_eq!(cursor.done, [Some(Place::after(head))]);
    }
    assert_eq!(reads, [12, 24]);
}

proptest! {
    #![proptest_config(ProptestConfig { cases: 3000, rng_seed: RngSeed::Fixed(8), failure_persistence: None, ..Default::default() })]

    #[test]
    fn every_row_arrives_and_is_then_read_no_more(
        via in select(vec![Via::Key, Via::Timestamp, Via::Window, Via::LaggedWindow]),
        time_type in select(vec![SqlType::DateTime2(7), SqlType::DateTime2(0), SqlType::SmallDateTime]),
        zone in select(vec![Zone::Local, Zone::Utc]),
        sees_writers: bool,
        seed: u64,
    ) {
        let mut source = source(via, time_type, zone, sees_writers, seed);
        source.work(20);
        let mut cursor = source.look(|look| look.start());
        let mut warehouse = source.committed.clone();
        for _ in 0..30 {
            source.work(12);
            source.poll(&mut cursor, &mut warehouse, 2);
        }
        source.commit(|_| true);
        for _ in 0..4 {
            source.wait(TimeDelta::hours(3));
            source.poll(&mut cursor, &mut warehouse, 0);
        }
        let behind: Vec<_> = source.committed.iter().filter(|&(key, row)| warehouse.get(key) != Some(row)).collect();
        prop_assert!(behind.is_empty(), "left behind: {behind:?}");
        prop_assert_eq!(source.poll(&mut cursor, &mut warehouse, 0), 0);
    }
}
