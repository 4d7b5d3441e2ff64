use std::{
    cell::RefCell,
    io::{self, Read},
    net::TcpListener,
    os::fd::OwnedFd,
    process::{Command, Stdio},
};

use super::*;
use crate::testing::Sample;

/// A store that has fetched nothing yet.
fn new_store(sample: &Sample) -> Store {
    Store::open(&sample.directory.path().join("other"), &Cancel::default()).unwrap()
}

fn clone(sample: &Sample, option: &str) -> String {
    let path = sample.directory.path().join("clone").display().to_string();
    sample.git(&["clone", "-q", option, &format!("file://{}", sample.repo()), &path]);
    path
}

/// Serves the sample over git's own protocol, and cuts the first `cuts` answers in their pack.
fn serve(sample: &Sample, cuts: usize) -> String {
    let (listener, repo) = (TcpListener::bind("127.0.0.1:0").unwrap(), sample.repo());
    let url = format!("git://{}{repo}", listener.local_addr().unwrap());
    std::thread::spawn(move || {
        for (at, mut client) in listener.incoming().flatten().enumerate() {
            let mut daemon = Command::new("git");
            daemon.args(["daemon", "--inetd", "--export-all", "--log-destination=none", &repo]);
            daemon.stdin(OwnedFd::from(client.try_clone().unwrap())).stdout(Stdio::piped());
            let mut daemon = daemon.spawn().unwrap();
            let limit = if at < cuts { 5000 } else { u64::MAX };
            let _ = io::copy(&mut daemon.stdout.take().unwrap().take(limit), &mut client);
            let _ = client.shutdown(std::net::Shutdown::Both);
            daemon.wait().unwrap();
        }
    });
    url
}

#[test]
fn revisions_are_pinned_from_paths_and_urls() {
    let sample = Sample::new();
    let first = sample.commit("first", &[("a", "1")]);
    sample.git(&["tag", "-a", "-m", "one", "v1"]);
    let second = sample.commit("second", &[("a", "2")]);
    for repo in [sample.repo(), format!("file://{}", sample.repo())] {
        let pin = |revision: &str| sample.store.pin(&repo, revision).unwrap();
        assert_eq!([pin("v1"), pin("main"), pin("HEAD")], [first, second, second]);
        assert_eq!(pin(&first.to_string()[..12]), first);
    }
}

#[test]
fn an_unknown_revision_error_lists_the_branches() {
    let sample = Sample::new();
    sample.commit("first", &[("dir/a", "1")]);
    for revision in ["mian", "--upload-pack=x", "main:refs/x"] {
        let error = sample.store.pin(&sample.repo(), revision).unwrap_err();
        assert!(error.cure.to_string().ends_with("its branches are main"), "{}", error.cure);
    }
    let error = sample.store.pin(&format!("{}/dir", sample.repo()), "main").unwrap_err();
    assert!(error.cause.to_string().starts_with("cannot read the repository"), "{error}");
}

#[test]
fn a_short_hash_that_only_a_tag_reaches_is_found() {
    let sample = Sample::new();
    sample.commit("first", &[]);
    let tagged = sample.commit("tagged", &[]);
    sample.git(&["tag", "v1"]);
    sample.git(&["reset", "--hard", "HEAD~"]);
    let url = format!("file://{}", sample.repo());
    assert_eq!(new_store(&sample).pin(&url, &tagged.to_string()[..10]).unwrap(), tagged);
}

#[test]
fn a_commit_of_a_mailed_series_does_not_pass_for_one_of_the_repository() {
    let (sample, sender) = (Sample::new(), Sample::new());
    let (base, url) = (sample.commit("base", &[]), format!("file://{}", sample.repo()));
    sender.git(&["pull", &url, "main"]);
    let [first, tip] = ["first", "second"].map(|it| sender.commit(it, &[("a", it)]));
    let store = new_store(&sample);
    store.pin(&url, "main").unwrap();
    store.unpack(&sender.store.pack(base, tip).unwrap(), tip).unwrap();
    for name in [first, tip].map(|it| it.to_string()) {
        assert!(store.pin(&url, &name).is_err() && store.pin(&url, &name[..8]).is_err());
    }
    assert_eq!(store.pin(&url, &base.to_string()[..8]).unwrap(), base);
    assert!(store.has_fetched(tip).unwrap());
}

