//! Asks the model for whole functions, and has git make a patch of them.

use abaci_clients::{NoAnswer, Prompt};
use abaci_context::{Context, Edit, Header, splice};
use abaci_csource::Source;
use abaci_events::{
    Artifact, Attempt,
    job::{ModelReply, PatchWritten, WritePatch},
};
use abaci_git::{Author, ChangeError};
use abaci_messages::{Text, message};
use abaci_runtime::Result;
use schemars::JsonSchema;
use serde::Deserialize;

use super::{ContextWindow, commit_message, context::RepairCommits};
use crate::common::{convert, job::Job};

const INSTRUCTIONS: &str = include_str!("writing.txt");
const FOR_BACKPORTS: &str = include_str!("writing_backport.txt");

// The model's answer. Its name and its doc comment are sent to the model, in the JSON schema.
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

/// Truncates `text` to the whole lines that fit in `bytes`.
fn truncate(text: &str, bytes: usize) -> String {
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

/// The part of a log from its first crash report or build error onwards, or the whole log if it has
/// neither.
fn diagnostics(log: &str) -> &str {
    let starts = std::iter::once(0).chain(log.match_indices('\n').map(|it| it.0 + 1));
    let is_diagnostic = |line: &str| {
        abaci_report::starts_report(line)
            || line.contains("error:")
            || line.contains("undefined reference")
    };
    starts
        .map(|at| &log[at..])
        .find(|rest| rest.lines().next().is_some_and(is_diagnostic))
        .unwrap_or(log)
}

fn failures(job: &Job, earlier: &[Attempt], window: ContextWindow) -> Result<String> {
    let mut history = String::new();
    for (number, attempt) in (1..).zip(earlier) {
        history += &format!("Attempt {number} was rejected.\n");
        attempt.failures().for_each(|check| history += &format!("  {check}\n"));
    }
    let Some(last) = earlier.last() else { return Ok(history) };
    if let Some(mail) = &last.mail {
        let mail = text(job, mail)?;
        history += &format!(
            "\nThe last made this change:\n{}\n",
            truncate(&mail[mail.find("diff --git ").unwrap_or(0)..], window.share(5))
        );
    }
    let logs = Vec::from_iter(last.failures().filter_map(|check| check.log.as_ref()));
    for log in &logs {
        history += &format!(
            "\nIts diagnostics:\n{}\n",
            truncate(diagnostics(&text(job, log)?), window.share(7) / logs.len())
        );
    }
    Ok(history)
}

fn material(
    job: &Job,
    work: &WritePatch,
    commits: &RepairCommits,
    context: &Context,
) -> Result<String> {
    let (window, store, target) = (ContextWindow::of(&job.host), &commits.store, &work.target);
    let described = |commit| {
        Ok::<_, abaci_process::Error>(format!(
            "{}\n{}",
            store.message(commit)?,
            store.diff(commit, 3)?
        ))
    };
    let mut parts = vec![
        ("The crash", truncate(&text(job, &target.report)?, window.share(8))),
        ("The program that causes it", truncate(&text(job, &work.reproducer)?, window.share(4))),
    ];
    match (commits.fix, &target.cause) {
        (Some(fix), _) => {
            parts.push(("Upstream's fix", truncate(&described(fix)?, window.share(12))))
        }
        (None, cause) => {
            if let Some(cause) = cause {
                let cause = described(job.fetch(&target.onto.repo, &cause.commit)?.1)?;
                parts
                    .push(("The commit that brought the crash", truncate(&cause, window.share(4))));
            }
            for fix in &work.similar_fixes {
                parts.push((
                    "An accepted fix of a similar crash",
                    truncate(&text(job, &fix.text)?, window.share(8) / work.similar_fixes.len()),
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
            reply: ModelReply::Unanswered { reason: message!(patch_no_model) },
            tokens: 0,
        });
    };
    let (commits, context) = (
        RepairCommits::of(job, &work.target)?,
        job.read(&work.code, message!(job_artifact_gathered_code))?,
    );
    let prompt = Prompt {
        instructions: &[INSTRUCTIONS, if commits.fix.is_some() { FOR_BACKPORTS } else { "" }]
            .join("\n"),
        material: material(job, work, &commits, &context)?,
        max_tokens: ContextWindow::of(&host).answer_tokens(),
    };
    let reply = match model.ask_within(work.tokens_left, &prompt, job, &cancel)? {
        Ok(answer) => match mail(job, work, &commits, &context, answer, model.name())? {
            Ok(mail) => ModelReply::Mail { mail: job.put(mail)? },
            Err(reason) => ModelReply::Unusable { reason },
        },
        Err(NoAnswer { reason, has_replied: true }) => ModelReply::Unusable { reason },
        Err(NoAnswer { reason, .. }) => ModelReply::Unanswered { reason },
    };
    Ok(PatchWritten { reply, tokens: job.tokens_used - before })
}

fn mail(
    job: &Job,
    work: &WritePatch,
    commits: &RepairCommits,
    context: &Context,
    answer: KernelPatch,
    model: &str,
) -> Result<std::result::Result<Vec<u8>, Text>> {
    let (&RepairCommits { ref store, onto, fix, base }, target) = (commits, &work.target);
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
        &Source::of_commit(store, base, convert::arch(target.arch))?,
        context,
        &edits,
        &headers,
    ) {
        Ok(files) => files,
        Err(why) => return Ok(Err(why)),
    };
    let (settings, repo) = (&job.host.repair, &target.onto.repo);
    let disclosure = settings.disclosure(repo, model);
    let (author, message) = match fix {
        Some(fix) => (
            store.author(fix)?,
            Ok(commit_message::adapted(
                &settings.backport_template(repo).message(store, fix)?,
                &explanation,
                &disclosure,
            )),
        ),
        None => {
            let author = settings.tree(repo).and_then(|it| Author::parse(it.author.as_ref()?));
            let file = files.first().map_or("", |it| &it.0);
            (
                author.unwrap_or_default(),
                commit_message::written(
                    &subject,
                    &explanation,
                    file,
                    target.cause.as_ref(),
                    &disclosure,
                ),
            )
        }
    };
    match message {
        Err(why) if !files.is_empty() => Ok(Err(why)),
        message => Ok(store
            .mail_from_files(&files, [base, onto], &author, &message.unwrap_or_default())?
            .map_err(|ChangeError(reason)| message!(patch_answer_is_no_patch, reason))),
    }
}
