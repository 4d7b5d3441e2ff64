//! Asks the model for whole functions, and has git make a patch of them.

use abaci_clients::{BYTES_PER_TOKEN, Model, ModelSettings, NoAnswer, Prompt};
use abaci_context::{Context, Edit, Header, splice};
use abaci_csource::Source;
use abaci_events::{
    Artifact, Attempt,
    job::{PatchWritten, Reply, WritePatch},
};
use abaci_git::{Author, Refusal};
use abaci_runtime::Result;
use schemars::JsonSchema;
use serde::Deserialize;

use super::{gathering::Ground, message};
use crate::{
    common::{convert, job::Job},
    host::Host,
};

const INSTRUCTIONS: &str = include_str!("writing.txt");
const FOR_BACKPORTS: &str = include_str!("writing_backport.txt");
/// More only costs: the rest of a larger window is left unused.
const LARGEST_WINDOW: u64 = 64_000;
const LONGEST_ANSWER: u64 = 8192;

/// The explanation comes first, so that the code follows from it.
#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
struct KernelPatch {
    explanation: String,
    subject: String,
    functions: Vec<Rewritten>,
    #[serde(default)]
    #[schemars(!default)]
    includes: Vec<Include>,
}

#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
struct Rewritten {
    name: String,
    file: String,
    source: String,
}

#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
struct Include {
    file: String,
    header: String,
}

/// The model's context, in tokens. A quarter is kept for the answer.
#[derive(Clone, Copy)]
pub struct Window(u64);

impl Window {
    pub fn new(tokens: u64) -> Self {
        Self(tokens.min(LARGEST_WINDOW))
    }

    pub fn of(host: &Host) -> Self {
        Self::new(
            host.model
                .as_ref()
                .map_or(ModelSettings::default().context_tokens, Model::context_tokens),
        )
    }

    /// In bytes.
    fn share(self, percent: u64) -> usize {
        (self.0 * BYTES_PER_TOKEN * percent / 100) as usize
    }

    /// The bytes that the code may take.
    pub fn code(self) -> usize {
        self.share(30)
    }
}

/// Whole lines, as many as fit.
fn cut(text: &str, bytes: usize) -> String {
    match text.len() > bytes {
        true => format!(
            "{}\n[cut off]",
            text[..text.floor_char_boundary(bytes)].rsplit_once('\n').unwrap_or_default().0
        ),
        false => text.trim_end().into(),
    }
}

fn text(job: &Job, artifact: &Artifact) -> Result<String> {
    Ok(String::from_utf8_lossy(&job.get(artifact)?).into_owned())
}

/// A console's report, a build's errors, or else the text as it is.
fn diagnostics(log: &str) -> &str {
    let starts = std::iter::once(0).chain(log.match_indices('\n').map(|it| it.0 + 1));
    let is_telling = |line: &str| {
        abaci_report::starts_report(line)
            || line.contains("error:")
            || line.contains("undefined reference")
    };
    starts
        .map(|at| &log[at..])
        .find(|rest| rest.lines().next().is_some_and(is_telling))
        .unwrap_or(log)
}

fn failures(job: &Job, earlier: &[Attempt], window: Window) -> Result<String> {
    let mut said = String::new();
    for (number, attempt) in (1..).zip(earlier) {
        said += &format!("Attempt {number} was rejected.\n");
        attempt.failures().for_each(|check| said += &format!("  {check}\n"));
    }
    let Some(last) = earlier.last() else { return Ok(said) };
    if let Some(mail) = &last.mail {
        let mail = text(job, mail)?;
        said += &format!(
            "\nThe last made this change:\n{}\n",
            cut(&mail[mail.find("diff --git ").unwrap_or(0)..], window.share(5))
        );
    }
    let logs = Vec::from_iter(last.failures().filter_map(|check| check.log.as_ref()));
    for log in &logs {
        said += &format!(
            "\nIts diagnostics:\n{}\n",
            cut(diagnostics(&text(job, log)?), window.share(7) / logs.len())
        );
    }
    Ok(said)
}

