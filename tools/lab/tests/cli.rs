//! The `rdma-lab` command, with real guests. Each boot takes seconds, so each checks several things.

use std::fs;
use std::io::{BufRead, BufReader};
use std::os::unix::fs::PermissionsExt;
use std::os::unix::process::ExitStatusExt;
use std::path::Path;
use std::process::{Command, Stdio};
use std::sync::{Mutex, MutexGuard, Once};

use rustix::process::{Pid, Signal, kill_process};

const LAB: &str = env!("CARGO_BIN_EXE_rdma-lab");

/// Keeps the tests to one guest at a time.
fn turn() -> MutexGuard<'static, ()> {
    static TURN: Mutex<()> = Mutex::new(());
    // On a new machine the first guest fetches the kernel and says so, which no test expects in its output.
    static FETCHED: Once = Once::new();
    FETCHED.call_once(|| drop(lab(Path::new("/")).arg("true").output()));
    TURN.lock().unwrap_or_else(|poisoned| poisoned.into_inner())
}

fn lab(folder: &Path) -> Command {
    let mut command = Command::new(LAB);
    command.current_dir(folder).env("RDMA_LAB_GUEST", "1").env("RDMA_LAB_TIME_LIMIT", "2m");
    command
}

fn text(bytes: &[u8]) -> String {
    String::from_utf8_lossy(bytes).into_owned()
}

#[test]
fn arguments_environment_streams_and_status_pass_unchanged() {
    let (_turn, folder) = (turn(), tempfile::tempdir().unwrap());
    let script = r#"printf '[%s]' "$@" "$RUST_X" "$A" "$B" "$SECRET" "$RDMA_LAB_GUEST" "$PWD" "$(id -u)"
        [ -t 1 ] && echo terminal
        sleep 1000 &
        printf 'a\r\n\0\377' >&2; exit 42"#;
    let run = lab(folder.path())
        .envs([("RUST_X", "x"), ("SECRET", "s"), ("RDMA_LAB_ENV", "A=overridden\nB=b")])
        .args(["--env", "A=1 = 2", "sh", "-c", script, "sh", "", "a b", "'\"$x\\", "--help", "é\n"])
        .output()
        .unwrap();
    let here = folder.path().canonicalize().unwrap();
    assert_eq!(run.stderr, b"a\r\n\0\xff", "{}", text(&run.stderr));
    assert_eq!(
        text(&run.stdout),
        format!("[][a b]['\"$x\\][--help][é\n][x][1 = 2][b][][1][{}][0]", here.display())
    );
    assert_eq!(run.status.code(), Some(42));
}

#[test]
fn an_ordinary_user_moves_files_in_and_out_and_uses_the_devices() {
    let (_turn, folder) = (turn(), tempfile::tempdir().unwrap());
    let (data, work) = (folder.path().join("my data"), folder.path().join("work"));
    fs::create_dir_all(data.join("deep")).unwrap();
    fs::create_dir(&work).unwrap();
    let bytes: Vec<u8> = (0..1_000_003u32).map(|n| (n.wrapping_mul(2_654_435_761) >> 24) as u8).collect();
    fs::write(data.join("deep/bytes"), &bytes).unwrap();
    let script = r#"#!/usr/bin/env sh
        set -e
        cp -r "../my data/deep" copy/
        cat copy/deep/bytes
        echo $(id -un) $(prlimit --memlock --noheadings -o HARD) $(tac /etc/hosts | head -1) >new/facts
        echo no >unnamed
        for gid in 1 2; do
            ibv_rc_pingpong -d rxe0 -g $gid -n 5 -c >/dev/null &
            until ibv_rc_pingpong -d rxe1 -g $gid -n 5 -c node0 >/dev/null 2>&1; do sleep 0.1; done
            wait $!
        done"#;
    fs::write(work.join("script"), script).unwrap();
    fs::set_permissions(work.join("script"), fs::Permissions::from_mode(0o700)).unwrap();

    let run = lab(&work)
        .args(["--memlock=1m", "--with=tac", "--in=../my data", "--out=copy/", "--out=new/facts", "./script"])
        .output()
        .unwrap();
    assert_eq!((run.status.code(), &*text(&run.stderr)), (Some(0), ""));
    assert!(run.stdout == bytes);
    assert!(fs::read(work.join("copy/deep/bytes")).unwrap() == bytes);
    assert_eq!(fs::read_to_string(work.join("new/facts")).unwrap(), "lab 1048576 192.0.2.2 node1\n");
    assert!(!work.join("unnamed").exists());
}

