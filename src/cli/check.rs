//! `wakeline check`.

use super::{Ending, open_source};
use crate::{
    config::Config,
    error::Result,
    report::{self, Console},
    setup::check::{self, Grade},
    target,
};

pub async fn check(config: &Config, console: &Console) -> Result<Ending> {
    let items = check::check(config, &open_source(config), &mut *target::open(config)).await;
    console.result(&serde_json::json!({ "checks": items }), || report::setup::checklist(&items));
    Ok(if items.iter().any(|item| item.status == Grade::Failed) { Ending::Unmet } else { Ending::Done })
}
