//! Several users approve the same fix. The forge is a mock, backed by a real git remote.

use abaci_events::{
    BugId, Event, Goal, PinnedRevision, Proposal, Request, Sealed, Source, Subject, TaskId, UserId,
};
use abaci_log::{Log, Server as NatsServer};

use crate::support::{
    Home, block_on,
    forge::{Forge, TOKEN},
    git,
    nats::Nats,
    server::Server,
    wait_until,
};

#[test]
fn two_users_who_approve_one_fix_for_their_own_bugs_get_one_pull_request() {
    let mut home = Home::new();
    let (nats, tree) = (Nats::start(&mut home), home.path("tree"));
    home.environment.push(("ABACI_FORGE_TOKEN", TOKEN.into()));
    home.stand_in_tree("false");
    git(&tree, &["branch", "lts"]);
    let commit = git(&tree, &["rev-parse", "HEAD"]);
    git(&tree, &["checkout", "-b", "fix"]);
    home.write("tree/thing/thing.c", "int fixed;\n");
    git(&tree, &["commit", "-am", "thing: fix it"]);
    let mail = git(&tree, &["format-patch", "--stdout", "-1"]) + "\n";
    let forge = Forge::start(&home, "github", &tree);
    let settings = format!("[[repair.tree]]\nrepo = '../tree'\n{}", forge.settings());

    let approve = |user: &str, branch: &str| {
        block_on(async {
            let log =
                Log::open(&NatsServer::at(&nats.url).unwrap(), Default::default()).await.unwrap();
            // Each user's patch has a different commit message but the same diff.
            let mail = mail.replace("thing: fix it", &format!("thing: fix it for {user}"));
            let (repo, commit) = (tree.display().to_string(), commit.parse().unwrap());
            let proposal = Proposal {
                bug: BugId::derive(&[user]),
                onto: PinnedRevision { repo, revision: branch.into(), commit },
                mail: log.artifacts().put(mail.as_bytes()).await.unwrap(),
                title: "thing: fix it".into(),
                body: Default::default(),
            };
            let request =
                Request { goal: Goal::Publish { proposal }, ..abaci_simulator::request(0) };
            let task = TaskId::generate();
            let mut origin = abaci_simulator::origin(Source::Cli, task, None);
            origin.owner = UserId(user.into());
            let event =
                Sealed::new(origin, Subject::task(task), None, &Event::TaskRequested { request });
            log.append(&event).await.unwrap();
        })
    };
    // These two approvals are queued before the server starts, so it handles them concurrently.
    approve("first", "main");
    approve("second", "main");
    let server = Server::start(home, &settings);
    let opened = |count| {
        let all = || {
            server
                .home
                .events()
                .into_iter()
                .filter(|it| it["type"].as_str().unwrap().contains("pull_request"))
        };
        wait_until(|| all().count() == count);
        Vec::from_iter(all().map(|it| {
            it["data"]["pull_request"]["was_open"].as_bool().unwrap_or_else(|| panic!("{it}"))
        }))
    };
    assert_eq!(opened(2).iter().filter(|was_open| **was_open).count(), 1);
    approve("third", "main");
    assert!(opened(3)[2]);
    assert_eq!(forge.state.lock().unwrap().opened.len(), 1);
    approve("third", "lts");
    assert!(!opened(4)[3]);
}
