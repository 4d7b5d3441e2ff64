use super::*;
use crate::{Applies, testing::Sample};

fn fix(sample: &Sample, name: &str, of: Hash) -> Hash {
    sample.commit(&format!("{name}\n\nFixes: {:.12}", of.to_string()), &[(name, name)])
}

fn chain(sample: &Sample, cause: Hash, upstream: Hash) -> Vec<(Hash, bool)> {
    let fixes = sample.store.fixes(cause, Comparison::of(sample.head(), upstream)).unwrap();
    fixes.chain.iter().map(|it| (it.commit, it.applied)).collect()
}

fn missing(sample: &Sample, upstream: Hash) -> Vec<Hash> {
    listed(sample, upstream).iter().map(|it| it.commit).collect()
}

fn listed(sample: &Sample, upstream: Hash) -> Vec<MissingFix> {
    sample
        .store
        .missing_fixes(Comparison::of(sample.head(), upstream), &[], |_| true)
        .unwrap()
        .fixes
}

/// A C file with one statement for each word.
fn code(words: &str) -> String {
    words.split(' ').map(|word| format!("\tcall_{word}();\n")).collect()
}

#[test]
fn any_form_of_backport_finds_the_fix_chain_of_its_original() {
    let sample = Sample::new();
    let root = sample.commit("root", &[]).to_string();
    let cause = sample.commit("cause", &[("a", "1\n")]);
    sample.commit(&format!("tidy\n\nSince commit {cause} this is simple."), &[]);
    let first = fix(&sample, "first", cause);
    let upstream = fix(&sample, "second", first);
    for (message, text) in [
        (format!("port\n\n[ Upstream commit {cause} ]"), "other\n"),
        ("UPSTREAM: cause".into(), "adapted\n"),
        ("reworded".into(), "1\n"),
    ] {
        sample.git(&["checkout", "-q", "--detach", &root]);
        let own = sample.commit("own", &[("b", "1")]);
        assert_eq!((chain(&sample, own, upstream), missing(&sample, upstream)), (vec![], vec![]));
        let backport = sample.commit(&message, &[("a", text)]);
        assert_eq!(
            sample.store.fixes(backport, Comparison::of(backport, upstream)).unwrap().origin,
            Some(cause)
        );
        assert_eq!(chain(&sample, backport, upstream), [(first, false), (upstream, false)]);
        assert_eq!(missing(&sample, upstream), [first, upstream], "{message}");
    }
}

#[test]
fn a_fix_is_applied_in_any_form_until_it_is_reverted() {
    let sample = Sample::new();
    let cause = sample.commit("cause", &[]);
    let fixes =
        ["merged", "marked", "adapted", "reworded", "absent"].map(|it| fix(&sample, it, cause));
    let upstream = fixes[4];
    sample.git(&["checkout", "-q", "--detach", &fixes[0].to_string()]);
    sample.commit("adapted", &[("adapted", "for this tree")]);
    sample.commit("take a fix", &[("reworded", "reworded")]);
    sample.commit(&format!("port\n\ncommit {} upstream.", fixes[1]), &[("marked", "")]);
    assert_eq!(chain(&sample, cause, upstream), fixes.map(|it| (it, it != upstream)));
    for expected in [vec![fixes[1], upstream], vec![upstream]] {
        sample.git(&["revert", "--no-edit", "HEAD"]);
        assert_eq!(missing(&sample, upstream), expected);
    }
}

#[test]
fn a_bad_hash_falls_back_to_the_subject_and_a_short_hash_must_match_it() {
    let sample = Sample::new();
    let cause = sample.commit("net: add thing", &[("a", "1")]);
    let tag = |hash: &str, subject| sample.commit(&format!("fix\n\nFixes: {hash} {subject}"), &[]);
    let short = &cause.to_string()[..5];
    let found =
        [tag("0123456789ab", "(\"net: add thing\")"), tag(short, ""), tag(short, "net: add thing")];
    let upstream = [tag(short, "(\"mm: other\")"), tag("0123456789ab", "(\"mm: other\")")][1];
    sample.git(&["checkout", "-q", "--detach", &cause.to_string()]);
    assert_eq!(chain(&sample, cause, upstream), found.map(|it| (it, false)));
}

#[test]
fn a_stable_upstream_is_matched_by_the_mainline_hashes_in_its_markers() {
    let sample = Sample::new();
    let (root, [cause, fix]) = (sample.commit("root", &[]), ["a", "b"].map(|it| it.repeat(40)));
    sample.commit(&format!("cause\n\ncommit {cause} upstream."), &[("a", "1")]);
    let upstream = sample
        .commit(&format!("fix\n\ncommit {fix} upstream.\n\nFixes: {cause:.12}"), &[("a", "2")]);
    sample.git(&["checkout", "-q", "--detach", &root.to_string()]);
    let own =
        sample.commit(&format!("ours\n\nANBZ: #1\n\ncommit {cause} upstream."), &[("b", "1")]);
    assert_eq!(chain(&sample, own, upstream), [(upstream, false)]);
    sample.commit(&format!("ours too\n\nmainline inclusion\ncommit {fix}"), &[("b", "2")]);
    assert_eq!(chain(&sample, own, upstream), [(upstream, true)]);
}

