//! A port's counters, from sysfs.
#![forbid(unsafe_code)]

use std::collections::BTreeMap;
use std::path::Path;
use std::{fs, io};

/// What a port had counted at one moment, by the kernel's names. Which there are depends on the driver.
///
/// They are the files in the port's sysfs folders `counters` and `hw_counters`, and cover every process.
/// Values are as the kernel gives them, so `port_xmit_data` and `port_rcv_data` count units of 4 bytes.
///
/// ```
/// let port = safe_rdma::Context::open_default()?.active_port()?;
/// let before = port.counters()?;
/// // Traffic goes here.
/// for (name, growth) in port.counters()?.since(&before).iter().filter(|&(_, growth)| growth > 0) {
///     println!("{name}: {growth}");
/// }
/// # Ok::<(), safe_rdma::Error>(())
/// ```
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct PortCounters {
    values: BTreeMap<String, u64>,
}

impl PortCounters {
    /// The counter with this name, such as `out_of_sequence`, if the port has it.
    pub fn get(&self, name: &str) -> Option<u64> {
        self.values.get(name).copied()
    }

    /// Every counter, in the order of their names.
    pub fn iter(&self) -> impl Iterator<Item = (&str, u64)> {
        self.values.iter().map(|(name, &value)| (name.as_str(), value))
    }

    /// How much each counter that both have has grown since `earlier`. One that is lower now, because it was
    /// reset or has wrapped round, gives its present value.
    #[must_use]
    pub fn since(&self, earlier: &Self) -> Self {
        let growth = |(name, now): (&str, u64)| {
            Some((name.into(), now.checked_sub(earlier.get(name)?).unwrap_or(now)))
        };
        Self { values: self.iter().filter_map(growth).collect() }
    }

    /// Reads those of the port whose folder is `port`.
    pub(super) fn read(port: &Path) -> io::Result<Self> {
        let mut values = BTreeMap::new();
        for group in ["hw_counters", "counters"] {
            let entries = match fs::read_dir(port.join(group)) {
                Err(error) if error.kind() == io::ErrorKind::NotFound && port.exists() => continue,
                entries => entries?,
            };
            for entry in entries {
                let entry = entry?;
                let name = entry.file_name().to_string_lossy().into_owned();
                // `lifespan` is a setting: how long the kernel caches the others.
                if name != "lifespan" {
                    values.extend(read_value(&entry.path())?.map(|value| (name, value)));
                }
            }
        }
        Ok(Self { values })
    }
}

/// For a counter that the adapter does not keep, the kernel fails the read or gives `N/A (no PMA)`.
fn read_value(path: &Path) -> io::Result<Option<u64>> {
    match fs::read_to_string(path) {
        Err(error) if matches!(error.raw_os_error(), Some(libc::EMFILE | libc::ENFILE)) => Err(error),
        text => Ok(text.ok().and_then(|text| text.trim().parse().ok())),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn read(files: &[(&str, &str)]) -> PortCounters {
        let port = tempfile::tempdir().unwrap();
        for (name, text) in files {
            let path = port.path().join(name);
            fs::create_dir_all(path.parent().unwrap()).unwrap();
            fs::write(path, text).unwrap();
        }
        PortCounters::read(port.path()).unwrap()
    }

    #[test]
    fn both_folders_are_read_and_what_is_no_counter_is_left_out() {
        let counters = read(&[
            ("counters/port_xmit_data", "18446744073709551615\n"),
            ("counters/symbol_error", "N/A (no PMA)\n"),
            ("counters/unreadable/file", ""),
            ("hw_counters/lifespan", "10\n"),
            ("hw_counters/out_of_sequence", "3\n"),
        ]);
        assert_eq!(
            counters.iter().collect::<Vec<_>>(),
            [("out_of_sequence", 3), ("port_xmit_data", u64::MAX)]
        );
    }

    #[test]
    fn a_port_may_have_no_counters_but_must_have_its_folder() {
        assert_eq!(read(&[]), PortCounters::default());
        assert_eq!(
            PortCounters::read(Path::new("/no/such/port")).unwrap_err().kind(),
            io::ErrorKind::NotFound
        );
    }

    #[test]
    fn growth_survives_a_reset() {
        let before = read(&[("counters/grown", "5"), ("counters/reset", "9"), ("counters/gone", "1")]);
        let after = read(&[("counters/grown", "7"), ("counters/reset", "4"), ("counters/new", "1")]);
        assert_eq!(after.since(&before).iter().collect::<Vec<_>>(), [("grown", 2), ("reset", 4)]);
    }
}
