//! The planner's hard decisions, one survey each.

use std::collections::BTreeSet;

use wakeline::{
    config::{OnGap, Policy},
    engine::{plan::Step, selection::plan_all},
    model::{
        AlertKind, Commit, Identity, Instance, Lsn, Partition, Replica, SourceTable, Survey, TableName, TableState,
    },
    target::Inventory,
};

use self::Decision::*;
use crate::{
    database::{Dice, Table, time},
    workload::KeyShape,
};

/// Where [`Case::live`] stands.
const POSITION: u64 = 100;
const GIGABYTE: u64 = 1 << 30;

#[derive(Debug, PartialEq)]
enum Decision {
    Follow { until: Option<Lsn> },
    Load { at: Lsn, cause: Option<AlertKind>, rescue: bool },
    TakeInstance(String),
    AwaitCapture,
    Wait,
    Hold(AlertKind),
}

const FOLLOW: Decision = Follow { until: None };

fn load(at: u64, cause: Option<AlertKind>, rescue: bool) -> Decision {
    Load { at: Lsn::new(at), cause, rescue }
}

fn commit(lsn: u64) -> Commit {
    Commit { lsn: Lsn::new(lsn), time: time(lsn as i64) }
}

fn name() -> TableName {
    TableName::new("dbo", "t")
}

#[derive(Default)]
struct Case {
    policy: Policy,
    survey: Survey,
    inventory: Inventory,
    forced: BTreeSet<TableName>,
}

impl Case {
    /// A table that the warehouse has never seen.
    fn new() -> Self {
        let dice = &mut Dice::new(0);
        let mut table = Table::new(KeyShape::Integer, dice);
        table.add_instance(Lsn::ZERO, table.column_ids(), dice);
        let survey =
            Survey { oldest: Some(commit(10)), tables: [(name(), table.describe())].into(), ..Survey::default() };
        Self { survey, ..Self::default() }.head(Some(POSITION)).minimum(Some(10)).fork(Some("first"))
    }

    /// A table that was loaded at [`POSITION`], in a source that has gone on to 200.
    fn live() -> Self {
        let mut case = Self::new();
        let Step::Change { replica, .. } = case.step() else { panic!("a new table is loaded") };
        let state = TableState { replica: Some(Replica { load: None, ..*replica }), ..TableState::new(name()) };
        case.inventory.states.insert(name(), state);
        case.inventory.tables.insert(name());
        case.survey.known_commits.insert(commit(POSITION));
        case.head(Some(200))
    }

    fn with(mut self, change: impl FnOnce(&mut Self)) -> Self {
        change(&mut self);
        self
    }

    fn table(&mut self) -> &mut SourceTable {
        self.survey.tables.get_mut(&name()).unwrap()
    }

    fn head(self, lsn: Option<u64>) -> Self {
        self.with(|case| case.survey.head = lsn.map(commit))
    }

    fn minimum(self, lsn: Option<u64>) -> Self {
        self.with(|case| case.table().instances[0].minimum = lsn.map(Lsn::new))
    }

    fn fork(self, fork: Option<&str>) -> Self {
        self.with(|case| case.survey.identity = fork.map(|it| Identity { database: "shop".into(), fork: it.into() }))
    }

    fn without_its_commit(self) -> Self {
        self.with(|case| case.survey.known_commits.clear())
    }

    fn cleaned_below(self, lsn: u64) -> Self {
        let case = self.minimum(Some(lsn)).with(|case| case.survey.oldest = Some(commit(lsn)));
        if lsn > POSITION { case.without_its_commit() } else { case }
    }

    fn second_instance(self, minimum: Option<u64>) -> Self {
        self.with(|case| {
            let instances = &mut case.table().instances;
            let minimum = minimum.map(Lsn::new);
            instances.push(Instance { name: "second".into(), id: 999, minimum, ..instances[0].clone() });
        })
    }

    fn reloaded(self) -> Self {
        self.with(|case| case.forced = [name()].into())
    }

