//! Pages, cards and questions have no English sentence when Chinese is chosen.

use std::sync::LazyLock;

use abaci_events::{CheckKind, Event, Goal, Request};
use abaci_simulator::{
    FakeKernel, FakeRepairTools, GOOD_PATCH, Simulator, TIP, USELESS_PATCH, request,
};
use regex::Regex;
use serde_json::json;

use super::chat;
use crate::{
    cli::audit::export,
    support::{
        CRASH, Home, TITLE,
        browser::Browser,
        server::{Server, id, items},
    },
};

/// What the fake kernel and the fake tools say. ABACI passes such output on as it is.
const OUTPUT_OF_TOOLS: [&str; 4] =
    ["it drops the warning", "it conflicts", "no model is set", "it is empty"];

/// Checks that no two English words follow each other, except in `verbatim` and in commands.
#[track_caller]
pub(super) fn check_chinese(text: &str, verbatim: &[&str]) {
    static ENGLISH: LazyLock<Regex> = LazyLock::new(|| {
        Regex::new(r"[`｀][^`｀]*[`｀]|(?<words>[A-Za-z]{2,} [a-z]{2,})").unwrap()
    });
    let own = verbatim.iter().fold(text.to_owned(), |text, it| text.replace(it, ""));
    let english = Vec::from_iter(
        ENGLISH.captures_iter(&own).filter_map(|it| Some(it.name("words")?.as_str())),
    );
    assert!(english.is_empty() && !own.is_ascii(), "{english:?} is in: {text}");
}

/// Kernels whose bugs end in different ways: a tagged fix, a fix behind a masking commit, a
/// conflict, a rejected patch, a written patch, and a cause among commits that do not build.
fn fake_kernels() -> [FakeKernel; 6] {
    let fixed = FakeKernel { cause: 40, fix: Some(80), ..FakeKernel::default() };
    let failing = FakeRepairTools { failing: Some(CheckKind::Fuzzing), ..Default::default() };
    let replies = vec![None, Some(USELESS_PATCH), Some(GOOD_PATCH)];
    let writing = FakeRepairTools { replies, ..Default::default() };
    [
        FakeKernel { tagged: vec![80], ..fixed.clone() },
        FakeKernel { mask: Some(70), ..fixed.clone() },
        FakeKernel { tagged: vec![80], conflicting: vec![80], ..fixed.clone() },
        FakeKernel { repair_tools: failing, ..fixed.clone() },
        FakeKernel { cause: 210, fix: Some(GOOD_PATCH), repair_tools: writing, ..fixed.clone() },
        FakeKernel { broken: vec![38, 39, 40], ..fixed },
    ]
}

#[test]
fn the_pages_and_cards_of_whole_analyses_are_chinese() {
    let mut simulator = Simulator::new(1);
    for (number, fake_kernel) in fake_kernels().into_iter().enumerate() {
        let goal = Goal::Fuzz { sentence: "测试驱动".into(), duration_secs: None };
        simulator.ask(Request { goal, ..request(TIP) });
        simulator.finish(&FakeKernel { repo: Some(format!("repo{number}")), ..fake_kernel });
    }
    let records = Vec::from_iter(simulator.written.into_iter().map(|it| it.0));
    let mut home = Home::new();
    home.lacks_artifacts = true;
    home.write("history", export(&records).join("\n"));
    home.json(&["import", "history"]);
    let server = Server::start(home, "");
    let token = server.token("user", "operator");
    let (tasks, bugs) = (server.get(&token, "/tasks"), server.get(&token, "/bugs"));
    let (tasks, bugs) = (items(&tasks["tasks"]), items(&bugs["bugs"]));
    assert_eq!(bugs.len(), fake_kernels().len());
    let titles = bugs.iter().map(|it| it["title"].as_str().unwrap());
    let verbatim = Vec::from_iter(titles.chain(OUTPUT_OF_TOOLS));

    let browser = Browser::sign_in(&server, &token);
    browser.click("#language");
    browser.wait_for("nav", "任务");
    let mut paths = Vec::from(
        ["/tasks", "/bugs", "/workers", "/account", "/audit", "/submit", "/bugs/0000"]
            .map(String::from),
    );
    paths.extend(bugs.iter().map(|it| format!("/bugs/{}", id(it))));
    paths.extend(bugs.iter().map(|it| format!("/why?id={}", id(it))));
    for task in tasks.iter().map(id) {
        paths.push(format!("/tasks/{task}"));
        paths.push(format!("/events?task={task}&brief=false&limit=1000"));
    }
    for path in paths {
        browser.open(&path);
        // The crash report, the reproducer and the patch are in `pre` elements.
        let text = browser.run(
            "document.querySelectorAll('pre').forEach(it => it.remove());
             document.querySelectorAll('details').forEach(it => it.open = true);
             return document.body.innerText",
        );
        check_chinese(text.as_str().unwrap(), &verbatim);
    }

    let cards = Vec::from_iter(records.iter().filter_map(|it| match &it.event {
        Some(Event::CardIssued { card }) => Some(json!(card)),
        _ => None,
    }));
    assert!(cards.len() > bugs.len());
    for mut card in cards {
        abaci_messages::render_json(&mut card, abaci_messages::Locale::Zh);
        check_chinese(&card.to_string(), &verbatim);
    }
}

#[test]
fn chat_replies_and_questions_are_chinese() {
    let (server, ding) = chat::start("stream", "");
    let bug = id(&server.report(&server.token("owner", "user"), CRASH));
    for (message, part) in [
        ("帮助", "我能做什么"),
        (chat::MY_BUGS_IN_CHINESE, TITLE),
        (&format!("查看 {bug}"), TITLE),
        (&format!("批准 {bug}"), "补丁"),
        ("测试 ours 的 nonesuch", "请重新发起"),
    ] {
        ding.ask("owner", "owner", message, part);
    }
    for message in ding.sent("owner") {
        check_chinese(&message.text, &[TITLE]);
    }
}
