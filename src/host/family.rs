//! Which kernel modules and which provider library belong to which hardware, as of rdma-core 65.

use std::ops::RangeInclusive;
use std::path::Path;

use super::tree::Tree;

#[derive(Debug, PartialEq, Eq)]
pub(super) struct Family {
    /// The libibverbs provider.
    pub provider: &'static str,
    /// The module that registers the RDMA device.
    pub module: &'static str,
    /// The drivers that bind the PCI function.
    pub pci_drivers: &'static [&'static str],
    /// How the kernel names its devices, until udev renames them.
    prefix: &'static str,
    /// Whether it is mostly used as a plain Ethernet card.
    pub optional: bool,
    /// The versions of the kernel driver's ABI that rdma-core's provider accepts.
    pub abi: RangeInclusive<u32>,
    /// The release of rdma-core that brought the provider, if some distributions still have older ones.
    pub since: Option<u32>,
}

const ANY_ABI: RangeInclusive<u32> = 0..=u32::MAX;

const fn family(
    provider: &'static str,
    module: &'static str,
    pci_drivers: &'static [&'static str],
    prefix: &'static str,
    abi: RangeInclusive<u32>,
) -> Family {
    Family { provider, module, pci_drivers, prefix, optional: false, abi, since: None }
}

static FAMILIES: &[Family] = &[
    family("mthca", "ib_mthca", &["ib_mthca"], "mthca", 0..=1),
    family("mlx4", "mlx4_ib", &["mlx4_core"], "mlx4_", 2..=4),
    family("mlx5", "mlx5_ib", &["mlx5_core"], "mlx5_", 1..=1),
    family("efa", "efa", &["efa"], "efa_", 1..=1).since(24),
    family("hfi1verbs", "hfi1", &["hfi1"], "hfi1_", ANY_ABI),
    family("ipathverbs", "ib_qib", &["ib_qib"], "qib", ANY_ABI),
    family("erdma", "erdma", &["erdma"], "erdma_", 0..=1).since(43),
    family("vmw_pvrdma", "vmw_pvrdma", &["vmw_pvrdma"], "vmw_pvrdma", 3..=3),
    family("irdma", "irdma", &["ice", "i40e", "idpf"], "irdma", 0..=5).optional().since(37),
    family("bnxt_re", "bnxt_re", &["bnxt_en"], "bnxt_re", 1..=1).optional(),
    family("cxgb4", "iw_cxgb4", &["cxgb4"], "cxgb4_", ANY_ABI).optional(),
    family("qedr", "qedr", &["qede"], "qedr", 8..=8).optional(),
    family("hns", "hns_roce_hw_v2", &["hns3"], "hns_", ANY_ABI).optional(),
    family("mana", "mana_ib", &["mana"], "mana_", 1..=1).optional().since(44),
    family("ionic", "ionic_rdma", &["ionic"], "ionic_", 1..=1).optional().since(61),
    family("ocrdma", "ocrdma", &["be2net"], "ocrdma", 2..=2).optional(),
    family("rxe", "rdma_rxe", &[], "rxe", 1..=2).optional(),
    family("siw", "siw", &[], "siw", 1..=1).optional().since(25),
];