#[test]
fn soft_iwarp_takes_the_place_of_soft_roce_and_carries_data() {
    let (_turn, folder) = (turn(), tempfile::tempdir().unwrap());
    let script = r#"set -e
        rdma link | cut -d' ' -f2,4,8
        ibv_devinfo | grep -c 'transport:.*iWARP'
        for address in 192.0.2.2 2001:db8::2 203.0.113.17; do
            rping -s -a $address -C 3 -V >/dev/null 2>&1 &
            until rdma resource show cm_id | grep -q "LISTEN.*$address"; do sleep 0.1; done
            rping -c -a $address -C 3 -v -V | grep -c 'ping data: rdma-ping-'
        done
        cat /sys/class/net/lo/statistics/tx_packets"#;
    let variables = [("RDMA_LAB_DRIVER", "siw"), ("RDMA_LAB_RAILS", "2")];
    let run = lab(folder.path()).envs(variables).args(["sh", "-c", script]).output().unwrap();
    assert_eq!(
        text(&run.stdout),
        "siw0/1 ACTIVE net0\nsiw1/1 ACTIVE net1\nsiw2/1 ACTIVE net2\nsiw3/1 ACTIVE net3\n4\n3\n3\n3\n0\n",
        "{}",
        text(&run.stderr)
    );
    assert_eq!(run.status.code(), Some(0));
}

#[test]
fn each_rail_is_a_link_of_its_own_which_a_client_without_a_source_crosses() {
    let (_turn, folder) = (turn(), tempfile::tempdir().unwrap());
    let script = r#"set -e
        echo $RDMA_LAB_LINKS; rdma link | wc -l
        sent() { tc -s qdisc show dev $1 | awk '/Sent/ { print ($2 > 50000) }'; }
        for address in node1 2001:db8:1::1 node15; do
            for end in 0 3 14; do tc qdisc add dev net$end root netem; done
            rping -s -a $address -C 1 -S 60000 -V >/dev/null 2>&1 &
            until rdma resource show cm_id | grep -q LISTEN; do sleep 0.1; done
            rping -c -a $address -C 1 -S 60000 -V >/dev/null 2>&1
            wait
            echo $(for end in 0 3 14; do sent net$end; tc qdisc delete dev net$end root; done)
        done
        ip link set net2 down
        ping -c 1 -W 1 node3 >/dev/null 2>&1 || echo down
        ip link set net2 up
        for address in node3 2001:db8:1::2; do until ping -c 1 -W 1 $address >/dev/null 2>&1; do :; done; done
        echo up"#;
    let run = lab(folder.path()).args(["--rails", "8", "sh", "-c", script]).output().unwrap();
    let others = (1..8).map(|link| format!(" 203.0.113.{},203.0.113.{}", 16 * link + 1, 16 * link + 2));
    assert_eq!(
        text(&run.stdout),
        format!("192.0.2.1,192.0.2.2{}\n16\n1 0 0\n0 1 0\n0 0 1\ndown\nup\n", others.collect::<String>()),
        "{}",
        text(&run.stderr)
    );
}

#[test]
fn a_terminal_gives_the_program_a_terminal_and_a_missing_output_is_an_error() {
    use rustix::pty::{OpenptFlags, ioctl_tiocgptpeer, openpt, unlockpt};
    use rustix::termios::{Winsize, tcsetwinsize};

    let (_turn, folder) = (turn(), tempfile::tempdir().unwrap());
    let flags = OpenptFlags::RDWR | OpenptFlags::NOCTTY | OpenptFlags::CLOEXEC;
    let screen = openpt(flags).unwrap();
    unlockpt(&screen).unwrap();
    tcsetwinsize(&screen, Winsize { ws_row: 31, ws_col: 97, ws_xpixel: 0, ws_ypixel: 0 }).unwrap();
    let run = lab(folder.path())
        .args(["--out", "absent", "sh", "-c", "[ ! -t 2 ] && stty size <&1"])
        .stdout(ioctl_tiocgptpeer(&screen, flags).unwrap())
        .output()
        .unwrap();
    let mut line = String::new();
    BufReader::new(fs::File::from(screen)).read_line(&mut line).unwrap();
    assert_eq!(line, "31 97\r\n");
    assert!(text(&run.stderr).ends_with("/absent\", which --out names\n"), "{}", text(&run.stderr));
    assert_eq!(run.status.code(), Some(125));
}

#[test]
fn streams_that_lead_to_one_place_keep_their_order() {
    let (_turn, folder) = (turn(), tempfile::tempdir().unwrap());
    let log = fs::File::create(folder.path().join("log")).unwrap();
    let status = lab(folder.path())
        .args(["sh", "-c", "for n in 1 2 3; do echo $n; echo -$n >&2; done; kill -KILL $$"])
        .stdout(log.try_clone().unwrap())
        .stderr(log)
        .status()
        .unwrap();
    assert_eq!(
        fs::read_to_string(folder.path().join("log")).unwrap(),
        "1\n-1\n2\n-2\n3\n-3\nrdma-lab: the program was ended by signal: 9 (SIGKILL)\n"
    );
    assert_eq!(status.code(), Some(137));
}

