use super::*;
use crate::testing::Sample;

fn fix(sample: &Sample, name: &str, of: Hash) -> Hash {
    sample.commit(&format!("{name}\n\nFixes: {:.12}", of.to_string()), &[(name, name)])
}

fn chain(sample: &Sample, cause: Hash, upstream: Hash) -> Vec<(Hash, bool)> {
    let fixes = sample.store.fixes(cause, sample.head(), upstream).unwrap();
    fixes.chain.iter().map(|it| (it.commit, it.applied)).collect()
}

fn missing(sample: &Sample, upstream: Hash) -> Vec<Hash> {
    sample
        .store
        .missing_fixes(sample.head(), upstream)
        .unwrap()
        .iter()
        .map(|it| it.commit)
        .collect()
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
        assert_eq!(sample.store.fixes(backport, backport, upstream).unwrap().origin, Some(cause));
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
        for index in std::fs::read_dir(sample.store.cache.join("fixes-1")).into_iter().flatten() {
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