#[test]
fn the_history_that_a_shallow_clone_cut_returns_as_the_clone_is_deepened() {
    let sample = Sample::new();
    let root = sample.commit("root", &[]);
    (1..6).for_each(|at| _ = sample.commit("change", &[("b", &at.to_string())]));
    let (store, clone) = (new_store(&sample), clone(&sample, "--depth=1"));
    let depth = || store.between(None, store.pin(&clone, "HEAD").unwrap()).unwrap();
    assert_eq!(depth().len(), 1);
    sample.git(&["-C", &clone, "fetch", "--deepen=2"]);
    assert_eq!(depth().len(), 3);
    sample.git(&["-C", &clone, "fetch", "--unshallow"]);
    assert!(depth().contains(&root) && !store.is_shallow());
    assert!(store.path.join("objects/info/commit-graphs/commit-graph-chain").exists());
}

#[test]
fn a_partial_clone_is_completed_from_its_remote() {
    let sample = Sample::new();
    let first = sample.commit("first", &[("a", "old")]);
    sample.commit("second", &[("a", "new")]);
    sample.git(&["config", "uploadpack.allowFilter", "true"]);
    let (store, clone) = (new_store(&sample), clone(&sample, "--filter=blob:none"));
    sample.git(&["-C", &clone, "commit", "--allow-empty", "-m", "own"]);
    assert_eq!(store.subject(store.pin(&clone, "HEAD").unwrap()).unwrap(), "own");
    assert_eq!(store.read(&["show", &format!("{first}:a")]).unwrap(), "old");

    let in_place = Store::open_in_place(Path::new(&clone), &store.cache, &store.cancel).unwrap();
    let tree = crate::WorkTree::new(&in_place).unwrap();
    tree.check_out(first).unwrap();
    assert_eq!(std::fs::read_to_string(tree.path().join("a")).unwrap(), "old");
}

#[test]
fn a_broken_download_is_retried_and_is_never_called_a_missing_branch() {
    let sample = Sample::new();
    let noise = String::from_iter((0..2000_u32).map(|at| crate::digest(&at.to_le_bytes())));
    let tip = sample.commit("large", &[("a", &noise)]);
    let (store, attempts) = (new_store(&sample), RefCell::new(Vec::new()));
    let error = store.pin(&serve(&sample, usize::MAX), "main").unwrap_err();
    assert!(error.cause.to_string().contains("broke 5 times"), "{error}");

    let fetcher = Fetcher { store: &store, report: &|it| attempts.borrow_mut().push(it.attempt) };
    assert_eq!(fetcher.pin(&serve(&sample, 2), "main").unwrap(), tip);
    assert_eq!(attempts.borrow().last(), Some(&3));
}

#[test]
fn many_fetches_leave_few_packs_and_keep_unreachable_commits() {
    let sample = Sample::new();
    sample.store.read(&["config", "fetch.unpackLimit", "1"]).unwrap();
    let (first, second) =
        (sample.commit("first", &[("a", "1")]), sample.commit("second", &[("a", "2")]));
    let revert =
        sample.store.apply_overlay(crate::Overlay::Revert(second), second).unwrap().unwrap();
    (0..20).for_each(|at| _ = sample.commit("more", &[("b", &at.to_string())]));
    let counts = sample.store.read(&["count-objects", "-v"]).unwrap();
    let packs: usize =
        counts.lines().find_map(|it| it.strip_prefix("packs: ")).unwrap().parse().unwrap();
    assert!(packs < 16, "{counts}");
    assert!(sample.store.changed(first, revert).unwrap().is_empty());
}
