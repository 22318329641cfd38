//! Numbers and foreign text, made fit for a message.

use std::fmt::{self, Write};

/// A byte count that displays in binary units, with at most two decimals.
///
/// ```
/// use safe_rdma::host::Bytes;
///
/// assert_eq!(Bytes(8 << 20).to_string(), "8 MiB");
/// assert_eq!(Bytes(1536 << 10).to_string(), "1.5 MiB");
/// assert_eq!(Bytes(100).to_string(), "100 B");
/// ```
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Bytes(pub u64);

impl fmt::Display for Bytes {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let power = self.0.max(1).ilog2() / 10;
        let unit = ["B", "KiB", "MiB", "GiB", "TiB", "PiB", "EiB"][power as usize];
        // Rounded down, so that a count just under a limit never reads as the limit.
        let hundredths = (u128::from(self.0) * 100) >> (10 * power);
        f.pad(&format!("{} {unit}", hundredths as f64 / 100.0))
    }
}

/// Whether a terminal would obey `c` instead of showing it.
fn steers(c: char) -> bool {
    c.is_control() || matches!(c, '\u{200e}' | '\u{200f}' | '\u{2028}'..='\u{202e}' | '\u{2066}'..='\u{2069}')
}

/// Returns `text` with control characters spelled out, so that it is safe to show on a terminal.
///
/// ```
/// assert_eq!(safe_rdma::host::printable("a\x1b[2J"), r"a\u{1b}[2J");
/// ```
pub fn printable(text: &str) -> String {
    let mut out = String::with_capacity(text.len());
    for c in text.chars() {
        if steers(c) { out.extend(c.escape_default()) } else { out.push(c) }
    }
    out
}

/// Returns `word` as a single shell word.
pub(super) fn quote(word: &str) -> String {
    let plain = |byte: u8| byte.is_ascii_alphanumeric() || b"_-./:@+,".contains(&byte);
    if !word.is_empty() && word.bytes().all(plain) {
        word.to_owned()
    } else if word.chars().any(steers) {
        let mut out = String::from("$'");
        for byte in word.bytes() {
            let _ = if plain(byte) { out.write_char(byte.into()) } else { write!(out, "\\x{byte:02x}") };
        }
        out + "'"
    } else {
        format!("'{}'", word.replace('\'', r"'\''"))
    }
}

/// Reads a hexadecimal number, with or without `0x` and colons.
pub(super) fn hex<T: TryFrom<u128>>(text: &str) -> Option<T> {
    let digits = text.trim_start_matches("0x").replace(':', "");
    u128::from_str_radix(&digits, 16).ok()?.try_into().ok()
}

/// Reads the positive number that starts `text`, as in `2.5 GT/s PCIe`.
pub(super) fn leading_number(text: &str) -> Option<f64> {
    let digits = text.split(|c: char| !c.is_ascii_digit() && c != '.').next()?;
    digits.parse().ok().filter(|number| (0.1..1e6).contains(number))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn bytes_cover_the_whole_range() {
        let shown = [0, 1023, 65536, (8 << 20) - 1, u64::MAX].map(|count| Bytes(count).to_string());
        assert_eq!(shown, ["0 B", "1023 B", "64 KiB", "7.99 MiB", "15.99 EiB"]);
    }

    #[test]
    fn names_stay_one_shell_word() {
        assert_eq!(quote("ib0.8001"), "ib0.8001");
        assert_eq!(quote("a;$(b)'"), r"'a;$(b)'\'''");
        assert_eq!(quote("a\n'"), r"$'a\x0a\x27'");
    }
}
