//! `abaci why`

use std::ops::ControlFlow;

use abaci_events::{EventId, Sequence};
use abaci_replay::{
    State,
    history::{self, Act, Experiment, ModelTranscript, Question, Step},
};

use crate::{
    cli::{
        history::HistorySource,
        home::{self, Home},
    },
    error::{Error, Result},
    history::{HistoryFile, add_transcripts},
    output::sentence,
    render,
};

#[derive(clap::Args)]
pub struct Why {
    /// A bug, a task or an event, or an event's sequence
    id: String,
    #[command(flatten)]
    source: HistorySource,
    /// Also print all that a model saw and said
    #[arg(long)]
    transcripts: bool,
}

impl Why {
    pub async fn run(self, home: &Home) -> Result<()> {
        let history = self.source.open(home).await?;
        let question = question(self.id.trim(), &history.file)?;
        let mut why = crate::history::why(&history.file, &question)?;
        add_transcripts(&mut why, &history).await?;
        home.format.print(&why, || text(&why, self.transcripts))
    }
}

fn question(typed: &str, history: &HistoryFile) -> Result<Question> {
    let (mut state, mut event) = (State::default(), None);
    let (sequence, id) = (typed.parse().ok().map(Sequence), typed.parse::<EventId>().ok());
    let read = history.open().and_then(|file| {
        history::read(file, |line| match &line.record {
            Ok(record) => {
                state.evolve(record);
                let is_named = Some(record.sequence) == sequence || Some(record.envelope.id) == id;
                event = event.or(is_named.then_some(record.sequence));
                ControlFlow::Continue(())
            }
            Err(why) => ControlFlow::Break(format!(
                "line {} of {} cannot be read: {why}",
                line.number,
                history.name.display()
            )),
        })
    });
    if let Some(cause) = read.map_err(history.unreadable())? {
        return Err(Error::failed(cause, "use the output of `abaci export`, unchanged"));
    }
    let registry = state.registry();
    let tasks =
        state.shared_state().tasks().map(|task| (task.id.to_string(), Question::Task(task.id)));
    let bugs = registry.entries().map(|bug| {
        (
            bug.id.to_string(),
            Question::Bug(registry.family(bug.id).iter().map(|it| it.id).collect()),
        )
    });
    let cure = "take an id from `abaci replay`, or an event's sequence";
    match event.filter(|_| sequence.is_some()) {
        Some(sequence) => Ok(Question::Event(sequence)),
        None => home::pick_or(typed, "bug, task or event", cure, tasks.chain(bugs))
            .or_else(|error| event.map(Question::Event).ok_or(error)),
    }
}

fn text(why: &history::Why, with_transcripts: bool) -> String {
    let act = |it: &Act| {
        format!(
            "{} by {} at {} (event {}): {}",
            it.user,
            render::json_name(it.door),
            render::time(it.time),
            it.sequence,
            sentence(&it.what)
        )
    };
    let experiment = |it: &Experiment| {
        let kernel = it.kernel.as_ref().map_or("a kernel".into(), sentence);
        format!("{:>6}  {kernel}: {}", it.sequence, sentence(&it.result))
    };
    let told = |ModelTranscript { sequence, exchange: it, .. }: &ModelTranscript| {
        let said = it.response.as_ref().map_or("nothing", |it| it.sha256.as_str());
        let problem = it.problem.as_ref().map_or(String::new(), |it| format!("; {it}"));
        format!(
            "{sequence:>6}  {} for {}, {} tokens: saw {}, said {said}{problem}",
            it.model, it.purpose, it.tokens, it.request.sha256
        )
    };
    let facts = render::fact_lines("Asked", why.asked.iter().map(act))
        .chain(render::fact_lines("Approved", why.approved.iter().map(act)))
        .chain(render::fact_lines("Builds", why.builds.iter().map(experiment)))
        .chain(render::fact_lines("Runs", why.runs.iter().map(experiment)))
        .chain(render::fact_lines("Model", why.model.iter().map(told)));
    let places = std::collections::BTreeMap::from_iter(
        why.chain.iter().map(|it| (it.record.envelope.id, it.record.sequence.0)),
    );
    let row = |Step { json, record, .. }: &Step| {
        let cause = record
            .envelope
            .cause
            .and_then(|it| places.get(&it))
            .map_or(String::new(), u64::to_string);
        let kind = json["type"].as_str().unwrap_or_default().trim_start_matches("abaci.").into();
        [
            record.sequence.0.to_string(),
            cause,
            render::time(record.envelope.time),
            kind,
            sentence(&render::event_summary(record)),
        ]
    };
    let mut parts = vec![
        render::table(
            ["EVENT", "CAUSE", "TIME", "TYPE", "ABOUT"],
            why.chain.iter().map(row),
            "No events.",
        ),
        render::block("In short".into(), facts),
    ];
    for ModelTranscript { sequence, saw, said, .. } in why.model.iter().filter(|_| with_transcripts)
    {
        let [saw, said] = [saw, said].map(|it| it.as_deref().unwrap_or("(not found)"));
        parts.push(format!("At event {sequence} the model saw:\n{saw}\nand said:\n{said}"));
    }
    parts.join("\n\n")
}
