//! From a key's transactions to the rows that a table of each mode needs.

use super::count::{Counts, Tally};
use crate::{
    error::{Error, Result},
    model::{
        Mode, Timeline,
        change::{Ruling, Verdict},
    },
};

/// A row to copy out, by its place among the changes.
pub struct Choice {
    pub place: usize,
    pub ruling: Ruling,
}

/// In order of place.
pub fn choices(counts: Counts, mode: Mode, timeline: Option<&Timeline>) -> Result<Vec<Choice>> {
    let time = |tally: &Tally| {
        (timeline.and_then(|timeline| timeline.time_of(tally.commit)))
            .ok_or_else(|| Error::refused(format!("the source has no time for the commit {}", tally.commit)))
    };
    let mut choices = Vec::with_capacity(counts.keys());
    counts.try_for_each_key(|tallies| {
        match mode {
            Mode::Mirror => choices.push(net(tallies)),
            Mode::Audit => choices.push(audit(tallies, time(&tallies[tallies.len() - 1])?)),
            Mode::History => versions(tallies, time, &mut choices)?,
        }
        Ok::<_, Error>(())
    })?;
    choices.sort_unstable_by_key(|choice| choice.place);
    Ok(choices)
}

/// The last transaction that made or removed the row decides.
fn net(tallies: &[Tally]) -> Choice {
    let verdict = tallies.iter().map(Tally::verdict).rfind(|&verdict| verdict != Verdict::UpdateIfPresent);
    let place = tallies.iter().rfind(|tally| tally.is_new_image).unwrap_or(&tallies[0]).place;
    Choice { place, ruling: Ruling::of(verdict.unwrap_or(Verdict::UpdateIfPresent)) }
}

/// A deleted row takes its values from the last new image, if there is one: a delete's own image lacks large ones.
fn audit(tallies: &[Tally], at: i64) -> Choice {
    let Choice { place, ruling } = net(tallies);
    let (verdict, operation) = match ruling.verdict {
        Verdict::Delete if tallies.iter().any(|tally| tally.is_new_image) => (Verdict::Upsert, "D"),
        Verdict::Delete => (Verdict::Delete, "D"),
        verdict => (verdict, if tallies[tallies.len() - 1].sum > 0 { "I" } else { "U" }),
    };
    Choice { place, ruling: Ruling { verdict, operation, at, until: None } }
}

/// A version for each transaction that left the row existing. The first also ends the version that the table has.
fn versions(tallies: &[Tally], time: impl Fn(&Tally) -> Result<i64>, choices: &mut Vec<Choice>) -> Result<()> {
    let mut existence = Verdict::UpdateIfPresent;
    for (index, tally) in tallies.iter().enumerate() {
        if tally.verdict() != Verdict::UpdateIfPresent {
            existence = tally.verdict();
        }
        let verdict = match existence {
            _ if index == 0 => existence,
            Verdict::Delete => continue,
            Verdict::Upsert => Verdict::LaterVersion,
            _ => Verdict::LaterVersionIfPresent,
        };
        let until = tallies.get(index + 1).map(&time).transpose()?;
        choices.push(Choice { place: tally.place, ruling: Ruling { at: time(tally)?, until, ..Ruling::of(verdict) } });
    }
    Ok(())
}
