//! One table's entry in the config, and the rows that it asks for.

use super::Story;

pub const MODES: [&str; 3] = ["mirror", "audit", "history"];
const FILTERS: [&str; 3] = ["1 = 1", "n > 20", "n / 2 < 30.2"];
const EXPRESSIONS: [Option<&str>; 3] = [None, Some("n / 2"), Some("n + id")];
const RENAMES: [&[(&str, &str)]; 6] = [
    &[],
    &[("note", "memo")],
    &[("secret", "hidden")],
    &[("note", "secret"), ("secret", "note")],
    &[("note", "secret"), ("secret", "hidden")],
    &[("id", "ident")],
];

#[derive(Default)]
pub struct Entry {
    pub name: &'static str,
    pub skip: bool,
    pub mode: &'static str,
    pub has_typo: bool,
    pub is_keyed_by_code: bool,
    /// The source has this column too.
    pub has_extra: bool,
    /// Only for `p`, which otherwise has Change Tracking.
    is_replaced_whole: bool,
    is_moved: bool,
    excludes_secret: bool,
    excludes_note: bool,
    filter: Option<&'static str>,
    derived: Option<&'static str>,
    renames: &'static [(&'static str, &'static str)],
}

impl Entry {
    pub fn new(name: &'static str) -> Self {
        Self { name, mode: "mirror", ..Self::default() }
    }

    pub fn is_polled(&self) -> bool {
        self.name == "p"
    }

    pub fn target(&self) -> String {
        format!("dbo.{}{}", self.name, if self.is_moved { "_moved" } else { "" })
    }

    /// How every value in its column `secret` begins.
    pub fn secret(&self) -> String {
        format!("SECRET-{}-", self.name)
    }

    pub fn hides_secret(&self, hides_all: bool) -> bool {
        self.excludes_secret || hides_all
    }

    pub fn stored(&self, column: &'static str) -> &'static str {
        self.renames.iter().find(|(from, _)| *from == column).map_or(column, |(_, to)| to)
    }

    fn text(&self) -> String {
        let excluded = [("secret", self.excludes_secret), ("note", self.excludes_note), ("ntoe", self.has_typo)];
        let excluded = Vec::from_iter(excluded.iter().filter(|(_, is_so)| *is_so).map(|(name, _)| name));
        let renames = Vec::from_iter(self.renames.iter().map(|(from, to)| format!("{from} = '{to}'"))).join(", ");
        let via = if self.is_replaced_whole { "full" } else { "change-tracking" };
        let keys = [
            Some(format!("name = 'dbo.{}'\nmode = '{}'", self.name, self.mode)),
            self.skip.then(|| "skip = true".into()),
            self.is_polled().then(|| format!("via = '{via}'")),
            self.is_moved.then(|| format!("target_table = '{}_moved'", self.name)),
            self.is_keyed_by_code.then(|| "key = ['code']".into()),
            (!excluded.is_empty()).then(|| format!("exclude = {excluded:?}")),
            (!renames.is_empty()).then(|| format!("rename = {{ {renames} }}")),
            self.filter.map(|filter| format!("where = '{filter}'")),
            self.derived.map(|sql| format!("derive = {{ d = {{ sql = '{sql}', type = 'decimal(12,2)' }} }}")),
        ];
        keys.into_iter().flatten().fold("\n[[table]]".into(), |text, key| format!("{text}\n{key}"))
    }

    /// For the source and for the warehouse.
    pub fn queries(&self, hides_all: bool) -> [String; 2] {
        let whole = |number: &str| format!("CAST({number} * 10000 AS bigint)");
        let plain = [
            ("id", true),
            ("code", true),
            ("note", !self.excludes_note),
            ("secret", !self.hides_secret(hides_all)),
            ("extra", self.has_extra),
        ];
        let plain =
            plain.into_iter().filter(|(_, is_taken)| *is_taken).map(|(it, _)| (it.into(), self.stored(it).into()));
        let derived = self.derived.map(|sql| (whole(&format!("CONVERT(decimal(12,2), {sql})")), whole("d")));
        let (source, stored): (Vec<String>, Vec<String>) =
            plain.chain([(whole("n"), whole("n"))]).chain(derived).unzip();
        let is_live = match self.mode {
            "audit" => "_wl_op <> 'D'",
            "history" => "_wl_valid_to IS NULL",
            _ => "1 = 1",
        };
        [
            format!("SELECT {} FROM dbo.{} WHERE {}", source.join(", "), self.name, self.filter.unwrap_or("1 = 1")),
            format!("SELECT {} FROM {} WHERE {is_live}", stored.join(", "), self.target()),
        ]
    }
}

impl Story {
    pub fn edit_config(&mut self, table: usize) {
        let (filter, derived) = (self.pick(&FILTERS), self.pick(&EXPRESSIONS));
        let (renames, mode, entry) = (self.pick(&RENAMES), self.pick(&MODES), &mut self.entries[table]);
        match self.dice.u8(..20) {
            0..3 => entry.excludes_secret ^= true,
            3 => entry.excludes_note ^= true,
            4 => self.hides_all_secrets ^= true,
            5..7 => entry.filter = Some(filter).filter(|it| *it != "1 = 1"),
            7..9 => entry.derived = derived,
            9..13 => entry.renames = renames,
            13 => entry.mode = mode,
            14 => entry.has_typo ^= true,
            15..17 if entry.is_polled() => entry.is_replaced_whole ^= true,
            15..17 => entry.is_keyed_by_code ^= true,
            17 => entry.is_moved ^= true,
            // One stays, since a config that selects nothing is an error.
            _ => entry.skip ^= table > 0,
        }
    }

    pub fn save_config(&mut self) {
        let for_all = if self.hides_all_secrets { "\n[[table]]\nname = 'dbo.*'\nexclude = ['secret']" } else { "" };
        let rules = format!("# rules{for_all}{}", String::from_iter(self.entries.iter().map(Entry::text)));
        if rules != self.rules {
            self.world.edit(&self.rules, &rules);
            self.log.push(rules.replace('\n', " ").replace("[[table]]", "\n   "));
            self.rules = rules;
        }
    }
}
