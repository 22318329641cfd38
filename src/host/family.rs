//! Which kernel modules and which provider library belong to which hardware.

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
}

const fn family(
    provider: &'static str,
    module: &'static str,
    pci_drivers: &'static [&'static str],
    prefix: &'static str,
    optional: bool,
) -> Family {
    Family { provider, module, pci_drivers, prefix, optional }
}

static FAMILIES: &[Family] = &[
    family("mthca", "ib_mthca", &["ib_mthca"], "mthca", false),
    family("mlx4", "mlx4_ib", &["mlx4_core"], "mlx4_", false),
    family("mlx5", "mlx5_ib", &["mlx5_core"], "mlx5_", false),
    family("efa", "efa", &["efa"], "efa_", false),
    family("hfi1verbs", "hfi1", &["hfi1"], "hfi1_", false),
    family("ipathverbs", "ib_qib", &["ib_qib"], "qib", false),
    family("erdma", "erdma", &["erdma"], "erdma_", false),
    family("vmw_pvrdma", "vmw_pvrdma", &["vmw_pvrdma"], "vmw_pvrdma", false),
    family("irdma", "irdma", &["ice", "i40e"], "irdma", true),
    family("bnxt_re", "bnxt_re", &["bnxt_en"], "bnxt_re", true),
    family("cxgb4", "iw_cxgb4", &["cxgb4"], "cxgb4_", true),
    family("qedr", "qedr", &["qede"], "qedr", true),
    family("hns", "hns_roce_hw_v2", &["hns3"], "hns_", true),
    family("mana", "mana_ib", &["mana"], "mana_", true),
    family("rxe", "rdma_rxe", &[], "rxe", true),
    family("siw", "siw", &[], "siw", true),
];

impl Family {
    fn named(provider: &str) -> Option<&'static Self> {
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
        (driver.as_deref().and_then(Self::of_driver))
            .or_else(|| FAMILIES.iter().find(|family| name.starts_with(family.prefix)))
    }

    /// The family of the PCI function at `path`, if it can do RDMA on this host.
    pub fn of_card(tree: &Tree, path: &Path, driver: Option<&str>) -> Option<&'static Self> {
        let id = |name| tree.hex::<u16>(path.join(name));
        match driver {
            // Of the cards that i40e drives, only the X722 has RDMA.
            Some("i40e") if !matches!(id("device"), Some(0x37cc..=0x37d3)) => None,
            // Any other driver, such as vfio-pci, has taken the card on purpose.
            Some(driver) => Self::of_driver(driver),
            None => Self::named(match (id("vendor")?, id("device")?) {
                (0x15b3, 0x5a44 | 0x5e8c | 0x6274 | 0x6278 | 0x6282) => "mthca",
                (0x15b3, 0x1002..=0x1010 | 0x6340..=0x676e) => "mlx4",
                (0x15b3, 0x1011..=0x10ff | 0xa2d2..=0xa2df) => "mlx5",
                (0x1d0f, 0xefa0..=0xefaf) => "efa",
                (0x8086, 0x24f0 | 0x24f1) => "hfi1verbs",
                (0x1077, 0x7220 | 0x7322) => "ipathverbs",
                _ => return None,
            }),
        }
    }
}
