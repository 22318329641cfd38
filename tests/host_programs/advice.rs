//! What the programs keep of the library's advice.

use std::fs;
use std::path::Path;

#[path = "../../examples/common/advice.rs"]
mod rewording;
use rewording::reword;

#[test]
fn commands_stay_and_rust_goes() {
    for (help, kept) in [
        ("use TCP, or datagrams with `build_connectionless`", "\nhelp: use TCP"),
        (
            "take buffers from a `BufferPool`, or run `sudo sysctl a=1; b: c`",
            "\nhelp: run `sudo sysctl a=1; b: c`",
        ),
        (
            "run `ulimit -l 64`; a program can call `safe_rdma::raise_memlock_limit()` instead",
            "\nhelp: run `ulimit -l 64`",
        ),
        ("leave `service_level` out, or use `traffic_class`", "\nhelp: leave -S out"),
        ("check the cable; `opainfo` shows why", "\nhelp: check the cable; `opainfo` shows why"),
        (
            "use 192.0.2.1; or, with queue pairs of your own, connect (write_bw does so without -R)",
            "\nhelp: use 192.0.2.1",
        ),
        ("raise `Options::message_size` on the peer", ""),
    ] {
        let reworded = reword(&format!("cannot go: no\nhelp: {help}"), &[("`service_level`", "-S")]);
        assert_eq!(reworded, format!("cannot go: no{kept}"));
    }
}

/// The library's source, without its comments, and with continued strings joined.
fn code(path: &Path) -> String {
    if path.is_dir() {
        return fs::read_dir(path).unwrap().map(|entry| code(&entry.unwrap().path())).collect();
    }
    let text = fs::read_to_string(path).unwrap();
    let lines = text.lines().map(str::trim).filter(|line| !line.starts_with("//"));
    lines.map(|line| line.strip_suffix('\\').map_or(format!("{line}\n"), String::from)).collect()
}

#[test]
fn no_text_of_the_library_leaves_an_item_or_a_flag_in_the_help() {
    let code = code(&Path::new(env!("CARGO_MANIFEST_DIR")).join("src"));
    let is_item = |name: &str| {
        name.contains("::")
            || ["fn NAME(", "fn NAME<", "struct NAME", "NAME: "]
                .iter()
                .any(|form| code.contains(&form.replace("NAME", name)))
    };
    let texts = code.lines().flat_map(|line| line.split('"').skip(1).step_by(2));
    let mut changed = 0;
    for text in texts.filter(|text| text.contains('`') || text.contains(" -R")) {
        let message = format!("cause\nhelp: {text}");
        let kept = reword(&message, &[]);
        let mut quoted = kept.split('`').skip(1).step_by(2).filter(|name| !name.contains([' ', '{']));
        assert!(
            !quoted.any(is_item) && !kept.split('`').step_by(2).any(|prose| prose.contains(" -R")),
            "{kept}"
        );
        changed += usize::from(kept != message);
    }
    assert!(changed > 50, "only {changed} texts were found");
}
