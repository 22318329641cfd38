//! The bytes of bodies and of files. `released.rs` has whole frames.

use std::fs;
use std::io::IoSliceMut;

use rustix::io::{ReadWriteFlags, preadv2};

use crate::fixture::workspace;
use crate::store::Store;
use crate::wire::{self, CHUNK, MOST_NAME, MOST_SIZE, PAGE, PAGE_VERSION, Page, Reply, Request};

fn requests() -> Vec<(Request, &'static [u8])> {
    vec![
        (Request::Open { name: "ab".into() }, b"\x00\x02ab"),
        (Request::Read { handle: 1, index: 300 }, b"\x01\x01\xac\x02"),
        (Request::Create { name: "a".into(), size: 5 }, b"\x02\x01a\x05"),
        (Request::Write { handle: 1, index: 2, checksum: 3 }, b"\x03\x01\x02\x03"),
        (Request::Commit { handle: 1 }, b"\x04\x01"),
        (Request::Close { handle: 1 }, b"\x05\x01"),
        (Request::List { after: String::new() }, b"\x06\x00"),
        (Request::Delete { name: "a".into() }, b"\x07\x01a"),
        (Request::Status, b"\x08"),
    ]
}

fn replies() -> Vec<(Reply, &'static [u8])> {
    vec![
        (Reply::Failed("no".into()), b"\x00\x02no"),
        (Reply::Done, b"\x01"),
        (Reply::Opened { size: 5 }, b"\x02\x05"),
        (Reply::Filled { len: 1, checksum: 2 }, b"\x03\x01\x02"),
        (Reply::Status { free_buffers: 1, buffers: 2, open: 3 }, b"\x04\x01\x02\x03"),
    ]
}

const A_PAGE: &[u8] = b"\x01\x02\x01a\x01\x05\x01b\x00";

#[test]
fn version_1_of_the_bodies() {
    for (request, bytes) in requests() {
        assert_eq!(wire::encode(&request).unwrap(), bytes);
        assert_eq!(wire::decode::<Request>(bytes).unwrap(), request);
    }
    for (reply, bytes) in replies() {
        assert_eq!(wire::encode(&reply).unwrap(), bytes);
        assert_eq!(wire::decode::<Reply>(bytes).unwrap(), reply);
    }
    let page = vec![("a".into(), Some(5)), ("b".into(), None)];
    assert_eq!(wire::decode::<(u8, Page)>(A_PAGE).unwrap(), (PAGE_VERSION, page));
    let longest = vec![("n".repeat(MOST_NAME), Some(MOST_SIZE)); PAGE];
    assert!(wire::encode(&(PAGE_VERSION, longest)).unwrap().len() <= CHUNK);
}

#[test]
fn mangled_messages_are_refused_or_mean_one_thing() {
    fn check<T: serde::Serialize + serde::de::DeserializeOwned + PartialEq>(bytes: &[u8]) -> usize {
        let Ok(value) = wire::decode::<T>(bytes) else { return 0 };
        let again = wire::encode(&value).unwrap();
        assert!(again.len() <= bytes.len() && wire::decode::<T>(&again).unwrap() == value, "{bytes:?}");
        1
    }
    let mut seeds = vec![A_PAGE, b"\x01\xff\xff\xff\xff\xff\xff\xff\xff\x7f"];
    seeds.extend(requests().iter().map(|pair| pair.1).chain(replies().iter().map(|pair| pair.1)));
    let (mut random, mut accepted) = (fastrand::Rng::with_seed(1), 0);
    for _ in 0..10_000 {
        let mut bytes = random.choice(&seeds).unwrap().to_vec();
        for _ in 0..random.usize(1..4) {
            let start = random.usize(..=bytes.len());
            let end = random.usize(start..=bytes.len().min(start + 2));
            let byte = [0xff, random.u8(..10), random.u8(..)][random.usize(..3)];
            bytes.splice(start..end, vec![byte; [0, 1, 1, 9][random.usize(..4)]]);
        }
        accepted += check::<Request>(&bytes) + check::<Reply>(&bytes) + check::<(u8, Page)>(&bytes);
    }
    assert!((100..9000).contains(&accepted), "{accepted}");
}

#[test]
fn version_1_of_a_file_and_any_damage_to_it() {
    const FILE: &[u8] = b"123456789\xcb\xf4\x39\x26\0\0\0\0\0\0\0\x09\xe8\xb7\xbe\x43OBJSTOR\x01";
    let home = workspace();
    let (store, path) = (Store::new(home.path()).unwrap(), home.path().join("objects/61"));
    let upload = store.create("a".into(), 9).unwrap();
    upload.write(0, b"123456789", 0xcbf4_3926).unwrap();
    assert_eq!(store.list("").unwrap(), []);
    store.commit(upload).unwrap();
    assert_eq!(
        (fs::read(&path).unwrap(), store.list("").unwrap()),
        (FILE.into(), vec![("a".into(), Some(9))])
    );

    let intact = |bytes: &[u8]| {
        fs::write(&path, bytes).unwrap();
        let mut room = [0; 64];
        let read = store.open("a").and_then(|object| object.read(0, &mut room));
        read.is_ok_and(|(len, checksum)| crc32fast::hash(&room[..len]) == checksum)
    };
    assert!(intact(FILE));
    fs::rename(&path, path.with_file_name("62")).unwrap();
    assert!(store.open("b").is_err());
    store.delete("b").unwrap();
    for bit in 0..FILE.len() * 8 {
        let mut bytes = FILE.to_vec();
        bytes[bit / 8] ^= 1 << (bit % 8);
        assert!(!intact(&bytes) && !intact(&FILE[..bit / 8]), "bit {bit}");
    }
    intact(&[&FILE[..FILE.len() - 1], &[2]].concat());
    assert_eq!(store.open("a").err().unwrap().to_string(), "its file has version 2, and this server reads 1");
}

#[test]
fn a_read_from_the_cache_gives_the_whole_chunk_or_nothing() {
    let home = workspace();
    let (store, data) = (Store::new(home.path()).unwrap(), vec![7; 3 << 12]);
    let (upload, checksum) = (store.create("a".into(), data.len() as u64).unwrap(), crc32fast::hash(&data));
    upload.write(0, &data, checksum).unwrap();
    store.commit(upload).unwrap();
    let (object, mut room) = (store.open("a").unwrap(), vec![0; data.len()]);

    // Some file systems, such as tmpfs, do not take the flag.
    let file = fs::File::options().read(true).write(true).open(home.path().join("objects/61")).unwrap();
    let is_taken = preadv2(&file, &mut [IoSliceMut::new(&mut [0])], 0, ReadWriteFlags::NOWAIT).is_ok();
    assert_eq!(object.read_cached(0, &mut room), is_taken.then_some((data.len(), checksum)));
    assert_eq!(room == data, is_taken);
    assert_eq!(object.read_cached(1, &mut room), None);
    file.set_len(data.len() as u64 + 3).unwrap();
    assert_eq!(object.read_cached(0, &mut room), None);
    assert!(object.read(0, &mut room).is_err());
}
