//! One seed's story: passes in bad weather, and then in calm until the warehouse has converged.

use std::{
    collections::{BTreeMap, BTreeSet},
    env,
    panic::catch_unwind,
    pin::pin,
    sync::{Arc, Mutex},
    time::Duration,
};

use fastrand::Rng;
use tokio::time::timeout;
use wakeline::{
    config::{OnGap, Policy},
    engine::Pass,
    error::{Kind, Result},
    model::TableName,
    target::Target,
};

use crate::{
    invariants::has_converged,
    source::ModelSource,
    warehouse::ModelTarget,
    world::{Run, Shared, Weather, World},
};

const DEFAULT_SEEDS: u64 = 300;
const STORMY_PASSES: usize = 6;
/// One to find what is held, one to reload it, and some for a capture instance to be replaced and a copy to settle.
const CALM_PASSES: usize = 5;
/// Enough for a backlog of thousands of frames.
const CALM_PATIENCE: Duration = Duration::from_secs(300);

fn policy(rng: &mut Rng) -> Policy {
    Policy {
        on_gap: rng.choice([None, Some(OnGap::Reload), Some(OnGap::Stop)]).unwrap(),
        manage_capture: rng.bool(),
        connections: rng.usize(1..5),
        range_rows: Some(rng.u64(1..6)),
        frame_transactions: rng.choice([1, 3, 1000, 1000]).unwrap(),
        ..Policy::default()
    }
}

async fn pass(run: &Arc<Run>, policy: &Policy) -> Result<()> {
    run.world().note(format_args!("run {} starts, reloading {:?}", run.id, run.reloads));
    run.world().ledger.may_reload |= !run.reloads.is_empty();
    let reloads = run.reloads.iter().map(|name| name.to_string().parse().unwrap()).collect();
    let mut target = ModelTarget::new(run.clone());
    let result =
        Pass::new(Arc::new(ModelSource(run.clone())), &mut target, policy, &**run).reloading(reloads).run().await;
    target.disconnect().await;
    run.world().note(format_args!("run {} ends: {result:?}", run.id));
    if let Err(error) = &result {
        let is_expected = error.kind != Kind::Failed || error.message.starts_with("no table that the config selects");
        assert!(is_expected, "a run failed for a fault of its own\n{error}");
        run.world().ledger.seen.insert(format!("{:?}", error.kind));
    }
    result
}

fn held(world: &World) -> BTreeSet<TableName> {
    world.warehouse.states.values().filter(|state| state.phase() == "held").map(|state| state.name.clone()).collect()
}

async fn stormy_pass(world: &Shared, policy: &Policy) {
    let (reloads, wakes_again) = {
        let world = &mut *world.lock().unwrap();
        (0..world.dice.rng.usize(0..30)).for_each(|_| world.go_on());
        let reloads = match world.dice.rng.u8(0..12) {
            0 => world.dice.rng.choice(world.shapes.keys()).cloned().into_iter().collect(),
            1..4 => held(world),
            _ => BTreeSet::new(),
        };
        (reloads, world.dice.rng.bool())
    };
    let run = Run::new(world, reloads);
    let mut running = pin!(pass(&run, policy));
    if is_interrupted(&run, &mut running).await && wakes_again {
        // It was only frozen. It has lost the lock, and does not know.
        let newer = Run::new(world, BTreeSet::new());
        is_interrupted(&newer, pass(&newer, policy)).await;
        is_interrupted(&run, running).await;
    }
}

/// Drives a pass until it ends or is interrupted. Either way its lock is free afterwards.
async fn is_interrupted(run: &Run, pass: impl Future) -> bool {
    let is_interrupted = tokio::select! {
        biased;
        () = run.interruption.notified() => true,
        _ = pass => false,
    };
    run.world().note(format_args!("run {} is gone", run.id));
    run.world().warehouse.lock = None;
    is_interrupted
}

async fn converge(world: &Shared, policy: &Policy) {
    for _ in 0..CALM_PASSES {
        let reloads = {
            let world = &mut *world.lock().unwrap();
            (world.weather, world.is_capture_stopped) = (Weather::calm(), false);
            world.enable_all();
            world.database.commit(true, &mut world.dice);
            world.database.capture(usize::MAX, &mut world.dice);
            held(world)
        };
        let result = timeout(CALM_PATIENCE, pass(&Run::new(world, reloads), policy)).await;
        result.expect("a pass in calm did not end").expect("a pass in calm failed");
        if has_converged(&world.lock().unwrap(), policy.manage_capture) {
            return;
        }
    }
    panic!("the warehouse did not converge");
}

/// Returns the kinds of thing that happened.
fn simulate(seed: u64, is_narrated: bool) -> BTreeSet<String> {
    let mut world = World::new(seed, is_narrated);
    let policy = policy(&mut world.dice.rng);
    world.note(format_args!("{policy:?}"));
    let world = Arc::new(Mutex::new(world));
    let runtime = tokio::runtime::Builder::new_current_thread().enable_time().start_paused(true).build().unwrap();
    runtime.block_on(async {
        for _ in 0..STORMY_PASSES {
            stormy_pass(&world, &policy).await;
        }
        converge(&world, &policy).await;
    });
    world.lock().unwrap().ledger.seen.clone()
}

fn setting(name: &str) -> Option<u64> {
    env::var(name).ok().map(|text| text.parse().unwrap_or_else(|_| panic!("{name} must be a number")))
}

#[test]
fn the_promises_hold_under_a_fault_at_any_step() {
    if let Some(seed) = setting("WAKELINE_SEED") {
        simulate(seed, true);
        return;
    }
    let count = setting("WAKELINE_SEEDS").unwrap_or(DEFAULT_SEEDS);
    let (mut seen, mut failures) = (BTreeSet::new(), BTreeMap::<String, Vec<u64>>::new());
    for seed in 0..count {
        match catch_unwind(|| simulate(seed, false)) {
            Ok(kinds) => seen.extend(kinds),
            Err(panic) => {
                let message = panic.downcast_ref::<String>().map(String::as_str).or(panic.downcast_ref().copied());
                failures.entry(message.and_then(|it| it.lines().next()).unwrap_or("").into()).or_default().push(seed);
            }
        }
    }
    assert!(failures.is_empty(), "replay one of these with WAKELINE_SEED: {failures:?}");
    let kinds = ["live", "settling", "held", "dormant", "gap", "rewind", "rescued", "schema_change", "Locked"];
    let missed: Vec<_> = kinds.into_iter().filter(|kind| !seen.contains(*kind)).collect();
    assert!(count < DEFAULT_SEEDS || missed.is_empty(), "the simulation never got as far as {missed:?}");
}
