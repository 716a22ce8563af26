//! What one poll reads, and how far the cursor may then move: a pure function of the cursor and a look at the source.
//!
//! A poll reads all that it may, so that the warehouse is fresh. But the cursor moves only to where no row can still
//! appear, so whatever lies beyond is read again, and a transaction that commits late is not skipped.

use chrono::{NaiveDateTime, TimeDelta};

use crate::{
    model::{
        Column, Cursor, Place, SqlType, Via, Watch, Zone,
        ticks::{self, TICKS_PER_DAY, TICKS_PER_SECOND},
    },
    source::{Polling, Span},
};

/// How long before its transaction shows that a statement may have read the clock.
const GRACE: TimeDelta = TimeDelta::seconds(5);
/// Two clocks that part by less than this between polls have not been set.
const JITTER: TimeDelta = TimeDelta::seconds(2);
/// More than this is another machine's uptime, after a failover.
const LARGEST_STEP: TimeDelta = TimeDelta::days(1);
/// A poll with a limit reads to the present once in so many `max_transaction`s.
const PEEK_EVERY: i32 = 12;

/// What was learnt of the source before any row is read.
pub struct Look<'a> {
    pub polling: &'a Polling,
    /// Of the kinds that go by a counter of the database.
    pub head: Option<i64>,
    /// For each cursor column.
    pub tops: Vec<Option<Place>>,
    /// No earlier than the tops were read.
    pub topped_at: NaiveDateTime,
    /// No earlier than that.
    pub watch: Watch,
    pub in_snapshot: bool,
}

pub struct Stride {
    pub spans: Vec<Span>,
    /// There is nothing in the spans, unless it was committed since the look.
    pub is_idle: bool,
    /// The cursor before the spans have been applied, and after.
    pub from: Cursor,
    pub to: Cursor,
}

/// All that a cursor has not dealt with for good. The NULLs come first, since a row only ever moves away from them.
pub fn beyond(cursor: &Cursor, has_nulls: bool) -> Vec<Span> {
    let after =
        |(column, done): (usize, &Option<Place>)| Span { column: Some(column), after: done.clone(), ..Span::default() };
    has_nulls.then(Span::default).into_iter().chain(cursor.done.iter().enumerate().map(after)).collect()
}

fn value(place: &Option<Place>) -> Option<i64> {
    place.as_ref().map(|place| place.value)
}

/// Only the source can order two keys, so of two that share a value `next` is taken.
fn later(done: &Option<Place>, next: &Option<Place>) -> Option<Place> {
    let rank = |place: &Option<Place>| place.as_ref().map(|place| (place.value, place.key.is_empty()));
    if rank(next) >= rank(done) { next.clone() } else { done.clone() }
}

/// `place`, but not beyond `limit`.
fn capped(place: &Option<Place>, limit: i64) -> Option<Place> {
    place.clone().map(|place| if place.value <= limit { place } else { Place::after(limit) })
}

