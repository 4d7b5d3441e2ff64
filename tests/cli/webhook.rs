//! Cards reach a webhook. The receiver here is a stand-in.

use serde_json::Value;
use wiremock::{Mock, MockServer, ResponseTemplate, matchers::method};

use crate::{
    server::subscribers::Receiver,
    support::{
        CRASH, Home, TITLE,
        server::{Server, crash_in},
    },
};

/// Gives what the command printed on standard error, and the bodies that were posted.
async fn submit(server: &MockServer) -> (String, Vec<Value>) {
    let home = Home::new();
    home.write("crash.log", CRASH);
    let url = format!("{}/hook?token=hunter2", server.uri());
    let output =
        home.command(&["submit", "--log", "crash.log", "--webhook", &url]).output().unwrap();
    let said = String::from_utf8(output.stderr).unwrap();
    assert!(output.status.success(), "{said}");
    assert!(!said.contains("hunter2") && !home.text(&["events"]).contains("hunter2"));
    let requests = server.received_requests().await.unwrap();
    (said, requests.iter().map(|request| request.body_json().unwrap()).collect())
}

#[tokio::test]
async fn a_card_is_sent_again_under_its_id_until_it_is_taken() {
    let server = MockServer::start().await;
    let answer = |status| Mock::given(method("POST")).respond_with(ResponseTemplate::new(status));
    answer(503).up_to_n_times(1).mount(&server).await;
    answer(204).mount(&server).await;
    let (said, cards) = submit(&server).await;
    let kinds: Vec<&Value> = cards.iter().map(|card| &card["kind"]).collect();
    assert_eq!(kinds, ["task_started", "task_started", "crash_found"]);
    assert_eq!((&cards[0], &cards[2]["title"]), (&cards[1], &TITLE.into()));
    assert!(said.contains(&format!("Crash found: {TITLE}")));
}

#[tokio::test]
async fn a_receiver_that_refuses_is_reported_and_fails_nothing() {
    let server = MockServer::start().await;
    Mock::given(method("POST")).respond_with(ResponseTemplate::new(400)).mount(&server).await;
    let (said, cards) = submit(&server).await;
    assert_eq!(cards.len(), 2);
    assert!(said.contains("refused a delivery for good: it answered 400"), "{said}");
}

#[test]
fn cards_wait_for_a_receiver_that_is_down_and_go_to_no_other() {
    let ([down, other], home) = ([503, 200].map(Receiver::start), Home::new());
    let submit = |receiver: &Receiver, defect: &str| {
        home.write("crash.log", crash_in(defect));
        let output = home
            .command(&["submit", "--log", "crash.log", "--webhook", &receiver.url()])
            .output()
            .unwrap();
        assert!(output.status.success());
        String::from_utf8(output.stderr).unwrap()
    };
    assert!(
        submit(&down, "ash")
            .contains("the webhook has not taken 2 cards (deferred: it answered 503")
    );
    assert!(!submit(&other, "beech").contains("warning"));
    assert_eq!(other.taken(2).len(), 2);

    let server = Server::with_flags(home, "", &["--webhook", &down.url()]);
    server.report(&server.token("owner", "user"), &crash_in("cedar"));
    down.answer(200);
    let cards = down.taken(4);
    let titles = cards.iter().filter_map(|it| it["title"].as_str()?.split_once(" Read in "));
    assert_eq!(Vec::from_iter(titles.map(|it| it.1)), ["ash_peek", "cedar_peek"]);
}
