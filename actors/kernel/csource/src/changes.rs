//! What differs between two commits, in terms of C.

use std::{collections::BTreeSet, path::Path, sync::LazyLock};

use abaci_git::{Hash, Store};
use abaci_process::Result;
use regex::Regex;

use crate::{Kind, masking, outline, words};

const MOST_LISTED: usize = 200;
static BRANCH: LazyLock<Regex> =
    LazyLock::new(|| Regex::new(r"\w\s*\(|&&|\|\||\?|\b(case|else|goto)\b").expect("valid"));

#[derive(Debug, Default)]
pub struct Changes {
    pub files: Vec<String>,
    /// Each one's file and name, whether it is changed, new or gone.
    pub functions: Vec<(String, String)>,
    /// The branches and calls in the lines that are gone.
    pub branches_removed: u32,
    /// The numbers in the new lines.
    pub constants: BTreeSet<u64>,
    /// How it hides a crash and leaves the defect, if it does.
    pub masking: Option<&'static str>,
}

/// The value of an integer as C writes it.
pub fn integer(word: &str) -> Option<u64> {
    let digits = word.trim_end_matches(['u', 'U', 'l', 'L']);
    match digits.strip_prefix("0x").or(digits.strip_prefix("0X")) {
        Some(hex) => u64::from_str_radix(hex, 16).ok(),
        None => u64::from_str_radix(digits, if digits.starts_with('0') { 8 } else { 10 }).ok(),
    }
}

fn functions(text: &[u8]) -> BTreeSet<(String, &[u8])> {
    let items = outline(text).items.into_iter().filter(|it| it.kind == Kind::Function);
    items.map(|it| (it.name, &text[it.span])).collect()
}

/// `stack` is that of the crash which the change is meant to end.
pub fn changes(store: &Store, old: Hash, new: Hash, stack: &[String]) -> Result<Changes> {
    let (repo, names) = (store.objects()?, [old, new].map(|it| it.to_string()));
    let differ = |how: &str| store.read(&["diff-tree", "-r", how, &names[0], &names[1]]);
    let bytes = |commit: Hash, file: &str| {
        let entry = repo.find_commit(commit).ok()?.tree().ok()?.get_path(Path::new(file)).ok()?;
        Some(repo.find_blob(entry.id()).ok()?.content().to_owned())
    };
    let files = Vec::from_iter(differ("--name-only")?.lines().take(MOST_LISTED).map(str::to_owned));
    let (mut changed, mut statements) = (BTreeSet::new(), [0, 0]);
    for file in files.iter().filter(|it| it.ends_with(".c") || it.ends_with(".h")) {
        let texts = [old, new].map(|commit| bytes(commit, file).unwrap_or_default());
        let (before, after) = (functions(&texts[0]), functions(&texts[1]));
        for (side, (own, other)) in [(&before, &after), (&after, &before)].into_iter().enumerate() {
            for (name, text) in own.difference(other) {
                statements[side] += memchr::memchr_iter(b';', text).count();
                changed.insert((file.clone(), name.clone()));
            }
        }
    }
    let diff = differ("-U2")?;
    let [removed, added] = masking::sides(&diff);
    let is_gutted = statements[0] >= 4 && 2 * statements[1] <= statements[0];
    let gutted = is_gutted.then_some("it takes out half or more of the code that it touches");
    Ok(Changes {
        files,
        functions: changed.into_iter().take(MOST_LISTED).collect(),
        branches_removed: BRANCH.find_iter(&removed).count() as u32,
        constants: words(added.as_bytes())
            .into_iter()
            .filter_map(integer)
            .take(MOST_LISTED)
            .collect(),
        masking: masking::of_proposal(&diff, stack).or(gutted),
    })
}

#[cfg(test)]
mod tests {
    use abaci_git::testing::Sample;

    #[test]
    fn functions_constants_and_masks_are_read_from_the_two_sides() {
        let sample = Sample::new();
        let file = |body: &str| format!("int idle(void)\n{{\n}}\n\nint use(int n)\n{{\n{body}}}\n");
        let (lock, rest) =
            ("\tlock();\n\tWARN_ON(n > 4);\n", "\ttable[n] = 1;\n\tunlock();\n\treturn 0;\n");
        let old = sample.commit("old", &[("a.c", &file(&format!("{lock}{rest}")))]);
        let read = |body: &str| {
            let new = sample.commit("new", &[("a.c", &file(body))]);
            crate::changes(&sample.store, old, new, &["use".into()]).unwrap()
        };
        let fix = read(&format!("\tif (n > 0x10UL)\n\t\treturn -EINVAL;\n{lock}{rest}"));
        assert_eq!(fix.functions, [("a.c".into(), "use".into())]);
        assert_eq!((fix.masking, fix.branches_removed, fix.constants), (None, 0, [16].into()));
        let counted = sample
            .commit("counted", &[("a.c", &file(&format!("{lock}\trefcount_dec(&uses);\n{rest}")))]);
        assert_eq!(
            crate::changes(&sample.store, counted, old, &["use".into()]).unwrap().masking,
            None
        );
        for (body, why) in [
            ("\treturn 0;\n".into(), "drops a check"),
            ("\tWARN_ON(n > 4);\n\treturn 0;\n".into(), "half or more"),
            (format!("\tlock();\n{}", rest.replace("= 1", "= 2")), "drops a check"),
            (format!("{lock}\tkmemleak_ignore(table);\n{rest}"), "detector"),
        ] {
            let masking = read(&body).masking;
            assert!(masking.is_some_and(|it| it.contains(why)), "{body}: {masking:?}");
        }
    }
}
