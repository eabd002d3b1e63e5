//! `offramp completions` and `offramp man`.

use anyhow::{Context, Result};
use clap::CommandFactory;

use crate::{Arguments, Status, terminal};

/// Print completions for a shell
#[derive(clap::Args)]
pub struct CompletionArguments {
    shell: clap_complete::Shell,
}

/// Print a man page
#[derive(clap::Args)]
pub struct ManArguments {
    /// A subcommand, such as scan [default: the page of offramp itself]
    subcommand: Option<String>,
}

/// The command line with its subcommands' descriptions, which are otherwise deferred along with their options.
pub fn described() -> clap::Command {
    let mut built = Arguments::command();
    built.build();
    Arguments::command().mut_subcommands(|subcommand| {
        let about = built.find_subcommand(subcommand.get_name()).and_then(clap::Command::get_about);
        subcommand.about(about.cloned().unwrap_or_default())
    })
}

pub fn completions(arguments: &CompletionArguments) -> Result<Status> {
    let mut script = Vec::new();
    clap_complete::generate(arguments.shell, &mut described(), "offramp", &mut script);
    terminal::print(&script)?;
    Ok(Status::Success)
}

pub fn man(arguments: &ManArguments) -> Result<Status> {
    let mut command = Arguments::command().disable_help_subcommand(true);
    command.build();
    if let Some(name) = &arguments.subcommand {
        command = command.find_subcommand(name).with_context(|| format!("there is no subcommand '{name}'"))?.clone();
    }
    let mut page = Vec::new();
    clap_mangen::Man::new(command).source(concat!("offramp ", env!("CARGO_PKG_VERSION"))).render(&mut page)?;
    terminal::print(&page)?;
    Ok(Status::Success)
}
