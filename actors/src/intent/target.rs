//! From a request's words to its target in one tree. The `plan` command and IntentActor share it.

use abaci_clients::{Journal, Model, Prompt};
use abaci_csource::Source;
use abaci_events::{Candidate, DecidedBy, Obstacle, Question};
use abaci_process::Cancel;
use abaci_rules::{intent::sentence::Subject, notify::abridged};
use abaci_runtime::{Error, Result};
use abaci_subsystem::{Lack, Names, Target, common_paths};
use schemars::JsonSchema;
use serde::Deserialize;

const MOST_SUBJECTS: usize = 12;
const MOST_GUESSES: usize = 3;

#[derive(Debug)]
pub struct Aim {
    pub target: Target,
    /// Words that name nothing in the tree.
    pub ignored: Vec<String>,
    pub decided_by: DecidedBy,
}

impl Aim {
    /// What the source says that the built-in engine will hardly reach.
    pub fn obstacles(&self, source: &Source<'_>) -> Vec<Obstacle> {
        let obstacle = |(lack, names): (Lack, Vec<String>)| match lack {
            Lack::FormattedDisk => Obstacle {
                cause: format!(
                    "the built-in engine has no formatted disk, so it will not get past the mount of {}",
                    abridged(&names)
                ),
                cure: "use --engine syzkaller, which brings disk images of its own".into(),
            },
            Lack::Hardware => Obstacle {
                cause: format!(
                    "a driver runs only with its device, and a guest has none by default for {}",
                    abridged(&names)
                ),
                cure: "if QEMU emulates the device, add it with qemu_arguments in the settings"
                    .into(),
            },
        };
        abaci_subsystem::lacks(&source, &self.target.paths).into_iter().map(obstacle).collect()
    }
}

/// A model, with what it needs to be asked.
pub struct Adviser<'a> {
    pub model: &'a Model,
    pub journal: &'a mut dyn Journal,
    pub sentence: &'a str,
    pub cancel: &'a Cancel,
}

#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
struct TargetGuess {
    #[schemars(length(max = 3), inner(length(max = 80)))]
    names: Vec<String>,
}

/// `changed` has the files that differ between two revisions, if the request is about those.
pub fn aim(
    source: &Source<'_>,
    subjects: &[Subject],
    changed: Option<&[String]>,
    adviser: Option<Adviser<'_>>,
) -> Result<std::result::Result<Aim, Question>> {
    if subjects.len() > MOST_SUBJECTS {
        let cause = format!(
            "the request names {} things to test, and the limit is {MOST_SUBJECTS}",
            subjects.len()
        );
        return Err(Error::new(cause, "name a directory that holds them, or start several tasks"));
    }
    let names = Names::new(source);
    let (mut paths, mut ignored, mut doubt) = (Vec::new(), Vec::new(), None);
    for subject in subjects {
        match names.resolve(&subject.words, subject.sure)? {
            Ok(named) => {
                paths.extend(named.paths);
                ignored.extend(named.unused);
            }
            // Beside something that is found, words that mean nothing are no reason to stop.
            Err(question)
                if subject.sure > 0 || question.is_ambiguity && subject.words.len() == 1 =>
            {
                doubt = Some((subject, question, true));
                break;
            }
            Err(question) => {
                ignored.extend(subject.words.iter().filter(|word| !word.contains(' ')).cloned());
                doubt = doubt.or(Some((subject, question, false)));
            }
        }
    }
    let mut decided_by = DecidedBy::Rules;
    let is_open = paths.is_empty() && changed.is_none();
    if let Some((subject, question, _)) = doubt.filter(|(.., matters)| *matters || is_open) {
        let is_whole = paths.is_empty() && subjects.len() == 1;
        match advise(&names, subject, question, adviser.filter(|_| is_whole))? {
            Ok(found) => (paths, ignored, decided_by) = (found, Vec::new(), DecidedBy::Model),
            Err(question) => return Ok(Err(question)),
        }
    } else if is_open {
        return advise(&names, &Subject::default(), names.nothing(&[], &[])?, adviser).map(
            |advised| {
                advised.map(|paths| Aim {
                    target: names.target(paths),
                    ignored,
                    decided_by: DecidedBy::Model,
                })
            },
        );
    }
    if let Some(changed) = changed {
        let is_inside = |file: &&String| {
            paths.is_empty() || !common_paths(std::slice::from_ref(*file), &paths).is_empty()
        };
        paths = abaci_subsystem::paths_changed_in(
            &source,
            &changed.iter().filter(is_inside).cloned().collect::<Vec<_>>(),
        )?;
        if paths.is_empty() {
            let cause = "no C code of the target changed between those revisions";
            return Err(Error::new(
                cause,
                "check that the older one comes first, or name a wider range",
            ));
        }
    }
    Ok(Ok(Aim { target: names.target(paths), ignored, decided_by }))
}

/// A model's guess becomes the target only if the tree's own description of that code bears it
/// out. Any other guess that exists is one more candidate for the user.
fn advise(
    names: &Names<'_>,
    subject: &Subject,
    question: abaci_subsystem::Question,
    adviser: Option<Adviser<'_>>,
) -> Result<std::result::Result<Vec<String>, Question>> {
    let convert = |it: abaci_subsystem::Candidate| Candidate { paths: it.paths, about: it.about };
    let mut candidates: Vec<Candidate> = question.candidates.into_iter().map(convert).collect();
    if let Some(Adviser { model, journal, sentence, cancel }) = adviser {
        let listed: String =
            candidates.iter().map(|candidate| format!("- {candidate}\n")).collect();
        let material = format!("Request: {sentence}\n\nParts that it may be about:\n{listed}");
        let prompt =
            Prompt { instructions: include_str!("target.txt"), material, most_tokens: 400 };
        let guess = model.ask::<TargetGuess>(&prompt, journal, cancel)?.ok();
        for name in guess.iter().flat_map(|guess| &guess.names).take(MOST_GUESSES) {
            let name = name.split(" (").next().unwrap_or_default().trim().to_owned();
            let is_name = (1..=80).contains(&name.len())
                && name.chars().all(|c| c.is_ascii_graphic() || c == ' ');
            let known =
                candidates.iter().find(|it| it.paths[0] == name).map(|it| Ok(it.paths.clone()));
            let found = match known {
                None if is_name => names.resolve(&[name], 1)?.map(|named| named.paths),
                None => continue,
                Some(known) => known,
            };
            let Ok(paths) = found else { continue };
            let rivals = candidates.iter().filter(|it| common_paths(&it.paths, &paths).is_empty());
            let best_rival = rivals.map(|it| names.agreement(&it.paths, &subject.words)).max();
            if names.agreement(&paths, &subject.words) > best_rival.unwrap_or(0).max(1) {
                return Ok(Ok(paths));
            } else if candidates.iter().all(|it| it.paths != paths) {
                candidates.push(convert(names.candidate(paths)));
            }
        }
    }
    Ok(Err(Question { text: question.text, candidates }))
}
