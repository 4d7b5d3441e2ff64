//! `abaci run`

use abaci_messages::message;
use std::{
    io::{self, IsTerminal},
    path::PathBuf,
};

use abaci_actors::Host;
use abaci_events::{Artifact, GuestOptions, Question, Request, SeriesRequest, SeriesSource};
use abaci_rules::{
    ResolvedRequest,
    intent::sentence::{self, SeriesWords},
};
use clap::value_parser;

use crate::{
    cli::{
        ci_reports::CiFlags,
        client::{ApiRequest, Client},
        connection::Connection,
        follow::{self, Ended},
        home::Home,
        remote,
        request::{self, FollowFlags, SentenceArguments},
        series::{Checkout, Prepared, SeriesFlags},
    },
    error::{Error, Result},
    input, output,
    request_checks::{misread, with_series},
    service::NewTask,
    settings,
};

const MAX_CORPUS_BYTES: u64 = 1 << 30;

#[derive(clap::Args, Default)]
#[command(mut_arg("sentence", |it| it.required_unless_present("changes")))]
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
    /// Have the server make the plan, and leave it for `abaci confirm`
    #[arg(long, conflicts_with_all = ["exit_code", "junit", "sarif"])]
    hold: bool,
    #[command(flatten)]
    series: SeriesFlags,
    #[command(flatten)]
    ci: CiFlags,
}

impl Run {
    pub fn of(arguments: SentenceArguments) -> Self {
        Self { arguments, ..Self::default() }
    }

    pub async fn run(mut self, home: &Home) -> Result<()> {
        self.ci.clear_reports()?;
        if self.arguments.sentence.is_empty() {
            self.arguments.sentence.push(output::sentence(&message!(series_sentence)));
        }
        if home.server.is_some() {
            let ask = ApiRequest::post("/tasks", &self.wanted(home)?);
            if self.hold {
                return remote::plan(&Client::open(home).await?, &ask).await;
            }
            let ended = remote::run(&Client::open(home).await?, &ask).await?;
            return self.ci.finish(ended.verdict(), ended.check());
        } else if self.hold {
            return Err(Error::usage("--hold needs a server", "see the plan with `abaci plan`"));
        }
        let host = home.host()?;
        let (connection, mut request) = self.request(home, &host).await?;
        let task = follow::start(&connection, request.clone()).await?;
        let mut ended = follow::follow(host, &connection, task).await?;
        if let Some(paths) = ended.task.question.as_ref().and_then(ask) {
            (request.options.targets, request.options.answers) = (paths, Some(task));
            let task = follow::start(&connection, request).await?;
            ended = follow::follow(home.host()?, &connection, task).await?;
        }
        self.ci.finish(ended.task.verdict.as_ref(), ended.print(home))
    }

    /// The request for a server. The server reads the sentence itself, with its own names for
    /// trees.
    fn wanted(&self, home: &Home) -> Result<NewTask> {
        let (arguments, options) = (&self.arguments, self.arguments.options());
        remote::refuse_flags(&[
            ("--config", arguments.tree.config.is_some()),
            ("--syzlang", !self.syzlang.is_empty()),
            ("--workdir", self.workdir.is_some()),
            ("sizing the guests", self.guests.or(self.cpus).or(self.memory).is_some()),
        ])?;
        let (sentence, mut branch, mut mailbox) =
            (arguments.sentence.join(" "), arguments.branch.clone(), None);
        let said = sentence::read(&sentence).unwrap_or_default();
        // "The last commit" is that of the server's tree, but "my last commit" is in this checkout.
        let own =
            said.series.filter(|it| !matches!(it, SeriesWords::LastCommits { is_own: false, .. }));
        self.ci.check(self.series.are_given() || said.series.is_some())?;
        if let Some(given) = self.series.given(own)? {
            let (checkout, revision) =
                (Checkout::current(&home.cache)?, branch.as_ref().or(said.revision.as_ref()));
            let (prepared, base) =
                given.prepare(checkout.as_ref(), revision.map(String::as_str), true)?;
            if let Prepared::Mailbox(text) | Prepared::Uncommitted(text) = prepared {
                mailbox = Some(String::from_utf8_lossy(&text).into_owned());
            }
            branch = base.or(branch);
        }
        Ok(NewTask {
            sentence,
            mailbox,
            base: None,
            pull_request: self.series.pull_request,
            repo: arguments.tree.repo.clone(),
            branch,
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
            confirm: self.hold,
            following: self.following.following()?,
        })
    }

    pub async fn follow(&self, home: &Home, host: Host) -> Result<Ended> {
        let (connection, request) = self.request(home, &host).await?;
        let task = follow::start(&connection, request).await?;
        follow::follow(host, &connection, task).await
    }

    /// Reads the series that the flags or the sentence name, and sets the repository and the revision
    /// that it implies.
    fn prepare_series(
        &self,
        home: &Home,
        host: &Host,
        request: &mut Request,
    ) -> Result<Option<Prepared>> {
        let resolved = resolve(request, host)?;
        let Some(given) = self.series.given(resolved.series)? else { return Ok(None) };
        let checkout = match &resolved.repo {
            Some(repo) => Checkout::at(repo.as_ref(), &home.cache),
            None => Checkout::current(&home.cache)?,
        };
        if resolved.repo.is_none() {
            request.repo = checkout.as_ref().map(|it| it.path.display().to_string());
        }
        let (prepared, revision) =
            given.prepare(checkout.as_ref(), resolved.revision.as_deref(), false)?;
        request.revision = revision.or(request.revision.take());
        Ok(Some(prepared))
    }

    /// Checks all input, and only then stores the files that the request refers to.
    async fn request(&self, home: &Home, host: &Host) -> Result<(Connection, Request)> {
        let (mut request, config) = (self.arguments.request(host)?, self.arguments.tree.config()?);
        request.options.following = self.following.following()?;
        request.options.no_analysis = self.no_analysis;
        let (source, series_text) = match self.prepare_series(home, host, &mut request)? {
            None => (None, None),
            Some(Prepared::Commits { base }) => (Some(SeriesSource::Commits { base }), None),
            Some(Prepared::Mailbox(text)) => {
                (Some(SeriesSource::Mailbox { mails: Artifact::of(&text) }), Some(text))
            }
            Some(Prepared::Uncommitted(text)) => {
                (Some(SeriesSource::Uncommitted { diff: Artifact::of(&text) }), Some(text))
            }
        };
        request.options.series = source.map(|source| SeriesRequest { source, pull_request: None });
        let resolved = resolve(&request, host)?;
        let mut request = with_series(request, &resolved, self.series.pull_request)?;
        self.ci.check(request.options.series.is_some())?;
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
        connection.put(series_text).await?;
        let options = &mut request.options;
        options.syzlang =
            connection.put(syzlang.map(|it| serde_json::json!(it).to_string().into())).await?;
        options.syzkaller_corpus = connection.put(corpus).await?;
        options.guests =
            GuestOptions { count: self.guests, cpus: self.cpus, memory_mb: self.memory };
        options.valid_images = self.valid_images;
        options.fresh = self.fresh;
        Ok((connection, request))
    }
}

fn resolve(request: &Request, host: &Host) -> Result<ResolvedRequest> {
    ResolvedRequest::of(request, &host.trees, &host.nicknames).map_err(misread)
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
