//! Follows `docs/tutorial.md` as a reader would, and fails where labctl does not do what the page shows.
//!
//! The language of each fenced block says what to do with it:
//!
//! - `console`: run each line that begins with `$ `. It must exit 0 and print the lines shown below it.
//! - `sh`: nothing, since it needs a key or a browser.
//! - any other: write it to the file that the text before it names last, as in "Write `plans/night.yaml`:".

use crate::support::{Background, Lab, Target, wait_for};
use std::collections::BTreeMap;

const TUTORIAL: &str = include_str!("../../docs/tutorial.md");

/// Stands in shown output for any text.
const WILDCARD: &str = "…";

/// For each id that begins a shown line, the id that began that line in this run.
type RealIds = BTreeMap<String, String>;

/// The last part makes as many attempts as all the others, and `improve.rs` runs its example too.
const LAST_HEADING: &str = "## 6. ";

#[test]
fn every_command_prints_what_the_tutorial_shows() {
    follow(TUTORIAL.split_once(LAST_HEADING).unwrap().0);
}

#[test]
#[ignore = "run by scripts/matrix"]
fn the_whole_tutorial_ends_with_a_patch() {
    follow(TUTORIAL);
}

fn follow(tutorial: &str) {
    let Some(lab) = Lab::empty(Target::Docker) else { return };
    let mut real_ids = RealIds::new();
    let parts: Vec<&str> = tutorial.split("```").collect();
    for pair in parts.chunks_exact(2) {
        let (language, block) = pair[1].split_once('\n').unwrap();
        match language {
            "console" => run_block(&lab, block, &mut real_ids),
            "sh" => {}
            _ => lab.write(file_named_by(pair[0]), block),
        }
    }
    assert!(!real_ids.is_empty(), "the tutorial showed no results");
    wait_for("the last workers to be removed", || lab.leftovers().is_empty());
}

fn file_named_by(text: &str) -> &str {
    let named = text.trim_end().strip_suffix("`:").and_then(|rest| rest.rsplit('`').next());
    named.unwrap_or_else(|| panic!("this text should end with the name of the file that follows it:\n{text}"))
}

fn run_block(lab: &Lab, block: &str, real_ids: &mut RealIds) {
    let commands = block.strip_prefix("$ ").expect("a console block begins with a command");
    for command_and_output in commands.split("\n$ ") {
        let (command, shown) = command_and_output.split_once('\n').unwrap_or((command_and_output, ""));
        let command = real_ids.iter().fold(command.to_owned(), |command, (id, real)| command.replace(id, real));
        let printed = run_in_shell(lab, &command);
        assert_shown_lines_appear(&command, shown, &printed, real_ids);
    }
}

/// Returns stdout and stderr together.
fn run_in_shell(lab: &Lab, command: &str) -> String {
    // `wrapped` puts the path of the labctl under test after the script, where the shell calls it `$0`.
    let script = format!("labctl() {{ \"$0\" \"$@\"; }}\n{command}");
    let ran = Background::start(lab.wrapped(&["sh", "-c", &script], "", &[])).finish();
    let printed = ran.stdout + &ran.stderr;
    assert_eq!(ran.status, 0, "`{command}` failed:\n{printed}");
    printed
}

/// Each shown line needs a printed line of its own, in any order.
fn assert_shown_lines_appear(command: &str, shown: &str, printed: &str, real_ids: &mut RealIds) {
    let mut unmatched: Vec<String> = printed.lines().map(without_padding).collect();
    for line in shown.lines().map(without_padding).filter(|line| !line.is_empty() && line != WILDCARD) {
        let pattern = with_ids_as_wildcards(&line);
        let Some(position) = unmatched.iter().position(|candidate| matches(&pattern, candidate)) else {
            panic!("the tutorial shows\n{line}\nbut `{command}` printed\n{printed}");
        };
        let real_line = unmatched.remove(position);
        if is_id(first_word(&line)) {
            real_ids.insert(first_word(&line).into(), first_word(&real_line).into());
        }
    }
}

fn without_padding(line: &str) -> String {
    line.split_whitespace().collect::<Vec<_>>().join(" ")
}

fn first_word(line: &str) -> &str {
    line.split(' ').next().unwrap()
}

/// Whether this has the form of the id of an attempt, a batch, a trial or a worker.
fn is_id(word: &str) -> bool {
    let is_id_character = |c: char| (c.is_ascii_digit() || c.is_ascii_lowercase()) && !"ilou".contains(c);
    word.len() == 10 && word.starts_with(['a', 'b', 't', 'w']) && word.chars().all(is_id_character)
}

fn with_ids_as_wildcards(line: &str) -> String {
    let ids = line.split(|c: char| !c.is_alphanumeric()).filter(|word| is_id(word));
    ids.fold(line.to_owned(), |line, id| line.replace(id, WILDCARD))
}

fn matches(pattern: &str, line: &str) -> bool {
    let Some((start, rest_of_pattern)) = pattern.split_once(WILDCARD) else { return pattern == line };
    let Some(rest) = line.strip_prefix(start) else { return false };
    (0..=rest.len()).filter_map(|skipped| rest.get(skipped..)).any(|tail| matches(rest_of_pattern, tail))
}
