//! These tests use a mock server, which gives the responses that real servers document.

use serde_json::{Value, json};
use wiremock::{Mock, MockServer, ResponseTemplate, matchers};

use super::*;

#[derive(Debug, PartialEq, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
struct Count {
    number: u8,
}

fn reply(content: &str, finish: &str) -> ResponseTemplate {
    let choices = json!([{"message": {"content": content}, "finish_reason": finish}]);
    ResponseTemplate::new(200)
        .set_body_json(json!({"choices": choices, "usage": {"total_tokens": 300}}))
}

/// Returns the answer and the transcripts when the server gives these responses in turn.
async fn ask(
    responses: Vec<ResponseTemplate>,
    budget: u64,
) -> (std::result::Result<u8, String>, Vec<Transcript>) {
    let server = MockServer::start().await;
    for response in responses {
        let request = Mock::given(matchers::path("/v1/chat/completions"))
            .and(matchers::bearer_token("s3cret"));
        request.respond_with(response).up_to_n_times(1).mount(&server).await;
    }
    let (url, name) = (Some(server.uri()), Some("small".into()));
    let settings =
        ModelSettings { url, name, timeout_secs: 1, tokens_per_task: budget, ..Default::default() };
    let model = Model::new(settings, Some("s3cret\n".into())).unwrap().unwrap();
    let asking = tokio::task::spawn_blocking(move || {
        let (prompt, mut journal) = (
            Prompt { instructions: "Count.", material: "1".into(), max_tokens: 50 },
            MemoryJournal::default(),
        );
        let answer = model.ask::<Count>(&prompt, &mut journal, &Cancel::default()).unwrap();
        (answer.map(|count| count.number).map_err(|reason| reason.to_string()), journal.0)
    });
    asking.await.unwrap()
}

fn sent(transcript: &Transcript) -> Value {
    serde_json::from_slice(&transcript.request).unwrap()
}

#[tokio::test]
async fn overload_timeout_and_a_refused_format_are_retried_and_recorded() {
    let responses = vec![
        ResponseTemplate::new(429).insert_header("retry-after", "0"),
        reply("", "stop").set_delay(Duration::from_secs(60)),
        ResponseTemplate::new(400).set_body_string("response_format json_schema is unknown"),
        reply("<think>{no}</think>```json\n{\"number\": 7}\n```", "stop"),
    ];
    let (answer, log) = ask(responses, 9999).await;
    assert_eq!(answer, Ok(7));
    assert_eq!(log.iter().map(|it| it.tokens).collect::<Vec<_>>(), [0, 0, 0, 300]);
    assert_eq!(log[1].problem.as_ref().unwrap().to_string(), "the model did not answer within 1 s");
    assert_eq!(
        sent(&log[0])["response_format"]["json_schema"]["schema"]["required"],
        json!(["number"])
    );
    assert_eq!(sent(&log[3])["response_format"], json!({"type": "json_object"}));
}

#[tokio::test]
async fn an_answer_outside_the_schema_is_retried_once_and_a_truncated_one_is_not() {
    let wrong = || reply("{\"number\": 300}", "stop");
    let (answer, log) = ask(vec![wrong(), wrong(), reply("{\"number\": 1}", "stop")], 9999).await;
    assert!(answer.unwrap_err().contains("does not fit the schema"));
    assert_eq!((log.len(), sent(&log[1])["messages"].as_array().unwrap().len()), (2, 4));
    let (answer, _) = ask(vec![reply("{\"number\": 1}", "length")], 9999).await;
    assert!(answer.unwrap_err().contains("cut off"));
}

#[tokio::test]
async fn the_budget_stops_requests_and_the_key_is_never_recorded() {
    let (answer, log) = ask(vec![reply("no", "stop"), reply("{\"number\": 1}", "stop")], 500).await;
    assert_eq!((answer, log.len()), (Err("the task has 200 of its 500 tokens left".into()), 1));
    let (answer, log) =
        ask(vec![ResponseTemplate::new(401).set_body_string("bad key s3cret")], 9999).await;
    assert!(answer.unwrap_err().contains("401"));
    assert_eq!((log.len(), log[0].response.as_deref()), (1, Some(&b"bad key [key]"[..])));
}
