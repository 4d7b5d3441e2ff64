//! Delivery of cards to the URL given with `--webhook`. The receiver is a mock.

use serde_json::Value;
use wiremock::{Mock, MockServer, ResponseTemplate, matchers::method};

use crate::{
    server::subscribers::Receiver,
    support::{
        CRASH, Home, TITLE,
        server::{Server, crash_in},
    },
};

/// Submits a crash with `--webhook`. Returns the command's standard error and the bodies that it
/// posted.
async fn submit(server: &MockServer) -> (String, Vec<Value>) {
    let home = Home::new();
    home.write("crash.log", CRASH);
    let url = format!("{}/hook?token=hunter2", server.uri());
    let output =
        home.command(&["submit", "--log", "crash.log", "--webhook", &url]).output().unwrap();
    let printed = String::from_utf8(output.stderr).unwrap();
    assert!(output.status.success(), "{printed}");
    assert!(!printed.contains("hunter2") && !home.text(&["events"]).contains("hunter2"));
    let requests = server.received_requests().await.unwrap();
    (printed, requests.iter().map(|request| request.body_json().unwrap()).collect())
}

#[tokio::test]
async fn a_card_is_retried_with_the_same_id_until_it_is_accepted() {
    let server = MockServer::start().await;
    let answer = |status| Mock::given(method("POST")).respond_with(ResponseTemplate::new(status));
    answer(503).up_to_n_times(1).mount(&server).await;
    answer(204).mount(&server).await;
    let (printed, cards) = submit(&server).await;
    let kinds: Vec<&Value> = cards.iter().map(|card| &card["kind"]).collect();
    assert_eq!(kinds, ["task_started", "task_started", "crash_found"]);
    assert_eq!((&cards[0], &cards[2]["title"]), (&cards[1], &TITLE.into()));
    assert!(printed.contains(&format!("Crash found: {TITLE}")));
}

#[tokio::test]
async fn a_rejected_delivery_is_reported_but_does_not_fail_the_command() {
    let server = MockServer::start().await;
    Mock::given(method("POST")).respond_with(ResponseTemplate::new(400)).mount(&server).await;
    let (printed, cards) = submit(&server).await;
    assert_eq!(cards.len(), 2);
    assert!(printed.contains("refused a delivery for good: it answered 400"), "{printed}");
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
    assert_eq!(other.wait_for_bodies(2).len(), 2);

    let server = Server::with_flags(home, "", &["--webhook", &down.url()]);
    server.report(&server.token("owner", "user"), &crash_in("cedar"));
    down.set_status(200);
    let cards = down.wait_for_bodies(4);
    let titles = cards.iter().filter_map(|it| it["title"].as_str()?.split_once(" Read in "));
    assert_eq!(Vec::from_iter(titles.map(|it| it.1)), ["ash_peek", "cedar_peek"]);
}
