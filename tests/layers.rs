//! Holds the source to its architecture: imports lead down the layers and never round in a circle, and a public
//! type's name means one thing.

use proc_macro2::{Delimiter, TokenStream, TokenTree};
use std::collections::{BTreeMap, BTreeSet};
use std::path::Path;

/// From the top down. A module may import only from the rows below its own.
const LAYERS: &[&[&str]] = &[
    &["cli"],
    &["ui", "serve"],
    &["report", "editing"],
    &["improve"],
    &["review"],
    &["batch"],
    &["attempt"],
    &["agent", "runtime", "ledger"],
    &["lab"],
    &["stack"],
    &["outcome", "statistics", "guidance"],
    &["process", "files", "yaml", "http"],
    &["model"],
    &["diagnostic"],
];

/// A path from the root of the crate, such as `["runtime", "docker", "Docker"]`.
type ItemPath = Vec<String>;

/// The text of each source file that is not a test's, by the path of its module.
fn source_files() -> BTreeMap<ItemPath, String> {
    let source = Path::new(env!("CARGO_MANIFEST_DIR")).join("src");
    let mut files = BTreeMap::new();
    for entry in walkdir::WalkDir::new(&source) {
        let file = entry.unwrap().into_path();
        let name = file.strip_prefix(&source).unwrap().to_str().unwrap();
        let Some(name) = name.strip_suffix(".rs") else { continue };
        if ["lib", "main"].contains(&name) || name.contains("tests") {
            continue;
        }
        let module: ItemPath = name.trim_end_matches("/mod").split('/').map(str::to_owned).collect();
        files.insert(module, std::fs::read_to_string(&file).unwrap());
    }
    files
}

/// Every path in the crate that each source file names.
fn imports() -> BTreeMap<ItemPath, Vec<ItemPath>> {
    source_files().iter().map(|(module, text)| (module.clone(), paths_named(module, text))).collect()
}

/// The paths in one file that begin with `crate` or `super`, and those that it re-exports, each from the crate's root.
fn paths_named(module: &[String], text: &str) -> Vec<ItemPath> {
    let mut written = Vec::new();
    collect_paths(text.parse().unwrap(), &mut written);
    let from_root = |path: ItemPath| {
        let mut base = module.to_vec();
        for part in path {
            match part.as_str() {
                "crate" => base.clear(),
                "super" => base.truncate(base.len() - 1),
                "self" => {}
                _ => base.push(part),
            }
        }
        base
    };
    written.into_iter().map(from_root).collect()
}

fn collect_paths(stream: TokenStream, found: &mut Vec<ItemPath>) {
    let tokens: Vec<TokenTree> = stream.into_iter().collect();
    let word = |index: usize| tokens.get(index).map(ToString::to_string).unwrap_or_default();
    let mut index = 0;
    while index < tokens.len() {
        if word(index) == "mod" && word(index + 1) == "tests" {
            // Skips the body too. A unit test may use anything.
            index += 3;
        } else if word(index) == "pub" && word(index + 1) == "use" {
            index += 2 + read_path(&tokens[index + 2..], Vec::new(), found);
        } else if ["crate", "super"].contains(&word(index).as_str()) && word(index + 1) == ":" {
            index += read_path(&tokens[index..], Vec::new(), found);
        } else {
            if let TokenTree::Group(group) = &tokens[index] {
                collect_paths(group.stream(), found);
            }
            index += 1;
        }
    }
}

/// Reads `a::b::{c, d::e}` from the start of `tokens` as the paths that it stands for. Returns how many tokens it took.
fn read_path(tokens: &[TokenTree], mut path: ItemPath, found: &mut Vec<ItemPath>) -> usize {
    match tokens {
        [TokenTree::Ident(part), TokenTree::Punct(first), TokenTree::Punct(second), rest @ ..]
            if first.as_char() == ':' && second.as_char() == ':' =>
        {
            path.push(part.to_string());
            3 + read_path(rest, path, found)
        }
        [TokenTree::Ident(last), ..] => {
            path.push(last.to_string());
            found.push(path);
            1
        }
        [TokenTree::Group(list), ..] if list.delimiter() == Delimiter::Brace => {
            let tokens: Vec<TokenTree> = list.stream().into_iter().collect();
            for item in tokens.split(|token| token.to_string() == ",").filter(|item| !item.is_empty()) {
                read_path(item, path.clone(), found);
            }
            1
        }
        _ => {
            found.push(path);
            0
        }
    }
}