#[test]
fn a_stopped_child_is_no_harm_and_the_time_limit_keeps_what_was_printed() {
    let (_turn, folder) = (turn(), tempfile::tempdir().unwrap());
    // Without a session of its own, the script would get SIGHUP when the orphan ends.
    let script = "sleep 1000 & kill -STOP $!; (sleep 0.3 &); echo early; sleep 1000";
    let run = lab(folder.path()).args(["--time-limit", "3", "sh", "-c", script]).output().unwrap();
    assert_eq!(text(&run.stdout), "early\n");
    assert!(text(&run.stderr).ends_with("rdma-lab: stopped at the time limit of 3s\n"));
    assert_eq!(run.status.code(), Some(124));
}

#[test]
fn output_streams_and_a_signal_leaves_nothing_behind() {
    let (_turn, folder) = (turn(), tempfile::tempdir().unwrap());
    let mut command = lab(folder.path());
    command
        .env("TMPDIR", folder.path())
        .args(["sh", "-c", "echo running; sleep 1000"])
        .stdout(Stdio::piped());
    let mut run = command.spawn().unwrap();
    let mut line = String::new();
    BufReader::new(run.stdout.as_mut().unwrap()).read_line(&mut line).unwrap();
    assert_eq!(line, "running\n");
    let processes = fs::read_dir("/proc").unwrap().map(|entry| entry.unwrap().path());
    let parent = format!("PPid:\t{}\n", run.id());
    let children: Vec<_> = processes
        .filter(|process| {
            fs::read_to_string(process.join("status")).is_ok_and(|status| status.contains(&parent))
        })
        .collect();
    assert_eq!(children.len(), 1);

    kill_process(Pid::from_child(&run), Signal::TERM).unwrap();
    assert_eq!(run.wait().unwrap().signal(), Some(Signal::TERM.as_raw()));
    assert!(!children[0].exists());
    assert_eq!(fs::read_dir(folder.path()).unwrap().count(), 0);
}

#[test]
fn bad_input_gets_one_line_before_any_boot() {
    let (_turn, folder) = (turn(), tempfile::tempdir().unwrap());
    fs::File::create(folder.path().join("huge")).unwrap().set_len(1 << 40).unwrap();
    // Fetches the kernel if this test is the first, so that its notice is not among the lines below.
    lab(folder.path()).args(["--in=absent", "true"]).output().unwrap();
    for (arguments, status, cause) in [
        ("--frob true", 125, "unexpected argument '--frob'"),
        ("--guest", 125, "<PROGRAM>"),
        ("--kernel 5.4 true", 125, "6.12, 6.1"),
        ("--driver mlx5 true", 125, "rxe, siw"),
        ("--rails 0 true", 125, "1..=8"),
        ("--rails 9 true", 125, "1..=8"),
        ("--cpus 0 true", 125, "1..=64"),
        ("--memory 2048 true", 125, "at least 256M"),
        ("--memlock lots true", 125, "such as 64K"),
        ("--time-limit soon true", 125, "such as 90"),
        ("--user lab true", 125, "--user <UID>"),
        ("--env A true", 125, "expected NAME=VALUE"),
        ("--in absent true", 125, "\"absent\" into the guest: No such file"),
        ("--in huge true", 125, "a quarter of --memory"),
        ("--in /dev/zero true", 125, "neither a file nor a folder"),
        ("--out /proc/version true", 125, "a /proc of its own"),
        ("--out huge/file true", 125, "is not a folder"),
        ("--with absent true", 127, "cannot find the program \"absent\""),
        ("./huge", 127, "cannot find the program \"./huge\""),
    ] {
        let run = lab(folder.path()).args(arguments.split(' ')).output().unwrap();
        let message = text(&run.stderr);
        assert!(message.starts_with("rdma-lab: ") && message.contains(cause), "{arguments}: {message}");
        assert_eq!((message.lines().count(), run.status.code()), (1, Some(status)), "{arguments}: {message}");
    }
}

#[test]
fn missing_packages_are_named_in_one_line() {
    let folder = tempfile::tempdir().unwrap();
    let run = lab(folder.path()).env("PATH", folder.path()).arg(LAB).output().unwrap();
    let message = text(&run.stderr);
    assert!(message.contains("sudo apt-get install qemu-system-x86 busybox-static"), "{message}");
    assert_eq!((message.lines().count(), run.status.code()), (1, Some(125)));
}
