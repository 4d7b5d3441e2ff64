//! Resolves the words of a request to a target in a kernel tree. The `plan` command and IntentActor
//! share this code.

use abaci_csource::Source;
use abaci_describe::mkfs::Mkfs;
use abaci_events::{DecidedBy, Obstacle, Question};
use abaci_messages::message;
use abaci_rules::{abridged, intent::sentence::Subject};
use abaci_runtime::{Error, Result};
use abaci_subsystem::{ChangedLines, NameResolver, NeededResources, Target, common_paths};

use super::{
    reading::Reading,
    second_reading::{self, ModelFallback},
};

const MAX_SUBJECTS: usize = 24;

#[derive(Debug)]
pub struct ResolvedTarget {
    pub target: Target,
    /// The request's words that name nothing in the tree.
    pub ignored: Vec<String>,
    pub decided_by: DecidedBy,
}

impl ResolvedTarget {
    /// The parts of the target that the built-in engine will hardly reach, judging by the source.
    pub fn obstacles(&self, source: &Source<'_>) -> Vec<Obstacle> {
        let needed = NeededResources::of(source, &self.target.paths);
        let unformatted = needed.formatted_disks.iter().filter_map(|name| {
            let mkfs = Some(Mkfs::of(name)).filter(|mkfs| mkfs.path().is_none())?;
            let cure = match mkfs.package() {
                Some(package) => message!(host_tool_missing_cure, package),
                None => message!(plan_no_mkfs_cure, program = mkfs.name),
            };
            Some(Obstacle { cause: message!(plan_no_mkfs, program = mkfs.name, name), cure })
        });
        let unbound = (!needed.hardware.is_empty()).then(|| Obstacle {
            cause: message!(plan_no_device, names = abridged(&needed.hardware)),
            cure: message!(plan_no_device_cure),
        });
        unformatted.chain(unbound).collect()
    }
}

/// Returns the target, or a question for the user if the request is unclear. If the request is
/// about the changes between two revisions, `changed` lists the changed files.
pub fn resolve_target(
    source: &Source<'_>,
    subjects: &[Subject],
    changed: Option<&[String]>,
    mut fallback: Option<ModelFallback<'_>>,
) -> Result<std::result::Result<ResolvedTarget, Question>> {
    check_count(subjects)?;
    let names = NameResolver::new(source);
    let mut reading = Reading::of(&names, subjects, changed.is_some())?;
    let mut decided_by = DecidedBy::Rules;
    if let Some((subject, question)) = reading.unclear.take() {
        let is_only_subject = reading.paths.is_empty() && subjects.len() <= 1;
        let question = names.with_suggestions(question, &subject.words)?;
        match second_reading::guess(
            &names,
            &subject,
            question,
            fallback.take().filter(|_| is_only_subject),
        )? {
            Ok(found) => {
                (reading.paths, reading.ignored, decided_by) = (found, Vec::new(), DecidedBy::Model)
            }
            Err(question) => return Ok(Err(question)),
        }
    }
    if let Some(changed) = changed {
        let is_inside = |file: &&String| {
            reading.paths.is_empty()
                || !common_paths(std::slice::from_ref(*file), &reading.paths).is_empty()
        };
        let files = Vec::from_iter(changed.iter().filter(is_inside).cloned());
        reading.paths = abaci_subsystem::paths_changed_in(source, &files)?;
        if reading.paths.is_empty() {
            return Err(Error::new(message!(plan_no_changes), message!(plan_no_changes_cure)));
        }
    }
    if let Some(question) = reading.leave_out(&names, subjects)? {
        return Ok(Err(second_reading::for_user(question)));
    }
    // Words that the rules have passed over may have changed the meaning.
    if let Some(fallback) = fallback.filter(|_| !reading.ignored.is_empty() && changed.is_none())
        && let Some(question) = second_reading::disagreement(&names, &reading.paths, fallback)?
    {
        return Ok(Err(question));
    }
    Ok(Ok(ResolvedTarget {
        target: names.target(reading.paths),
        ignored: reading.ignored,
        decided_by,
    }))
}

/// The target for a series. What the request names is fuzzed too, so that it can lead to the changes.
pub fn resolve_series_target(
    source: &Source<'_>,
    subjects: &[Subject],
    changed: &ChangedLines,
) -> Result<std::result::Result<ResolvedTarget, Question>> {
    check_count(subjects)?;
    let mut reading = Reading::default();
    if !subjects.is_empty() {
        let names = NameResolver::new(source);
        reading = Reading::of(&names, subjects, true)?;
        if let Some((subject, question)) = reading.unclear {
            let question = names.with_suggestions(question, &subject.words)?;
            return Ok(Err(second_reading::for_user(question)));
        }
    }
    // A verdict is on the whole series, so nothing can be left out.
    let left_out = subjects.iter().filter(|it| it.is_left_out()).flat_map(Subject::single_words);
    let ignored = reading.ignored.into_iter().chain(left_out.cloned()).collect();
    let target = abaci_subsystem::target_of_change(source, changed, reading.paths)?;
    if target.paths.is_empty() {
        return Err(Error::new(
            message!(series_changes_no_code),
            message!(series_changes_no_code_cure),
        ));
    }
    Ok(Ok(ResolvedTarget { target, ignored, decided_by: DecidedBy::Rules }))
}

fn check_count(subjects: &[Subject]) -> Result<()> {
    if subjects.len() > MAX_SUBJECTS {
        let cause = message!(plan_too_many_subjects, count = subjects.len(), limit = MAX_SUBJECTS);
        return Err(Error::new(cause, message!(plan_too_many_subjects_cure)));
    }
    Ok(())
}