/// The file or folder beside `file` that defines what `path` names, following the re-exports of their parent.
fn sibling_behind(path: &ItemPath, file: &ItemPath, imports: &BTreeMap<ItemPath, Vec<ItemPath>>) -> Option<ItemPath> {
    let parent = &file[..file.len() - 1];
    let name = path.strip_prefix(parent)?.first()?;
    let direct = [parent, std::slice::from_ref(name)].concat();
    if imports.contains_key(&direct) {
        return Some(direct);
    }
    let is_reexport =
        |known: &&ItemPath| known.starts_with(parent) && known.len() > file.len() && known.last() == Some(name);
    Some(imports.get(parent)?.iter().find(is_reexport)?[..file.len()].to_vec())
}

/// The imports that are part of a circle: those whose target leads back to their source.
fn circles(edges: &BTreeSet<(ItemPath, ItemPath)>) -> Vec<String> {
    let leads_to = |start: &ItemPath, goal: &ItemPath| {
        let mut seen = BTreeSet::from([start]);
        let mut to_visit = vec![start];
        while let Some(file) = to_visit.pop() {
            for (_, next) in edges.iter().filter(|(from, _)| from == file) {
                if seen.insert(next) {
                    to_visit.push(next);
                }
            }
        }
        seen.contains(goal)
    };
    let in_circle = edges.iter().filter(|(from, to)| leads_to(to, from));
    in_circle.map(|(from, to)| format!("{} -> {}", from.join("/"), to.join("/"))).collect()
}

fn row_of(module: &str) -> usize {
    let row = LAYERS.iter().position(|row| row.contains(&module));
    row.unwrap_or_else(|| panic!("add `{module}` to LAYERS and to docs/architecture.md"))
}

#[test]
fn a_module_imports_only_from_the_layers_below_it() {
    let mut wrong = BTreeSet::new();
    for (file, paths) in imports() {
        for path in paths {
            if path[0] != file[0] && row_of(&path[0]) <= row_of(&file[0]) {
                wrong.insert(format!("{} imports {}", file.join("/"), path.join("::")));
            }
        }
    }
    assert!(wrong.is_empty(), "{wrong:#?}");
}

#[test]
fn the_files_of_a_module_do_not_import_each_other_in_a_circle() {
    let imports = imports();
    let mut edges = BTreeSet::new();
    for (file, paths) in &imports {
        // A file's imports count for each folder above it too.
        for depth in 1..=file.len() {
            let from = file[..depth].to_vec();
            for to in paths.iter().filter_map(|path| sibling_behind(path, &from, &imports)) {
                if to != from {
                    edges.insert((from.clone(), to));
                }
            }
        }
    }
    let circles = circles(&edges);
    assert!(circles.is_empty(), "{circles:#?}");
}

#[test]
fn only_the_command_line_names_a_concrete_runtime() {
    let concrete = ["Docker", "Host", "Kubernetes"];
    let mut users = BTreeSet::new();
    for (file, paths) in imports() {
        if paths.iter().any(|path| path[0] == "runtime" && path.get(1).is_some_and(|name| concrete.contains(&&**name)))
        {
            users.insert(file[0].clone());
        }
    }
    assert_eq!(Vec::from_iter(users), ["cli"]);
}

#[test]
fn no_public_type_name_means_two_things() {
    let mut files_by_name: BTreeMap<String, Vec<String>> = BTreeMap::new();
    for (module, text) in source_files() {
        for line in text.lines() {
            let mut words =
                line.split(|c: char| !c.is_alphanumeric()).filter(|word| !["", "crate", "super"].contains(word));
            if let (Some("pub"), Some("struct" | "enum" | "trait" | "type"), Some(name)) =
                (words.next(), words.next(), words.next())
                && !line.starts_with(' ')
            {
                files_by_name.entry(name.into()).or_default().push(module.join("/"));
            }
        }
    }
    files_by_name.retain(|_, files| files.len() > 1);
    // Each command has its own `Args`.
    assert_eq!(Vec::from_iter(files_by_name.keys()), ["Args"], "{files_by_name:#?}");
}

#[test]
fn imports_are_found_however_they_are_written() {
    let module = ["a".to_owned(), "b".to_owned()];
    let text = "use super::{c::{self, D}, E}; fn f() { dbg!(crate::g::h()); } mod tests { use crate::i; }";
    let paths: Vec<String> = paths_named(&module, text).iter().map(|path| path.join("::")).collect();
    assert_eq!(paths, ["a::c", "a::c::D", "a::E", "g::h"]);

    let edge = |from: &str, to: &str| (vec![from.to_owned()], vec![to.to_owned()]);
    let edges = [edge("top", "a"), edge("a", "b"), edge("b", "a"), edge("b", "bottom")];
    assert_eq!(circles(&edges.into()), ["a -> b", "b -> a"]);
}
