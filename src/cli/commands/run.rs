//! `abaci run`

use abaci_messages::message;
use std::{
    io::{self, IsTerminal},
    path::PathBuf,
};

use abaci_actors::Host;
use abaci_events::{GuestOptions, Question};
use clap::value_parser;

use crate::{
    cli::{
        client::{ApiRequest, Client},
        follow::{self, Ended},
        home::Home,
        remote,
        request::{self, FollowFlags, SentenceArguments},
    },
    error::{Error, Result},
    input, output,
    service::NewTask,
    settings,
};

const MAX_CORPUS_BYTES: u64 = 1 << 30;

#[derive(clap::Args, Default)]
pub struct Run {
    #[command(flatten)]
    pub arguments: SentenceArguments,
    #[command(flatten)]
    following: FollowFlags,
    /// Descriptions for the built-in engine, in place of derived ones; may be repeated
    #[arg(long, value_name = "FILE|DIR")]
    syzlang: Vec<PathBuf>,
    /// A syzkaller workdir whose corpus to start from; it is only read
    #[arg(long, value_name = "DIR")]
    workdir: Option<PathBuf>,
    /// How many guests fuzz [default: as many as the host has room for]
    #[arg(long, value_name = "N", value_parser = value_parser!(u32).range(settings::GUESTS))]
    guests: Option<u32>,
    /// The CPUs of each [default: 4, or fewer on a small host]
    #[arg(long, value_name = "N", value_parser = value_parser!(u32).range(settings::CPUS))]
    cpus: Option<u32>,
    /// The memory of each [default: 1024 for each CPU]
    #[arg(long, value_name = "MB", value_parser = value_parser!(u32).range(settings::MEMORY_MB))]
    memory: Option<u32>,
    /// Take no corpus from earlier tasks
    #[arg(long)]
    fresh: bool,
    /// Never corrupt the images of file systems
    #[arg(long)]
    valid_images: bool,
    /// Group the crashes, and neither reproduce nor bisect them
    #[arg(long)]
    no_analysis: bool,
}

impl Run {
    pub fn of(arguments: SentenceArguments) -> Self {
        Self { arguments, ..Self::default() }
    }

    pub async fn run(mut self, home: &Home) -> Result<()> {
        if home.server.is_some() {
            let ask = ApiRequest::post("/tasks", &self.wanted()?);
            return remote::run(&Client::open(home).await?, &ask).await;
        }
        let mut ended = self.follow(home, home.host()?).await?;
        if let Some(paths) = ended.task.question.as_ref().and_then(ask) {
            self.arguments.targets = paths;
            ended = self.follow(home, home.host()?).await?;
        }
        ended.print(home)
    }

    /// The request for a server. The server reads the sentence itself, with its own names for
    /// trees.
    fn wanted(&self) -> Result<NewTask> {
        let (arguments, options) = (&self.arguments, self.arguments.options());
        remote::refuse_flags(&[
            ("--config", arguments.tree.config.is_some()),
            ("--syzlang", !self.syzlang.is_empty()),
            ("--workdir", self.workdir.is_some()),
            ("sizing the guests", self.guests.or(self.cpus).or(self.memory).is_some()),
        ])?;
        Ok(NewTask {
            sentence: arguments.sentence.join(" "),
            repo: arguments.tree.repo.clone(),
            branch: arguments.branch.clone(),
            upstream: arguments.tree.upstream_as_given(),
            duration_secs: arguments.duration_secs()?,
            targets: options.targets,
            arch: options.arch,
            compiler: options.compiler,
            detector: options.detector,
            engine: options.engine,
            fault_injection: options.fault_injection,
            valid_images: self.valid_images,
            fresh: self.fresh,
            no_analysis: self.no_analysis,
            confirm: false,
            following: self.following.following()?,
        })
    }

    pub async fn follow(&self, home: &Home, host: Host) -> Result<Ended> {
        let (mut request, config) = (self.arguments.request(&host)?, self.arguments.tree.config()?);
        request.options.following = self.following.following()?;
        let syzlang =
            (!self.syzlang.is_empty()).then(|| request::syzlang(&self.syzlang)).transpose()?;
        let corpus =
            self.workdir.as_ref().map(|it| input::bytes(&it.join("corpus.db"), MAX_CORPUS_BYTES));
        let corpus = corpus.transpose()?;
        if corpus.is_some() {
            host.syzkaller().map_err(Error::of_flag)?;
        }

        let connection = home.connect_or_create().await?;
        request.config = connection.put(config).await?;
        let options = &mut request.options;
        options.syzlang =
            connection.put(syzlang.map(|it| serde_json::json!(it).to_string().into())).await?;
        options.syzkaller_corpus = connection.put(corpus).await?;
        options.guests =
            GuestOptions { count: self.guests, cpus: self.cpus, memory_mb: self.memory };
        options.valid_images = self.valid_images;
        (options.fresh, options.no_analysis) = (self.fresh, self.no_analysis);
        let task = follow::start(&connection, request).await?;
        follow::follow(host, &connection, task).await
    }
}

/// Asks the user at the terminal, and returns the paths of the candidate that they pick.
fn ask(question: &Question) -> Option<Vec<String>> {
    if question.candidates.is_empty() || !io::stdin().is_terminal() || !io::stderr().is_terminal() {
        return None;
    }
    let candidates = question.candidates.iter().map(|it| output::sentence(&it.text()));
    let listed = (1..).zip(candidates).map(|(number, it)| format!("\n  {number}. {it}"));
    let listed: String = listed.collect();
    let [text, prompt] = [&question.text, &message!(cli_which_candidate)].map(output::sentence);
    output::note(&format!(
        "{text}:{listed}
{prompt}"
    ));
    let number: usize = io::stdin().lines().next()?.ok()?.trim().parse().ok()?;
    Some(question.candidates.get(number.checked_sub(1)?)?.paths.clone())
}
