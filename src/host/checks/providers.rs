//! Whether libibverbs has a provider that it can load for each adapter, and that accepts its kernel driver.

use std::collections::BTreeSet;
use std::path::Path;

use super::{Checker, access};
use crate::host::Severity::{Error, Note, Warning};
use crate::host::family::Family;
use crate::host::providers::{Installation, Library};
use crate::host::text::quote;
use crate::host::tree::Tree;
use crate::host::{Adapter, Code};

const INSTALL: &str = "run `sudo apt install ibverbs-providers` (Debian, Ubuntu) or `sudo dnf install \
                       libibverbs` (Fedora, RHEL)";

struct Fault {
    code: Code,
    /// Whether the files prove it.
    sure: bool,
    cause: String,
    fix: String,
}

pub(super) fn check(checker: &mut Checker) {
    let (tree, installed) = (checker.tree, Installation::read(checker.tree));
    let fault = |adapter: &Adapter| match adapter.provider.and_then(Family::named) {
        Some(family) => of_known_family(tree, &installed, adapter, family),
        None => of_unknown_family(tree, &installed, adapter),
    };
    let adapters = checker.network_adapters();
    let faults: Vec<_> = adapters.iter().filter_map(|adapter| Some((adapter, fault(adapter)?))).collect();
    let all = faults.len() == adapters.len();
    for (adapter, Fault { code, sure, cause, fix }) in faults {
        let (severity, effect) = match (sure, all) {
            (true, true) => (Error, "do not see"),
            (true, false) => (Warning, "do not see"),
            (false, _) => (Note, "may not see"),
        };
        checker.report(
            code,
            severity,
            &adapter.name,
            &format!("{cause}, so programs {effect} this adapter"),
            &fix,
        );
    }
}

fn of_known_family(
    tree: &Tree,
    installed: &Installation,
    adapter: &Adapter,
    family: &Family,
) -> Option<Fault> {
    // Before irdma there was i40iw.
    let serves = |name: &str| name == family.provider || (family.provider, name) == ("irdma", "i40iw");
    let configured: Vec<_> = installed.configured.iter().filter(|(name, _)| serves(name)).collect();
    let libraries: Vec<_> = installed.libraries.iter().filter(|library| serves(&library.provider)).collect();
    // Where the libraries live somewhere unknown, the configuration has to be believed.
    let believed = !installed.in_usual_place || configured.iter().any(|(_, usual)| !usual);
    if configured.is_empty() || (libraries.is_empty() && !believed) {
        return Some(missing(installed, family, libraries.first().copied()));
    }
    let wanted = wanted_abis(installed, family);
    let (loadable, stale): (Vec<&Library>, Vec<_>) =
        libraries.iter().partition(|library| wanted.is_empty() || wanted.contains(&library.abi));
    if let (None, Some(library), Some(abi)) = (loadable.first(), stale.first(), wanted.last()) {
        let provider = family.provider;
        return Some(Fault {
            code: Code::ProviderMismatch,
            sure: true,
            cause: format!(
                "/{} is for another libibverbs: the installed one loads only lib{provider}-rdmav{abi}.so",
                library.path.display()
            ),
            fix: "take libibverbs and its providers from one release: run `sudo apt install --reinstall libibverbs1 \
                  ibverbs-providers` or `sudo dnf reinstall libibverbs`, or rebuild the vendor's provider here; in a \
                  container, mount none of the host's"
                .into(),
        });
    }
    // A vendor's provider accepts the vendor's driver, but is loaded only by its path or for want of a packaged one.
    let packaged = loadable.iter().find(|library| library.packaged);
    let vendors = loadable.iter().find(|library| !library.packaged);
    if configured.iter().any(|(_, usual)| !usual) || (packaged.is_none() && vendors.is_some()) {
        return None;
    }
    kernel_abi(tree, adapter, family, packaged.copied(), vendors.copied())
}

/// The private ABIs that libibverbs loads. If it was not found, those of the other providers.
fn wanted_abis(installed: &Installation, family: &Family) -> BTreeSet<u32> {
    let others =
        || installed.libraries.iter().filter(|other| other.packaged && other.provider != family.provider);
    if installed.abis.is_empty() && others().count() > 1 {
        others().map(|library| library.abi).collect()
    } else {
        installed.abis.clone()
    }
}

