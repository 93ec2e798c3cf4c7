//! What the tests share: a throwaway lab, ways to run programs and wait for them, and macros that repeat a test on
//! each runtime.

mod certificate;
mod cluster;
mod fake_engine;
mod lab;
mod night;
mod outside;
mod process;
mod reviewing;
mod scripts;
mod terminal;

pub use certificate::Certificate;
pub use cluster::Namespace;
pub use fake_engine::use_fake_engine;
pub use lab::{Lab, Tally, Target, fixture};
pub use night::HOSTILE;
pub use outside::{KEY, Outside, run_server};
pub use process::{Background, CommandOutput, docker, holds_within, is_running, kubectl, wait_for, wait_for_some};
pub use scripts::{AWAIT_RELEASE, FETCH, HANG, fetch_when_released, unique_sleep};
pub use terminal::Terminal;

use std::path::{Path, PathBuf};

/// Whether `scripts/test` found `need`, such as `docker` or `node`, on the machine.
///
/// If it did not, this prints that the calling test is skipped, or fails it in CI.
pub fn has(need: &str) -> bool {
    let found = std::env::var("LABCTL_TEST_HAS").unwrap_or_default().split(' ').any(|name| name == need);
    if !found {
        let test = std::thread::current().name().unwrap_or_default().to_owned();
        assert!(std::env::var_os("CI").is_none(), "{test} needs {need}, and in CI a skip is a failure");
        // Straight to the stream, since the harness hides what a passing test prints.
        let line = format!("SKIPPED {test}: it needs {need}; see scripts/test\n");
        std::io::Write::write_all(&mut std::io::stderr(), line.as_bytes()).unwrap();
    }
    found
}

/// A `Lab::neutral` on the named `Target`. Returns from the test if the machine lacks that runtime.
macro_rules! lab {
    ($target:ident) => {
        match $crate::support::Lab::neutral($crate::support::Target::$target) {
            Some(lab) => lab,
            None => return,
        }
    };
}

/// Makes a test of each listed function on each listed target. The functions take a `&Lab`.
///
/// `on_each!([docker: Docker], [starts])` makes the test `docker::starts`. An attribute before a target, such as
/// `#[ignore]`, goes on each of its tests.
macro_rules! on_each {
    ([$($(#[$attribute:meta])? $module:ident: $target:ident),*], $tests:tt) => {
        $(on_each!(@module $module, $target, [$($attribute)?], $tests);)*
    };
    (@module $module:ident, $target:ident, $attributes:tt, [$($test:ident),* $(,)?]) => {
        mod $module {
            $(on_each!(@test $test, $target, $attributes);)*
        }
    };
    (@test $test:ident, $target:ident, [$($attribute:meta)?]) => {
        #[test]
        $(#[$attribute])?
        fn $test() {
            super::$test(&lab!($target));
        }
    };
}

/// `on_each!` for all the runtimes.
///
/// A Pod is slow to start, so Kubernetes is left to `scripts/matrix`.
macro_rules! on_every_runtime {
    ($($test:ident),* $(,)?) => {
        on_each!(
            [docker: Docker, bubblewrap: Bubblewrap, rootless_bubblewrap: RootlessBubblewrap, process: Process, #[ignore = "run by scripts/matrix"] kubernetes: Kubernetes],
            [$($test),*]
        );
    };
}

#[track_caller]
pub fn assert_contains(text: &str, parts: &[&str]) {
    for part in parts {
        assert!(text.contains(part), "expected `{part}` in:\n{text}");
    }
}

/// One field of each object, as text.
pub fn column(objects: &[serde_json::Value], field: &str) -> Vec<String> {
    objects.iter().map(|object| text(&object[field])).collect()
}

/// A JSON string without its quotes, or any other value as JSON.
pub fn text(value: &serde_json::Value) -> String {
    value.as_str().map_or_else(|| value.to_string(), str::to_owned)
}

/// Every regular file below `folder`.
pub fn files_below(folder: &Path) -> Vec<PathBuf> {
    let entries = walkdir::WalkDir::new(folder).into_iter().map(Result::unwrap);
    entries.filter(|entry| entry.file_type().is_file()).map(walkdir::DirEntry::into_path).collect()
}

/// The files below `folder` in which `secret` appears.
pub fn files_containing(folder: &Path, secret: &str) -> Vec<PathBuf> {
    let mut files = files_below(folder);
    files.retain(|file| String::from_utf8_lossy(&std::fs::read(file).unwrap()).contains(secret));
    files
}
