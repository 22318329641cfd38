//! The speeds of the two links that data crosses: the cable and the PCIe slot.

use std::fmt;
use std::path::Path;

use super::text::leading_number;
use super::tree::Tree;

/// A port's link rate.
#[derive(Clone, Debug, PartialEq)]
#[non_exhaustive]
pub struct Rate {
    /// The nominal rate in Gb/s.
    pub gbps: f64,
    /// How many lanes carry it.
    pub lanes: Option<u32>,
    /// The lane speed's name, such as `QDR`. Old kernels leave out `SDR`.
    pub speed: Option<String>,
}

impl Rate {
    /// Reads `40 Gb/sec (4X QDR)`, `10 Gb/sec (4X)` and the like.
    pub(super) fn parse(text: &str) -> Option<Self> {
        let detail =
            text.split_once('(').map_or("", |(_, detail)| detail).trim_end_matches(')').to_uppercase();
        let (lanes, speed) = detail.split_once('X').unwrap_or_default();
        let speed =
            Some(speed.trim()).filter(|s| !s.is_empty() && s.chars().all(|c| c.is_ascii_alphanumeric()));
        let lanes = lanes.trim().parse().ok().filter(|lanes| (1..=12).contains(lanes));
        Some(Self { gbps: leading_number(text)?, lanes, speed: speed.map(Into::into) })
    }

    pub(super) fn lane_gbps(&self) -> f64 {
        self.gbps / f64::from(self.lanes.unwrap_or(4))
    }

    /// What is left of an InfiniBand rate after line coding.
    pub(super) fn infiniband_data_gbps(&self) -> f64 {
        match self.speed.as_deref() {
            Some("FDR") => self.gbps * 64.0 / 66.0,
            Some("FDR10") => self.gbps,
            _ if self.lane_gbps() <= 10.0 => self.gbps * 0.8,
            _ => self.gbps,
        }
    }
}

impl fmt::Display for Rate {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{} Gb/s", self.gbps)?;
        match (self.lanes, &self.speed) {
            (Some(lanes), Some(speed)) => write!(f, " ({lanes}X {speed})"),
            (Some(lanes), None) => write!(f, " ({lanes}X)"),
            (None, _) => Ok(()),
        }
    }
}

/// The speed and width of a PCIe link.
#[derive(Clone, Copy, Debug, PartialEq)]
#[non_exhaustive]
pub struct PcieLink {
    /// Gigatransfers per second on each lane.
    pub gts: f64,
    /// How many lanes.
    pub lanes: u32,
}

impl PcieLink {
    /// `which` is `current` or `max`. Virtual functions say `Unknown`, with a width of 0 or 255.
    pub(super) fn read(tree: &Tree, function: &Path, which: &str) -> Option<Self> {
        let gts = leading_number(&tree.value(function.join(format!("{which}_link_speed")))?)?;
        let lanes =
            tree.value(function.join(format!("{which}_link_width")))?.trim_start_matches('x').parse().ok()?;
        (1..=32).contains(&lanes).then_some(Self { gts, lanes })
    }

    /// The ceiling in Gb/s each way, after line coding, to one decimal. Packet headers take more.
    pub fn gbps(&self) -> f64 {
        let coding = match self.gts {
            ..8.0 => 0.8,
            8.0..64.0 => 128.0 / 130.0,
            _ => 242.0 / 256.0,
        };
        (self.gts * f64::from(self.lanes) * coding * 10.0).round() / 10.0
    }
}

impl fmt::Display for PcieLink {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{} GT/s x{}", self.gts, self.lanes)
    }
}
