//! Changes in any order, folded and applied, take a table to where the source's statements took it.

use std::sync::Arc;

use arrow::array::{RecordBatch, new_null_array};
use proptest::{prelude::*, sample::select, test_runner::RngSeed};
use wakeline::{
    config::TableRule,
    engine::{
        fold::{self, Method, fold},
        shape::Shaper,
    },
    error::Kind,
    model::{
        Lsn, Storage, TableName,
        change::{
            self,
            Operation::{self, *},
        },
    },
    source::Reading,
    spool::{self, Spool},
};

use crate::{
    batches,
    database::{Dice, FIRST_VALUE_COLUMN, Table},
    workload::{ChangeRow, KEY_SHAPES, KEYS, Key, KeyShape, Rows},
};

/// Bytes for the spool and for the keys, and rows in a batch.
struct Budget(usize, usize, usize);

const AMPLE: Budget = Budget(spool::MEMORY, fold::MEMORY, 1000);
const TINY: Budget = Budget(0, 200, 3);

fn table(shape: KeyShape, dice: &mut Dice) -> (Table, Reading) {
    let mut table = Table::new(shape, dice);
    table.add_instance(Lsn::ZERO, table.column_ids(), dice);
    let (described, rule) = (table.describe(), TableRule::new("*".parse().unwrap()));
    let name = TableName::new("dbo", "t");
    let shaper =
        Shaper { name: &name, table: &described, rule: &rule, storage: Storage::Native, survey: &Default::default() };
    (table, shaper.reading(&described.instances[0], None).unwrap())
}

fn folded(mut rows: Rows, changes: &[ChangeRow], reading: &Reading, Budget(spool, keys, batch): Budget) -> Rows {
    let Reading { layout, old_images, .. } = reading;
    let mut spool = Spool::with_memory(change::change_schema(layout), spool);
    let changes: Vec<_> = changes.iter().filter(|it| *old_images || it.operation != BeforeUpdate).cloned().collect();
    changes.chunks(batch).for_each(|chunk| spool.push(batches::of_changes(layout, chunk).unwrap()).unwrap());
    batches::apply(
        &mut rows,
        batches::verdicts(
            layout,
            &mut fold(&mut spool, layout, Method { old_images: *old_images, ..Method::default() }, keys)
                .unwrap()
                .verdicts
                .rows,
        ),
    );
    rows
}

struct Workload {
    reading: Reading,
    /// Before the first transaction, and after each.
    states: Vec<Arc<Rows>>,
    changes: Vec<ChangeRow>,
}

impl Workload {
    fn new(seed: u64, shape: KeyShape, old_images: bool, transactions: u64) -> Self {
        let dice = &mut Dice::new(seed);
        let (mut table, mut reading) = table(shape, dice);
        reading.old_images |= old_images;
        let (mut states, mut changes) = (vec![table.rows.clone()], Vec::new());
        for commit in 1..=transactions {
            changes.extend(table.write(Lsn::new(commit), dice));
            states.push(table.rows.clone());
        }
        dice.rng.shuffle(&mut changes);
        Self { reading, states, changes }
    }

    fn check(&self, start: Rows, budget: Budget) {
        assert_eq!(folded(start, &self.changes, &self.reading, budget), **self.states.last().unwrap());
    }
}

proptest! {
    #![proptest_config(ProptestConfig {
        cases: 500,
        rng_seed: RngSeed::Fixed(1),
        failure_persistence: None,
        ..ProptestConfig::default()
    })]

    #[test]
    fn any_transactions_fold_to_their_end_state(
        seed: u64, shape in select(&KEY_SHAPES[..]), old_images: bool, transactions in 1..8_u64,
    ) {
        let workload = Workload::new(seed, shape, old_images, transactions);
        workload.check((*workload.states[0]).clone(), AMPLE);
    }

    #[test]
    fn a_copy_taken_under_writes_is_mended(
        seed: u64, shape in select(&KEY_SHAPES[..]), old_images: bool, transactions in 1..8_u64,
        moments: [usize; KEYS as usize],
    ) {
        let workload = Workload::new(seed, shape, old_images, transactions);
        let read = |(number, moment): (i32, usize)| {
            let rows = Rows::clone(&workload.states[moment % workload.states.len()]);
            rows.into_iter().find(|(key, _)| key.number == number)
        };
        workload.check((0..).zip(moments).filter_map(read).collect(), AMPLE);
    }

    #[test]
    fn spilling_and_splitting_change_nothing(
        seed: u64, shape in select(&KEY_SHAPES[..]), old_images: bool, transactions in 1..8_u64,
    ) {
        let workload = Workload::new(seed, shape, old_images, transactions);
        workload.check((*workload.states[0]).clone(), TINY);
    }
}

