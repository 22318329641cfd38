//! The module `sim`.

mod adapter {
    use crate::{sim::*, *};
    const _: &[fn() -> Adapter] = &[Adapter::connectx, Adapter::connectx_infiniband, Adapter::broadcom,
        Adapter::iwarp, Adapter::omni_path];
    const _: fn() -> Adapter = Adapter::efa;
    fn name(it: &Adapter) -> &'static str { it.name() }
    fn traits(it: Adapter) -> impl Clone + Debug + FromStr<Err = Error> + Send + Sync + Unpin { it }
}

mod call {
    use crate::{sim::*, *};
    const _: &[Call] = &[Call::Open, Call::MakeDomain, Call::Register, Call::Deregister, Call::MakeWindow,
        Call::MakeChannel, Call::MakeCompletionQueue, Call::MakeQueuePair, Call::MakeSharedQueue,
        Call::MakeAddressHandle, Call::ModifyQueuePair, Call::JoinGroup, Call::Destroy, Call::Post,
        Call::PostReceive, Call::Poll, Call::Bind, Call::Connect, Call::Accept];
    fn traits(it: Call) -> impl Clone + Copy + Debug + Eq + Hash + PartialEq + Send + Sync + Unpin { it }
}

mod entered {
    use crate::{sim::*, *};
    fn traits(it: Entered) -> impl Debug + Unpin { it }
}

mod fabric {
    use crate::{sim::*, *};
    fn new() -> Fabric { Fabric::new() }
    fn from_environment() -> Result<Option<Fabric>> { Fabric::from_environment() }
    fn add(it: &Fabric, adapter: Adapter) -> Node { it.add(adapter) }
    fn nodes(it: &Fabric) -> Vec<Node> { it.nodes() }
    fn hold(it: &Fabric) { it.hold() }
    fn release(it: &Fabric) { it.release() }
    fn cut(it: &Fabric, a: &Node, b: &Node) { it.cut(a, b) }
    fn mend(it: &Fabric, a: &Node, b: &Node) { it.mend(a, b) }
    fn hold_link(it: &Fabric, a: &Node, b: &Node) { it.hold_link(a, b) }
    fn delay(it: &Fabric, a: &Node, b: &Node) { it.delay(a, b) }
    fn release_link(it: &Fabric, a: &Node, b: &Node) { it.release_link(a, b) }
    fn exhaust_retries(it: &Fabric) { it.exhaust_retries() }
    fn objects(it: &Fabric) -> usize { it.objects() }
    fn traits(it: Fabric) -> impl Clone + Debug + Default + Send + Sync + Unpin { it }
}

mod node {
    use crate::{sim::*, *};
    fn name(it: &Node) -> &str { it.name() }
    fn address(it: &Node) -> IpAddr { it.address() }
    fn ipv6_address(it: &Node) -> IpAddr { it.ipv6_address() }
    fn open(it: &Node) -> Result<Context> { it.open() }
    fn enter(it: &Node) -> Entered { it.enter() }
    fn unplug(it: &Node) { it.unplug() }
    fn kill(it: &Node) { it.kill() }
    fn limit_locked_memory(it: &Node, bytes: u64) { it.limit_locked_memory(bytes) }
    fn pinned_bytes(it: &Node) -> u64 { it.pinned_bytes() }
    fn fail_next(it: &Node, call: Call, errno: i32) { it.fail_next(call, errno) }
    fn traits(it: Node) -> impl Clone + Debug + Send + Sync + Unpin { it }
}