    fn step(&self) -> Step {
        plan_all(&self.policy, &self.survey, &self.inventory, &self.forced).remove(&name()).unwrap().step
    }

    fn decision(&self) -> Decision {
        match self.step() {
            Step::Follow { until, .. } => Follow { until },
            Step::Change { replica, .. } => match replica.load {
                Some(it) => Load { at: replica.position.lsn, cause: it.cause.map(|it| it.kind), rescue: it.rescue },
                None => TakeInstance(replica.capture.instance),
            },
            Step::AwaitCapture => AwaitCapture,
            Step::Wait => Wait,
            Step::Hold(alert) => Hold(alert.kind),
        }
    }
}

fn check<const N: usize>(cases: [(&str, Case, Decision); N]) {
    for (what, case, expected) in cases {
        assert_eq!(case.decision(), expected, "{what}");
    }
}

#[test]
fn a_first_load_starts_where_changes_can_be_read() {
    check([
        ("at the maximum", Case::new(), load(POSITION, None, false)),
        ("minimum above maximum", Case::new().minimum(Some(150)), load(149, None, false)),
        ("no maximum yet", Case::new().head(None), load(9, None, false)),
        ("no minimum yet", Case::new().minimum(None), AwaitCapture),
        ("its name is taken", Case::new().with(|it| it.inventory.tables = [name()].into()), Hold(AlertKind::Held)),
    ]);
}

#[test]
fn a_gap_begins_exactly_one_lsn_past_the_next() {
    let gap = Some(AlertKind::Gap);
    check([
        ("nothing new", Case::live().head(Some(POSITION)), FOLLOW),
        ("idle while the source goes on", Case::live(), FOLLOW),
        ("minimum at the position", Case::live().cleaned_below(POSITION), FOLLOW),
        ("minimum at the next LSN", Case::live().cleaned_below(POSITION + 1), FOLLOW),
        ("minimum past the next LSN", Case::live().cleaned_below(POSITION + 2), load(200, gap, false)),
        ("an absent minimum covers nothing", Case::live().minimum(None), AwaitCapture),
        ("another table of the same name", Case::live().with(|it| it.table().id += 1), load(200, gap, false)),
        ("a rewind cannot be ruled out", Case::live().cleaned_below(150).fork(None), load(200, gap, true)),
    ]);
}

#[test]
fn a_gap_is_mended_unasked_only_up_to_ten_gigabytes() {
    let gap = |bytes, on_gap| {
        Case::live().cleaned_below(150).with(|case| (case.table().bytes, case.policy.on_gap) = (bytes, on_gap))
    };
    let with_a_twin = |case: &mut Case| {
        let (twin, table) = (TableName::new("dbo", "twin"), case.table().clone());
        let mut state = TableState { name: twin.clone(), ..case.inventory.states[&name()].clone() };
        std::sync::Arc::make_mut(&mut state.replica.as_mut().unwrap().layout).target = twin.clone();
        case.inventory.tables.insert(twin.clone());
        case.survey.tables.insert(twin.clone(), table);
        case.inventory.states.insert(twin, state);
    };
    let reload = || load(200, Some(AlertKind::Gap), false);
    check([
        ("at the limit", gap(10 * GIGABYTE, None), reload()),
        ("over the limit", gap(10 * GIGABYTE + 1, None), Hold(AlertKind::Gap)),
        ("over the limit together", gap(6 * GIGABYTE, None).with(with_a_twin), Hold(AlertKind::Gap)),
        ("on_gap = reload", gap(99 * GIGABYTE, Some(OnGap::Reload)), reload()),
        ("on_gap = stop", gap(1, Some(OnGap::Stop)), Hold(AlertKind::Gap)),
        ("asked to", gap(99 * GIGABYTE, Some(OnGap::Stop)).reloaded(), load(200, None, false)),
    ]);
}