/// Rows are an id and a value. Changes are those of one transaction: sequence value, operation, id and value.
fn check_in_many_orders(start: &[(i32, i64)], changes: &[(u64, Operation, i32, i64)], end: &[(i32, i64)]) {
    let row = |&(id, value): &(i32, i64)| (Key::new(id), [(FIRST_VALUE_COLUMN, value)].into());
    let change = |&(sequence, operation, id, value): &_| ChangeRow {
        commit: Lsn::new(1),
        sequence,
        operation,
        row: row(&(id, value)),
    };
    let (dice, mut changes) = (&mut Dice::new(0), Vec::from_iter(changes.iter().map(change)));
    let reading = table(KeyShape::Integer, dice).1;
    for _ in 0..30 {
        assert_eq!(folded(start.iter().map(row).collect(), &changes, &reading, AMPLE), end.iter().map(row).collect());
        dice.rng.shuffle(&mut changes);
    }
}

#[test]
fn a_deferred_update_with_one_sequence_value_keeps_its_row() {
    check_in_many_orders(&[(1, 10)], &[(1, Insert, 1, 11), (1, Delete, 1, 10)], &[(1, 11)]);
}

#[test]
fn the_later_of_two_updates_in_a_transaction_wins() {
    check_in_many_orders(&[(1, 0)], &[(2, AfterUpdate, 1, 2), (1, AfterUpdate, 1, 1)], &[(1, 2)]);
}

#[test]
fn a_bulk_key_shift_and_two_single_ones_are_told_apart() {
    let changes = [(1, Delete, 1, 10), (1, Insert, 2, 10), (2, Delete, 2, 20), (2, Insert, 3, 20)];
    check_in_many_orders(&[(1, 10), (2, 20)], &changes, &[(2, 10), (3, 20)]);
    let changes = [(1, Delete, 1, 10), (1, Insert, 2, 10), (2, Delete, 2, 10), (2, Insert, 3, 10)];
    check_in_many_orders(&[(1, 10)], &changes, &[(3, 10)]);
}

#[test]
fn a_key_update_needs_no_shared_sequence_value() {
    let changes = [(1, Delete, 1, 10), (2, Delete, 2, 20), (3, Insert, 2, 10), (4, Insert, 3, 20)];
    check_in_many_orders(&[(1, 10), (2, 20)], &changes, &[(2, 10), (3, 20)]);
}

#[test]
fn assigning_every_key_twice_in_a_transaction_loses_no_row() {
    let shift = |statement: u64| {
        (1..=5).flat_map(move |value: i32| {
            let (sequence, id) = (statement * 10 + value as u64, value + statement as i32);
            [(sequence, Delete, id, value.into()), (sequence, Insert, id + 1, value.into())]
        })
    };
    let (start, end) = ([(1, 1), (2, 2), (3, 3), (4, 4), (5, 5)], [(3, 1), (4, 2), (5, 3), (6, 4), (7, 5)]);
    check_in_many_orders(&start, &Vec::from_iter(shift(0).chain(shift(1))), &end);
}

#[test]
fn a_row_of_nulls_is_refused_and_never_loaded() {
    let layout = table(KeyShape::Integer, &mut Dice::new(0)).1.layout;
    let schema = change::change_schema(&layout);
    let nulls = schema.fields().iter().map(|field| new_null_array(field.data_type(), 1)).collect();
    let mut spool = Spool::new(schema.clone());
    spool.push(RecordBatch::try_new(schema, nulls).unwrap()).unwrap();
    let error = fold(&mut spool, &layout, Method::default(), fold::MEMORY).err().unwrap();
    assert_eq!(error.kind, Kind::Refused);
    assert!(error.remedy.unwrap().contains("gating role"));
}
