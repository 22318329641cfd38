//! Programs that must not compile, each beside a control that does.
//!
//! A case is a function body with one `«wrong|right»` in it. The wrong form must fail with the
//! intended error and no other, and the right form must compile.

use std::io::Write;
use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};
use std::sync::LazyLock;
use std::{env, fs};

use serde_json::Value;

/// What a case can use.
const PARAMETERS: &str = "
    context: Context, domain: &ProtectionDomain<'_>, mut buffer: Buffer, remote: RemoteSlice,
    mut rc: QueuePair<'_>, mut uc: QueuePair<'_, Unreliable>, mut ud: QueuePair<'_, Connectionless>,
    address: AddressHandle, endpoint: Endpoint, completion: Completion, loan: Loan";

/// The code and the text of each error in `body`.
fn errors(library: &Path, body: &str) -> Vec<(String, String)> {
    let output = tempfile::tempdir().unwrap();
    let mut rustc = Command::new(env::var_os("RUSTC").unwrap_or_else(|| "rustc".into()))
        .args([
            "-",
            "--edition=2024",
            "--crate-type=lib",
            "--emit=metadata",
            "--error-format=json",
            "-Awarnings",
        ])
        .arg(format!("--extern=safe_rdma={}", library.display()))
        .arg(format!("-Ldependency={}", library.parent().unwrap().display()))
        .arg(format!("--out-dir={}", output.path().display()))
        .stdin(Stdio::piped())
        .stderr(Stdio::piped())
        .spawn()
        .unwrap();
    let source = format!("use safe_rdma::*; fn case({PARAMETERS}) -> Result<()> {{\n{body}\nOk(()) }}");
    rustc.stdin.take().unwrap().write_all(source.as_bytes()).unwrap();
    let result = rustc.wait_with_output().unwrap();
    let text = |value: &Value| value.as_str().unwrap_or_default().to_owned();
    let errors: Vec<_> = serde_json::Deserializer::from_slice(&result.stderr)
        .into_iter::<Value>()
        .map(Result::unwrap)
        .filter(|entry| entry["level"] == "error" && !text(&entry["message"]).starts_with("aborting"))
        .map(|entry| (text(&entry["code"]["code"]), text(&entry["message"])))
        .collect();
    assert_eq!(result.status.success(), errors.is_empty());
    errors
}

/// The newest build of the crate beside this test that has the verbs.
static LIBRARY: LazyLock<PathBuf> = LazyLock::new(|| {
    let mut builds: Vec<_> = (fs::read_dir(env::current_exe().unwrap().parent().unwrap()).unwrap())
        .map(|entry| entry.unwrap().path())
        .filter(|path| path.extension().is_some_and(|extension| extension == "rlib"))
        .filter(|path| path.file_name().unwrap().to_string_lossy().starts_with("libsafe_rdma-"))
        .collect();
    builds.sort_by_key(|path| path.metadata().unwrap().modified().unwrap());
    builds.into_iter().rfind(|path| errors(path, "").is_empty()).expect("no usable build of the crate")
});

#[track_caller]
fn rejects(code: &str, fragment: &str, case: &str) {
    let (before, rest) = case.split_once('«').unwrap();
    let (choice, after) = rest.split_once('»').unwrap();
    let (wrong, right) = choice.split_once('|').unwrap();
    let [wrong, right] = [wrong, right].map(|part| errors(&LIBRARY, &format!("{before}{part}{after}")));
    assert_eq!(right, [], "the control of {case}");
    let intended = |(found, text): &(String, String)| found == code && text.contains(fragment);
    assert!(!wrong.is_empty() && wrong.iter().all(intended), "{case} gave {wrong:#?}");
}

#[test]
fn a_parent_cannot_be_dropped_under_its_child() {
    let domain = "let parent = ProtectionDomain::new(&context)?;";
    for (parent, child) in [
        (domain, "MemoryRegion::new(&parent, 1)"),
        (domain, "QueuePair::builder(&parent).build()"),
        (domain, "SharedReceiveQueue::new(&parent, 1)"),
        ("let parent = context;", "ProtectionDomain::new(&parent)"),
        ("let parent = context;", "CompletionQueue::new(&parent, 1)"),
        (
            "let parent = CompletionQueue::new(&context, 1)?;",
            "QueuePair::builder(domain).completion_queue(&parent).build()",
        ),
    ] {
        let case = format!("{parent} let child = {child}?; «|drop(child);» drop(parent);");
        rejects("E0505", "cannot move out of `parent` because it is borrowed", &case);
    }
}

#[test]
fn a_buffer_in_flight_cannot_be_touched() {
    for post in [
        "rc.post(Message::new(buffer))",
        "rc.post_receive(Receive::new(buffer))",
        "rc.lend(buffer, ReadOnly)",
    ] {
        rejects(
            "E0382",
            "moved value: `buffer`",
            &format!("«{post}?; buffer[0] = 1;|buffer[0] = 1; {post}?;»"),
        );
    }
    let read = "rc.post(Read::new(buffer, remote))?;";
    rejects(
        "E0505",
        "`buffer` because it is borrowed",
        &format!("let bytes = &buffer[..]; «{read} dbg!(bytes);|dbg!(bytes); {read}»"),
    );
    rejects("E0277", "Sink", "let sink = «&mut buffer|buffer»; Receive::new(sink);");
}