fn material(job: &Job, work: &WritePatch, ground: &Ground, context: &Context) -> Result<String> {
    let (window, store, assignment) = (Window::of(&job.host), &ground.store, &work.assignment);
    let described = |commit| {
        Ok::<_, abaci_process::Error>(format!(
            "{}\n{}",
            store.message(commit)?,
            store.diff(commit, 3)?
        ))
    };
    let mut parts = vec![
        ("The crash", cut(&text(job, &assignment.report)?, window.share(8))),
        ("The program that causes it", cut(&text(job, &work.reproducer)?, window.share(4))),
    ];
    match (ground.fix, &assignment.cause) {
        (Some(fix), _) => parts.push(("Upstream's fix", cut(&described(fix)?, window.share(12)))),
        (None, cause) => {
            if let Some(cause) = cause {
                let cause = described(job.fetch(&assignment.onto.repo, &cause.commit)?.1)?;
                parts.push(("The commit that brought the crash", cut(&cause, window.share(4))));
            }
            for fix in &work.similar_fixes {
                parts.push((
                    "An accepted fix of a similar crash",
                    cut(&text(job, &fix.text)?, window.share(8) / work.similar_fixes.len()),
                ));
            }
        }
    }
    parts.push(("The code", context.to_string()));
    parts.push(("Your earlier attempts", failures(job, &work.earlier, window)?));
    let parts = parts.iter().filter(|it| !it.1.is_empty());
    Ok(String::from_iter(
        parts.map(|(heading, text)| format!("# {heading}\n\n{}\n\n", text.trim_end())),
    ))
}

pub(super) fn write(job: &mut Job, work: &WritePatch) -> Result<PatchWritten> {
    let (host, cancel, before) = (job.host.clone(), job.cancel.clone(), job.tokens_used);
    let Some(model) = &host.model else {
        return Ok(PatchWritten {
            reply: Reply::Unanswered { reason: "no model is set".into() },
            tokens: 0,
        });
    };
    let (ground, context) =
        (Ground::of(job, &work.assignment)?, job.read(&work.code, "the gathered code")?);
    let prompt = Prompt {
        instructions: &[INSTRUCTIONS, if ground.fix.is_some() { FOR_BACKPORTS } else { "" }]
            .join("\n"),
        material: material(job, work, &ground, &context)?,
        most_tokens: LONGEST_ANSWER.min(Window::of(&host).0 / 4),
    };
    let reply = match model.ask_within(work.tokens_left, &prompt, job, &cancel)? {
        Ok(answer) => match mail(job, work, &ground, &context, answer, model.name())? {
            Ok(mail) => Reply::Mail { mail: job.put(mail)? },
            Err(reason) => Reply::Unusable { reason },
        },
        Err(NoAnswer { reason, has_spoken: true }) => Reply::Unusable { reason },
        Err(NoAnswer { reason, .. }) => Reply::Unanswered { reason },
    };
    Ok(PatchWritten { reply, tokens: job.tokens_used - before })
}

fn mail(
    job: &Job,
    work: &WritePatch,
    ground: &Ground,
    context: &Context,
    answer: KernelPatch,
    model: &str,
) -> Result<std::result::Result<Vec<u8>, String>> {
    let (&Ground { ref store, onto, fix, base }, assignment) = (ground, &work.assignment);
    let KernelPatch { explanation, subject, functions, includes } = answer;
    let edits =
        Vec::from_iter(functions.into_iter().map(|Rewritten { name, file, source }| Edit {
            name,
            file,
            source,
        }));
    let headers = Vec::from_iter(
        includes.into_iter().map(|Include { file, header }| Header { file, header }),
    );
    let files = match splice(
        &Source::of_commit(store, base, convert::arch(assignment.arch))?,
        context,
        &edits,
        &headers,
    ) {
        Ok(files) => files,
        Err(why) => return Ok(Err(why)),
    };
    let (settings, repo) = (&job.host.repair, &assignment.onto.repo);
    let disclosure = settings.disclosure(repo, model);
    let (author, message) = match fix {
        Some(fix) => (
            store.author(fix)?,
            Ok(message::adapted(&store.message(fix)?, fix, &explanation, &disclosure)),
        ),
        None => {
            let author = settings.tree(repo).and_then(|it| Author::parse(it.author.as_ref()?));
            let file = files.first().map_or("", |it| &it.0);
            (
                author.unwrap_or_default(),
                message::written(
                    &subject,
                    &explanation,
                    file,
                    assignment.cause.as_ref(),
                    &disclosure,
                ),
            )
        }
    };
    match message {
        Err(why) if !files.is_empty() => Ok(Err(why.into())),
        message => Ok(store
            .mail_of(&files, [base, onto], &author, &message.unwrap_or_default())?
            .map_err(|Refusal(why)| format!("the answer is no patch: {why}"))),
    }
}