#[test]
fn a_rewind_is_held_but_a_lagging_secondary_is_waited_for() {
    let behind = || Case::live().without_its_commit().head(Some(50));
    let secondary = || behind().with(|case| case.survey.read_only = true);
    check([
        ("a secondary", secondary(), Wait),
        ("a secondary of another fork", secondary().fork(Some("second")), Hold(AlertKind::Rewind)),
        ("a primary", behind(), Hold(AlertKind::Rewind)),
        ("overtaken, identity hidden", Case::live().without_its_commit().fork(None), Hold(AlertKind::Rewind)),
        ("overtaken and cleaned up", Case::live().cleaned_below(150).fork(Some("second")), Hold(AlertKind::Rewind)),
        ("restored to after the position", Case::live().fork(Some("second")), FOLLOW),
        ("asked to reload", behind().reloaded(), load(50, None, true)),
    ]);
}

#[test]
fn a_second_instance_takes_over_at_its_first_lsn() {
    let second = || TakeInstance("second".into());
    check([
        ("no first LSN yet", Case::live().second_instance(None), FOLLOW),
        ("further on", Case::live().second_instance(Some(150)), Follow { until: Some(Lsn::new(149)) }),
        ("at the next LSN", Case::live().second_instance(Some(POSITION + 1)), second()),
        ("both cleaned up alike", Case::live().cleaned_below(50).second_instance(Some(50)), second()),
        (
            "the first dropped too early",
            Case::live().second_instance(Some(150)).with(|it| drop(it.table().instances.remove(0))),
            load(200, Some(AlertKind::Gap), false),
        ),
    ]);
}

#[test]
fn a_table_that_a_select_shows_otherwise_than_cdc_is_held() {
    let masked = |case: &mut Case| case.table().masked_columns = case.table().columns.iter().map(|it| it.id).collect();
    check([
        ("a masked column", Case::live().with(masked), Hold(AlertKind::Held)),
        ("row-level security", Case::new().with(|it| it.table().has_row_security = true), Hold(AlertKind::Held)),
    ]);
}

#[test]
fn a_switch_is_noticed_beside_a_split_or_a_merge() {
    const M: u64 = 1_000_000;
    let case = |before: &[(i64, u64)], after: &[(i64, u64)]| {
        let partitions = |all: &[(i64, u64)]| all.iter().map(|&(id, rows)| Partition { id, rows }).collect();
        Case::live().with(|case| {
            case.inventory.states.get_mut(&name()).unwrap().replica.as_mut().unwrap().partitions = partitions(before);
            case.table().partitions = partitions(after);
        })
    };
    let copy = || load(POSITION, Some(AlertKind::SchemaChange), false);
    check([
        ("only more rows", case(&[(1, 9)], &[(1, 12)]), FOLLOW),
        ("split, and switched out", case(&[(1, 9)], &[(1, 5), (2, 0)]), copy()),
        ("switched in, and merged", case(&[(1, 9), (2, 0)], &[(1, 14)]), copy()),
        ("split, and switched in", case(&[(1, 9)], &[(1, 9), (2, 5)]), copy()),
        ("switched out, and merged", case(&[(1, 9), (2, 5)], &[(1, 9)]), copy()),
        ("large, split, and filled", case(&[(1, 9 * M)], &[(1, 9 * M), (2, 5 * M)]), copy()),
        ("large, switched out, and merged", case(&[(1, 9 * M), (2, 5 * M)], &[(1, 9 * M)]), copy()),
    ]);
    for after in [&[(1, 4 * M), (2, 5 * M)][..], &[(1, 4 * M), (2, 0)], &[(3, 9 * M)]] {
        let Step::Change { replica, actions } = case(&[(1, 9 * M)], after).step() else {
            panic!("{after:?} went unnoticed")
        };
        assert!(actions.is_empty(), "a large table is not copied on suspicion");
        assert_eq!(replica.doubt.map(|alert| alert.kind), Some(AlertKind::Unverified));
    }
}
