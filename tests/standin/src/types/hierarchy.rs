//! The binary form of `hierarchyid`.

use crate::error::{Error, Result};

/// The lowest label of each range, and its bit pattern: `x` is a bit of the label's distance from that lowest one.
/// One more bit follows, set when a slash rather than a dot ends the label.
const RANGES: [(i64, &str); 13] = [
    (-281_479_271_682_120, "000100xxxxxxxxxxxxxx0xxxxxxxxxxxxxxxxxxxxx0xxxxxx0xxx0x1xxx"),
    (-4_294_971_464, "000101xxxxxxxxxxxxxxxxxxx0xxxxxx0xxx0x1xxx"),
    (-4168, "000110xxxxx0xxx0x1xxx"),
    (-72, "0010xx0x1xxx"),
    (-8, "00111xxx"),
    (0, "01xx"),
    (4, "100xx"),
    (8, "101xxx"),
    (16, "110xx0x1xxx"),
    (80, "1110xxx0xxx0x1xxx"),
    (1104, "11110xxxxx0xxx0x1xxx"),
    (5200, "111110xxxxxxxxxxxxxxxxxxx0xxxxxx0xxx0x1xxx"),
    (4_294_972_496, "111111xxxxxxxxxxxxxx0xxxxxxxxxxxxxxxxxxxxx0xxxxxx0xxx0x1xxx"),
];

fn invalid() -> Error {
    error!(
        6522,
        "A .NET Framework error occurred during execution of user-defined routine or aggregate \"hierarchyid\": \
         24001: the input is not a valid hierarchyid."
    )
}

pub fn parse(text: &str) -> Result<Vec<u8>> {
    let path = text.strip_prefix('/').filter(|_| text.ends_with('/')).ok_or_else(invalid)?;
    let mut bits = Vec::new();
    for label in path.split_inclusive(['/', '.']) {
        let last = label.ends_with('/');
        // A label before a dot is stored one higher, so that 1.1 sorts between 1 and 2.
        let number = label[..label.len() - 1].parse::<i64>().map_err(|_| invalid())?.saturating_add((!last).into());
        let &(lowest, pattern) = RANGES.iter().rfind(|range| range.0 <= number).ok_or_else(invalid)?;
        let mut remaining = pattern.matches('x').count();
        for symbol in pattern.chars() {
            remaining -= usize::from(symbol == 'x');
            bits.push(if symbol == 'x' { (number - lowest) >> remaining & 1 == 1 } else { symbol == '1' });
        }
        bits.push(last);
    }
    Ok(bits.chunks(8).map(|byte| byte.iter().enumerate().map(|(at, &bit)| u8::from(bit) << (7 - at)).sum()).collect())
}

pub fn format(bytes: &[u8]) -> Result<String> {
    let bits: Vec<bool> = bytes.iter().flat_map(|byte| (0..8).rev().map(move |at| byte >> at & 1 == 1)).collect();
    let (mut rest, mut text) = (&bits[..], String::from("/"));
    while rest.contains(&true) {
        let matches = |pattern: &str| {
            rest.len() > pattern.len()
                && pattern.chars().zip(rest).all(|(symbol, &bit)| symbol == 'x' || (symbol == '1') == bit)
        };
        let &(lowest, pattern) = RANGES.iter().find(|range| matches(range.1)).ok_or_else(invalid)?;
        let distance =
            pattern.chars().zip(rest).filter(|pair| pair.0 == 'x').fold(0, |sum, (_, &bit)| sum << 1 | i64::from(bit));
        let last = rest[pattern.len()];
        text += &format!("{}{}", lowest + distance - i64::from(!last), if last { '/' } else { '.' });
        rest = &rest[pattern.len() + 1..];
    }
    Ok(text)
}
