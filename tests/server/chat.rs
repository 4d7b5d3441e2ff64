//! Conversations with the DingTalk bot, and the cards that it sends.

use chrono::Utc;
use nix::sys::signal::Signal;
use serde_json::{Value, json};

use crate::support::{
    CRASH, Home, TITLE,
    dingtalk::{DingTalk, SECRET, linked_id, sign},
    server::{Server, crash_in, id, items, request},
    wait_until,
};

pub const MY_BUGS_IN_CHINESE: &str = "帮我看一下我的测试任务报告了哪些问题";

pub fn start(mode: &str, more: &str) -> (Server, DingTalk) {
    let mut home = Home::new();
    let ding = DingTalk::start(&mut home);
    (Server::with_stand_in_tree(home, &format!("{}{more}", ding.settings(mode))), ding)
}

fn count(server: &Server, kind: &str) -> usize {
    server.home.events().iter().filter(|it| it["type"] == kind).count()
}

#[test]
fn a_duplicate_message_starts_one_task_and_replies_use_the_language_of_the_message() {
    let (server, ding) = start("stream", "");
    let message = ding.message("team", "owner", "帮我测试一下 ours 的 thing，两分钟");
    ding.push(&message);
    let ping = ding.frame("SYSTEM", "ping", &json!({"opaque": "7"}));
    wait_until(|| ding.state().acks.get(&ping).is_some_and(|it| it == r#"{"opaque":"7"}"#));
    ding.frame("SYSTEM", "disconnect", &json!({"reason": "routine"}));
    wait_until(|| ding.state().connections == 2);
    ding.push(&message);

    let card = ding.wait_for("team", 0, "任务已启动").text;
    for part in
        ["**摘要**", "**影响范围**", "**日志**", "**结论**", "**修复建议**", "120 秒", &server.url]
    {
        assert!(card.contains(part), "{part}: {card}");
    }
    let task = linked_id(&card, "tasks");
    ding.ask("team", "owner", MY_BUGS_IN_CHINESE, "你的 1 个任务报告了 0 个问题");
    ding.ask(
        "team",
        "owner",
        "test thing on https://me:hunter2@example.org/linux.git",
        "holds credentials",
    );
    ding.ask("team", "owner", "test io_uring on linux-next", "has not listed that repository");
    ding.ask("team", "owner", "good morning", "not sure what you mean");
    ding.ask("team", "owner", &"长".repeat(5000), "消息超过");
    let mut invitation = ding.message("team", "owner", "邀请 @小同事 一起看");
    invitation["atUsers"] = json!([{"dingtalkId": "bot"}, {"dingtalkId": "x", "staffId": "guest"}]);
    ding.push(&invitation);
    ding.wait_for("team", 0, "**用户**: guest");
    ding.ask("guest", "guest", &task, "Task: running");
    ding.ask("team", "owner", "cancel", "Task cancelled");
    assert_eq!(server.home.json(&["show", &task])["status"], "cancelled");
    assert_eq!(count(&server, "abaci.task.requested"), 1);
    assert!(!server.home.text(&["events"]).contains("hunter2"));
}

#[test]
fn a_group_is_told_only_of_what_is_shared_with_it() {
    let (server, ding) = start("stream", "");
    let (owner, _) = (server.token("owner", "user"), server.token("operator", "operator"));
    let bug = id(&server.report(&owner, CRASH));
    ding.ask("owner", "owner", MY_BUGS_IN_CHINESE, TITLE);
    for speaker in ["owner", "operator"] {
        ding.ask("team", speaker, &format!("show {bug}"), "nothing that you may see");
    }
    ding.ask("team", "owner", MY_BUGS_IN_CHINESE, "0 个问题");
    assert!(ding.sent("team").iter().all(|it| !it.text.contains("thing_peek")));
    ding.ask("team", "owner", &format!("share {bug}"), "Shared with this group");
    ding.ask("team", "member", &format!("comment {bug}: seen it too"), "Comment added");
    assert!(ding.ask("team", "member", &bug, TITLE).contains("**member**: seen it too"));
    ding.ask("other", "member", &bug, "nothing that you may see");
    ding.ask("team", "owner", &format!("unshare {bug}"), "No longer shared");
    ding.ask("team", "member", &bug, "nothing that you may see");
}

#[test]
fn no_message_is_lost_to_an_error_code_an_expired_reply_url_or_a_restart() {
    let (mut server, ding) = start("stream", "");
    let owner = server.token("owner", "user");
    ding.state().errors.push_back(-1);
    ding.ask("owner", "owner", "help", "What I can do");

    let mut late = ding.message("team", "owner", "status");
    late["sessionWebhookExpiredTime"] = json!(Utc::now().timestamp_millis() - 1);
    ding.push(&late);
    assert!(ding.wait_for("team", 0, "Your tasks").is_by_api);
    ding.state().has_expired = true;
    server.report(&owner, CRASH);
    assert!(ding.wait_for("owner", 1, "Crash found").is_by_api);

    server.restart(Signal::SIGTERM, |_| {});
    server.report(&owner, &crash_in("other"));
    ding.wait_for("owner", 2, "other_peek");
    assert_eq!(ding.sent("owner").len(), 3);

    // DingTalk blocks a robot for ten minutes when it exceeds the rate limit (error 410100), so
    // ABACI waits that long before it retries.
    wait_until(|| ding.state().connections == 2);
    (ding.state().has_expired, ding.state().errors) = (false, Default::default());
    ding.state().errors.push_back(410100);
    ding.push(&ding.message("blocked", "owner", "help"));
    let waits = || {
        let events = server.home.events();
        Vec::from_iter(events.iter().filter_map(|it| it["data"]["receipt"]["wait_secs"].as_u64()))
    };
    wait_until(|| waits() == [1, 600]);
}

#[test]
fn a_callback_needs_its_signature_and_no_reply_goes_to_another_host() {
    let (server, ding) = start("callback", "");
    let call = |time: i64, secret: &str, body: &str| {
        let headers = [("timestamp", &*time.to_string()), ("sign", &*sign(secret, time))];
        request("POST", &format!("{}/dingtalk", server.url), &headers, body.as_bytes())
    };
    let (now, elsewhere) = (
        Utc::now().timestamp_millis(),
        crate::support::serve(wiremock::ResponseTemplate::new(200)),
    );
    let mut message = ding.message("team", "owner", "帮助");
    message["sessionWebhook"] = json!(format!("{}/robot/sendBySession", elsewhere.uri()));
    call(now, "wrong", &message.to_string()).refused(401, "does not match");
    call(now - 3_700_000, SECRET, &message.to_string()).refused(401, "an hour off");
    server.send("", "POST", "/dingtalk", message.to_string()).refused(401, "timestamp");
    call(now, SECRET, "{").refused(400, "cannot be read");
    call(now, SECRET, &message.to_string()).ok();
    call(now, SECRET, &message.to_string()).ok();
    assert!(ding.wait_for("team", 0, "我能做什么").is_by_api);
    assert_eq!(count(&server, "abaci.chat.received"), 1);
    let flood =
        (0..500).map(|_| call(now, SECRET, &ding.message("noisy", "noisy", "help").to_string()));
    flood.into_iter().find(|it| it.status != 200).unwrap().refused(429, "messages a minute");
}

#[test]
fn a_thousand_crashes_of_five_defects_give_few_messages_and_lose_no_bug() {
    let (mut server, ding) = start("stream", "");
    let owner = server.token("owner", "user");
    ding.ask("owner", "owner", "help", "What I can do");
    let defects = ["ash", "beech", "cedar", "elm", "fir"];
    let start = std::time::Instant::now();
    std::thread::scope(|scope| {
        for (sender, (server, owner)) in std::iter::repeat_n((&server, &owner), 8).enumerate() {
            scope.spawn(move || {
                for at in 0..125 {
                    let log = format!("run {sender} {at}\n{}", crash_in(defects[at % 5]));
                    server.send(owner, "POST", "/api/v1/crashes", log).ok();
                }
            });
        }
    });
    let arrival = start.elapsed();
    let is_over = |task: &Value| task["status"] == "finished";
    while !items(&server.get(&owner, "/tasks")["tasks"]).iter().all(is_over) {
        std::thread::sleep(std::time::Duration::from_millis(500));
    }
    let bugs = server.get(&owner, "/bugs");
    assert_eq!(Vec::from_iter(items(&bugs["bugs"]).iter().map(|it| &it["crashes"])), [200; 5]);

    // To avoid waiting for the digest, restart with a period so short that it is due at once.
    server.restart(Signal::SIGTERM, |home| {
        let settings = std::fs::read_to_string(home.path("home/settings.toml")).unwrap();
        home.write("home/settings.toml", settings + "[server]\ndigest_secs = 1\n");
    });
    let digest = ding.wait_for("owner", 1, "Digest").text;
    wait_until(|| {
        items(&server.get(&server.token("auditor", "auditor"), "/workers")["channels"])[0]["waiting"]
            == 0
    });
    let sent = &ding.sent("owner")[1..];
    println!("{} messages; the crashes came within {arrival:.0?}", sent.len());
    assert!(sent.len() <= 10, "{sent:#?}");
    for defect in defects.map(|it| format!("in {it}_peek")) {
        assert!(
            sent.iter().any(|it| it.text.contains("Crash found") && it.text.contains(&defect))
                && digest.contains(&defect)
        );
    }
}
