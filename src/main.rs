//! The `abaci` command.

mod chat;
mod cli;
mod error;
mod history;
mod input;
mod output;
mod render;
mod request_checks;
mod server;
mod service;
mod settings;

use std::{io::IsTerminal, process::ExitCode};

use clap::{CommandFactory, Parser, Subcommand};
use cli::{commands::*, home::Home};
use error::Result;
use tracing_subscriber::EnvFilter;

/// Takes a Linux kernel defect from one sentence to a verified fix.
#[derive(Parser)]
#[command(version)]
struct Arguments {
    #[command(flatten)]
    options: cli::home::Options,
    #[command(subcommand)]
    command: Command,
}

#[derive(Subcommand)]
enum Command {
    /// Fuzz what a sentence names, and take each crash to its cause and fix
    Run(run::Run),
    /// Show what a sentence means, and start nothing
    Plan(plan::Plan),
    /// Print syzlang for the interfaces of a part of a tree
    Describe(describe::Describe),
    /// Run the whole loop on a generated repository with planted defects
    Demo(demo::Demo),
    /// Analyse a crash that was found elsewhere
    Submit(submit::Submit),
    /// Try again to fix a bug, with the model that is set now
    Repair(repair::Repair),
    /// Verify your own patches for a bug
    TestPatch(test_patch::TestPatch),
    /// Open the pull request for a bug's patch
    Approve(approve::Approve),
    /// Continue a task that was interrupted
    Resume(resume::Resume),
    /// Start a task whose plan waits to be confirmed
    Confirm(confirm::Confirm),
    /// Answer a task's question, and go on with it
    Answer(answer::Answer),
    /// End a task permanently
    Cancel(cancel::Cancel),
    /// Retry a task's parked jobs
    Retry(retry::Retry),
    /// List the tasks
    Tasks,
    /// List or search the bugs
    Bugs(bugs::Bugs),
    /// Show a task or a bug, with its evidence
    Show(show::Show),
    /// Run the actors for every task, with the API, the pages and the chat bot
    Serve(serve::Serve),
    /// List the live workers with their actors, and the queues
    Workers,
    /// Print a new token for a user, or list or revoke tokens
    Token(token::Token),
    /// End a person's tokens, chat, subscriptions and invitations
    RemoveUser(remove_user::RemoveUser),
    /// Let a colleague read and discuss a task or a bug
    Invite(invite::Invite),
    /// Add to the discussion of a task or a bug, or print it
    Comment(comment::Comment),
    /// Have events or cards sent to a webhook, Slack, Feishu or DingTalk
    Subscribe(subscribe::Subscribe),
    /// Print the JSON Schema of events
    Schema(schema::Schema),
    /// Merge two bugs
    Merge(merge::Merge),
    /// Move crashes to a bug of their own, or undo a merge
    Split(split::Split),
    /// Mark a bug as fixed, so that its return is a regression
    Fixed(fixed::Fixed),
    /// Stop analysing a known bug, and send no more notifications about it
    Mute(mute::Mute),
    /// Sum up a release's test cycle
    Report(report::Report),
    /// Show what a task has covered, by file, function and line
    Coverage(coverage::Coverage),
    /// Print the log, one CloudEvent a line
    Events(events::Events),
    /// Rebuild the tasks and bugs from the log alone
    Replay(replay::Replay),
    /// Print the log with a seal, for an audit or as a backup
    Export(export::Export),
    /// Restore an export into an empty log
    Import(import::Import),
    /// Recover what is left of a damaged store
    Salvage,
    /// Check a history, and recompute its decisions
    Audit(audit::Audit),
    /// Show the causes of a bug's results, a task or an event
    Why(why::Why),
    /// Bring the cache and the artifacts within their quotas now
    Collect(collect::Collect),
    /// Give the title of the crash in each console log, and its place in the source
    Triage(triage::Triage),
    /// Say whether two console logs show one defect
    Same(same::Same),
    /// Find the commit where a command, however flaky, starts to fail
    Bisect(bisect::Bisect),
    /// List upstream's fixes of a commit, or all that a tree is missing
    Fixes(fixes::Fixes),
    /// Remember that a tree does not take some of upstream's commits
    Decline(decline::Decline),
    /// Write upstream's commits for a tree, as a mailbox or a new branch
    Backport(backport::Backport),
    /// Print the functions that a crash is about, and what they need
    Context(context::Context),
    /// Build or search the library of accepted fixes
    #[command(subcommand)]
    Patterns(patterns::Patterns),
    /// Measure how well the model repairs ten planted defects
    Score(score::Score),
    /// Say what is missing on this host, and how to get it
    Doctor,
    /// Print completions for a shell
    Completions(completions::Completions),
}

