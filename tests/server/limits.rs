//! Requests that are too large, malformed or too frequent, and text that looks like markup.

use std::{
    io::{BufRead, BufReader, Write},
    net::TcpStream,
};

use flate2::{Compression, write::GzEncoder};
use serde_json::json;

use super::chat;
use crate::support::{
    CRASH, Home, TITLE,
    browser::Browser,
    server::{Server, crash_in, id, items},
    wait_until,
};

fn gzip(bytes: &[u8]) -> Vec<u8> {
    let mut encoder = GzEncoder::new(Vec::new(), Compression::fast());
    encoder.write_all(bytes).unwrap();
    encoder.finish().unwrap()
}

#[test]
fn a_bad_request_is_refused_with_its_reason_and_stores_nothing() {
    let server = Server::with_stand_in_tree(Home::new(), "");
    let token = &server.token("owner", "user");
    let before = server.home.events().len();
    let post =
        |path: &str, body: &[u8]| server.send(token, "POST", &format!("/api/v1/{path}"), body);
    post("crashes", b"all is well\n").refused(400, "no crash report");
    post("crashes", b"").refused(400, "no crash report");
    post("crashes", &gzip(CRASH.as_bytes())[..40]).refused(400, "cannot unpack");
    post("crashes", &gzip(&vec![0; 17 << 20])).refused(413, "more than 16 MB");
    post("tasks", b"{").refused(400, "EOF while parsing");
    post("tasks", b"\xff\xfe").refused(400, "cannot be read");
    post("tasks", "[".repeat(10_000).as_bytes()).refused(400, "cannot be read");
    post("tasks", br#"{"sentence": "test thing", "rpeo": "a"}"#)
        .refused(400, "unknown field `rpeo`");
    post("tasks", br#"{"sentence": ""}"#).refused(400, "nothing to test");
    post("tasks", br#"{"sentence": "test thing", "duration_secs": 0}"#)
        .refused(400, "out of range");
    post("tasks", json!({"sentence": "a ".repeat(2000)}).to_string().as_bytes())
        .refused(400, "longer than 2000");
    post("subscriptions", br#"{"target": "https://example.org/hook"}"#)
        .refused(403, "no such target");
    for (path, status, reason) in [
        ("bugs?limit=0", 400, "out of range"),
        ("bugs?status=odd", 400, "unknown variant"),
        ("bugs?after=a", 400, "not in the list"),
        ("events?after=-1", 400, "cannot be read"),
        ("bugs/%ff", 400, "cannot be read"),
        ("files/a/..%2f..%2fsettings.toml", 404, "nothing that you may see"),
        ("crashes", 405, "no such method"),
        (&format!("bugs?q={}", "a".repeat(5000)), 413, "longer than"),
    ] {
        server.send(token, "GET", &format!("/api/v1/{path}"), "").refused(status, reason);
    }
    // The server refuses an oversized request from its Content-Length alone, without waiting for
    // the body.
    for (path, size) in [("crashes", 17 << 20), ("tasks", 17 << 20), ("subscriptions", 65 << 10)] {
        let mut socket = TcpStream::connect(server.url.trim_start_matches("http://")).unwrap();
        write!(socket, "POST /api/v1/{path} HTTP/1.1\r\nHost: a\r\nAuthorization: Bearer {token}\r\nContent-Length: {size}\r\n\r\n").unwrap();
        assert!(BufReader::new(socket).lines().next().unwrap().unwrap().contains(" 413 "));
    }
    assert_eq!(server.home.events().len(), before);

    let wide = Vec::from_iter(
        format!("\u{feff}{}", CRASH.replace('\n', "\r\n"))
            .encode_utf16()
            .flat_map(u16::to_le_bytes),
    );
    for saved in [gzip(CRASH.as_bytes()), wide] {
        assert_eq!(post("crashes", &saved).ok()["title"], TITLE);
    }
}

#[test]
fn a_flood_from_one_user_is_refused_without_blocking_other_users() {
    let server =
        Server::with_stand_in_tree(Home::new(), "[server]\nrequests_per_second = 1\nburst = 20\n");
    let [noisy, other_user] = ["noisy", "calm"].map(|it| server.token(it, "user"));
    let refusal = (0..2000)
        .map(|_| server.send(&noisy, "GET", "/api/v1/me", ""))
        .find(|it| it.status != 200)
        .unwrap();
    refusal.refused(429, "too fast");
    assert!(refusal.headers.contains_key("retry-after"));
    (0..16).for_each(|_| drop(server.start_task(&other_user, true)));
    server
        .post(&other_user, "/tasks", json!({"sentence": "test thing"}))
        .refused(429, "16 open tasks");
}

/// Returns a console log of this size that ends in a crash. Each `seed` gives a different log.
fn long_log(megabytes: usize, seed: usize) -> Vec<u8> {
    let line = format!("[    1.000000] {seed:04} {}\n", "-".repeat(1003));
    (line.repeat(megabytes << 10) + CRASH).into()
}

#[test]
fn many_concurrent_logs_that_decompress_to_15_mb_do_not_exhaust_memory() {
    let mut home = Home::new();
    home.limits = Some("ulimit -d 1000000");
    let server = Server::start(home, "");
    let [noisy, other_user] = ["noisy", "calm"].map(|it| server.token(it, "user"));
    // The log is cut before its crash, so the server decompresses and parses it but stores nothing.
    let compressed = gzip(&long_log(15, 0)[..15 << 20]);
    std::thread::scope(|scope| {
        let posts = [(); 200]
            .map(|()| scope.spawn(|| server.send(&noisy, "POST", "/api/v1/crashes", &compressed)));
        server.send(&other_user, "POST", "/api/v1/crashes", CRASH).ok();
        for reply in posts.map(|it| it.join().unwrap()) {
            let (status, reason) =
                if reply.status == 429 { (429, "at once") } else { (400, "no crash report") };
            reply.refused(status, reason);
        }
    });
    assert_eq!(server.send("", "GET", "/healthz", "").status, 200);
}

#[test]
fn uploads_are_limited_by_a_quota_and_logs_of_duplicate_crashes_are_collected() {
    let server = Server::start(Home::new(), "[storage]\nuser_mb = 6\n");
    let [noisy, other_user] = ["noisy", "calm"].map(|it| server.token(it, "user"));
    let post =
        |token: &str, seed| server.send(token, "POST", "/api/v1/crashes", gzip(&long_log(1, seed)));
    (0..5).for_each(|seed| drop(post(&noisy, seed).ok()));
    post(&noisy, 5).refused(507, "quota of 6 MB");
    let log = String::from_utf8(long_log(1, 5)).unwrap();
    server.post(&noisy, "/analyses", json!({"log": log})).refused(507, "quota of 6 MB");
    post(&noisy, 4).ok();
    post(&other_user, 6).ok();
    wait_until(|| {
        items(&server.home.json(&["tasks"])["tasks"]).iter().all(|it| it["status"] == "finished")
    });
    assert_eq!(server.home.json(&["collect"])["artifacts"]["removed"], 3);
    post(&noisy, 5).ok();
    let first = server.get(&noisy, "/bugs")["bugs"][0]["guises"][0]["log"]
        .as_str()
        .unwrap()
        .replace(&server.url, "");
    assert!(server.send(&noisy, "GET", &first, "").text.as_bytes() == long_log(1, 0));
}

#[test]
fn both_ways_to_submit_a_log_file_each_of_its_reports() {
    let server = Server::start(Home::new(), "");
    let token = server.token("fleet", "user");
    let log = "[1.000000] WARNING: CPU: 0 PID: 1 at a.c:1 gate_probe+0x1/0x9\n[900.000000] kernel BUG at b.c:2!\n";
    let accepted = server.send(&token, "POST", "/api/v1/crashes", log).ok();
    assert_eq!(accepted["others"], json!(["WARNING in gate_probe"]));
    server.post(&token, "/analyses", json!({"log": log})).ok();
    wait_until(|| {
        let bugs = server.get(&token, "/bugs");
        Vec::from_iter(items(&bugs["bugs"]).iter().map(|it| &it["crashes"])) == [2, 2]
    });
}

#[test]
fn idle_connections_do_not_block_other_clients() {
    let mut home = Home::new();
    home.limits = Some("ulimit -n 256");
    let server = Server::start(home, "");
    let (token, address) =
        (&server.token("owner", "user"), server.url.trim_start_matches("http://"));
    // This upload stays in progress while the idle connections are opened, and must not be dropped.
    let mut upload = TcpStream::connect(address).unwrap();
    write!(upload, "POST /api/v1/crashes HTTP/1.1\r\nHost: a\r\nAuthorization: Bearer {token}\r\nExpect: 100-continue\r\nContent-Length: {}\r\n\r\n", CRASH.len()).unwrap();
    let mut answers = BufReader::new(upload.try_clone().unwrap()).lines().map(Result::unwrap);
    assert!(answers.next().unwrap().contains(" 100 "));
    let mut idle = Vec::from_iter((0..300).map(|_| TcpStream::connect(address).unwrap()));
    idle.iter_mut().step_by(2).for_each(|it| drop(it.write_all(b"GET /healthz HTT")));
    assert_eq!(server.send("", "GET", "/healthz", "").status, 200);
    upload.write_all(CRASH.as_bytes()).unwrap();
    assert!(answers.nth(1).unwrap().contains(" 200 "));
}

#[test]
fn pagination_lists_every_bug_once() {
    let server = Server::start(Home::new(), "");
    let token = &server.token("owner", "user");
    let all = ["ash", "beech", "cedar"].map(|it| server.report(token, &crash_in(it)));
    let first = server.get(token, "/bugs?limit=2");
    let second =
        server.get(token, &format!("/bugs?limit=2&after={}", first["next"].as_str().unwrap()));
    assert_eq!([items(&first["bugs"]), items(&second["bugs"])].concat(), all);
    assert!(second["next"].is_null());
    assert_eq!(server.get(token, "/bugs?q=BEECH&status=unreproduced")["bugs"], json!([all[1]]));
}

#[test]
fn markup_stays_text_in_pages_and_cards() {
    const MARKUP: &str = "<img src=x onerror=document.title=1> [a](b) **c** @all";
    let (server, ding) = chat::start("stream", "");
    let token = &server.token("owner", "user");
    ding.ask("owner", "owner", "help", "What I can do");
    let bug = server.report(token, &format!("Kernel panic - not syncing: {MARKUP}\n"));
    assert!(bug["title"].as_str().unwrap().contains("<img src=x"), "{bug}");
    let bug = id(&bug);
    server
        .post(
            token,
            &format!("/bugs/{bug}/comments"),
            json!({"text": format!("</textarea></p>{MARKUP}")}),
        )
        .ok();
    for card in [
        ding.wait_for("owner", 1, "Crash found").text,
        ding.ask("owner", "owner", &bug, "textarea"),
    ] {
        assert!(
            card.contains("＜img src=x")
                && ["<", "[a]", "**c**", "@all"].iter().all(|it| !card.contains(it)),
            "{card}"
        );
    }

    let browser = Browser::sign_in(&server, token);
    let opened = id(&server.get(token, &format!("/events?bug={bug}"))["events"][0]);
    for path in [
        "/bugs".into(),
        format!("/bugs/{bug}"),
        "/events".into(),
        format!("/events/{opened}"),
        "/bugs?q=%22%3E%3Cimg+src%3Dx%3E".into(),
    ] {
        browser.open(&path);
        assert!(browser.text("main").contains("<img src=x") || path.contains('?'), "{path}");
        assert_eq!(browser.run("return document.images.length"), 0, "{path}");
    }
}
