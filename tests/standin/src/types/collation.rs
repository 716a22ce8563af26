//! Collations: their code pages, their form on the wire, and the order that they give to text.

use std::sync::Mutex;

use oem_cp::code_table as oem;
use unicode_normalization::char::{decompose_canonical, decompose_compatible, is_combining_mark};

use super::{key::Key, value::trim_end};
use crate::error::Result;

#[derive(Debug, Clone, Copy, PartialEq)]
pub struct Collation(&'static Rules);

#[derive(Debug, PartialEq)]
pub struct Rules {
    pub name: &'static str,
    pub code_page: u16,
    pub lcid: u32,
    pub sort_id: u8,
    pub version: u8,
    pub ignores_case: bool,
    ignores_accents: bool,
    /// 1 for BIN, 2 for BIN2.
    binary: u8,
}

impl std::ops::Deref for Collation {
    type Target = Rules;

    fn deref(&self) -> &Rules {
        self.0
    }
}

pub const UTF8: u16 = 65001;

const LANGUAGES: [(&str, u32, u16); 19] = [
    ("SQL_Latin1_General", 0x409, 1252),
    ("Latin1_General", 0x409, 1252),
    ("Cyrillic_General", 0x419, 1251),
    ("Ukrainian", 0x422, 1251),
    ("Japanese_XJIS", 0x411, 932),
    ("Japanese", 0x411, 932),
    ("Chinese_PRC", 0x804, 936),
    ("Chinese_Taiwan_Stroke", 0x404, 950),
    ("Korean_Wansung", 0x412, 949),
    ("French", 0x40C, 1252),
    ("Modern_Spanish", 0xC0A, 1252),
    ("Finnish_Swedish", 0x40B, 1252),
    ("Polish", 0x415, 1250),
    ("Czech", 0x405, 1250),
    ("Greek", 0x408, 1253),
    ("Turkish", 0x41F, 1254),
    ("Hebrew", 0x40D, 1255),
    ("Arabic", 0x401, 1256),
    ("Thai", 0x41E, 874),
];

/// The sort orders of the `SQL_Latin1_General` collations, which the wire names by number.
const SORT_ORDERS: [(&str, u8); 17] = [
    ("CP437_BIN", 30),
    ("CP437_BIN2", 30),
    ("CP437_CS_AS", 31),
    ("CP437_CI_AS", 32),
    ("CP437_CI_AI", 34),
    ("CP850_BIN", 40),
    ("CP850_BIN2", 40),
    ("CP850_CS_AS", 41),
    ("CP850_CI_AS", 42),
    ("CP850_CI_AI", 44),
    ("CP1_CS_AS", 51),
    ("CP1_CI_AS", 52),
    ("CP1_CI_AI", 54),
    ("CP1250_CS_AS", 81),
    ("CP1250_CI_AS", 82),
    ("CP1251_CS_AS", 105),
    ("CP1251_CI_AS", 106),
];

static KNOWN: Mutex<Vec<Collation>> = Mutex::new(Vec::new());

impl Collation {
    pub const SERVER: Self = Self(&Rules {
        name: "SQL_Latin1_General_CP1_CI_AS",
        code_page: 1252,
        lcid: 0x409,
        sort_id: 52,
        version: 0,
        ignores_case: true,
        ignores_accents: false,
        binary: 0,
    });

    pub fn named(name: &str) -> Result<Self> {
        let mut known = KNOWN.lock().unwrap();
        if let Some(found) = known.iter().find(|collation| collation.name.eq_ignore_ascii_case(name)) {
            return Ok(*found);
        }
        let rules = Self::parse(&name.to_uppercase()).ok_or_else(|| error!(448, "Invalid collation '{name}'."))?;
        let collation = Self(Box::leak(Box::new(rules)));
        known.push(collation);
        Ok(collation)
    }

    fn parse(name: &str) -> Option<Rules> {
        let &(language, lcid, code_page) = LANGUAGES.iter().find(|entry| name.starts_with(&entry.0.to_uppercase()))?;
        let options = name[language.len()..].strip_prefix('_')?;
        let mut rules = Rules { lcid, code_page, sort_id: 0, ignores_case: false, ..*Self::SERVER };
        if language.starts_with("SQL_") {
            rules.sort_id = SORT_ORDERS.iter().find(|order| order.0 == options)?.1;
        }
        for option in options.split('_') {
            match option {
                "CI" => rules.ignores_case = true,
                "AI" => rules.ignores_accents = true,
                "BIN" => rules.binary = 1,
                "BIN2" => rules.binary = 2,
                "90" => rules.version = 1,
                "100" => rules.version = 2,
                "140" => rules.version = 3,
                "UTF8" => rules.code_page = UTF8,
                "CS" | "AS" | "KS" | "WS" | "SC" | "CP1" => {}
                other if rules.sort_id != 0 => rules.code_page = other.strip_prefix("CP")?.parse().ok()?,
                _ => return None,
            }
        }
        Some(Rules { name: format!("{language}_{options}").leak(), ..rules })
    }

    pub fn comparison_style(self) -> i32 {
        if self.binary == 0 { 0x30000 | i32::from(self.ignores_case) | i32::from(self.ignores_accents) << 1 } else { 0 }
    }

    pub fn wire(self) -> [u8; 5] {
        let comparison = match self.binary {
            0 => u32::from(self.ignores_case) | u32::from(self.ignores_accents) << 1 | 0b1100,
            1 => 0x10,
            _ => 0x20,
        };
        let flags = comparison | u32::from(self.code_page == UTF8) << 6;
        let [a, b, c, d] = (self.lcid | flags << 20 | u32::from(self.version) << 28).to_le_bytes();
        [a, b, c, d, self.sort_id]
    }

    /// A client can only have learnt a collation from this server, so it is one already named.
    pub fn from_wire(wire: &[u8]) -> Option<Self> {
        let known = KNOWN.lock().unwrap();
        std::iter::once(&Self::SERVER).chain(known.iter()).copied().find(|collation| collation.wire() == wire)
    }

    fn encoding(self) -> &'static encoding_rs::Encoding {
        match self.code_page {
            874 => encoding_rs::WINDOWS_874,
            932 => encoding_rs::SHIFT_JIS,
            936 => encoding_rs::GBK,
            949 => encoding_rs::EUC_KR,
            950 => encoding_rs::BIG5,
            1250 => encoding_rs::WINDOWS_1250,
            1251 => encoding_rs::WINDOWS_1251,
            1253 => encoding_rs::WINDOWS_1253,
            1254 => encoding_rs::WINDOWS_1254,
            1255 => encoding_rs::WINDOWS_1255,
            1256 => encoding_rs::WINDOWS_1256,
            UTF8 => encoding_rs::UTF_8,
            _ => encoding_rs::WINDOWS_1252,
        }
    }

    pub fn encode(self, units: &[u16]) -> Vec<u8> {
        if is_ascii(units) {
            return units.iter().map(|&unit| unit as u8).collect();
        }
        if self.code_page == UTF8 {
            return String::from_utf16_lossy(units).into_bytes();
        }
        let mut bytes = Vec::with_capacity(units.len());
        for &unit in units {
            let character = char::from_u32(unit.into()).unwrap_or('?');
            match self.code_page {
                437 => bytes.push(oem_cp::encode_char_lossy(character, &oem::ENCODING_TABLE_CP437)),
                850 => bytes.push(oem_cp::encode_char_lossy(character, &oem::ENCODING_TABLE_CP850)),
                _ => match self.encoding().encode(character.encode_utf8(&mut [0; 4])) {
                    (encoded, _, false) => bytes.extend_from_slice(&encoded),
                    _ => bytes.push(b'?'),
                },
            }
        }
        bytes
    }

    pub fn decode(self, bytes: &[u8]) -> Vec<u16> {
        let text = match self.code_page {
            _ if bytes.is_ascii() => return bytes.iter().map(|&byte| byte.into()).collect(),
            437 => oem_cp::decode_string_complete_table(bytes, &oem::DECODING_TABLE_CP437).into(),
            850 => oem_cp::decode_string_complete_table(bytes, &oem::DECODING_TABLE_CP850).into(),
            _ => self.encoding().decode_without_bom_handling(bytes).0,
        };
        text.encode_utf16().collect()
    }

    /// One character as LIKE and the search functions see it.
    pub fn fold(self, unit: u16) -> u16 {
        let Some(mut character) = char::from_u32(unit.into()) else { return unit };
        if self.ignores_accents {
            let mut base = None;
            decompose_canonical(character, |part| base = base.or(Some(part)));
            character = base.unwrap_or(character);
        }
        if self.ignores_case { lower(character) as u16 } else { character as u16 }
    }

    /// Appends bytes that sort as the text does: by letters, then by accents, then by case.
    pub fn sort_key(self, units: &[u16], narrow: bool, key: &mut Key) {
        let units = trim_end(units);
        if self.binary != 0 {
            if narrow && !is_ascii(units) {
                self.encode(units).into_iter().for_each(|byte| push_weight(byte.into(), key));
            } else {
                units.iter().for_each(|&unit| push_weight(unit.into(), key));
            }
            return key.push(0);
        }
        let (mut accents, mut cases) = (Key::new(), Key::new());
        // NUL has no weight in these collations.
        for (position, &unit) in units.iter().filter(|&&unit| unit != 0).enumerate() {
            let mut push = |part: char| {
                if !part.is_ascii() && is_combining_mark(part) {
                    accents.push(1);
                    accents.extend((!(position as u16)).to_be_bytes());
                    return push_weight(part.into(), &mut accents);
                }
                push_weight(letter_weight(lower(part)), key);
                if !self.ignores_case {
                    cases.push(part.is_uppercase().into());
                }
            };
            match char::from_u32(unit.into()) {
                Some(character) if character.is_ascii() => push(character),
                Some(character) => decompose_compatible(character, push),
                None => push_weight(unit.into(), key),
            }
        }
        key.push(0);
        if !self.ignores_accents {
            key.extend(&accents);
            key.push(0);
        }
        key.extend(&cases);
    }
}

pub fn is_ascii(units: &[u16]) -> bool {
    units.iter().all(|&unit| unit < 128)
}

fn lower(character: char) -> char {
    if character.is_ascii() {
        character.to_ascii_lowercase()
    } else {
        character.to_lowercase().next().unwrap_or(character)
    }
}

/// Punctuation sorts before digits, and digits before letters; katakana equals hiragana.
fn letter_weight(character: char) -> u32 {
    let code = u32::from(character);
    match character {
        '0'..='9' => code + 44,
        ':'..='@' => code - 10,
        '['..='`' => code - 36,
        'a'..='z' => code + 5,
        '{'..='\x7f' => code - 62,
        '\u{30A1}'..='\u{30F6}' => code - 0x60,
        _ => code,
    }
}

fn push_weight(weight: u32, key: &mut Key) {
    if weight < 0xF0 {
        key.push(weight as u8 + 1);
    } else {
        key.extend([0xF1 + (weight >> 16) as u8, (weight >> 8) as u8, weight as u8]);
    }
}
