//! Cards reach a webhook. The receiver here is a stand-in.

use serde_json::Value;
use wiremock::{Mock, MockServer, ResponseTemplate, matchers::method};

use crate::support::{CRASH, Home, TITLE};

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
    let (said, cards) = submit(&MockServer::start().await).await;
    assert_eq!(cards.len(), 2);
    assert!(said.contains("the webhook did not take a card: it answered 404"));
}
