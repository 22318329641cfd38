//! The start of a session: agreeing on the test, and connecting the queue pairs.

use std::net::IpAddr;

use bytes::Buf;
use safe_rdma::cm::CmId;
use safe_rdma::{Context, Mtu, Port, PostingPath, Reliable};

use crate::common::cm::{self, Connector};
use crate::common::path::Local;
use crate::common::tcp::Tcp;
use crate::common::{Result, Role, gid, unexpected_message};
use crate::control::{Control, Link};
use crate::messages::Messages;
use crate::options::{Options, SAME_FLAGS};
use crate::queues::{Queues, Transport};
use crate::report::Setup;
use crate::session::{Session, with_slot};
use crate::wire::{self, Encoding, HELLO, PairInfo, TestFlags};

impl<'a, T: Transport> Session<'a, T> {
    /// Agrees with the peer on the page size, the MTU and the test to run.
    fn new(
        options: &'a Options,
        context: &Context,
        port: Option<Port>,
        mut control: Control,
        peer: IpAddr,
    ) -> Result<Self> {
        let most =
            port.as_ref().map_or(Mtu::MAX, |port| port.mtu().min(options.network.mtu.unwrap_or(Mtu::MAX)));
        let (page, mtu) = exchange_hello(&mut control, most)?;
        let verify = compare_flags(&mut control, options)?;
        let setup = Setup {
            device: context.name().into(),
            simulated: context.device().is_simulated(),
            port,
            mtu,
            gid: None,
            extended: false,
            peer_is_write_bw: control.peer_is_write_bw,
            verify,
        };
        let queues = Queues::new(options, context, control.role)?;
        let (ids, ours, theirs, size, passed) = Default::default();
        let mut session =
            Self { options, queues, ids, control, ours, theirs, page, setup, peer, size, passed };
        // perftest asks once where to write, so it gets room for the largest size now.
        if !session.control.peer_is_write_bw {
            session.control.perftest_target = session.target(options.largest())?;
        }
        Ok(session)
    }

    /// Connects the queue pairs by exchanging their `PairInfo`.
    pub fn over_tcp(options: &'a Options, (context, port): (Context, Port), tcp: Tcp) -> Result<Self> {
        let (role, addresses, network) = (tcp.role, tcp.addresses, &options.network);
        let mut control = Control::new(Link::Tcp(tcp), role, options.shared.timeout);
        let with_gid = port.needs_global_route() || network.gid_index.is_some();
        control.encoding = if with_gid { Encoding::WithGid } else { Encoding::Short };
        let mut session = Self::new(options, &context, Some(port.clone()), control, addresses.1)?;
        // The server hears first, and connects before it answers, which gives it the GID that fits the client's.
        let mut heard = (role == Role::Server).then(|| session.control.receive_info()).transpose()?;
        let gid_index = match network.gid_index {
            None => gid::choose(&port, addresses, heard.map(|info| info.gid), network.ipv6)?,
            named => named,
        };
        for index in 0..options.posting.queue_pairs {
            let builder = session.queues.builder_on(options, &port, gid_index).mtu(session.setup.mtu);
            let pair = session.queues.build(options, builder, index)?;
            if role == Role::Client {
                session.send_next_info(PairInfo::new(&pair.endpoint()?))?;
            }
            let theirs = heard.take().map_or_else(|| session.control.receive_info(), Ok)?;
            let pair = pair.connect(&theirs.endpoint()?)?;
            let ours = PairInfo::new(&pair.endpoint()?);
            session.queues.add(pair)?;
            if role == Role::Server {
                session.send_next_info(ours)?;
            }
            session.theirs.push(theirs);
        }
        let gid = session.ours[0].gid;
        session.control.local = Some(Local::new(&context, Some(port.number()), gid, Some(addresses.0))?);
        if session.control.encoding == Encoding::WithGid {
            (session.setup.gid, session.peer) = (Some(gid), session.theirs[0].gid.to_ip());
        }
        session.confirm_infos()
    }

    fn send_next_info(&mut self, info: PairInfo) -> Result<()> {
        let info = with_slot(info, self.control.perftest_target.as_ref(), self.ours.len())?;
        self.ours.push(info);
        self.control.send_info(&info)
    }

