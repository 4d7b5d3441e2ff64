//! An auditor checks and exports the log, and reads its timeline, with nothing but their token.

use abaci_events::{Event, Goal, Request};
use abaci_messages::{Locale, message};
use abaci_simulator::{FakeKernel, Simulator, TIP, request};
use serde_json::{Value, json};

use super::{Phone, in_both_languages, server_with_history};
use crate::support::{
    CRASH, Home, TITLE,
    server::{Server, id, items},
};

in_both_languages!(the_log_is_checked_and_exported, the_timeline_explains_every_event);

fn the_log_is_checked_and_exported(locale: Locale) {
    let server = Server::start(Home::new(), "");
    server.report(&server.token("engineer", "user"), CRASH);
    let phone = Phone::sign_in(&server, &server.token("auditor", "auditor"), locale);
    phone.follow("nav [href='/audit']");
    phone.follow("#check button");
    phone.sees("#report", message!(audit_passes));
    phone.check("audit", &[]);
    let digest = phone.text("#digest");

    let download = "return fetch(document.querySelector('#export').href).then(it => it.text())";
    let own = Home::new();
    own.write("export", phone.run(download).as_str().unwrap());
    assert_eq!(own.json(&["audit", "--file", "export", "--expect", &digest])["ok"], true);

    phone.paste("[name=expect]", &"0".repeat(64));
    phone.follow("#check button");
    phone.sees("#report", message!(audit_digest_not_found));
    phone.sees("#report", message!(audit_fails));

    phone.open("/events?type=crash.observed");
    phone.follow(".timeline .file");
    phone.wait_for("body", "thing_peek+0x1c");
}

#[test]
fn audit_export_and_why_work_through_a_server_for_an_auditor_alone() {
    let server = Server::start(Home::new(), "[server]\nrequests_per_second = 20\nburst = 1\n");
    server.home.write("crash.log", CRASH);
    let bug = id(&server.home.json(&["submit", "--log", "crash.log"]));
    let auditor = server.client(&server.token("auditor", "auditor"));
    let audit = auditor.json(&["audit"]);
    assert_eq!(json!([audit["ok"], audit["artifacts"]["checked"]]), json!([true, 1]));
    assert_eq!(audit, server.home.json(&["audit"]));
    assert_eq!(auditor.json(&["why", &bug]), server.home.json(&["why", &bug]));
    let export = auditor.text(&["export", "--artifacts", "saved"]);
    assert_eq!(export, server.home.text(&["export"]));
    auditor.write("export", export);
    assert_eq!(auditor.json(&["audit", "--file", "export", "--artifacts", "saved"]), audit);
    assert!(!auditor.path("home").exists());

    let user = server.client(&server.token("engineer", "user"));
    for command in [&["audit"][..], &["export"], &["why", &bug]] {
        user.fails(command, 1, &["only auditors and operators"]);
    }
}

fn the_timeline_explains_every_event(locale: Locale) {
    let mut simulator = Simulator::new(1);
    let goal = Goal::Fuzz { sentence: "测试驱动".into(), duration_secs: None };
    simulator.ask(Request { goal, ..request(TIP) });
    // Each slice of fuzzing is caused by the one before it, so a long campaign gives a long chain.
    let fake = FakeKernel {
        cause: 40,
        fix: Some(80),
        fuzzing_secs: Some(20 * 3600),
        ..FakeKernel::default()
    };
    simulator.finish(&fake);
    let records = Vec::from_iter(simulator.written.into_iter().map(|it| it.0));
    let finished = records.iter().find(|it| matches!(it.event, Some(Event::FuzzFinished { .. })));
    let (finished, server) =
        (finished.unwrap().sequence.0.to_string(), server_with_history(&records));
    let (engineer, token) = (server.token("engineer", "user"), server.token("auditor", "auditor"));
    server.report(&engineer, CRASH);
    let (phone, client) = (Phone::sign_in(&server, &token, locale), server.client(&token));
    let numbers = || {
        Vec::from_iter(
            phone.texts(".timeline .number").iter().map(|it| it[1..].parse::<u64>().unwrap()),
        )
    };
    let listed = |flags: &[&str]| {
        let lines = client.text(&[&["events"], flags].concat());
        let sequence = |line| {
            serde_json::from_str::<Value>(line).unwrap()["sequence"]
                .as_str()
                .unwrap()
                .parse()
                .unwrap()
        };
        Vec::<u64>::from_iter(lines.lines().map(sequence))
    };

    let opened = message!(page_type_bug_opened).render(locale);
    for (field, value) in
        [("type", &*opened), ("type", "job.*"), ("actor", "build"), ("person", "engineer")]
    {
        phone.follow("nav [href='/events']");
        phone.paste(&format!(".filter [name={field}]"), value);
        phone.follow(".filter button");
        let (shown, all) = (numbers(), listed(&["--newest-first", &format!("--{field}"), value]));
        assert!(
            !shown.is_empty() && all.starts_with(&shown) && all.is_sorted_by(|a, b| a > b),
            "{value}"
        );
        if all.len() > shown.len() {
            phone.follow("#next");
            assert!(all[shown.len()..].starts_with(&numbers()), "{value}");
        }
    }
    assert_eq!(numbers().len(), 1, "the engineer has only asked for one task");
    phone.open("/events?order=oldest");
    assert_eq!(numbers()[0], 1);
    phone.check("timeline", &[TITLE, "KASAN: use-after-free Read in f"]);

    phone.open(&format!("/events/{finished}"));
    phone.sees("#asked", message!(page_asked_by, owner = "user", title = "测试驱动"));
    phone.sees("#cut", message!(page_chain_goes_on, count = 200));
    let mut chain = numbers();
    while !phone.text("#cut").is_empty() {
        phone.follow("#cut a");
        chain.extend(numbers());
    }
    assert_eq!((chain.last(), &chain), (Some(&1), &listed(&["--causes", &finished])));

    let bug = &server.get(&token, "/bugs")["bugs"][0];
    phone.open(&format!("/bugs/{}", id(bug)));
    phone.follow("#why");
    phone.wait_for("#summary", "user 测试驱动");
    phone.sees("#summary", message!(outcome_built));
    phone.wait_for("#causes", "change 40");
    let summaries = phone.texts("#causes .summary");
    assert!(summaries.iter().all(|it| !it.trim().is_empty()), "{summaries:?}");
    assert_eq!(summaries.len(), items(&client.json(&["why", &id(bug)])["chain"]).len());
    phone.check("why", &["KASAN: use-after-free Read in f", "no model is set", "it is empty"]);
}
