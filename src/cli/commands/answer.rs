//! `abaci answer`

use abaci_messages::message;

use crate::{
    cli::{
        client::{ApiRequest, Client, segment},
        follow,
        home::{self, Home},
    },
    error::{Error, Result},
    service,
};

#[derive(clap::Args)]
pub struct Answer {
    /// The task that has asked a question
    id: String,
    /// A clearer sentence
    #[arg(required_unless_present = "targets")]
    sentence: Vec<String>,
    /// The code to test, as a path or a name; may be repeated
    #[arg(long = "target", value_name = "PATH")]
    targets: Vec<String>,
}

impl Answer {
    pub async fn run(self, home: &Home) -> Result<()> {
        let sentence = Some(self.sentence.join(" ")).filter(|it| !it.is_empty());
        let answer = service::Answer { targets: self.targets, sentence };
        if home.server.is_some() {
            let ask = ApiRequest::post(format!("/tasks/{}/answer", segment(&self.id)?), &answer);
            return Client::open(home).await?.print(&ask).await;
        }
        let (host, connection) = (home.host()?, home.connect().await?);
        let state = connection.state().await?;
        let id = home::pick_task(&self.id, &state)?;
        let (shown, asked) = (state.task(id), state.shared_state().task(id));
        let task = match shown.filter(|it| it.question.is_some()).zip(asked) {
            None => {
                let cure = message!(refusal_no_question_cure);
                return Err(Error::failed(message!(refusal_no_question), cure));
            }
            Some((shown, _)) if let Some(started) = shown.answered_by => started,
            Some((_, asked)) => {
                let mut request = answer.request(asked)?;
                request.options.confirm = false;
                follow::start(&connection, request).await?
            }
        };
        follow::follow(host, &connection, task).await?.print(home)
    }
}
