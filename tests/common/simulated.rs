//! The controls of the simulated fabric that `SAFE_RDMA_SIM` gives this process.

use std::any::Any;

use safe_rdma::sim::Fabric;

fn fabric() -> Fabric {
    Fabric::from_environment().unwrap().expect("SAFE_RDMA_SIM is not set: run this test through tools/runner")
}

pub fn objects() -> String {
    format!("{} objects", fabric().objects())
}

pub fn cut_link() -> Box<dyn Any> {
    struct Mend(Fabric);
    impl Drop for Mend {
        fn drop(&mut self) {
            let nodes = self.0.nodes();
            self.0.mend(&nodes[0], &nodes[1]);
        }
    }
    let nodes = fabric().nodes();
    fabric().cut(&nodes[0], &nodes[1]);
    Box::new(Mend(fabric()))
}

/// The tests share the fabric, so a call that breaks a rule of libibverbs fails the whole run.
pub fn fail_at_exit_if_rules_were_broken() {
    extern "C" fn check() {
        let broken = fabric().violations();
        if !broken.is_empty() {
            eprintln!("the tests broke these rules of libibverbs: {broken:#?}");
            std::process::abort();
        }
    }
    // Without a fabric, this panics now and not in `check`.
    fabric();
    // SAFETY: `check` is a plain function, and uses only statics that are never dropped.
    assert_eq!(unsafe { libc::atexit(check) }, 0);
}
