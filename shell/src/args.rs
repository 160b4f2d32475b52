//! The command line of the shell.

use std::path::PathBuf;

use widecol_flags::Connect;

/// Where to connect, and what to run.
#[derive(Clone, Debug, clap::Args)]
pub struct Args {
    #[command(flatten)]
    pub connect: Connect,

    #[command(flatten)]
    pub script: ScriptArgs,
}

/// What to run.
#[derive(Clone, Debug, Default, clap::Args)]
pub struct ScriptArgs {
    /// Show no banner or prompt, and stop at the first error with status 1
    #[arg(short, long)]
    pub noninteractive: bool,

    /// Print one JSON object on each line, for programs to read
    #[arg(long)]
    pub json: bool,

    /// A script to run. On a terminal and without -n, the prompt follows unless the script calls `exit`
    pub file: Option<PathBuf>,
}