fn missing(installed: &Installation, family: &Family, library: Option<&Library>) -> Fault {
    let provider = family.provider;
    let too_old = family.since.filter(|&since| installed.release.is_none_or(|release| release < since));
    let fix = match (library, too_old) {
        (Some(_), _) => format!(
            "its library is there, but no file names it: run `sudo mkdir -p /etc/libibverbs.d && echo driver \
             {provider} | sudo tee /etc/libibverbs.d/{provider}.driver`; on Debian, `sudo apt install \
             ibverbs-providers --reinstall -o Dpkg::Options::=--force-confmiss` restores all such files"
        ),
        (None, Some(since)) if installed.release.is_some() => {
            format!(
                "the installed rdma-core is too old: install release {since} or later, or the vendor's provider"
            )
        }
        (None, Some(since)) => {
            format!(
                "it comes with rdma-core {since} or later, or from the vendor; if the distribution's is \
                 that new, {INSTALL}"
            )
        }
        (None, None) => INSTALL.into(),
    };
    let cause = format!("libibverbs has no {provider} provider installed (see /etc/libibverbs.d)");
    Fault { code: Code::ProviderMissing, sure: true, cause, fix }
}

fn kernel_abi(
    tree: &Tree,
    adapter: &Adapter,
    family: &Family,
    packaged: Option<&Library>,
    vendors: Option<&Library>,
) -> Option<Fault> {
    let node = Path::new("sys/class/infiniband_verbs").join(access::uverbs_name(tree, &adapter.name)?);
    let abi = tree.number::<u32>(node.join("abi_version")).filter(|abi| !family.abi.contains(abi))?;
    let (oldest, newest) = (family.abi.start(), family.abi.end());
    // Vendors count upwards. No kernel in use has a lower number, so that is only a doubt about a library seen.
    let sure = abi > *newest;
    if !sure && packaged.is_none() {
        return None;
    }
    let (provider, module) = (family.provider, family.module);
    let accepted = if oldest == newest { newest.to_string() } else { format!("{oldest} to {newest}") };
    let fix = match packaged.zip(vendors) {
        Some((packaged, vendors)) => {
            let path = format!("/{}", packaged.path.display());
            format!(
                "the distribution's provider hides /{}: run `sudo mv {} {} && sudo ldconfig`",
                vendors.path.display(),
                quote(&path),
                quote(&format!("{path}.off"))
            )
        }
        None => format!(
            "install the provider that came with this {module} in place of the distribution's (in a container too), or \
             go back to the kernel's own driver; `modinfo {module}` shows which is installed"
        ),
    };
    Some(Fault {
        code: Code::ProviderMismatch,
        sure,
        cause: format!(
            "the kernel's {module} has ABI version {abi}, and rdma-core's {provider} provider accepts only {accepted}"
        ),
        fix,
    })
}

/// No provider of rdma-core drives such an adapter, though a vendor's may.
fn of_unknown_family(tree: &Tree, installed: &Installation, adapter: &Adapter) -> Option<Fault> {
    let driver =
        tree.link_name(&Path::new("sys/class/infiniband").join(&adapter.name).join("device"), "driver");
    let Some(driver) = driver else {
        let cause = "libibverbs has no provider installed (see /etc/libibverbs.d)".into();
        let fault = Fault { code: Code::ProviderMissing, sure: true, cause, fix: INSTALL.into() };
        return installed.configured.is_empty().then_some(fault);
    };
    let names = installed.configured.iter().map(|(name, _)| name);
    let foreign: Vec<_> = names.filter(|name| Family::named(name).is_none()).collect();
    let is_alike = |name: &&String| [&driver, &adapter.name].iter().any(|own| own.get(..3) == name.get(..3));
    (!foreign.iter().any(is_alike)).then(|| Fault {
        code: Code::ProviderMissing,
        sure: foreign.is_empty(),
        cause: format!("no provider in /etc/libibverbs.d is known to serve the driver {driver}"),
        fix: "install the vendor's provider, or an rdma-core that is new enough to have one".into(),
    })
}
