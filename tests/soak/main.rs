//! Runs that take minutes: `scripts/test --soak`.

mod bank;
mod drift;
mod limits;
