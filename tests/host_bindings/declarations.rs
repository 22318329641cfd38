//! Layouts, constants and signatures. Each becomes a line of a program that compiles only if the two
//! bindings agree. Newer headers may have more items, and more fields where a struct grows.

use std::collections::BTreeSet;
use std::process::Command;
use std::{env, fs};

use crate::bindings::{pthread_cond_t, pthread_mutex_t};

const INSTALLED: &str = include_str!(concat!(env!("OUT_DIR"), "/bindings.rs"));
const CONSTANTS: &str = include_str!("../../src/sys/loaded/generated/constants.rs");
const TYPES: &str = include_str!("../../src/sys/loaded/generated/types.rs");
const EXPORTED: &str = include_str!("../../src/sys/loaded/generated/functions.rs");
const INLINE: &str = include_str!("../../src/sys/loaded/inline.rs");

/// The name after each `keyword` in `source`, and all the text behind it.
fn items<'a>(source: &'a str, keyword: &'a str) -> impl Iterator<Item = (&'a str, &'a str)> {
    source.match_indices(keyword).map(move |(start, _)| {
        let rest = &source[start + keyword.len()..];
        rest.split_at(rest.find(|c: char| !c.is_alphanumeric() && c != '_').unwrap())
    })
}

fn before<'a>(text: &'a str, ends: &[char]) -> &'a str {
    text.split(ends).next().unwrap()
}

/// The name and signature of each committed function.
fn functions(source: &'static str) -> impl Iterator<Item = (&'static str, &'static str)> {
    let is_of_c = |name: &str| name.contains("ibv_") || name.starts_with("rdma_");
    (items(source, "    fn ").filter(move |(name, _)| is_of_c(name)))
        .map(|(name, rest)| (name, before(rest, &[';', '='])))
}

pub fn inline_functions() -> BTreeSet<&'static str> {
    functions(INLINE).map(|(name, _)| name).collect()
}

/// Whether the committed bindings were made from the installed release, so that nothing may differ.
fn is_same_release() -> bool {
    let output = Command::new("pkg-config").args(["--modversion", "libibverbs"]).output().unwrap();
    assert!(output.status.success());
    TYPES.contains(&format!("libibverbs {}. ", String::from_utf8(output.stdout).unwrap().trim()))
}

/// Assertions on one struct or union. A type's own name stands for the installed one.
fn layout_checks(name: &str, body: &str, is_exact: bool) -> Vec<String> {
    let relation = if is_exact { "==" } else { "<=" };
    let mut checks = vec![
        format!("const _: () = assert!(size_of::<ours::{name}>() {relation} size_of::<{name}>());"),
        format!("const _: () = assert!(align_of::<ours::{name}>() == align_of::<{name}>());"),
    ];
    for field in body.split("pub ").skip(1) {
        let (field, kind) = field.trim_end().trim_end_matches(',').split_once(':').unwrap();
        // This one grows at its front.
        let place = |name: &str| match name.ends_with("verbs_context") {
            true => format!("offset_of!({name}, context) - offset_of!({name}, {field})"),
            false => format!("offset_of!({name}, {field})"),
        };
        checks.push(format!(
            "const _: () = assert!({} == {});",
            place(&format!("ours::{name}")),
            place(name)
        ));
        checks.push(format!("const _: fn({name}) -> {kind} = |all| unsafe {{ all.{field} }};"));
    }
    checks
}

