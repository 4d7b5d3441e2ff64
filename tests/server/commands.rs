//! Commands that work through a server with `--server`, and the commands that set a server up.

use std::process::Stdio;

use serde_json::json;

use crate::support::{
    CRASH, Home, TITLE, check_failure,
    server::{Server, id, items},
    wait_until,
};

#[test]
fn commands_work_through_a_server_with_a_token_and_keep_no_state() {
    let server = Server::with_stand_in_tree(Home::new(), "");
    let (owner, guest) = (
        server.client(&server.token("owner", "user")),
        server.client(&server.token("guest", "user")),
    );
    owner.write("crash.log", CRASH);
    let bug = owner.json(&["submit", "--log", "crash.log"]);
    assert!(bug["title"] == TITLE && bug["log"].as_str().unwrap().starts_with(&server.url));
    assert_eq!(owner.json(&["bugs"]), json!({"bugs": [bug]}));
    let bug = &id(&bug);
    guest.fails(&["show", bug], 1, &["nothing that you may see"]);
    assert!(owner.text(&["invite", &bug[..8], "guest"]).contains("guest, by owner"));
    assert!(guest.text(&["show", bug]).contains(TITLE) && guest.text(&["bugs"]).contains(TITLE));
    guest.text(&["comment", bug, "seen", "here"]);
    assert!(server.home.text(&["comment", bug]).contains("seen here"));
    owner.text(&["invite", bug, "guest", "--withdraw"]);
    assert_eq!(guest.text(&["events"]), "");
    owner.fails(&["approve", bug], 1, &["has no patch"]);

    let mut run = owner.command(&["run", "test thing", "--json", "--for", "1m"]);
    let run = run.stdout(Stdio::piped()).stderr(Stdio::piped()).spawn().unwrap();
    wait_until(|| owner.text(&["events"]).contains(r#""duration_secs":60,"#));
    let task = id(&owner.json(&["tasks"])["tasks"][1]);
    assert_eq!(owner.json(&["cancel", &task])["status"], "cancelled");
    let output = run.wait_with_output().unwrap();
    check_failure(&output, 1, &["was cancelled"]);
    assert_eq!(serde_json::from_slice::<serde_json::Value>(&output.stdout).unwrap()["task"], task);

    owner.fails(
        &["run", "test thing", "--config", "crash.log"],
        2,
        &["--config does not work through a server"],
    );
    owner.fails(&["replay"], 2, &["does not work through a server"]);
    owner.fails(&["token", "guest"], 1, &["only an operator"]);
    owner.fails(&["show", "../tokens"], 1, &["is not an id"]);
    server.home.fails(&["bugs", "--server", &server.url], 2, &["ABACI_TOKEN"]);
    assert!(!owner.path("home").exists());
}

#[test]
fn token_prints_only_the_token_and_serve_explains_bad_settings() {
    let home = Home::new();
    let token = home.text(&["token", "owner"]);
    assert!(token.starts_with("abaci_") && token.lines().count() == 1);
    assert_eq!(items(&home.json(&["token", "--list"])["tokens"]).len(), 1);
    home.fails(&["token", "a b"], 1, &["not a user id"]);
    home.fails(&["serve", "--actors", "biuld"], 2, &["intent, build"]);
    home.fails(&["serve", "--listen", "7420"], 1, &["cannot listen", "HOST:PORT"]);
    let target = "[[target]]\nname = 'a'\nkind = 'webhook'\nurl = 'https://example.org'\n";
    for (settings, mistake) in [
        (target, "whsec_"),
        (&target.repeat(2), "two targets are called a"),
        ("[dingtalk]\nclient_id = 'a'", "ABACI_DINGTALK_SECRET"),
        ("[server]\nurl = 'https://example.org/abaci'", "with no path"),
    ] {
        home.write("home/settings.toml", settings);
        home.fails(&["serve", "--listen", "127.0.0.1:0"], 2, &[mistake]);
    }
}
