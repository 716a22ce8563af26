//! What one process costs.

use std::{
    fs,
    process::{Command, Stdio},
    sync::mpsc,
    thread,
    time::{Duration, Instant},
};

use wait4::Wait4;

#[derive(Clone, Copy)]
pub struct Cost {
    pub wall: f64,
    pub cpu: f64,
    pub megabytes: f64,
}

pub fn measure(mut command: Command) -> Cost {
    let started = Instant::now();
    let child = command.stdout(Stdio::null()).spawn().unwrap();
    // On Linux a child's reported peak starts at its parent's, so its own is watched instead.
    let (status, (stop, stopped)) = (format!("/proc/{}/status", child.id()), mpsc::channel::<()>());
    let watcher = thread::spawn(move || {
        let kilobytes =
            || fs::read_to_string(&status).ok()?.split("VmHWM:").nth(1)?.split_whitespace().next()?.parse().ok();
        let mut peak: Option<u64> = None;
        while stopped.recv_timeout(Duration::from_millis(5)).is_err() {
            peak = kilobytes().or(peak);
        }
        peak
    });
    let usage = child.wait4().unwrap();
    let wall = started.elapsed().as_secs_f64();
    stop.send(()).unwrap();
    assert!(usage.status.success(), "{command:?} failed");
    let bytes = watcher.join().unwrap().map_or(usage.rusage.maxrss, |kilobytes| kilobytes * 1024);
    Cost { wall, cpu: (usage.rusage.utime + usage.rusage.stime).as_secs_f64(), megabytes: bytes as f64 / 1e6 }
}

pub fn median(costs: impl Iterator<Item = Cost>) -> Cost {
    let costs: Vec<_> = costs.collect();
    let middle = |figure: fn(&Cost) -> f64| {
        let mut figures: Vec<_> = costs.iter().map(figure).collect();
        figures.sort_by(f64::total_cmp);
        figures[figures.len() / 2]
    };
    Cost { wall: middle(|it| it.wall), cpu: middle(|it| it.cpu), megabytes: middle(|it| it.megabytes) }
}