impl Look<'_> {
    /// The cursor of a table whose rows are about to be copied.
    pub fn start(&self) -> Cursor {
        let (now, tops) = (self.watch.now.local, self.settled_tops());
        let is_over = self.is_over(self.topped_at);
        let done = match self.via() {
            Via::Full => Vec::new(),
            Via::Key if is_over => tops.clone(),
            // Nothing relates keys to time, so any may be missing. Once it is known that none is, all are read again.
            Via::Key => vec![None],
            Via::Timestamp => {
                self.each(|column, place| capped(&tops[place], self.value_at(column, self.quiet_since() - GRACE)))
            }
            Via::Window | Via::LaggedWindow => self.horizon(),
            _ => vec![self.head.map(Place::after)],
        };
        let pending = (self.via() == Via::Key && !is_over).then_some((tops, self.topped_at));
        Cursor { done, pending, watch: self.watch, frozen_until: None, peeked: now }
    }

    pub fn stride(&self, cursor: &Cursor) -> Stride {
        let mut from = self.with_clock_changes(cursor);
        // The table was emptied, and its keys may have begun again.
        if self.via() == Via::Key && value(&self.tops[0]) < value(&from.done[0]) {
            (from.done, from.pending) = (vec![None], None);
        }
        let (mut to, mut spans) = (from.clone(), beyond(&from, self.polling.has_null_cursors));
        let is_frozen = from.frozen_until.is_some();
        let mut advance = |places: &[Option<Place>]| to.done = self.each(|_, at| later(&from.done[at], &places[at]));
        let mut limits = Vec::new();
        // A row that is updated without pause is always beyond a limit.
        let peeks = (self.watch.now.local - from.peeked).abs() >= self.max_transaction() * PEEK_EVERY;
        match self.via() {
            Via::Full => spans = vec![Span::default()],
            Via::Key | Via::Timestamp => {
                let newest = (self.settled_tops(), self.topped_at);
                let is_over = |it: &&(_, NaiveDateTime)| !is_frozen && self.is_over(it.1);
                match [Some(&newest), from.pending.as_ref()].into_iter().flatten().find(is_over) {
                    Some((places, _)) => advance(places),
                    None if self.via() == Via::Key && from.done[0].is_none() => {
                        spans[0].after = from.pending.as_ref().and_then(|(places, _)| places[0].clone());
                    }
                    None => {}
                }
                let waiting = from.pending.clone().filter(|it| !is_over(&it));
                to.pending = if is_over(&&newest) { None } else { waiting.or(Some(newest)) };
            }
            Via::Window | Via::LaggedWindow => {
                if !is_frozen {
                    advance(&self.horizon());
                }
                if self.via() == Via::Window || is_frozen || peeks {
                    to.peeked = self.watch.now.local;
                } else {
                    limits.clone_from(&to.done);
                }
            }
            via => {
                advance(&[self.head.map(Place::after)]);
                // A snapshot shows whole transactions only if it is read to its end, and waits for none.
                if via == Via::FramedLog || (via == Via::Rowversion && !self.in_snapshot && !peeks) {
                    limits.clone_from(&to.done);
                } else {
                    to.peeked = self.watch.now.local;
                }
            }
        }
        for span in &mut spans {
            span.up_to = span.column.and_then(|column| limits.get(column)?.clone());
        }
        spans.retain(|span| span.up_to.is_none() || value(&span.up_to) > value(&span.after));
        // Its top may have been looked for only up to the head.
        let is_idle = spans.iter().all(|span| self.is_empty(span)) && !(peeks && self.via() == Via::Rowversion);
        // The clock moves a window, but a transaction may have ended between the looks at the table and at the writers.
        if is_idle && matches!(self.via(), Via::Window | Via::LaggedWindow) {
            to.done.clone_from(&from.done);
        }
        Stride { spans, is_idle, from, to }
    }

    fn is_empty(&self, span: &Span) -> bool {
        let Some(column) = span.column else { return false };
        match (&self.tops[column], &span.after) {
            (None, _) => true,
            (Some(top), Some(after)) => top == after || top.value < after.value + i64::from(after.key.is_empty()),
            (Some(_), None) => false,
        }
    }

    /// If the source's clock has been set back, rows may since have been stamped with times that count as done. If it
    /// has been set either way, the age of a transaction cannot be told until all from before have ended.
    fn with_clock_changes(&self, old: &Cursor) -> Cursor {
        let (then, now) = (old.watch, self.watch);
        let mut cursor = Cursor { watch: now, ..old.clone() };
        let by_uptime =
            now.uptime_millis.zip(then.uptime_millis).map(|(now, then)| TimeDelta::milliseconds(now - then));
        let passed = (now.seen - then.seen).max(by_uptime.unwrap_or_default()).max(TimeDelta::zero());
        let set_back =
            (passed - (now.now.local - then.now.local)).min(LARGEST_STEP.max(then.now.local - now.now.local));
        if self.via().minds_writers() && set_back.abs() > JITTER {
            cursor.frozen_until = old.frozen_until.max(Some(now.now.local + set_back.max(TimeDelta::zero())));
            if self.via().goes_by_time() && set_back > JITTER {
                let earliest = then.now.local - set_back - GRACE;
                cursor.done = self.each(|column, at| capped(&old.done[at], self.value_at(column, earliest)));
                cursor.pending = None;
            }
        }
        cursor.frozen_until = cursor.frozen_until.filter(|&until| self.quiet_since() < until);
        cursor
    }

    fn via(&self) -> Via {
        self.polling.method.via
    }

    fn each(&self, place: impl Fn(&Column, usize) -> Option<Place>) -> Vec<Option<Place>> {
        self.polling.method.columns.iter().enumerate().map(|(at, column)| place(column, at)).collect()
    }

    fn max_transaction(&self) -> TimeDelta {
        TimeDelta::from_std(self.polling.max_transaction).expect("the config limits it")
    }

    /// Every transaction that began before this time has ended.
    fn quiet_since(&self) -> NaiveDateTime {
        let now = self.watch.now.local;
        if self.watch.sees_writers {
            self.watch.oldest_writer.unwrap_or(now).min(now)
        } else {
            now - self.max_transaction()
        }
    }

    /// Whether every transaction that was open at that time has ended.
    fn is_over(&self, time: NaiveDateTime) -> bool {
        if self.watch.sees_writers {
            self.watch.oldest_writer.is_none_or(|began| began > time)
        } else {
            self.quiet_since() >= time
        }
    }

    /// The tops, less what the clock can still stamp on other rows.
    fn settled_tops(&self) -> Vec<Option<Place>> {
        if !self.via().goes_by_time() {
            return self.tops.clone();
        }
        self.each(|column, at| capped(&self.tops[at], self.value_at(column, self.topped_at - GRACE)))
    }

    fn horizon(&self) -> Vec<Option<Place>> {
        let by_clock = self.watch.now.local - self.max_transaction();
        let time = self.watch.oldest_writer.map_or(by_clock, |began| by_clock.min(began - GRACE));
        self.each(|column, _| Some(Place::after(self.value_at(column, time))))
    }

    /// A value below any that the column can be given from that local time on, however it rounds.
    fn value_at(&self, column: &Column, local: NaiveDateTime) -> i64 {
        let unit = match column.declared {
            SqlType::Date => TICKS_PER_DAY / 2,
            SqlType::SmallDateTime => 60 * TICKS_PER_SECOND,
            // Any of them may have been filled from GETDATE(), which counts 300ths of a second.
            SqlType::DateTime2(scale) | SqlType::DateTimeOffset(scale) if scale < 3 => 10_i64.pow(7 - u32::from(scale)),
            _ => TICKS_PER_SECOND / 250,
        };
        let is_utc = self.polling.method.zone == Zone::Utc || matches!(column.declared, SqlType::DateTimeOffset(_));
        let offset = TimeDelta::minutes(if is_utc { self.watch.now.offset_minutes.into() } else { 0 });
        ticks::of(local - offset) - 2 * unit
    }
}
