//! Exact arithmetic on up to 38 digits.

use num_bigint::BigInt;

pub fn power(exponent: u8) -> i128 {
    10_i128.pow(exponent.into())
}

/// `a * b * 10^shift / divisor`, rounded half away from zero or else truncated. `None` on overflow.
pub fn ratio(a: i128, b: i128, shift: i32, divisor: i128, round: bool) -> Option<i128> {
    let (up, down) = (shift.max(0) as u32, (-shift).max(0) as u32);
    let narrow = || {
        let above = a.checked_mul(b)?.checked_mul(10_i128.checked_pow(up)?)?;
        let below = divisor.checked_mul(10_i128.checked_pow(down)?)?;
        let carries = round && (above % below).unsigned_abs() * 2 >= below.unsigned_abs();
        Some(above / below + if carries { above.signum() * below.signum() } else { 0 })
    };
    narrow().or_else(|| {
        let above = BigInt::from(a) * b * BigInt::from(10).pow(up);
        let below = BigInt::from(divisor) * BigInt::from(10).pow(down);
        let carries = round && (&above % &below).magnitude() * 2_u8 >= *below.magnitude();
        let carry = if carries { a.signum() * b.signum() * divisor.signum() } else { 0 };
        i128::try_from(above / below + carry).ok()
    })
}

pub fn rescale(digits: i128, from: u8, to: u8) -> Option<i128> {
    if from == to { Some(digits) } else { ratio(digits, 1, i32::from(to) - i32::from(from), 1, true) }
}

pub fn format(digits: i128, scale: u8) -> String {
    let mut text = format!("{:0width$}", digits.unsigned_abs(), width = usize::from(scale) + 1);
    if scale > 0 {
        text.insert(text.len() - usize::from(scale), '.');
    }
    if digits < 0 { format!("-{text}") } else { text }
}

/// Reads plain decimal notation, rounding to `scale` places.
pub fn parse(text: &str, scale: u8) -> Option<i128> {
    let unsigned = text.strip_prefix(['-', '+']).unwrap_or(text);
    let (whole, fraction) = unsigned.split_once('.').unwrap_or((unsigned, ""));
    if whole.len() + fraction.len() == 0 || !whole.bytes().chain(fraction.bytes()).all(|byte| byte.is_ascii_digit()) {
        return None;
    }
    let kept = fraction.bytes().chain(std::iter::repeat(b'0')).take(scale.into());
    let digits = whole
        .bytes()
        .chain(kept)
        .try_fold(0_i128, |sum, digit| sum.checked_mul(10)?.checked_add((digit - b'0').into()))?;
    let digits = digits + i128::from(fraction.as_bytes().get(usize::from(scale)).is_some_and(|&digit| digit >= b'5'));
    Some(if text.starts_with('-') { -digits } else { digits })
}
