//! `numeric` on the wire: the count of its digits, the weight of the first, the sign, the scale, and the digits, all
//! of 16 bits. The digits are in base 10,000, aligned to the decimal point.

use bytes::{BufMut, BytesMut};

const POSITIVE: u16 = 0;
const NEGATIVE: u16 = 0x4000;

/// Takes the lowest digit in `base` off a number. Dividing 128 bits is slow, and seldom needed.
fn take_digit(rest: &mut u128, base: u64) -> u64 {
    let quotient = u64::try_from(*rest).map_or_else(|_| *rest / u128::from(base), |small| (small / base).into());
    let digit = *rest - quotient * u128::from(base);
    *rest = quotient;
    digit as u64
}

/// Writes `value / 10^scale`, with its length first.
pub fn write(value: i128, scale: u8, out: &mut BytesMut) {
    let fraction_digits = scale.div_ceil(4);
    let (mut digits, mut count, mut rest) = ([0; 11], 0, value.unsigned_abs());
    let mut padding = 10_u64.pow((fraction_digits * 4 - scale).into());
    while rest > 0 {
        digits[count] = (take_digit(&mut rest, 10_000 / padding) * padding) as u16;
        (count, padding) = (count + 1, 1);
    }
    out.put_i32(8 + 2 * count as i32);
    out.put_u16(count as u16);
    out.put_i16(count as i16 - i16::from(fraction_digits) - 1);
    out.put_u16(if value < 0 { NEGATIVE } else { POSITIVE });
    out.put_u16(scale.into());
    digits[..count].iter().rev().for_each(|&digit| out.put_u16(digit));
}

/// The number times `10^scale`; `None` for NaN, infinity and what is too large.
pub fn read(bytes: &[u8], scale: u8) -> Option<i128> {
    let [_, weight, sign, _, digits @ ..] = bytes.as_chunks::<2>().0 else { return None };
    let mut exponent = i32::from(i16::from_be_bytes(*weight)) * 4 + i32::from(scale);
    let mut value = 0_i128;
    for digit in digits {
        let (digit, power) = (i128::from(u16::from_be_bytes(*digit)), 10_i128.checked_pow(exponent.unsigned_abs())?);
        value = value.checked_add(if exponent < 0 { digit / power } else { digit.checked_mul(power)? })?;
        exponent -= 4;
    }
    match u16::from_be_bytes(*sign) {
        POSITIVE => Some(value),
        NEGATIVE => Some(-value),
        _ => None,
    }
}
