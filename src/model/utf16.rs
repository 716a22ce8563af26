//! SQL Server's text to UTF-8 and back, without loss.
//!
//! `nvarchar` can hold half a surrogate pair, and UTF-8 cannot. Each such half becomes one of the private-use
//! characters U+10F000 to U+10F7FF. Those characters themselves become two, one for each half, so that the mapping
//! can always be reversed and two keys never turn into one.
//!
//! Where NUL cannot be stored it becomes U+10F800, and that character in turn becomes two.

use std::ops::Range;

const SURROGATES: Range<u32> = 0xD800..0xE000;
const SUBSTITUTES: Range<u32> = 0x10_F000..0x10_F800;
const NUL_SUBSTITUTE: char = '\u{10F800}';

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Nul {
    Keep,
    Replace,
}

/// Appends little-endian UTF-16 to `out`. Returns whether a substitute was needed.
pub fn decode(bytes: &[u8], nul: Nul, out: &mut Vec<u8>) -> bool {
    let (units, _) = bytes.as_chunks::<2>();
    let units = units.iter().map(|unit| u16::from_le_bytes(*unit));
    let replaces_nul = nul == Nul::Replace;
    let is_plain = |unit: u16| (u16::from(replaces_nul)..0x80).contains(&unit);
    // Without an early exit, so that it is vectorised.
    if units.clone().fold(true, |all, unit| all & is_plain(unit)) {
        out.extend(units.map(|unit| unit as u8));
        return false;
    }
    let mut push = |c: char| out.extend_from_slice(c.encode_utf8(&mut [0; 4]).as_bytes());
    let is_reserved = |c: char| SUBSTITUTES.contains(&u32::from(c)) || (replaces_nul && c == NUL_SUBSTITUTE);
    let mut substituted = false;
    for decoded in char::decode_utf16(units) {
        let mut halves = [0; 2];
        let halves = match decoded {
            Ok('\0') if replaces_nul => {
                push(NUL_SUBSTITUTE);
                substituted = true;
                continue;
            }
            Ok(c) if !is_reserved(c) => {
                push(c);
                continue;
            }
            Ok(c) => &*c.encode_utf16(&mut halves),
            Err(half) => &[half.unpaired_surrogate()],
        };
        let substitute = |&half| char::from_u32(u32::from(half) - SURROGATES.start + SUBSTITUTES.start);
        halves.iter().filter_map(substitute).for_each(&mut push);
        substituted = true;
    }
    substituted
}

/// The reverse of [`decode`] with [`Nul::Keep`].
pub fn encode(text: &str) -> Vec<u8> {
    if text.is_ascii() {
        let mut out = vec![0; text.len() * 2];
        out.as_chunks_mut::<2>().0.iter_mut().zip(text.bytes()).for_each(|(unit, byte)| *unit = [byte, 0]);
        return out;
    }
    let mut out = Vec::with_capacity(text.len() * 2);
    for c in text.chars() {
        if SUBSTITUTES.contains(&u32::from(c)) {
            out.extend(((u32::from(c) - SUBSTITUTES.start + SURROGATES.start) as u16).to_le_bytes());
        } else {
            out.extend(c.encode_utf16(&mut [0; 2]).iter().flat_map(|unit| unit.to_le_bytes()));
        }
    }
    out
}

#[cfg(test)]
mod tests {
    use super::*;

    fn through(units: &[u16]) -> (String, bool) {
        let bytes: Vec<u8> = units.iter().flat_map(|unit| unit.to_le_bytes()).collect();
        let mut out = Vec::new();
        let substituted = decode(&bytes, Nul::Keep, &mut out);
        let text = String::from_utf8(out).unwrap();
        assert_eq!(encode(&text), bytes);
        (text, substituted)
    }

    #[test]
    fn any_units_come_back_as_they_were() {
        assert_eq!(through(&[0x61, 0]), ("a\0".into(), false));
        assert_eq!(through(&[0x416, 0xD83D, 0xDE00, 0xFFFD]), ("Ж😀\u{FFFD}".into(), false));
        assert_eq!(through(&[0x61, 0xD83D]), ("a\u{10F03D}".into(), true));
        assert_eq!(through(&[0xDBFC, 0xDC3D]), ("\u{10F3FC}\u{10F43D}".into(), true));
    }
}