#[test]
fn the_index_handles_merges_new_commits_rebases_and_corrupt_files() {
    let sample = Sample::new();
    let cause = sample.commit("cause", &[]);
    let on = |commit: Hash| sample.git(&["checkout", "-q", "--detach", &commit.to_string()]);
    let side = fix(&sample, "side", cause);
    on(cause);
    let trunk = fix(&sample, "trunk", cause);
    sample.git(&["merge", "-q", "--no-edit", &side.to_string()]);
    let merged = sample.head();
    on(cause);
    let rebased = fix(&sample, "rebased", cause);
    on(cause);
    for name in ["none", "commits", "links", "hashes", "manifest"] {
        for index in std::fs::read_dir(sample.store.cache.join("fixes-2")).into_iter().flatten() {
            std::fs::write(index.unwrap().path().join(name), "x").unwrap();
        }
        assert_eq!(missing(&sample, side), [side]);
        assert_eq!(missing(&sample, merged), [side, trunk]);
        assert_eq!(missing(&sample, rebased), [rebased]);
    }
}

#[test]
fn a_revert_counts_however_it_names_the_fix() {
    let sample = Sample::new();
    let cause = sample.commit("cause", &[]);
    let upstream = fix(&sample, "mend", cause);
    for (backport, revert) in [
        (
            format!("port\n\ncommit {upstream} upstream."),
            format!("{} which is\ncommit {upstream} upstream", "a".repeat(40)),
        ),
        ("reworded".into(), upstream.to_string()),
    ] {
        sample.git(&["checkout", "-q", "--detach", &cause.to_string()]);
        sample.commit(&backport, &[("mend", "mend")]);
        assert_eq!(missing(&sample, upstream), []);
        sample.commit(&format!("undo\n\nThis reverts commit {revert}."), &[("mend", "")]);
        assert_eq!(missing(&sample, upstream), [upstream], "{revert}");
    }
}

#[test]
fn a_backport_matches_only_one_of_two_commits_with_its_subject_and_file() {
    let sample = Sample::new();
    let cause = sample.commit("cause", &[]);
    let marked = |digit: &str| {
        format!("fix a leak\n\ncommit {} upstream.\n\nFixes: {cause}", digit.repeat(40))
    };
    let first = sample.commit(&marked("1"), &[("a", "1")]);
    sample.commit(&marked("2"), &[("a", "2")]);
    sample.git(&["commit", "-q", "--amend", "--no-edit", "--date=2030-01-01"]);
    let upstream = sample.head();
    for message in [marked("1"), "fix a leak".into()] {
        sample.git(&["checkout", "-q", "--detach", &cause.to_string()]);
        sample.commit("own", &[]);
        sample.git(&["cherry-pick", &first.to_string()]);
        sample.git(&["commit", "-q", "--amend", "-m", &message]);
        assert_eq!(missing(&sample, upstream), [upstream], "{message}");
    }
}

/// Upstream has a cause, and three fixes of it. The second fix replaces the line of the first.
fn three_fixes(sample: &Sample) -> (Hash, [Hash; 3]) {
    sample.commit("root", &[("README", "1"), ("COPYING", "2"), ("Makefile", "3")]);
    let cause = sample.commit("cause", &[("a.c", &code("a b c d e f g h"))]);
    let fix =
        |words| sample.commit(&format!("{words}\n\nFixes: {cause}"), &[("a.c", &code(words))]);
    (cause, ["a x c d e f g h", "a y c d e f g h", "a y c d e f z h"].map(fix))
}

#[test]
fn an_import_gets_its_base_from_its_content_and_an_unrelated_tree_is_refused() {
    let sample = Sample::new();
    let (cause, fixes) = three_fixes(&sample);
    for (at, imported) in [cause, fixes[0], fixes[1]].into_iter().enumerate() {
        sample.git(&["checkout", "-q", "--orphan", &format!("vendor{at}"), &imported.to_string()]);
        sample.commit("import", &[("vendor.c", "own")]);
        assert_eq!(missing(&sample, fixes[2]), fixes[at..]);
    }
    // The import lacks the first fix, although the given base has it.
    let tip = sample.commit("own", &[("a.c", &code("a b c d e f z h"))]);
    let comparison = Comparison { tip, upstream: fixes[0], base: Some(fixes[0]) };
    assert_eq!(
        sample.store.missing_fixes(comparison, &[], |_| true).unwrap().fixes[0].commit,
        fixes[0]
    );

    sample.git(&["switch", "-q", "--orphan", "other"]);
    let comparison = Comparison::of(sample.commit("other", &[("other", "1")]), fixes[2]);
    let error = sample.store.missing_fixes(comparison, &[], |_| true).err().unwrap();
    assert!(error.cure.to_string().contains("--base"), "{error}");
}

