//! Generates the bindings to libibverbs and librdmacm from the installed headers, links both, and sets
//! `cfg(linked)`. A build without that uses the committed bindings of `src/sys/loaded`.

fn main() {
    println!("cargo::rerun-if-changed=build.rs");
    println!("cargo::rerun-if-env-changed=DOCS_RS");
    println!("cargo::rerun-if-env-changed=SAFE_RDMA_HEADERS");
    println!("cargo::rustc-check-cfg=cfg(linked)");
    // docs.rs has no headers.
    #[cfg(all(feature = "verbs", not(feature = "runtime-loading")))]
    if std::env::var_os("DOCS_RS").is_none() {
        match verbs::generate() {
            Ok(()) => println!("cargo::rustc-cfg=linked"),
            // Only this workspace's `.cargo/config.toml` sets it.
            Err(message)
                if std::env::var_os("SAFE_RDMA_HEADERS").is_some_and(|value| value == "optional") =>
            {
                println!("cargo::warning={message}; until then, the libraries are loaded at run time");
                println!("cargo::rerun-if-changed=/usr/include");
            }
            Err(message) => println!("cargo::error={message}"),
        }
    }
}

#[cfg(all(feature = "verbs", not(feature = "runtime-loading")))]
mod verbs {
    use std::path::PathBuf;
    use std::{env, panic};

    const HEADER: &str = "src/sys/wrapper.h";

    fn install(what: &str, debian: &str, fedora: &str) -> String {
        format!("{what}: install {debian} (Debian, Ubuntu) or {fedora} (Fedora, RHEL)")
    }

    pub fn generate() -> Result<(), String> {
        println!("cargo::rerun-if-changed={HEADER}");
        let out = PathBuf::from(env::var_os("OUT_DIR").ok_or("OUT_DIR is not set")?);

        let mut includes = Vec::new();
        for name in ["libibverbs", "librdmacm"] {
            let library = pkg_config::Config::new().probe(name).map_err(|error| match error {
                pkg_config::Error::Command { .. } => {
                    install("pkg-config is missing", "pkg-config", "pkgconf")
                }
                pkg_config::Error::CrossCompilation => error.to_string().replace('\n', " "),
                _ => install(
                    &format!("the headers of {name} are missing"),
                    &format!("{name}-dev"),
                    "rdma-core-devel",
                ),
            })?;
            includes.extend(library.include_paths);
        }

        // bindgen panics when it cannot load libclang.
        panic::catch_unwind(bindgen::clang_version)
            .map_err(|_| install("libclang is missing", "libclang-dev", "clang-devel"))?;
        let shim = out.join("shim.c");
        bindgen::builder()
            .header(HEADER)
            .clang_args(includes.iter().map(|path| format!("-I{}", path.display())))
            .allowlist_item("_*(ibv|rdma|IBV|RDMA)_.*")
            .allowlist_type("verbs_context")
            .blocklist_function("__ibv_reg_mr.*")
            .prepend_enum_name(false)
            .derive_default(true)
            .derive_debug(false)
            .layout_tests(false)
            .generate_comments(false)
            .wrap_static_fns(true)
            .wrap_static_fns_suffix("__safe_rdma")
            .wrap_static_fns_path(&shim)
            .generate()
            .map_err(|error| {
                let what =
                    format!("the RDMA headers do not parse ({})", error.to_string().replace('\n', " "));
                install(
                    &what,
                    "libibverbs-dev, librdmacm-dev and libclang-dev",
                    "rdma-core-devel and clang-devel",
                )
            })?
            .write_to_file(out.join("bindings.rs"))
            .map_err(|error| error.to_string())?;
        cc::Build::new()
            .file(&shim)
            .include(".")
            .includes(&includes)
            .warnings(false)
            .try_compile("safe_rdma_shim")
            .map_err(|error| {
                install(&format!("the C shim does not build ({error})"), "build-essential", "gcc")
            })
    }
}
