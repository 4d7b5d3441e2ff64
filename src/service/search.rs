//! Finds bugs by the words that people remember of them.

use abaci_messages::Locale;
use abaci_replay::Bug;

/// A shorter word is too likely to be the start of some commit's hash by chance.
const MIN_HASH_LEN: usize = 6;

/// Whether the bug has every word of `query`, in any order and in any of its searched fields.
pub(super) fn matches(bug: &Bug, query: &str) -> bool {
    let details = &bug.details;
    let commits =
        [bug.cause.as_ref(), bug.fix.as_ref().map(|it| &it.commit), details.fixed_by.as_ref()];
    let damage = [Locale::En, Locale::Zh].map(|it| details.damage.label().render(it));
    let id = bug.id.to_string();
    let texts = [&bug.title, &id, &details.kind]
        .into_iter()
        .chain(&damage)
        .chain(details.grouping.variants.iter().map(|it| &it.title))
        .chain([&details.frames, &details.allocated, &details.freed].into_iter().flatten())
        .chain(details.stack.iter().flat_map(|it| [&it.function, &it.file]).flatten())
        .chain([&details.guilty.guilty_file, &details.guilty.subsystem].into_iter().flatten())
        .chain(&details.cause_subject)
        .chain(bug.fix.as_ref().map(|it| &it.subject));
    let text = Vec::from_iter(texts.map(|it| it.to_lowercase())).join("\n");
    let is_hash = |word: &str| {
        word.len() >= MIN_HASH_LEN
            && commits.iter().flatten().any(|it| it.as_str().starts_with(word))
    };
    // People paste `hash ("subject")`, `function()` and `function+0x1c/0x40`.
    let query = query.to_lowercase();
    let words = query.split_whitespace().map(|it| it.split("+0x").next().unwrap_or_default());
    words
        .map(|it| it.trim_matches(|c: char| !c.is_alphanumeric() && c != '_'))
        .all(|word| text.contains(word) || is_hash(word))
}