/// The driver for the PCI function at `path`, if its ids are those of a card with RDMA.
pub(super) fn driver_for(tree: &Tree, path: &Path) -> Option<&'static str> {
    let id = |name| tree.hex::<u16>(path.join(name));
    let device = id("device")?;
    Some(match (id("vendor")?, device) {
        (0x15b3 | 0x1867, 0x5a44 | 0x5e8c | 0x6274 | 0x6278 | 0x6282) => "ib_mthca",
        (0x15b3, 0x1002..=0x1010 | 0x6340..=0x676e) => "mlx4_core",
        (0x15b3, 0x1011..=0x10ff | 0x2101 | 0xa2d2..=0xa2df) => "mlx5_core",
        (0x1d0f, 0xefa0..=0xefaf) => "efa",
        (0x8086, 0x24f0 | 0x24f1) => "hfi1",
        (0x1077, 0x6220 | 0x7220 | 0x7322) | (0x1fc1, 0x0010) => "ib_qib",
        (0x1ded, 0x107f) => "erdma",
        (0x15ad, 0x0820) => "vmw_pvrdma",
        (0x8086, 0x124c..=0x124f | 0x151d | 0x1591..=0x1593 | 0x1599..=0x159b | 0x188a..=0x189a) => "ice",
        (0x8086, 0x374c | 0x37cc..=0x37d3) => "i40e",
        (0x14e4, 0x1605 | 0x1606 | 0x1614 | 0x16c0 | 0x16c1 | 0x16ce | 0x16cf | 0x16d6..=0x16d9 | 0x16df)
        | (0x14e4, 0x16e2 | 0x16e3 | 0x16e5 | 0x16eb | 0x16ed | 0x16ef..=0x16f1 | 0x1750..=0x1752 | 0x1760)
        | (0x14e4, 0x1803..=0x1805 | 0x1807 | 0x1809 | 0xd800 | 0xd802 | 0xd804) => "bnxt_en",
        // Of a Chelsio card's functions, only number 4 has the driver.
        (0x1425, 0x4400..=0x44ff | 0x5400..=0x54ff | 0x6400..=0x64ff) => "cxgb4",
        (0x1077, 0x1629 | 0x1634 | 0x1636 | 0x1644 | 0x1654 | 0x1656 | 0x1664 | 0x1666)
        | (0x1077, 0x8070 | 0x8090 | 0x8170 | 0x8190) => "qede",
        (0x19e5, 0xa222..=0xa228 | 0xa22f) => "hns3",
        (0x1414, 0x00b9 | 0x00ba) => "mana",
        (0x1dd8, 0x1002 | 0x1003) => "ionic",
        (0x10df, 0x0720 | 0x0728 | 0xe220) => "be2net",
        _ => return None,
    })
}

impl Family {
    const fn optional(self) -> Self {
        Self { optional: true, ..self }
    }

    const fn since(self, release: u32) -> Self {
        Self { since: Some(release), ..self }
    }

    pub fn named(provider: &str) -> Option<&'static Self> {
        FAMILIES.iter().find(|family| family.provider == provider)
    }

    fn of_driver(driver: &str) -> Option<&'static Self> {
        FAMILIES.iter().find(|family| family.pci_drivers.contains(&driver))
    }

    /// The family of the RDMA device at `path`, whose name may be anything.
    pub fn of_device(tree: &Tree, path: &Path, name: &str, description: &str) -> Option<&'static Self> {
        // Software devices first: old kernels link them to the network card underneath.
        if description.starts_with("Software iWARP") {
            return Self::named("siw");
        }
        if description == "rxe" || tree.value(path.join("parent")).is_some() {
            let iwarp = tree.value(path.join("node_type")).is_some_and(|kind| kind.contains("RNIC"));
            return Self::named(if iwarp { "siw" } else { "rxe" });
        }
        let driver = tree.link_name(&path.join("device"), "driver");
        // The driver of a subfunction has a name like `mlx5_core.sf`.
        let by_driver = match driver.as_deref().and_then(|driver| driver.split('.').next()) {
            Some("iavf") => Self::named("irdma"),
            Some(driver) => Self::of_driver(driver),
            None => driver_for(tree, &path.join("device")).and_then(Self::of_driver),
        };
        by_driver.or_else(|| FAMILIES.iter().find(|family| name.starts_with(family.prefix)))
    }

    /// The family of the PCI function at `path`, if it can do RDMA on this host.
    pub fn of_card(tree: &Tree, path: &Path, driver: Option<&str>) -> Option<&'static Self> {
        match driver {
            // Most of the cards that these two drive have no RDMA.
            Some("i40e")
                if !matches!(tree.hex::<u16>(path.join("device")), Some(0x374c | 0x37cc..=0x37d3)) =>
            {
                None
            }
            Some("be2net") if driver_for(tree, path) != driver => None,
            // Any other driver, such as vfio-pci, has taken the card on purpose.
            Some(driver) => Self::of_driver(driver),
            None => Self::of_driver(driver_for(tree, path)?),
        }
    }
}
