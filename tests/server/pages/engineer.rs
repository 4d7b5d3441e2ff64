//! An engineer submits logs and series, answers a question, and searches, shares and mutes bugs.
//! Coverage needs a real kernel, and is in `kernel::series`.

use abaci_messages::{Locale, message};
use serde_json::json;

use super::{Phone, in_both_languages, server_with_history};
use crate::{
    cli::{
        audit::records,
        series::{SUBJECTS, tree_with_series},
    },
    support::{
        CRASH, Home, TITLE, git,
        server::{Server, id, items},
    },
};

in_both_languages!(
    a_console_log_becomes_a_bug,
    a_question_leads_to_a_plan,
    a_series_gets_a_verdict
);

const TREE: &str = "[[tree]]\nnames = ['ours']\nrepo = '../tree'\nupstream = '../tree#theirs'\n";
const BOOT: &str = "[    0.000000] BIOS-provided physical RAM map:\n";

/// A server whose tree is Linux 6.99.1, with the function that the sample crash is in.
fn server() -> Server {
    let home = Home::new();
    home.stand_in_tree("sleep 1000");
    let (tree, makefile) =
        (home.path("tree"), std::fs::read_to_string(home.path("tree/Makefile")).unwrap());
    home.write("tree/Makefile", format!("VERSION = 6\nPATCHLEVEL = 99\nSUBLEVEL = 1\n{makefile}"));
    home.write("tree/thing/thing.c", "int thing_peek(void)\n{\n\treturn 0;\n}\n");
    home.write("tree/io_uring/io_uring.c", "");
    git(&tree, &["add", "."]);
    git(&tree, &["commit", "-m", "Add more"]);
    git(&tree, &["branch", "theirs"]);
    Server::start(home, TREE)
}

fn a_console_log_becomes_a_bug(locale: Locale) {
    let server = server();
    let (token, log) = (server.token("engineer", "user"), BOOT.repeat(2000) + CRASH);
    let (phone, client) = (Phone::sign_in(&server, &token, locale), server.client(&token));
    let open_bug = || {
        phone.wait_for("#bugs", TITLE);
        phone.sees(".heading", message!(notify_task_status_finished));
        phone.follow("#bugs .name");
        let report = phone.text("#report pre");
        assert!(report.contains("thing_peek") && !report.contains("BIOS"), "{report}");
    };

    phone.paste("#sentence", &log);
    phone.follow(".start button");
    phone.sees("#log", message!(page_paste_moved));
    phone.check("submit-moved", &[]);
    phone.follow("#log button");
    open_bug();
    phone.sees(".heading", message!(notify_bug_status_not_tried));

    server.home.write("console.log", &log);
    let mut scores = Vec::new();
    for _ in 0..2 {
        phone.open("/");
        phone.follow("#submit");
        phone.fill("#log [type=file]", server.home.path("console.log").to_str().unwrap());
        phone.click("#log option[value=ours]");
        phone.follow("#log button");
        open_bug();
        scores.push(client.json(&["bugs", "thing/thing.c"])["bugs"][0]["priority_score"].take());
    }
    assert!(scores[0].is_u64() && scores[0] == scores[1], "{scores:?}");
    for (selector, part) in [("#tree", "ours"), ("#tree", "6.99.1"), ("#upstream", "theirs")] {
        phone.wait_for(selector, part);
    }
    phone.sees("main", message!(triage_came_without_program));
    let bug = id(&client.json(&["bugs", "thing/thing.c"])["bugs"][0]);

    phone.fill(".invite [name=user]", "nobody");
    phone.follow(".invite button");
    phone.sees(".person.unknown", message!(show_unknown_invitee, user = "nobody"));
    assert!(client.text(&["invite", &bug]).contains("check its spelling"));
    phone.fill("#muting [name=reason]", "known");
    phone.follow("#muting button");
    phone.wait_for("#muted", "known");
    phone.check("bug-of-log", &[TITLE]);
    phone.follow("#muting button");
    assert!(client.json(&["show", &bug])["muted"].is_null());
    server.token("nobody", "user");
    assert!(!client.text(&["invite", &bug]).contains("check its spelling"));

    for (words, count) in
        [("use after free", 2), ("KASAN thing_ioctl", 2), ("thing/thing.c", 1), ("KASAN other", 0)]
    {
        phone.open("/bugs");
        phone.fill("[name=q]", words);
        phone.follow(".filter button");
        assert_eq!(phone.texts(".rows .name").len(), count, "{words}");
        assert_eq!(items(&client.json(&["bugs", words])["bugs"]).len(), count, "{words}");
    }

    phone.open("/submit");
    phone.paste("#log textarea", "nothing <b>wrong</b>\nat all");
    phone.follow("#log button");
    phone.sees("#log [role=alert]", message!(refusal_no_crash_report));
    assert_eq!(
        phone.run("return document.querySelector('textarea').value"),
        "nothing <b>wrong</b>\nat all"
    );
}

