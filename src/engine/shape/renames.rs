//! The names that a changed `rename` gives to the columns that a warehouse table has.

use std::collections::BTreeSet;

use super::Shaper;
use crate::model::{Column, Layout, Mode, Origin, displaced_name};

impl Shaper<'_> {
    /// `old` with the names that the rule now gives to the same columns, if any differ. A column that is no longer
    /// carried, and whose name is needed, gets one made with `version`.
    pub fn renamed(&self, old: &Layout, version: i64) -> Option<Layout> {
        let chosen = self.chosen().ok()?;
        let wanted_name = |column: &Column| match &column.origin {
            Origin::Column(name) => chosen.iter().find(|source| source.name == *name).map(|it| self.stored_name(it)),
            Origin::Expression(_) => match chosen.iter().find(|source| source.computed && source.id == column.id) {
                Some(source) => Some(self.stored_name(source)),
                None => {
                    self.rule.derive.get_key_value(&column.name).map(|(name, _)| name).filter(|_| column.is_derived())
                }
            },
        };
        let wanted: Vec<_> = old.columns.iter().map(wanted_name).collect();
        let mut taken: BTreeSet<_> = wanted.iter().flatten().map(|name| name.to_lowercase()).collect();
        if taken.len() < wanted.iter().flatten().count() {
            return None;
        }
        // A mirror's column is filled anew for its next owner. Past versions would show the old values under its name.
        let newcomers = chosen.iter().map(|source| self.stored_name(source)).chain(self.rule.derive.keys());
        let newcomers: BTreeSet<_> = newcomers.map(|name| name.to_lowercase()).collect();
        let mut layout = old.clone();
        for retired in layout.retired.iter_mut().filter(|retired| taken.contains(&retired.name.to_lowercase())) {
            retired.name = displaced_name(&retired.name, version);
        }
        taken.extend(newcomers.into_iter().filter(|_| old.mode != Mode::Mirror));
        for (place, (column, wanted)) in layout.columns.iter_mut().zip(wanted).enumerate() {
            let name = column.name.to_lowercase();
            match wanted {
                Some(wanted) if wanted.to_lowercase() != name => column.name.clone_from(wanted),
                None if taken.contains(&name) && !old.key.contains(&place) => {
                    column.name = displaced_name(&column.name, version);
                }
                _ => {}
            }
        }
        let names: BTreeSet<_> = layout.columns.iter().map(|column| column.name.to_lowercase()).collect();
        (layout != *old && names.len() == layout.columns.len()).then_some(layout)
    }
}