async fn dispatch(Arguments { options, command }: Arguments) -> Result<()> {
    let home = &Home::new(options)?;
    match command {
        Command::Run(command) => command.run(home).await,
        Command::Plan(command) => command.run(home).await,
        Command::Describe(command) => command.run(home),
        Command::Coverage(command) => command.run(home).await,
        Command::Demo(command) => command.run(home).await,
        Command::Submit(command) => command.run(home).await,
        Command::Resume(command) => command.run(home).await,
        Command::Cancel(command) => command.run(home).await,
        Command::Tasks => tasks::run(home).await,
        Command::Bugs(command) => command.run(home).await,
        Command::Workers => workers::run(home).await,
        Command::Confirm(command) => command.run(home).await,
        Command::Answer(command) => command.run(home).await,
        Command::Show(command) => command.run(home).await,
        Command::Events(command) => command.run(home).await,
        Command::Replay(command) => command.run(home).await,
        Command::Triage(command) => command.run(home),
        Command::Same(command) => command.run(home).await,
        Command::Merge(command) => command.run(home).await,
        Command::Split(command) => command.run(home).await,
        Command::Fixed(command) => command.run(home).await,
        Command::Bisect(command) => command.run(home).await,
        Command::Fixes(command) => command.run(home),
        Command::Decline(command) => command.run(home),
        Command::Backport(command) => command.run(home),
        Command::Repair(command) => command.run(home).await,
        Command::TestPatch(command) => command.run(home).await,
        Command::Approve(command) => command.run(home).await,
        Command::Context(command) => command.run(home),
        Command::Patterns(command) => command.run(home),
        Command::Score(command) => command.run(home).await,
        Command::Serve(command) => command.run(home).await,
        Command::Token(command) => command.run(home).await,
        Command::RemoveUser(command) => command.run(home).await,
        Command::Salvage => salvage::run(home).await,
        Command::Invite(command) => command.run(home).await,
        Command::Comment(command) => command.run(home).await,
        Command::Subscribe(command) => command.run(home).await,
        Command::Schema(command) => command.run(home),
        Command::Retry(command) => command.run(home).await,
        Command::Mute(command) => command.run(home).await,
        Command::Report(command) => command.run(home).await,
        Command::Export(command) => command.run(home).await,
        Command::Import(command) => command.run(home).await,
        Command::Audit(command) => command.run(home).await,
        Command::Why(command) => command.run(home).await,
        Command::Collect(command) => command.run(home).await,
        Command::Completions(command) => command.run(Arguments::command()),
        Command::Doctor => doctor::run(home).await,
    }
}

fn main() -> ExitCode {
    let arguments = Arguments::parse();
    let usual = match arguments.command {
        Command::Serve(_) => "abaci_actors=warn",
        _ => "abaci_actors::notify::sender=warn",
    };
    let filter = EnvFilter::try_from_env("ABACI_LOG").unwrap_or_else(|_| EnvFilter::new(usual));
    let is_terminal = std::io::stderr().is_terminal();
    tracing_subscriber::fmt()
        .with_env_filter(filter)
        .with_ansi(is_terminal)
        .with_writer(std::io::stderr)
        .init();
    match actix::System::new().block_on(dispatch(arguments)) {
        Ok(()) => ExitCode::SUCCESS,
        Err(error) => output::failure(&error),
    }
}