#[test]
fn a_squashed_update_has_its_fixes_and_its_causes_and_may_drop_a_backport() {
    let sample = Sample::new();
    let (cause, fixes) = three_fixes(&sample);
    for from in [cause, sample.store.parent(cause).unwrap().unwrap()] {
        sample.git(&["checkout", "-q", "--detach", &from.to_string()]);
        sample.commit("update", &[("a.c", &code("a y c d e f g h")), ("b.c", "own")]);
        assert_eq!(missing(&sample, fixes[2]), [fixes[2]]);
    }
    sample.git(&["cherry-pick", "-x", &fixes[2].to_string()]);
    assert_eq!(missing(&sample, fixes[2]), []);
    sample.commit("another update", &[("a.c", &code("a y c d e f g h")), ("b.c", "more")]);
    assert_eq!(missing(&sample, fixes[2]), [fixes[2]]);
}

#[test]
fn a_revert_that_quotes_the_backport_is_not_the_backport() {
    let sample = Sample::new();
    let (cause, [fix, ..]) = three_fixes(&sample);
    sample.git(&["checkout", "-q", "--detach", &cause.to_string()]);
    let marked = format!("port\n\n[ upstream commit {fix} ]");
    let backport = sample.commit(&marked, &[("a.c", &code("a x c d e f g h"))]);
    let quoted = format!("commit {backport}\nAuthor: A\n\n    {}", marked.replace('\n', "\n    "));
    let message = format!("Revert \"port\"\n\nThis reverts commit {backport}.\n\n{quoted}");
    let revert = sample.commit(&message, &[("a.c", &code("a b c d e f g h"))]);
    assert_eq!(
        Vec::from_iter(listed(&sample, fix).iter().map(|it| (it.commit, it.reverted_by))),
        [(fix, Some(revert))]
    );
    sample.git(&["checkout", "-q", "--detach", &backport.to_string()]);
    assert_eq!(chain(&sample, backport, revert), [(revert, false)]);
}

#[test]
fn untagged_commits_are_listed_for_their_reasons_if_the_tree_has_their_code() {
    let sample = Sample::new();
    let files = ["a.c", "b.c", "c.c", "d.c", "e.c", "f.c"].map(|it| (it, "old();\n"));
    let tip = sample
        .commit("root", &[&files[..], &[("Makefile", "VERSION = 6\nPATCHLEVEL = 1\n")]].concat());
    let change = |message: &str, file| sample.commit(message, &[(file, message)]);
    let expected = [
        (change("a: check it\n\nCc: <stable@vger.kernel.org> # v5.4+", "a.c"), Reason::CcStable),
        (
            change("b: bound it\n\nThis is CVE-2020-12345.", "b.c"),
            Reason::Cve(vec!["CVE-2020-12345".into()]),
        ),
        (change("c: fix a leak", "c.c"), Reason::Wording(vec!["fix".into(), "leak".into()])),
    ];
    change("d: fix a leak\n\nCc: stable@vger.kernel.org # 6.6+", "d.c");
    change("e: fix a leak\n\nCc: <stable+noautosel@kernel.org> # too large", "e.c");
    let feature = change("f: add support for more", "f.c");
    change(&format!("f: fix a crash\n\nFixes: {feature}\nCc: stable@vger.kernel.org"), "f.c");
    change("new: add a driver", "new.c");
    let upstream = change("new: fix a crash\n\nCc: stable@vger.kernel.org", "new.c");
    sample.git(&["checkout", "-q", "--detach", &tip.to_string()]);
    let found = listed(&sample, upstream);
    assert_eq!(Vec::from_iter(found.iter().map(|it| (it.commit, it.reasons[0].clone()))), expected);
    assert!(found[1].score > found[0].score && found[0].score > found[2].score);
}

#[test]
fn each_fix_says_how_it_applies_even_to_a_moved_file() {
    let sample = Sample::new();
    let (cause, fixes) = three_fixes(&sample);
    sample.git(&["checkout", "-q", "--detach", &cause.to_string()]);
    sample.git(&["rm", "-q", "a.c"]);
    sample.commit("move", &[("lib/a.c", &code("a b c d e f g own"))]);
    let expected = [
        Applies::Cleanly,
        Applies::After(vec![fixes[0]]),
        Applies::Conflicts(vec!["lib/a.c".into()]),
    ];
    assert_eq!(
        Vec::from_iter(listed(&sample, fixes[2]).into_iter().map(|it| it.applies)),
        expected
    );
}
