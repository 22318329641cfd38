//! The values of flags, as people type them.

use std::ops::RangeInclusive;
use std::time::Duration;

use safe_rdma::Mtu;

use super::Result;

/// `4096`, `0x1000`, `4e3` or `4K`, in either case. `K`, `KB` and `KiB` all mean 1024, as `K` does to perftest.
/// The error names what is ambiguous; `None` is no whole number at all.
fn whole(text: &str) -> Result<Option<u64>> {
    let text = text.trim().trim_start_matches('+').to_ascii_lowercase();
    if text.contains(',') {
        return Err("a comma could separate thousands or decimals: leave it out, or use a point".into());
    }
    Ok(match text.strip_prefix("0x") {
        Some(digits) => u64::from_str_radix(digits, 16).ok(),
        None if text.parse::<f64>().is_ok_and(|number| number.fract() != 0.0) => None,
        None => parse_size::Config::new().with_binary().parse_size(text).ok(),
    })
}

/// The parser of a whole number within `range`.
pub fn number<T: TryFrom<u64>>(range: RangeInclusive<u64>) -> impl Fn(&str) -> Result<T> + Clone {
    move |text| {
        let number =
            whole(text)?.filter(|number| range.contains(number)).and_then(|number| number.try_into().ok());
        number.ok_or_else(|| {
            format!("expected a whole number from {} to {}", range.start(), range.end()).into()
        })
    }
}

/// A number of bytes.
pub fn size(text: &str) -> Result<usize> {
    match whole(text)? {
        Some(size @ 1..=0x8000_0000) => Ok(size as usize),
        _ => Err("expected a size from 1 to 2G, such as 4096, 64K or 1MiB".into()),
    }
}

/// An MTU in bytes.
pub fn mtu(text: &str) -> Result<Mtu> {
    let mtu = whole(text)?.and_then(|bytes| Mtu::new(bytes.try_into().ok()?).ok());
    mtu.ok_or_else(|| "expected 256, 512, 1024, 2048 or 4096".into())
}

/// A time above zero.
pub fn seconds(text: &str) -> Result<Duration> {
    seconds_from(0.001, text)
}

/// Seconds, unless a unit follows. Here `m` is a minute.
pub fn seconds_from(least: f64, text: &str) -> Result<Duration> {
    const UNITS: [(&str, f64); 6] =
        [("ms", 1e-3), ("s", 1.0), ("sec", 1.0), ("m", 60.0), ("min", 60.0), ("h", 3600.0)];
    let text = text.trim().to_ascii_lowercase();
    let with_unit = UNITS.iter().find_map(|&(name, unit)| Some((text.strip_suffix(name)?.trim_end(), unit)));
    let (digits, unit) = with_unit.unwrap_or((&text, 1.0));
    let count = digits.parse().ok().or(whole(digits)?.map(|count| count as f64));
    match count.map(|count| count * unit).filter(|seconds| (least..=1e7).contains(seconds)) {
        Some(seconds) => Ok(Duration::from_secs_f64(seconds)),
        None => Err(format!("expected seconds from {least} to 10000000, such as 10, 0.5 or 2m").into()),
    }
}

/// A host name or an address. An IPv6 address may be in brackets.
pub fn host(text: &str) -> Result<String> {
    let text = text.trim();
    if text.contains("]:") || text.matches(':').count() == 1 {
        return Err("give the port with -p".into());
    }
    match text.strip_prefix('[').and_then(|rest| rest.strip_suffix(']')).unwrap_or(text) {
        "" => Err("expected a host name or an address".into()),
        host => Ok(host.into()),
    }
}
