//! `labctl schema`, `completions`, `man` and `reference` print descriptions of labctl's own files and commands.

use super::{Cli, ExitStatus};
use crate::diagnostic::{ErrorContext, Result};
use crate::{editing, ui};
use clap::CommandFactory;

/// The column at which help is wrapped, so that the output does not depend on the terminal.
const HELP_WIDTH: usize = 110;

#[derive(clap::Subcommand)]
pub enum ManualCommand {
    /// Print the JSON Schema for one kind of YAML file, with which an editor can check it
    Schema {
        /// The kind of file
        kind: editing::SchemaKind,
    },
    /// Print a script that lets your shell complete labctl's commands and flags
    #[command(after_help = "Example:\n  labctl completions zsh >~/.zfunc/_labctl")]
    Completions {
        /// The shell that you use
        shell: clap_complete::Shell,
    },
    /// Print the man page
    #[command(after_help = "Example:\n  labctl man >labctl.1 && man ./labctl.1")]
    Man,
    /// Print docs/reference.md
    #[command(hide = true)]
    Reference,
}

pub fn run(command: &ManualCommand) -> Result<ExitStatus> {
    let text = match command {
        ManualCommand::Schema { kind } => format!("{:#}", kind.schema()),
        ManualCommand::Completions { shell } => completion_script(*shell),
        ManualCommand::Man => man_page()?,
        ManualCommand::Reference => markdown_reference(),
    };
    ui::print(text.trim_end());
    Ok(ExitStatus::Done)
}

fn completion_script(shell: clap_complete::Shell) -> String {
    let mut script = Vec::new();
    clap_complete::generate(shell, &mut Cli::command(), "labctl", &mut script);
    String::from_utf8_lossy(&script).into_owned()
}

/// One man page in roff, with a section for each command.
fn man_page() -> Result<String> {
    let labctl = root_command();
    let mut overview = Vec::new();
    clap_mangen::Man::new(labctl.clone()).render(&mut overview).doing("write the man page")?;
    let mut page = String::from_utf8_lossy(&overview).into_owned();
    for (name, command) in all_commands(&labctl) {
        // In roff, `\e` is a backslash, and `\&` keeps a line that starts with a dot from being read as a request.
        let help = help_without_common_options(command).replace('\\', "\\e").replace('\n', "\n\\&");
        page += &format!(".SH \"LABCTL {}\"\n.nf\n{help}\n.fi\n", name.to_uppercase());
    }
    Ok(page)
}

/// The text of docs/reference.md: the help of labctl and of each command.
fn markdown_reference() -> String {
    let labctl = root_command();
    let section = |name: &str, help: String| format!("## {name}\n\n```text\n{}\n```\n", help.trim_end());
    let mut sections = vec![section("labctl", labctl.clone().render_help().to_string())];
    for (name, command) in all_commands(&labctl) {
        sections.push(section(&name, help_without_common_options(command)));
    }
    format!("# Command reference\n\nMade by `just reference` from the commands' own help.\n\n{}", sections.join("\n"))
}

/// clap's description of the whole command line, ready to render help from.
fn root_command() -> clap::Command {
    let mut command = Cli::command().disable_help_subcommand(true).term_width(HELP_WIDTH);
    command.build();
    command
}

/// Each command by its whole name, such as `findings`, followed by its subcommands, such as `findings merge`.
fn all_commands(labctl: &clap::Command) -> Vec<(String, &clap::Command)> {
    let mut commands = Vec::new();
    for command in visible_subcommands(labctl) {
        let name = command.get_name();
        commands.push((name.to_owned(), command));
        commands.extend(visible_subcommands(command).map(|inner| (format!("{name} {}", inner.get_name()), inner)));
    }
    commands
}

fn visible_subcommands(command: &clap::Command) -> impl Iterator<Item = &clap::Command> {
    command.get_subcommands().filter(|subcommand| !subcommand.is_hide_set())
}

fn help_without_common_options(command: &clap::Command) -> String {
    let mut command = command.clone().term_width(HELP_WIDTH).mut_args(|argument| {
        let is_common = argument.is_global_set() || argument.get_id() == "help";
        argument.hide(is_common)
    });
    command.render_help().to_string().lines().map(str::trim_end).collect::<Vec<_>>().join("\n")
}