#[test]
fn a_bug_is_found_by_the_hash_of_its_cause_or_its_fix() {
    let server = server_with_history(&records(1));
    let token = server.token("user", "user");
    let bug = &server.get(&token, "/bugs")["bugs"][0];
    for (hash, count) in
        [(&bug["cause"], 1), (&bug["fix"]["commit"], 1), (&json!("f".repeat(12)), 0)]
    {
        let hash = hash.as_str().unwrap();
        assert_eq!(items(&server.get(&token, &format!("/bugs?q={hash}"))["bugs"]).len(), count);
        assert_eq!(items(&server.home.json(&["bugs", hash])["bugs"]).len(), count);
    }
}

fn a_question_leads_to_a_plan(locale: Locale) {
    let server = server();
    let token = server.token("engineer", "user");
    let phone = Phone::sign_in(&server, &token, locale);
    let sentence = if locale == Locale::Zh { "测试 io_urnig" } else { "test io_urnig" };
    phone.fill("#sentence", sentence);
    phone.follow(".start button");
    // This wait fails if the page shows anything as a failure.
    phone.wait_for("#question .candidate", "io_uring");
    phone.sees(".heading", message!(notify_task_status_question));
    assert!(phone.texts(".bad, .failed").is_empty());
    phone.check("question", &[]);
    phone.follow(".candidate button");
    for part in ["ours", "6.99.1", "theirs", "io_uring"] {
        phone.wait_for("#plan", part);
    }
    phone.check("plan", &[]);
    phone.follow("#confirm");

    let status = || server.get(&token, "/tasks")["tasks"][1]["status"].take();
    phone.follow("#cancel");
    phone.sees("main", message!(page_cancel_question, title = sentence));
    phone.check("cancel", &[]);
    phone.follow("#no");
    assert_eq!(status(), "open");
    phone.follow("#cancel");
    phone.follow("#yes");
    assert_eq!(status(), "cancelled");

    phone.open("/");
    assert_eq!(phone.texts(".rows .name").len(), 1);
    let example = phone.run("return document.querySelector('#sentence').placeholder");
    // The last character is WebDriver's Enter key.
    phone.fill("#sentence", &format!("{}\u{e007}", example.as_str().unwrap()));
    phone.sees("#confirm", message!(page_confirm_and_start));
}

#[test]
fn a_plan_is_held_answered_and_confirmed_on_the_command_line() {
    let server = server();
    let client = server.client(&server.token("engineer", "user"));
    client.fails(&["run", "--hold", "test io_urnig"], 1, &["io_uring"]);
    let asked = id(&client.json(&["tasks"])["tasks"][0]);
    let [task, again] =
        [(); 2].map(|()| id(&client.json(&["answer", &asked, "--target", "io_uring"])));
    assert_eq!(
        [&again, client.json(&["show", &asked])["answered_by"].as_str().unwrap()],
        [&*task; 2]
    );
    client.fails(&["answer", &task, "test thing"], 1, &["no question"]);

    let held = client.json(&["run", "--hold", "test thing"]);
    assert!(client.text(&["show", &id(&held)]).contains("abaci confirm"));
    assert!(
        held["proposed_plan"].is_object()
            && client.json(&["confirm", &id(&held)])["proposed_plan"].is_null()
    );
}

fn a_series_gets_a_verdict(locale: Locale) {
    let home = Home::new();
    tree_with_series(&home);
    let files = git(
        &home.path("tree"),
        &["format-patch", "main", "-o", home.path("mails").to_str().unwrap()],
    );
    let tree = "[[tree]]\nnames = ['ours']\nrepo = '../tree'\nbranch = 'main'\n";
    let server = Server::start(home, &format!("[server]\nseries_senders = ['engineer']\n{tree}"));
    let page = server.send(&server.token("other", "user"), "GET", "/submit", "").text;
    assert!(page.contains("series_senders") && !page.contains("/submit/series"));

    let phone = Phone::sign_in(&server, &server.token("engineer", "user"), locale);
    phone.follow("#submit");
    phone.check("submit", &[]);
    phone.fill("#series [type=file]", &files);
    phone.follow("#series button");
    phone.sees("#confirm", message!(page_confirm_and_start));
    assert_eq!(phone.texts("#series li"), SUBJECTS);
    phone.follow("#confirm");
    phone.wait_for("#verdict", "no good");
    phone.check("series", &[&SUBJECTS[..], &["no good [x](y)"]].concat());
}