/// Compiles the checks of these constants, types and functions, and returns how many there were.
fn compare(constants: &str, types: &str, signatures: &[(&str, &str)]) -> Result<usize, String> {
    let (mut checks, is_exact) = (Vec::new(), is_same_release());
    for (name, _) in items(constants, "pub const ") {
        // A mask of all known flags gains bits.
        checks.push(match !is_exact && name == "IBV_CREATE_CQ_SUP_WC_FLAGS" {
            true => format!("const _: () = assert!(ours::{name} & !{name} == 0);"),
            false => format!("const _: () = assert!(ours::{name} == {name});"),
        });
    }
    // bindgen's numbers for unnamed enums depend on the C library's headers.
    for (name, _) in items(types, "pub type ").filter(|(name, _)| !name.starts_with('_')) {
        checks.push(format!("const _: fn(ours::{name}) -> {name} = |same| same;"));
    }
    for (name, rest) in items(types, "pub struct ").chain(items(types, "pub union ")) {
        checks.extend(layout_checks(name, before(rest, &['}']), is_exact));
    }
    for (name, signature) in signatures {
        checks.push(format!("const _: unsafe extern \"C\" fn{signature} = {name};"));
    }

    let opaque = |name, size, align| {
        format!("#[derive(Clone, Copy)] #[repr(C, align({align}))] pub struct {name}([u8; {size}]);")
    };
    let mutex = opaque("pthread_mutex_t", size_of::<pthread_mutex_t>(), align_of::<pthread_mutex_t>());
    let condition = opaque("pthread_cond_t", size_of::<pthread_cond_t>(), align_of::<pthread_cond_t>());
    let program = format!(
        "macro_rules! zeroed_by_default {{ ($($name:ident),*) => {{}} }}
        mod ours {{
            {mutex} {condition}
            pub use generated::{{constants::*, types::*}};
            mod generated {{ pub mod constants {{\n{constants}}} pub mod types {{\n{types}}} }}
        }}
        mod installed {{ {INSTALLED} }}
        use {{installed::*, std::ffi::*, std::mem::offset_of}};
        {}",
        checks.join("\n")
    );
    let folder = tempfile::tempdir().unwrap();
    fs::write(folder.path().join("checks.rs"), program).unwrap();
    let output = Command::new(env::var_os("RUSTC").unwrap_or_else(|| "rustc".into()))
        .args(["--edition=2024", "--crate-type=lib", "--emit=metadata", "-Awarnings", "--out-dir"])
        .args([folder.path(), &folder.path().join("checks.rs")])
        .output()
        .unwrap();
    if output.status.success() {
        Ok(checks.len())
    } else {
        Err(String::from_utf8_lossy(&output.stderr).into())
    }
}

#[test]
fn layouts_constants_and_signatures_are_those_of_the_headers() {
    let signatures: Vec<_> = functions(EXPORTED).chain(functions(INLINE)).collect();
    let count = compare(CONSTANTS, TYPES, &signatures).unwrap_or_else(|errors| panic!("{errors}"));
    let declared = CONSTANTS.matches("pub ").count() + TYPES.matches("pub ").count();
    assert!(count > declared, "only {count} checks for {declared} items and fields");
}

#[test]
fn a_wrong_declaration_is_noticed() {
    let constants = CONSTANTS.replace("IBV_QPT_UD: ibv_qp_type = 4", "IBV_QPT_UD: ibv_qp_type = 5");
    let types =
        TYPES.replace("pub sl: u8,\n    pub dlid_path_bits: u8,", "pub dlid_path_bits: u8, pub sl: u8,");
    let errors = compare(&constants, &types, &[("ibv_inc_rkey", "(rkey: u64) -> u32")]).unwrap_err();
    for expected in ["ours::IBV_QPT_UD", "offset_of!(ours::ibv_wc, sl)", "= ibv_inc_rkey"] {
        assert!(errors.contains(expected), "no word of {expected} in: {errors}");
    }
}

/// Cargo may turn `runtime-loading` on for a crate that uses any of them.
#[test]
fn every_item_of_the_same_release_is_committed() {
    let keywords = ["pub const ", "pub type ", "pub struct ", "pub union ", "pub fn ", "    fn "];
    let names = |source| -> BTreeSet<_> {
        let all = keywords.iter().flat_map(|keyword| items(source, keyword)).map(|(name, _)| name);
        all.filter(|name| ["ibv_", "rdma_", "IBV_", "RDMA_"].iter().any(|part| name.contains(part))).collect()
    };
    let committed: BTreeSet<_> = [CONSTANTS, TYPES, EXPORTED, INLINE].into_iter().flat_map(names).collect();
    let installed = names(INSTALLED);
    let mut differences: Vec<_> = committed.difference(&installed).collect();
    if is_same_release() {
        differences.extend(installed.difference(&committed));
    }
    assert!(differences.is_empty(), "only one of the two has {differences:?}");
}