    /// perftest sends every `PairInfo` again, then the first once more. That reveals a peer with another -q.
    fn confirm_infos(mut self) -> Result<Self> {
        for index in (0..self.ours.len()).chain([0]) {
            let number = self.control.exchange_info(&self.ours[index])?.number;
            if self.theirs.iter().position(|info| info.number == number) != Some(index) {
                return Err(format!("the peer has another number of queue pairs; {SAME_FLAGS}").into());
            }
        }
        self.setup.extended = self.queues.writers[0].pair.posting_path() == PostingPath::Extended;
        Ok(self)
    }
}

impl<'a> Session<'a, Reliable> {
    /// Makes one connection for the exchange, then one for each queue pair.
    pub fn over_cm(options: &'a Options, mut connector: Connector) -> Result<Self> {
        let messages = Messages::connect(&mut connector, options.shared.timeout)?;
        cm::note_device(&messages.id, options.shared.device.as_deref());
        let (context, (local, peer)) = (messages.id.context()?, cm::ends(&messages.id)?);
        let mut control =
            Control::new(Link::Cm(Box::new(messages)), connector.role(), options.shared.timeout);
        control.local = Some(local);
        let mut session = Self::new(options, &context, None, control, peer)?;
        session.control.exchange_info(&PairInfo::default())?;
        for index in 0..options.posting.queue_pairs {
            let queues = &session.queues;
            let build = |id: &CmId| Ok((queues.build(options, id.queue_pair(&queues.domain), index)?, ()));
            let (id, pair, ()) = connector.connect(build, || session.control.check())?;
            session.ids.push(id);
            session.queues.add(pair)?;
        }
        // A client with more queue pairs is now refused, instead of left waiting.
        drop(connector);
        session.control.exchange_info(&PairInfo::default())?;
        for index in 0..session.queues.writers.len() {
            let endpoint = session.queues.writers[index].pair.endpoint()?;
            let info = with_slot(PairInfo::new(&endpoint), session.control.perftest_target.as_ref(), index)?;
            session.theirs.push(session.control.exchange_info(&info)?);
            session.ours.push(info);
            session.setup.mtu = session.setup.mtu.min(endpoint.mtu());
        }
        session.confirm_infos()
    }
}

/// The opening of perftest's exchange. Returns the larger page size and the smaller MTU.
fn exchange_hello(control: &mut Control, mtu: Mtu) -> Result<(usize, Mtu)> {
    const PAGE: u32 = 4096;
    const CACHE_LINE: u32 = 64;
    let hello = control.exchange(HELLO)?;
    wire::check_version(&hello)?;
    control.peer_is_write_bw = hello == HELLO;
    let page = control.exchange(&PAGE.to_be_bytes())?;
    let page = Some(page.as_slice().get_u32())
        .filter(|&page| page <= 1 << 20)
        .ok_or_else(|| unexpected_message("a page size", &page))?;
    control.exchange(&CACHE_LINE.to_be_bytes())?;
    let code = control.exchange(format!("{}\0", mtu.code()).as_bytes())?;
    let theirs = wire::text(&code).and_then(|text| Mtu::from_code(text.parse().ok()?));
    Ok((page.max(PAGE) as usize, theirs.ok_or_else(|| unexpected_message("an MTU", &code))?.min(mtu)))
}

/// Refuses a peer that would run another test. Returns whether either end asks for verification.
fn compare_flags(control: &mut Control, options: &Options) -> Result<bool> {
    if !control.peer_is_write_bw {
        return match options.verify {
            true => Err("--verify needs this program on both ends, and the peer is ib_write_bw".into()),
            false => Ok(false),
        };
    }
    let ours = TestFlags::of(options);
    let theirs = TestFlags::decode(&control.exchange(&ours.encode())?);
    if ours.flags() != theirs.flags() {
        return Err(format!(
            "this end has {} and the peer has {}; give both ends the same flags",
            ours.flags(),
            theirs.flags()
        )
        .into());
    }
    Ok(ours.verify || theirs.verify)
}