#[test]
fn shared_bytes_cannot_be_written() {
    rejects("E0594", "Frozen", "let mut frozen = buffer.freeze(); «frozen[0] = 1;|frozen.thaw()?[0] = 1;»");
    rejects(
        "E0277",
        "Sink",
        "let frozen = buffer.freeze(); let sink = «&frozen|frozen.thaw()?»; Read::new(sink, remote);",
    );
    rejects(
        "E0594",
        "Exposed",
        "let mut exposed = buffer.expose(ReadOnly)?; «exposed[0] = 1;|exposed.revoke()?[0] = 1;»",
    );
}

#[test]
fn memory_that_a_peer_may_write_gives_no_reference() {
    for access in ["WriteOnly", "ReadWrite", "Atomic"] {
        let case = format!("let exposed = buffer.expose(«{access}|ReadOnly»)?; let bytes: &[u8] = &exposed;");
        rejects("E0308", "mismatched types", &case);
    }
    let exposed = "let exposed = buffer.expose(ReadWrite)?;";
    rejects(
        "E0133",
        "assume_unchanging",
        &format!("{exposed} «|unsafe» {{ exposed.assume_unchanging(..)?; }}"),
    );
    rejects(
        "E0596",
        "`exposed` as mutable",
        "let «|mut» exposed = buffer.expose(ReadWrite)?; exposed.copy_in(0, &[1])?;",
    );
    rejects("E0308", "mismatched types", "let bytes: &[u8] = &«loan|loan.revoke()?»;");
    let arena = "let arena = Arena::from_owner_with(domain, vec![0u8; 8], &ArenaOptions::new())?;";
    for wrong in ["arena", "arena.range(..)?"] {
        let case = format!("{arena} let bytes: &[u8] = &«{wrong}|arena.into_owner::<Vec<u8>>()?»;");
        rejects("E0308", "mismatched types", &case);
    }
}

/// A registration can be forgotten, or dropped on another thread, so its owner borrows nothing and is `Send`.
#[test]
fn the_owner_of_registered_memory_is_static_and_send() {
    for (register, borrow) in [("MemoryRegion::from_owner", "&mut"), ("Frozen::from_owner", "&")] {
        let case = format!("let mut bytes = [0; 8]; {register}(domain, «{borrow} bytes|bytes»)?;");
        rejects("E0597", "`bytes` does not live long enough", &case);
    }
    let case = "Frozen::from_owner(domain, «std::rc::Rc|std::sync::Arc»::<[u8]>::from([1]))?;";
    rejects("E0277", "cannot be sent between threads", case);
}

#[test]
fn nothing_is_sent_before_connecting() {
    for call in ["post(Message::new(()))", "batch(1)", "split()"] {
        let case =
            format!("let mut qp = QueuePair::builder(domain).build()?«|.connect(&endpoint)?»; qp.{call};");
        rejects("E0599", "no method named", &case);
    }
}

#[test]
fn a_transport_has_only_its_operations() {
    for (queue_pairs, request) in [
        ("uc|rc", "Read::new(buffer, remote)"),
        ("uc|rc", "FetchAdd::new(buffer, remote, 1)"),
        ("uc|rc", "Bind::new(&loan)"),
        ("ud|rc", "CompareSwap::new(buffer, remote, 0, 1)"),
        ("rc|ud", "Datagram::new(buffer, &address)"),
    ] {
        rejects("E0277", "has no operation", &format!("«{queue_pairs}».post({request});"));
    }
    for request in ["Write::new(buffer, remote)", "Message::new(buffer)"] {
        rejects("E0277", "Connectionless", &format!("«ud|uc».post({request});"));
    }
}

#[test]
fn a_completion_cannot_be_copied_or_forged() {
    rejects("E0382", "moved value: `completion`", "rc.complete(completion)?; «uc.complete(completion)?;|»");
    rejects("E0599", "`clone`", "rc.complete(completion«.clone()|»)?;");
    rejects("E0277", "Default", "let forged: «Completion|sys::ibv_wc» = Default::default();");
    rejects(
        "E0451",
        "private",
        "let forged = «Completion { raw: Default::default(), ..completion }|completion»;",
    );
    rejects(
        "E0594",
        "`&` reference",
        "let mut completion = completion; «completion.as_raw()|{ *completion.as_raw() }».wr_id = 1;",
    );
}

#[test]
fn a_queue_is_left_alone_while_a_batch_is_open() {
    rejects(
        "E0499",
        "`rc` as mutable",
        "let batch = rc.batch(1)?; «|batch.submit()?;» rc.complete(completion)?;",
    );
}

#[test]
fn the_traits_that_safety_rests_on_are_sealed() {
    for (name, seal) in [
        ("Source", "Data"),
        ("Sink", "Data"),
        ("Request<Reliable>", "Parts"),
        ("Transport", "Code"),
        ("Access", "Flags"),
        ("Parent<'static, Context>", "Get"),
    ] {
        let case = format!(
            "#[derive(Clone, Copy)] struct Mine; «impl {name} for Mine {{}}|fn takes(_: impl {name}) {{}}»"
        );
        rejects("E0277", seal, &case);
    }
    for path in ["request::data::Data", "request::Data", "request::transport::sealed::Code", "prelude::Data"]
    {
        rejects("E0603", "private", &format!("use safe_rdma::«{path}|Source»;"));
    }
}
